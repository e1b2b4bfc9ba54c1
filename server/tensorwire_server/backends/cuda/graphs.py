"""CUDA graphs, through the driver's API: CuPy cannot change a graph's kernel arguments."""

import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorwire_schemas.dtypes import FLOAT64, INT64

from ..commands import Command, Frame, Launch
from .guard import failure
from .queue import Queue, dimensions


def _call(function: Any, *args: object) -> list[Any]:
    status, *results = function(*args)
    if status:
        raise failure(int(status), f"{function.__name__} gave {status.name}")
    return list(results)


class Graph:
    """Launches and products, captured without being run.

    A replay first gives the kernels the new frame's arguments. The products keep the addresses that they were
    captured with, so the caller must see that those are still right.
    """

    def __init__(self, driver: Any, queue: Queue, commands: Sequence[Command], frame: Frame) -> None:
        self._driver = driver
        self._launches = [command for command in commands if isinstance(command, Launch)]  # keeps their modules
        graph, self._nodes = self._capture(queue, commands, frame)
        (self._executable,) = _call(driver.cuGraphInstantiate, graph, 0)
        weakref.finalize(self, driver.cuGraphExecDestroy, self._executable).atexit = False

        words = [word for launch in self._launches for word in launch.arguments]
        counts = [len(launch.arguments) for launch in self._launches]
        self._slots = np.array([slot for slot, _ in words], np.intp)
        self._constants = np.array([_bits(constant) for _, constant in words], INT64)
        self._owners = np.repeat(np.arange(len(counts)), counts)
        self._words, self._arguments = bytes(frame.words), self._evaluate(frame)
        self._pointers = self._arguments.ctypes.data + 8 * np.arange(len(words), dtype=INT64)
        starts = self._pointers.ctypes.data + 8 * np.cumsum([0, *counts])
        self._parameters = [*map(self._describe, self._launches, starts.tolist())]

    def _capture(self, queue: Queue, commands: Sequence[Command], frame: Frame) -> tuple[Any, list[int]]:
        """The graph, and the node of each launch."""
        driver, stream, nodes = self._driver, queue.stream.ptr, []
        # In the other modes a free by the garbage collector, or an allocation on any thread, would spoil the capture.
        _call(driver.cuStreamBeginCapture, stream, driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
        try:
            for command in commands:
                queue.prepare(command)(frame)
                if isinstance(command, Launch):
                    newest = _call(driver.cuStreamGetCaptureInfo, stream)[3]
                    if len(newest) != 1:
                        raise failure(None, "a launch was not captured as one node")
                    nodes.append(int(newest[0]))
        finally:
            (graph,) = _call(driver.cuStreamEndCapture, stream)
            weakref.finalize(self, driver.cuGraphDestroy, graph).atexit = False  # its nodes name the executable's
        return graph, nodes

    def _describe(self, launch: Launch, pointers: int) -> Any:
        node = self._driver.CUDA_KERNEL_NODE_PARAMS()
        node.func, node.kernelParams = launch.kernel.function.ptr, pointers
        node.gridDimX, node.blockDimX = dimensions(launch)
        node.gridDimY = node.gridDimZ = node.blockDimY = node.blockDimZ = 1
        return node

    def _evaluate(self, frame: Frame) -> Any:
        """Every argument of every launch, as 64 bits."""
        return np.frombuffer(frame.words, INT64)[self._slots] + self._constants

    def replay(self, stream: Any, frame: Frame) -> None:
        """After an error the arguments are unknown, and the graph must not be used again."""
        driver = self._driver
        if frame.words != self._words:
            arguments = self._evaluate(frame)
            changed = self._owners[arguments != self._arguments].tolist()
            self._words, self._arguments[:] = bytes(frame.words), arguments
            for i in dict.fromkeys(changed):
                _call(driver.cuGraphExecKernelNodeSetParams, self._executable, self._nodes[i], self._parameters[i])
        _call(driver.cuGraphLaunch, self._executable, stream.ptr)


def _bits(constant: int | float) -> int:
    return int(np.array(constant, FLOAT64).view(INT64)) if isinstance(constant, float) else constant
