"""`tensorwire status` and `tensorwire ls`. The command runs this module, with its parsed flags as JSON."""

import contextlib
import json
import math
import os
import sys
from typing import Any

import httpx

from tensorwire_schemas import __version__
from tensorwire_schemas.discovery import record_path
from tensorwire_schemas.dtypes import as_dtype
from tensorwire_schemas.errors import ArgumentError, TensorwireError, TransportError
from tensorwire_schemas.tables import printable, size, table

from ._carriers import error_of
from ._endpoint import Endpoint, _local_server

_DEFAULT_PORT = "8470"

Document = dict[str, Any]


def _own_server() -> Endpoint:
    """The one that this account runs on this machine: on TENSORWIRE_PORT, or else of several, on the usual port."""
    named = os.environ.get("TENSORWIRE_PORT", "").lstrip("0")
    usual, running = named or _DEFAULT_PORT, []
    for record in sorted(record_path("", 0).parent.glob("*.json")):
        address, _, port = record.stem.rpartition("-")
        if port.isdigit() and named in ("", port) and (found := _local_server(address, int(port))):
            token, pin = found
            place = f"[{address}]:{port}" if ":" in address else f"{address}:{port}"
            running.append((port, f"https://{place}#pin={pin}" if pin else f"http://{place}", token))
    if not running:  # one that was given its token leaves no record
        return Endpoint(f"http://127.0.0.1:{usual}", None)
    chosen = [each for each in running if each[0] == usual] or running
    if len(chosen) > 1:
        urls = " ".join([url for _, url, _ in running])
        raise ArgumentError(f"you run several servers here; choose one with --url: {urls}")
    _, url, token = chosen[0]
    return Endpoint(url, os.environ.get("TENSORWIRE_TOKEN") or token)


def _get(endpoint: Endpoint, *paths: str) -> Document:
    """Their answers, merged."""
    merged: Document = {}
    try:
        endpoint.check_scheme()
        for path in paths:
            response = endpoint.http.get(path)
            if response.status_code != httpx.codes.OK or response.headers.get("content-type") != "application/json":
                raise error_of(response)
            merged |= response.json()
    except httpx.TransportError as error:
        raise endpoint.explain(error) from None
    return merged


def _share(used: int, limit: int | None) -> str:
    return size(used) if limit is None else f"{size(used)} of {size(limit)}"


def _duration(seconds: float) -> str:
    unit, length = next((each for each in (("d", 86400), ("h", 3600), ("min", 60)) if seconds >= 2 * each[1]), ("s", 1))
    return f"{seconds / length:.0f} {unit}"


def _status(status: Document, /) -> list[str]:
    summary = [
        ("server", f"tensorwire {status['version']} at {status['url']}"),
        ("device", f"{status['device']}: {status['details']['hardware']}"),
        ("memory", _share(status["memory_used"], status["memory_limit"])),
        ("kernels", f"{status['kernels_launched']:,} launched, {status['kernels_compiled']:,} compiled"),
    ]
    tenants: list[tuple[object, ...]] = [("TENANT", "MEMORY", "DISK", "NAMES", "HANDLES", "CLIENTS", "PENDING")]
    for each in status["tenants"]:
        name = each["name"] + (" (revoked)" if each["revoked"] else "")
        shares = [_share(each[f"{kind}_used"], each[f"{kind}_limit"]) for kind in ("memory", "disk")]
        tenants.append((name, *shares, each["names"], each["handles"], each["clients"], each["pending"]))
    clients = [("CLIENT", "TENANT", "ADDRESS", "MEMORY", "AGE", "STATE")]
    for each in status["clients"]:
        state = "running" if each["running"] else f"idle for {_duration(each['idle_seconds'])}"
        held, age = size(each["bytes_held"]), _duration(each["age_seconds"])
        clients.append((each["id"], each["tenant"], each["address"], held, age, state))
    return [table(summary), table(tenants), table(clients) if status["clients"] else "No SDK client holds a lease."]


def _listing(listing: Document, /) -> list[str]:
    tensors = [("TENSOR", "DTYPE", "SHAPE", "SIZE")]
    for each in listing["tensors"]:
        nbytes = math.prod(each["shape"]) * as_dtype(each["dtype"]).itemsize
        tensors.append((each["name"], each["dtype"], str(tuple(each["shape"])), size(nbytes)))
    programs = [("PROGRAM", "INPUTS", "OUTPUTS")]
    programs += [(each["name"], ", ".join(each["inputs"]), ", ".join(each["outputs"])) for each in listing["programs"]]
    tables = [table(rows) for rows in (tensors, programs) if len(rows) > 1]
    return tables or ['No names were found. To save a tensor under one: dev.save("weights", x)']


def _report(flags: Document) -> str:
    url = flags["url"] or os.environ.get("TENSORWIRE_URL")
    endpoint = Endpoint(url, None) if url else _own_server()
    try:
        return _report_on(endpoint, flags)
    except TensorwireError:
        raise
    except (LookupError, TypeError, ValueError, httpx.DecodingError):
        raise TransportError(
            f"{endpoint.url} does not answer as tensorwire {__version__} does; check the URL and the server's version"
        ) from None


def _report_on(endpoint: Endpoint, flags: Document) -> str:
    if flags["command"] == "status":
        document, show = {"url": endpoint.url} | _get(endpoint, "/v1/device", "/v1/tenants", "/v1/clients"), _status
    else:
        found, prefix = _get(endpoint, "/v1/tensors", "/v1/programs"), flags["prefix"]
        document = {kind: [each for each in found[kind] if each["name"].startswith(prefix)] for kind in found}
        show = _listing
    return json.dumps(document, indent=2) if flags["json"] else "\n\n".join(show(document))


if __name__ == "__main__":
    try:
        report = _report(json.loads(sys.argv[1]))
    except TensorwireError as failure:
        sys.exit(f"tensorwire: {printable(str(failure))}")
    except KeyboardInterrupt:
        sys.exit(130)
    with contextlib.suppress(BrokenPipeError), open(sys.stdout.fileno(), "w", errors="backslashreplace") as output:
        print(report, file=output)
