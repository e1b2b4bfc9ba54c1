"""The `tensorwire` command."""

import argparse
import logging
import sys
from pathlib import Path

from pydantic import ValidationError

from tensorwire_schemas import __version__
from tensorwire_schemas.errors import TensorwireError, explain

try:
    from . import credentials, doctor, serve
    from .settings import Settings
except ModuleNotFoundError as missing:
    sys.exit(f'tensorwire: the server needs {missing.name}. Install the extra: pip install "tensorwire[server]"')


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("tensorwire", description="A GPU on the network that feels like NumPy.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="{serve,doctor,token}")
    variables = "Each flag is also a variable, such as TENSORWIRE_DATA_DIR. TENSORWIRE_TOKEN sets the token."
    token = commands.add_parser("token", help="work with the server's token").add_subparsers(
        dest="action", required=True
    )
    for command, names in (
        (commands.add_parser("serve", help="run a server", epilog=variables), Settings.model_fields),
        (
            commands.add_parser("doctor", help="name the device and check its kernels against NumPy"),
            ("device", "threads"),
        ),
        (token.add_parser("show", help="print the token"), ("data_dir",)),
    ):
        for name in names:
            field = Settings.model_fields[name]
            default = f" (default: {field.default})" if isinstance(field.default, str | int) else ""
            command.add_argument(
                f"--{name.replace('_', '-')}", default=argparse.SUPPRESS, help=f"{field.description}{default}"
            )
    commands.add_parser("embedded").add_argument("--data-dir", type=Path)
    return parser


def main() -> None:
    flags = vars(_parser().parse_args())
    command = flags.pop("command")
    flags.pop("action", None)
    logging.basicConfig(format="%(message)s")
    logging.getLogger("tensorwire").setLevel(logging.WARNING if command == "embedded" else logging.INFO)
    try:
        if command == "embedded":
            serve.serve_embedded(flags["data_dir"])
        elif command == "serve":
            serve.serve(Settings(**flags))
        elif command == "doctor":
            settings = Settings(**flags)
            sys.exit(0 if doctor.report(settings.device, settings.threads) else 1)
        else:
            print(credentials.given_token() or credentials.stored_token(Settings(**flags).data_dir))
    except ValidationError as error:
        sys.exit(f"tensorwire: bad setting {explain(error)}")
    except (TensorwireError, OSError) as error:
        sys.exit(f"tensorwire: {error}")
