"""Puts commands on a stream, one by one."""

from typing import Any, NamedTuple

from ..commands import Command, Copy, Frame, Launch, Product, Runner
from .cublas import Cublas, Gemm
from .render import MAX_THREADS

_MANY_BLOCKS = 1024


class Loaded(NamedTuple):
    """A kernel on the device."""

    function: Any
    """CuPy's, which keeps its module loaded."""
    lanes_per_thread: int


def dimensions(launch: Launch) -> tuple[int, int]:
    """The blocks, and the threads in each. A thread takes several lanes only where blocks are plentiful."""
    tasks, lanes, _ = launch.grid
    if tasks >= _MANY_BLOCKS:
        lanes = max(lanes // launch.kernel.lanes_per_thread, min(lanes, 64))
    return min(tasks, (1 << 31) - 1), min(-(-lanes // 32) * 32, MAX_THREADS)


class Queue:
    """A stream, and the cuBLAS handle that works on it."""

    def __init__(self, stream: Any, cublas: Cublas) -> None:
        self.stream, self.cublas = stream, cublas

    def prepare(self, command: Command) -> Runner:
        """Works out all that does not depend on the frame."""
        match command:
            case Launch():
                return self._launch(command)
            case Product():
                return Gemm(self.cublas, command)
            case Copy():
                return self._copy(command)

    def _launch(self, launch: Launch) -> Runner:
        function, stream = launch.kernel.function, self.stream
        blocks, threads = dimensions(launch)
        constants = [constant for _, constant in launch.arguments]
        variables = [(i, slot, constant) for i, (slot, constant) in enumerate(launch.arguments) if slot]

        def issue(frame: Frame) -> None:
            arguments, numbers = constants.copy(), frame.numbers
            for i, slot, constant in variables:
                arguments[i] = numbers[slot] + constant if constant else numbers[slot]
            # CuPy passes an int as 64 bits and a float as a double, which is what every parameter is.
            function((blocks,), (threads,), tuple(arguments), stream=stream)

        return issue

    def _copy(self, copy: Copy) -> Runner:
        nbytes = copy.source.layout.size * copy.source.dtype.itemsize

        def issue(frame: Frame) -> None:
            to, of = (r.memory.owner + r.in_bytes()[0] for r in [place.region(frame) for place in copy])
            to.copy_from_device_async(of, nbytes, self.stream)

        return issue
