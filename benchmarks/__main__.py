"""The command. It fails on a wrong result or a crash, and not on a missed target."""

import argparse
import contextlib
import importlib
import os
import platform
import re
import signal
import sys
from importlib import metadata
from pathlib import Path

from . import GROUPS
from .peers import keep_freed_memory
from .report import Row, Skipped, table
from .servers import cores, tensorwire_server

_PEERS = ("rpyc", "pyarrow", "torch", "transformers", "onnxruntime", "gguf", "dask", "distributed", "sklearn")


def _processor() -> str:
    with contextlib.suppress(OSError):
        if found := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            return found[1]
    return platform.machine()


def _setting(device: str) -> str:
    """The hardware, the device and the versions."""
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if device != "cpu":
        with tensorwire_server(device) as server, server.rest() as rest:
            device += f" ({', '.join(rest.call('GET', '/v1/device')['details'].values())})"
    versions = [f"Python {platform.python_version()}"]
    for name in ("tensorwire", "numpy", "llvmlite", *_PEERS):
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions.append(f"{name} {metadata.version(name)}")
    return (
        f"{_processor()}, {cores()} cores, {memory / 2**30:.0f} GiB, {platform.system()}; "
        f"device {device}; {', '.join(versions)}."
    )


def _report(name: str, device: str, full: bool) -> list[Row]:
    """Runs a group and prints its table; if it fails, as much of the table as there is."""
    print(f"\n## {name}\n", flush=True)
    rows = []
    try:
        group = importlib.import_module(f"{__package__}.{name.replace('-', '_')}")
        for row in group.run(device):
            rows.append(row)
    except Skipped as reason:
        print(f"Skipped: {reason}")
    except ModuleNotFoundError as error:
        if error.name not in _PEERS:
            raise
        print(f"Skipped: {error.name} is missing; pip install -r benchmarks/requirements.txt")
    finally:
        if rows:
            print(f"{group.__doc__.strip()}\n\n{table(row for row in rows if full or not row.detail)}", flush=True)
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description="Times tensorwire beside its peers.",
        epilog='OPS="a|b" runs only the cases of arrays, ops, rest and fused whose names hold either text.',
    )
    parser.add_argument("names", nargs="*", help=f"groups to run (default: all): {', '.join(GROUPS)}")
    parser.add_argument("--device", default="cpu", help="cpu (default) or cuda:N, for the server and for torch")
    parser.add_argument("--full", action="store_true", help="print every case of arrays, ops and rest")
    parser.add_argument("--chart", type=Path, metavar="FILE.svg", help="draw this run's ratios beside their targets")
    args = parser.parse_intermixed_args()
    if unknown := [name for name in args.names if name not in GROUPS]:
        parser.error(f"there is no group {unknown[0]!r}; choose from {', '.join(GROUPS)}")
    if not re.fullmatch(r"cpu|cuda:\d+", args.device):
        parser.error(f"the device must be cpu or cuda:N, not {args.device!r}")
    if args.chart:
        if not args.chart.parent.is_dir():
            parser.error(f"there is no folder {args.chart.parent} for the chart")
        from .chart import draw  # here, so that a missing matplotlib shows before the run

    os.environ["THP_MEM_ALLOC_ENABLE"] = "1"  # torch then puts large tensors on huge pages, as NumPy does
    keep_freed_memory()
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # unwinding stops the servers

    print(_setting(args.device))
    print("\nTimes are medians. A ratio is tensorwire's speed over the peer's: above 1, tensorwire is faster.")
    rows = [row for name in args.names or GROUPS for row in _report(name, args.device, args.full)]
    if args.chart:
        draw(rows, args.chart)


if __name__ == "__main__":
    main()
