"""Carries out the server's commands. Each imports what it needs, as the back ends take a while to load."""

import socket
import sys
from typing import Any

from pydantic import ValidationError

from tensorwire_schemas.errors import TensorwireError, explain

from . import tls, token_commands
from .settings import Settings


def _run(command: str, flags: dict[str, Any]) -> None:
    if command == "embedded":
        from . import serve

        serve.serve_embedded(flags["data_dir"])
    elif command == "serve":
        settings = Settings(**flags)
        from . import host, serve

        with serve.logging_as(settings):
            host.serve_each(settings) if settings.several else serve.serve(settings)
    elif command == "doctor":
        from . import doctor, logs

        settings = Settings(**flags).on_one_device()
        logs.configure("info", None)
        sys.exit(0 if doctor.report(settings.device, settings.threads) else 1)
    elif command == "url":
        name, curl = flags.pop("name"), flags.pop("curl")
        pin = tls.read_pin(settings := Settings(**flags))
        print(tls.curl_flags(pin) if curl else tls.client_url(name or socket.gethostname(), settings.port, pin))
    else:
        settings = Settings(data_dir=flags.pop("data_dir")) if "data_dir" in flags else Settings()
        token_commands.ACTIONS[flags.pop("action")](settings.data_dir, **flags)


def run(command: str, flags: dict[str, Any]) -> None:
    try:
        _run(command, flags)
    except ValidationError as error:
        sys.exit(f"tensorwire: bad setting {explain(error)}")
    except (TensorwireError, OSError) as error:
        sys.exit(f"tensorwire: {error}")
