"""Results, targets and their Markdown tables."""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple


class Skipped(Exception):
    """A group cannot run on this machine."""


class Target(NamedTuple):
    text: str
    ratio: float | None = None
    """The least that meets it, if it is a ratio."""


class Row(NamedTuple):
    work: str
    tensorwire: str = ""
    peer: str = ""
    """Its name, and then perhaps a colon and its figure."""
    ratio: float | None = None
    target: Target | None = None
    met: bool | None = None
    """None for a row that is only for information."""
    detail: bool = False
    """Whether only the full table has it."""

    def judged(self, target: Target | None) -> "Row":
        return self if target is None else self._replace(target=target, met=self.ratio >= target.ratio)


NO_SLOWER = Target("no slower", 1.0)


def faster(ratio: float) -> Target:
    return Target(f"{ratio:g}x", ratio)


def duration(seconds: float) -> str:
    for unit, size in (("s", 1.0), ("ms", 1e-3)):
        if seconds >= size:
            return f"{seconds / size:.2f} {unit}"
    return f"{seconds * 1e6:.1f} µs"


def bandwidth(nbytes: int) -> Callable[[float], str]:
    return lambda seconds: f"{nbytes / seconds / 1e9:.2f} GB/s"


def compare(
    work: str,
    times: Mapping[str, float],
    peer: str,
    target: Target | None = None,
    *,
    ours: str = "tensorwire",
    show: Callable[[float], str] = duration,
) -> Row:
    """Two contenders of one race, side by side. `show` puts seconds into the row's unit."""
    return Row(work, show(times[ours]), f"{peer}: {show(times[peer])}", times[peer] / times[ours]).judged(target)


def _cells(row: Row) -> tuple[str, ...]:
    ratio = "" if row.ratio is None else f"{row.ratio:.2f}" if row.ratio >= 0.1 else f"{row.ratio:.3f}"
    verdict = {True: "met", False: "**missed**", None: ""}[row.met]
    return row.work.replace("|", r"\|"), row.tensorwire, row.peer, ratio, row.target.text if row.target else "", verdict


def table(rows: Iterable[Row]) -> str:
    """Without the columns that no row fills."""
    lines = [("work", "tensorwire", "peer", "ratio", "target", "result"), *map(_cells, rows)]
    columns = [column for column in zip(*lines) if any(column[1:])]
    widths = [max(map(len, column)) for column in columns]
    lines = list(zip(*columns))
    lines.insert(1, tuple("-" * width for width in widths))
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)
