"""The tables that the commands print."""

from collections.abc import Sequence

from pydantic import ByteSize


def printable(text: str) -> str:
    """With its control characters escaped, so that it can neither start a line nor steer a terminal."""
    return text if text.isprintable() else "".join([c if c.isprintable() else ascii(c)[1:-1] for c in text])


def size(nbytes: int) -> str:
    return ByteSize(nbytes).human_readable()


def table(rows: Sequence[Sequence[object]]) -> str:
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells)]
    return "\n".join(["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells])
