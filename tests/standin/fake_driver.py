"""The part of `cuda.bindings.driver` that the back end uses: stream capture and graphs, by CUDA's documented rules.

A graph keeps neither its memory nor its modules alive. An update reads the arguments at the call, through the
pointers that it is given, and reaches only later launches.
"""

import ctypes
import enum
import functools
import itertools
import threading
from dataclasses import dataclass

from .fake_cupy import Capture, CUDARuntimeError, KernelWork


class CUresult(enum.IntEnum):
    CUDA_SUCCESS = 0
    CUDA_ERROR_INVALID_VALUE = 1
    CUDA_ERROR_OUT_OF_MEMORY = 2
    CUDA_ERROR_ILLEGAL_STATE = 401
    CUDA_ERROR_ILLEGAL_ADDRESS = 700
    CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED = 900
    CUDA_ERROR_STREAM_CAPTURE_INVALIDATED = 901
    CUDA_ERROR_CAPTURED_EVENT = 907
    CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD = 908


class CUstreamCaptureMode(enum.IntEnum):
    CU_STREAM_CAPTURE_MODE_GLOBAL = 0
    CU_STREAM_CAPTURE_MODE_THREAD_LOCAL = 1
    CU_STREAM_CAPTURE_MODE_RELAXED = 2


@dataclass(slots=True)
class CUDA_KERNEL_NODE_PARAMS:
    func: int = 0
    gridDimX: int = 0
    gridDimY: int = 0
    gridDimZ: int = 0
    blockDimX: int = 0
    blockDimY: int = 0
    blockDimZ: int = 0
    sharedMemBytes: int = 0
    kernelParams: int = 0


def _api(results, checked=True):
    """As in cuda-bindings, a call gives its status and then its results, which are None if it failed."""

    def decorate(method):
        @functools.wraps(method)
        def call(self, *args):
            try:
                if checked:
                    self._context.check()
                return CUresult.CUDA_SUCCESS, *(method(self, *args) or ())
            except CUDARuntimeError as error:
                return CUresult(error.status), *[None] * results

        call.results = results
        return call

    return decorate


def _require(condition, status=CUresult.CUDA_ERROR_INVALID_VALUE):
    if not condition:
        raise CUDARuntimeError(status.name, status)


class Driver:
    CUresult, CUstreamCaptureMode, CUDA_KERNEL_NODE_PARAMS = CUresult, CUstreamCaptureMode, CUDA_KERNEL_NODE_PARAMS

    def __init__(self, context):
        self._context, self._handles = context, itertools.count(1)
        self.graphs, self.executables = {}, {}
        """The work of each node; for an executable, with the graph that it came from."""

    @_api(0)
    def cuStreamBeginCapture(self, hStream, mode):
        stream = self._context.streams[hStream]
        _require(stream is not self._context.null, CUresult.CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED)
        _require(stream._capture is None, CUresult.CUDA_ERROR_ILLEGAL_STATE)
        stream._capture = Capture(mode.name.removeprefix("CU_STREAM_CAPTURE_MODE_"), self._handles)

    @_api(6)
    def cuStreamGetCaptureInfo(self, hStream):
        capture = self._context.streams[hStream]._capture
        if capture is None or capture.invalid:
            return 0 if capture is None else 2, 0, 0, [], [], 0
        newest = [*capture.nodes][-1:]
        return 1, id(capture), 0, newest, [None] * len(newest), len(newest)

    @_api(1, checked=False)
    def cuStreamEndCapture(self, hStream):
        stream = self._context.streams[hStream]
        capture, stream._capture = stream._capture, None
        _require(capture is not None, CUresult.CUDA_ERROR_ILLEGAL_STATE)
        own = capture.mode == "RELAXED" or capture.thread == threading.get_ident()
        _require(own, CUresult.CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD)
        _require(not capture.invalid, CUresult.CUDA_ERROR_STREAM_CAPTURE_INVALIDATED)
        self.graphs[graph := next(self._handles)] = capture.nodes
        return (graph,)

    @_api(1)
    def cuGraphInstantiate(self, hGraph, flags):
        _require(hGraph in self.graphs and not flags)
        self.executables[executable := next(self._handles)] = hGraph, dict(self.graphs[hGraph])
        return (executable,)

    @_api(0)
    def cuGraphExecKernelNodeSetParams(self, hGraphExec, hNode, nodeParams):
        _require(hGraphExec in self.executables)
        graph, nodes = self.executables[hGraphExec]
        _require(isinstance(self.graphs.get(graph, {}).get(hNode), KernelWork))
        p, function = nodeParams, self._context.functions.get(int(nodeParams.func))
        _require(function is not None and p.kernelParams and not p.sharedMemBytes)
        _require(p.gridDimY == p.gridDimZ == p.blockDimY == p.blockDimZ == 1 and function.fits(p.gridDimX, p.blockDimX))
        pointers = (ctypes.c_void_p * len(function.types)).from_address(p.kernelParams)
        packed = b"".join([ctypes.string_at(pointer, 8) for pointer in pointers])
        nodes[hNode] = KernelWork(function, p.gridDimX, p.blockDimX, packed)

    @_api(0)
    def cuGraphLaunch(self, hGraphExec, hStream):
        _require(hGraphExec in self.executables)
        for work in self.executables[hGraphExec][1].values():
            self._context.streams[hStream]._enqueue(work)

    @_api(0, checked=False)
    def cuGraphDestroy(self, hGraph):
        _require(self.graphs.pop(hGraph, None) is not None)

    @_api(0, checked=False)
    def cuGraphExecDestroy(self, hGraphExec):
        _require(self.executables.pop(hGraphExec, None) is not None)
