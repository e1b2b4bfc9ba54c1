"""The `tensorwire` command's arguments. It imports only what the chosen command needs, so --help is quick."""

import argparse
import json
import re
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from tensorwire_schemas import __version__

_START = """To start:
  tensorwire serve     runs a server on this machine's GPU, or else its CPU
  tensorwire status    shows it, from another terminal

Then, in Python:
  import tensorwire as tw
  tw.connect("http://127.0.0.1:8470")
  print(tw.arange(4).sum())

`tensorwire COMMAND --help` says more about each."""
_SERVE = """Each flag is also a variable, such as TENSORWIRE_DATA_DIR. TENSORWIRE_TOKEN sets the token.

Examples:
  tensorwire serve                   for this machine only
  tensorwire serve --host 0.0.0.0    for other machines too, with TLS
  tensorwire serve --device all      a server for each GPU

It prints the URL to connect to. `tensorwire token create NAME` lets someone else in."""
_ASKING = """Without --url or TENSORWIRE_URL, it asks the server that you run on this machine.
For any other, set TENSORWIRE_TOKEN too."""
_TOKENS = """Run these as the server's user. A running server notices within a second.
Whoever gets a token sets it as TENSORWIRE_TOKEN."""


class _Parser(argparse.ArgumentParser):
    settings: Sequence[str] | None = ()
    """The server's settings that it takes as flags, or None for all. They are added only if it is used."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options, formatter_class=argparse.RawDescriptionHelpFormatter)

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        if self.settings != ():
            from .settings import Settings

            for name in self.settings or Settings.model_fields:
                field = Settings.model_fields[name]
                default = f" (default: {field.default})" if isinstance(field.default, str | int) else ""
                flag = f"--{name.replace('_', '-')}"
                self.add_argument(flag, default=argparse.SUPPRESS, help=f"{field.description}{default}")
        return super().parse_known_args(args, namespace)

    def error(self, message: str) -> NoReturn:
        """A stray argument may be a token, so only the flags among them are repeated."""
        if message.startswith("unrecognized arguments"):
            flags = re.findall(r" (--[a-z-]+)", message)
            hint = "; the token is given as TENSORWIRE_TOKEN" if "--token" in flags else ""
            message = " ".join(["unrecognized arguments", *flags]) + hint
        super().error(re.sub(r"invalid choice: .* \(choose", "invalid choice (choose", message))


def _add(group: Any, name: str, text: str, epilog: str, settings: Sequence[str] | None = ()) -> _Parser:
    command: _Parser = group.add_parser(name, help=text, description=f"{text[0].upper()}{text[1:]}.", epilog=epilog)
    command.settings = settings
    return command


def _add_token_commands(token: _Parser) -> None:
    actions = token.add_subparsers(dest="action", required=True, metavar="{show,create,list,revoke}")

    def add(name: str, text: str) -> _Parser:
        return _add(actions, name, text, _TOKENS, ["data_dir"])

    add("show", "print the owner's token")
    create = add("create", "make a tenant's token, and print it once")
    create.add_argument("name", help="the tenant: up to 32 of a-z, 0-9, - and _")
    create.add_argument("--memory-limit", help="most memory in its tensors, such as 8GiB (default: half the server's)")
    create.add_argument("--disk-limit", help="most bytes in its named tensors and programs, such as 100GiB")
    add("list", "list the tenants and their limits")
    add("revoke", "end a tenant's token and its connections").add_argument("name", help="the tenant")


def _parser() -> _Parser:
    parser = _Parser(prog="tensorwire", description="A GPU on the network that feels like NumPy.", epilog=_START)
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", title="commands", metavar="COMMAND")
    _add(commands, "serve", "run a server", _SERVE, None)
    status = _add(commands, "status", "show a server's device, tenants and clients", _ASKING)
    ls = _add(commands, "ls", "list a server's named tensors and programs", _ASKING)
    ls.add_argument("prefix", nargs="?", default="", help="only the names that start with this")
    for command in (status, ls):
        command.add_argument("--url", help="such as http://HOST:8470 or https://HOST:8470#pin=PIN")
        command.add_argument("--json", action="store_true", help="print JSON, for scripts")
    passing = "It exits with status 0 if all checks pass. `tensorwire serve` can then use the device."
    _add(commands, "doctor", "name the device and check its kernels against NumPy", passing, ["device", "threads"])
    _add_token_commands(_add(commands, "token", "show the owner's token, and manage the tenants'", _TOKENS))
    using = "Clients pass it to tw.connect(), or set it as TENSORWIRE_URL. It is not a secret."
    flags = ["port", "data_dir", "tls_cert"]
    url = _add(commands, "url", "print the URL, with its pin, of a server that uses TLS", using, flags)
    url.add_argument("name", nargs="?", help="the server's name or address, as clients reach it (default: its own)")
    url.add_argument("--curl", action="store_true", help="print curl's flags instead")
    commands.add_parser("embedded").add_argument("--data-dir", type=Path)
    return parser


def _run(parser: _Parser) -> None:
    flags = vars(parser.parse_args())
    if flags["command"] is None:
        parser.print_help()
    elif flags["command"] in ("status", "ls"):
        # They are the client's. Like the embedded server, it is started and never imported.
        sys.exit(subprocess.call([sys.executable, "-P", "-m", "tensorwire._commands", json.dumps(flags)]))
    else:
        from . import commands

        commands.run(flags.pop("command"), flags)


def main() -> None:
    try:
        _run(_parser())
    except ModuleNotFoundError as missing:
        sys.exit(
            f"tensorwire: this command needs the server, whose package {missing.name} is not installed. "
            'In tensorwire\'s checkout, pip install ".[server]", or ".[cuda13]" for a GPU.'
        )
    except KeyboardInterrupt:
        sys.exit(130)
