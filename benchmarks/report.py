"""Results, targets and their Markdown tables."""

from collections.abc import Callable, Iterable
from typing import NamedTuple


class Skipped(Exception):
    """A group cannot run on this machine."""


class Row(NamedTuple):
    work: str
    tensorwire: str
    peer: str = ""
    ratio: str = ""
    target: str = ""
    met: bool | None = None
    """None for a row that is only for information."""


class Target(NamedTuple):
    text: str
    ratio: float
    """The least that meets it."""


NO_SLOWER = Target("no slower", 1.0)
FASTER = Target("faster", 1.0)


def duration(seconds: float) -> str:
    for unit, size in (("s", 1.0), ("ms", 1e-3)):
        if seconds >= size:
            return f"{seconds / size:.2f} {unit}"
    return f"{seconds * 1e6:.1f} µs"


def compare(
    work: str,
    times: dict[str, float],
    peer: str,
    target: Target | None = None,
    *,
    ours: str = "tensorwire",
    show: Callable[[float], str] = duration,
) -> Row:
    """Two contenders of one race, side by side. `show` puts seconds into the row's unit."""
    ratio = times[peer] / times[ours]
    row = Row(work, show(times[ours]), f"{peer}: {show(times[peer])}", f"{ratio:.2f}")
    return row if target is None else row._replace(target=target.text, met=ratio >= target.ratio)


def table(rows: Iterable[Row]) -> str:
    verdicts = {True: "met", False: "**missed**", None: ""}
    lines = [("work", "tensorwire", "peer", "ratio", "target", "result")]
    lines += [(*row[:-1], verdicts[row.met]) for row in rows]
    widths = [max(map(len, column)) for column in zip(*lines)]
    lines.insert(1, tuple("-" * width for width in widths))
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)
