"""Every public array function, method and kind of indexing alone, beside NumPy in this process, or eager torch where
NumPy lacks it; float32 unless the row says otherwise. A sample runs on other dtypes, and on transposed, sliced,
reversed and broadcast inputs. Results stay on the device, and tensorwire's time includes a round trip. Large matrices
are 1501 x 1777, and small ones 13 x 17; benchmarks/expressions.py has the other inputs.
"""

import inspect
from collections.abc import Iterator
from typing import Any

import tensorwire as tw

from .cases import CASES
from .expressions import SIDES, Case, bind, check_results, peer_call, results
from .peers.local import require_torch
from .report import Row
from .servers import tensorwire_server
from .wide import Survey, require_cases, wanted

_NOT_TIMED = {
    # These compute nothing themselves, or run what they are given.
    "xp.connect", "xp.default_device", "xp.explain", "xp.jit", "xp.kernel", "xp.load_safetensors", "xp.realize",
    ".alloc_uninit", ".clone", ".custom", ".custom_ip", ".data", ".from_slice", ".maybe_allocate_uninit", ".realize",
    ".ssa", "xp.loop", "xp.fetch", "xp.fetch_async", "xp.realize_async", ".numpy_async", ".realize_async",
    "xp.grad", "xp.value_and_grad", "xp.stop_gradient", "xp.implicit_downloads", "xp.progress_bars",
    "xp.save_safetensors", "xp.random.seed", "xp.check_dispatch", ".to_device",
    # These describe an array.
    "xp.can_cast", "xp.finfo", "xp.iinfo", "xp.isdtype", "xp.result_type", "xp.broadcast_shapes",
    ".device", ".dims", ".dims0", ".dims1", ".dims2", ".dims3", ".dims4", ".dtype", ".elem_count", ".id",
    ".in_place_op", ".layout", ".nbytes", ".ndim", ".op", ".order", ".rank", ".realized", ".shape", ".size",
}  # fmt: skip


def _public(module: Any = tw, path: str = "xp") -> Iterator[str]:
    for name in module.__all__:
        value = getattr(module, name)
        if inspect.isfunction(value):
            yield f"{path}.{name}"
        elif inspect.ismodule(value) and value is not tw.ssa:
            yield from _public(value, f"{path}.{name}")
        elif value is tw.LazyBuffer:
            yield from (f".{method}" for method in dir(value) if not method.startswith("_"))


def _time(survey: Survey, case: Case, size: str, dev: tw.Device) -> None:
    line = bind(case.ours, size, case.dtype, lambda array: tw.asarray(array, device=dev).realize(), xp=tw)
    theirs = peer_call(case, size, dev.name)

    def ours() -> list[Any]:
        found = results(line())
        tw.realize(*[x for x in found if type(x) is tw.LazyBuffer])
        return found

    for _ in range(2 if size == "small" else 1):  # the server compiles a small graph when it recurs
        check_results("tensorwire", ours(), theirs())
    survey.time(case.name, size, {"tensorwire": ours, case.peer: theirs})


def run(device: str) -> Iterator[Row]:
    require_torch(device)
    require_cases(list(_public()), _NOT_TIMED.union(*(case.attributes() for case in CASES)))
    survey = Survey("cases")
    with tensorwire_server(device) as server, server.connect() as dev:
        for size in SIDES:
            for case in CASES:
                if wanted(case.name):
                    with survey.case(f"{case.name}, {size}"):
                        _time(survey, case, size, dev)
        yield from survey.rows()
