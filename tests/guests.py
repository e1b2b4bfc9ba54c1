"""Tenants of a test's server."""

import contextlib
from pathlib import Path

import tensorwire as tw
from tensorwire_server.tokens import Tokens


def data_folder(server):
    return Path(server.environment["XDG_DATA_HOME"], "tensorwire")


@contextlib.contextmanager
def guest(server, name, **limits):
    """A device, with its `token`, of a tenant that is revoked at the end."""
    tokens = Tokens(data_folder(server))
    token = tokens.create(name, **limits)
    try:
        with tw.connect(server.url, token=token) as dev:
            dev.token = token
            yield dev
    finally:
        tokens.revoke(name)
