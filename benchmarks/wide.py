"""What the groups with many cases share: the filter, the pace and the summary."""

import contextlib
import os
import re
import statistics
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from .measure import THREADED, Call, Pace, race
from .report import Row, compare, duration

_SHOWN = {"large": 10, "small": 3}
_USES_BLAS = re.compile("matmul|@|conv|attention|linalg|einsum|dot|inner|cov|corr")
_OPENMP_SECONDS = 0.02


def wanted(name: str) -> bool:
    """OPS="a|b" picks the cases whose names hold either text."""
    return any(text in name for text in os.environ.get("OPS", "").split("|"))


def require_cases(names: Collection[str], covered: Collection[str]) -> None:
    if missing := sorted(set(names) - set(covered)):
        raise LookupError(f"the benchmark has no case for {', '.join(missing)}")


def _pace(name: str, size: str, peer: str) -> Pace:
    if size == "small":
        return Pace(3, 0.003, 0)
    if _USES_BLAS.search(name):
        return THREADED._replace(rounds=2, turn_seconds=0.05, long_seconds=0.2)
    return Pace(3, 0.02, _OPENMP_SECONDS if peer == "torch" else 0, long_seconds=0.08)


class _Result(NamedTuple):
    row: Row
    ours: float
    theirs: float


def _long(results: list[_Result]) -> list[_Result]:
    """Those in which a round trip counts for little."""
    return [result for result in results if result.theirs > 1e-3]


class Survey:
    """Gathers the times of many cases, each "large" or "small"."""

    def __init__(self, kind: str) -> None:
        self._kind = kind
        self._results: dict[str, list[_Result]] = {size: [] for size in _SHOWN}
        self._failures: list[Exception] = []

    @contextlib.contextmanager
    def case(self, name: str) -> Iterator[None]:
        """Puts off a failure until the other cases have run."""
        try:
            yield
        except Exception as error:
            error.add_note(f"In the case {name}")
            self._failures.append(error)

    def time(self, name: str, size: str, contenders: Mapping[str, Call]) -> None:
        """Races two contenders, of which tensorwire is the first."""
        ours, peer = contenders
        times = race(contenders, _pace(name, size, peer))
        self._results[size].append(_Result(compare(f"{name}, {size}", times, peer, ours=ours), *times.values()))

    def rows(self) -> Iterator[Row]:
        """Worst first, by the time lost: the ratio of a quick case is only that of a round trip."""
        for size, results in self._results.items():
            if not results:
                continue
            _, ours, theirs = zip(*results)
            ours, theirs = statistics.geometric_mean(ours), statistics.geometric_mean(theirs)
            work = f"**{len(results)} {self._kind}, {size}: geometric mean**"
            yield Row(work, duration(ours), duration(theirs), theirs / ours)
            if size == "large":
                for what, some in (("", results), (", where the peer takes over 1 ms", _long(results))):
                    near = sum(result.row.ratio >= 1 / 1.2 for result in some)
                    if some:
                        yield Row(f"within 1.2 times the peer's time{what}", f"{near} of {len(some)}")
            results.sort(key=lambda result: result.theirs - result.ours)
            yield from (result.row._replace(detail=i >= _SHOWN[size]) for i, result in enumerate(results))
        if self._failures:
            raise ExceptionGroup(f"{len(self._failures)} {self._kind} failed", self._failures)
