"""The `tensorwire` command."""

import argparse
import logging
import re
import socket
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NoReturn

from pydantic import ValidationError

from tensorwire_schemas import __version__
from tensorwire_schemas.errors import TensorwireError, explain

try:
    from . import doctor, host, serve, tls, token_commands
    from .settings import Settings
except ModuleNotFoundError as missing:
    sys.exit(f'tensorwire: the server needs {missing.name}. Install the extra: pip install "tensorwire[server]"')


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """A stray argument may be a token, so only the flags among them are repeated."""
        if message.startswith("unrecognized arguments"):
            flags = re.findall(r" (--[a-z-]+)", message)
            hint = "; the token is given as TENSORWIRE_TOKEN" if "--token" in flags else ""
            message = " ".join(["unrecognized arguments", *flags]) + hint
        super().error(re.sub(r"invalid choice: .* \(choose", "invalid choice (choose", message))


def _with_settings(command: _Parser, names: Iterable[str]) -> _Parser:
    for name in names:
        field = Settings.model_fields[name]
        default = f" (default: {field.default})" if isinstance(field.default, str | int) else ""
        command.add_argument(
            f"--{name.replace('_', '-')}", default=argparse.SUPPRESS, help=f"{field.description}{default}"
        )
    return command


def _add_token_commands(token: _Parser) -> None:
    actions = token.add_subparsers(required=True, metavar="{show,create,list,revoke}")

    def add(name: str, action: object, text: str) -> _Parser:
        command = _with_settings(actions.add_parser(name, help=text), ["data_dir"])
        command.set_defaults(action=action)
        return command

    add("show", token_commands.show, "print the owner's token")
    create = add("create", token_commands.create, "make a tenant's token, and print it once")
    create.add_argument("name", help="the tenant: up to 32 of a-z, 0-9, - and _")
    create.add_argument("--memory-limit", help="most memory in its tensors, such as 8GiB (default: half the server's)")
    create.add_argument("--disk-limit", help="most bytes in its named tensors and programs, such as 100GiB")
    add("list", token_commands.tabulate, "list the tenants and their limits")
    add("revoke", token_commands.revoke, "end a tenant's token and its connections").add_argument("name")


def _parser() -> _Parser:
    parser = _Parser("tensorwire", description="A GPU on the network that feels like NumPy.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="{serve,doctor,token,url}")
    variables = "Each flag is also a variable, such as TENSORWIRE_DATA_DIR. TENSORWIRE_TOKEN sets the token."
    _with_settings(commands.add_parser("serve", help="run a server", epilog=variables), Settings.model_fields)
    _with_settings(
        commands.add_parser("doctor", help="name the device and check its kernels against NumPy"), ["device", "threads"]
    )
    _add_token_commands(commands.add_parser("token", help="show the owner's token, and manage the tenants'"))
    url = commands.add_parser("url", help="print the URL, with its pin, of a server that uses TLS")
    _with_settings(url, ["port", "data_dir", "tls_cert"])
    url.add_argument("name", nargs="?", help="the server's name or address, as clients reach it (default: its own)")
    url.add_argument("--curl", action="store_true", help="print curl's flags instead")
    commands.add_parser("embedded").add_argument("--data-dir", type=Path)
    return parser


def _run(command: str, flags: dict[str, Any]) -> None:
    if command == "embedded":
        serve.serve_embedded(flags["data_dir"])
    elif command == "serve":
        settings = Settings(**flags)
        host.serve_each(settings) if settings.several else serve.serve(settings)
    elif command == "doctor":
        settings = Settings(**flags).on_one_device()
        sys.exit(0 if doctor.report(settings.device, settings.threads) else 1)
    elif command == "url":
        name, curl = flags.pop("name"), flags.pop("curl")
        pin = tls.read_pin(settings := Settings(**flags))
        print(tls.curl_flags(pin) if curl else tls.client_url(name or socket.gethostname(), settings.port, pin))
    else:
        settings = Settings(data_dir=flags.pop("data_dir")) if "data_dir" in flags else Settings()
        flags.pop("action")(settings.data_dir, **flags)


def main() -> None:
    flags = vars(_parser().parse_args())
    command = flags.pop("command")
    logging.basicConfig(format="%(message)s")
    logging.getLogger("tensorwire").setLevel(logging.WARNING if command == "embedded" else logging.INFO)
    try:
        _run(command, flags)
    except ValidationError as error:
        sys.exit(f"tensorwire: bad setting {explain(error)}")
    except (TensorwireError, OSError) as error:
        sys.exit(f"tensorwire: {error}")
