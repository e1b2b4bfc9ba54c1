"""The ways to get a Dask array whose chunks are on servers."""

import functools
import math
import secrets
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import dask.array as da
import numpy as np
from dask.array.core import normalize_chunks, slices_from_chunks
from dask.highlevelgraph import HighLevelGraph
from dask.layers import ArraySliceDep
from dask.tokenize import tokenize
from numpy.typing import DTypeLike

from tensorwire_schemas.dtypes import DType
from tensorwire_schemas.errors import ArgumentError, ShapeError, quoted

from .._arguments import host_array, integers, numpy_dtype
from .._array import LazyBuffer
from .._creation import asarray
from .._device import Device
from . import _tasks
from ._chunks import Site
from ._servers import Server, server_of

Chunks = tuple[tuple[int, ...], ...]
Region = tuple[slice, ...]

_LARGEST_CHUNK = 128 << 20
_CHUNKS_IN_MEMORY = 32
"""An automatic chunk takes no more than one part in this many of the smallest server's memory."""


def _servers(devices: Iterable[Device]) -> list[Server]:
    listed = [*devices] if isinstance(devices, Iterable) else [devices]
    if not listed or not all([isinstance(device, Device) for device in listed]):
        raise ArgumentError(f"give a list of devices from tw.connect or tensorwire.dask.connect, not {quoted(devices)}")
    return [*map(server_of, listed)]


def _chunked(chunks: Any, shape: Sequence[int], dtype: DType, servers: list[Server]) -> Chunks:
    """By default, as many chunks of whole rows for each server, unless a row is too large for one."""
    limit = min(_LARGEST_CHUNK, *[server.link.welcome.memory_limit // _CHUNKS_IN_MEMORY for server in servers])
    nbytes = math.prod(shape) * dtype.itemsize
    if chunks is None and shape and 0 < nbytes <= limit * shape[0]:
        count = math.ceil(shape[0] / (limit * shape[0] // nbytes) / len(servers)) * len(servers)
        rows = np.diff(np.arange(count + 1) * shape[0] // count)
        chunks = (tuple(rows[rows > 0].tolist()), *shape[1:])
    try:
        return normalize_chunks("auto" if chunks is None else chunks, shape, limit, dtype)  # type: ignore[no-any-return,no-untyped-call]
    except (ValueError, TypeError, AssertionError) as error:
        raise ShapeError(f"cannot cut shape {tuple(shape)} into chunks of {quoted(chunks)}: {error}") from None


def _sites(chunks: Chunks, dtype: DType, servers: list[Server]) -> dict[tuple[int, ...], Site]:
    """Rows of blocks go to the servers in turn; or single blocks do, if there are too few rows."""
    counts = [*map(len, chunks)]
    by_row, sites = bool(counts) and counts[0] >= len(servers), {}
    for number, index in enumerate(np.ndindex(*counts)):
        server = servers[(index[0] if by_row else number) % len(servers)]
        size = math.prod([sizes[i] for sizes, i in zip(chunks, index)])
        sites[index] = Site(server.address, _LARGEST_CHUNK if math.isnan(size) else size * dtype.itemsize, server)
    return sites


def _array(name: str, blocks: dict[tuple[int, ...], Any], chunks: Chunks, dtype: DType) -> da.Array:
    """Its meta is NumPy's, as `compute` gives NumPy. So building a graph asks nothing of a server."""
    graph = HighLevelGraph.from_collections(name, {(name, *index): block for index, block in blocks.items()})
    return da.Array(graph, name, chunks, meta=np.empty((0,) * len(chunks), dtype))  # type: ignore[no-untyped-call]


def _at_sites(
    function: Callable[..., Any], source: Any, label: str, chunks: Chunks, dtype: DType, servers: list[Server]
) -> da.Array:
    """An array of `function(device, the block of source)`."""
    token = tokenize(chunks, dtype, [server.address.identity for server in servers])
    sites, axes = _array(f"site-{token}", _sites(chunks, dtype, servers), chunks, dtype), tuple(range(len(chunks)))
    return da.blockwise(  # type: ignore[no-any-return,no-untyped-call]
        functools.partial(_in_task, function),
        axes,
        *(sites, axes, source, axes),
        token=label,
        meta=sites._meta,
        align_arrays=False,
    )


def _in_task(function: Callable[..., Any], *args: Any) -> Any:
    return _tasks.run(function, args, wait=True)


def _uploaded(device: Device, block: Any) -> LazyBuffer:
    if isinstance(block, np.ma.MaskedArray):
        raise ArgumentError("a server cannot hold a masked array; fill it first")
    return block.to_device(device) if type(block) is LazyBuffer else asarray(block, device=device)


def spread(x: Any, devices: Iterable[Device], chunks: Any = None) -> da.Array:
    """A Dask array with the elements of `x`, whose chunks go to the devices in turn. `chunks` is as in Dask.

    A NumPy or remote array has reached the servers when this returns. A Dask array keeps its chunks by default, and
    each is uploaded by the task that needs it, until the result is persisted.
    """
    servers = _servers(devices)
    if isinstance(x, da.Array):
        dtype = numpy_dtype(x.dtype)
        x = x if chunks is None else x.rechunk(_chunked(chunks, x.shape, dtype, servers))  # type: ignore[no-untyped-call]
        return _at_sites(_uploaded, x, "spread", x.chunks, dtype, servers)
    x = x if type(x) is LazyBuffer or isinstance(x, np.ma.MaskedArray) else host_array(x)
    chunks = _chunked(chunks, x.shape, dtype := numpy_dtype(x.dtype), servers)
    blocks = {}
    for (index, site), region in zip(_sites(chunks, dtype, servers).items(), slices_from_chunks(chunks)):  # type: ignore[no-untyped-call]
        block = _uploaded(site.server().device, x[*region, ...])
        blocks[index] = _tasks.run(lambda _, block=block: block, [site], wait=True)
    return _array(f"spread-{secrets.token_hex(16)}", blocks, chunks, dtype)


def _made(function: Callable[[Region, Device], LazyBuffer], dtype: DType, device: Device, region: Region) -> LazyBuffer:
    block, shape = asarray(function(region, device), dtype, device=device), tuple([s.stop - s.start for s in region])
    if block.shape != shape:
        raise ShapeError(f"the function gave shape {block.shape} for a chunk of shape {shape}")
    return block


def create(
    function: Callable[[Region, Device], LazyBuffer],
    shape: int | Sequence[int],
    dtype: DTypeLike,
    devices: Iterable[Device],
    chunks: Any = None,
) -> da.Array:
    """A Dask array that is made on the servers: `function(region, device)` gives the chunk at a tuple of slices.

    It may be called more than once for a region, and must then give the same elements.
    """
    servers, dtype = _servers(devices), numpy_dtype(dtype)
    chunks = _chunked(chunks, integers(shape), dtype, servers)
    made = functools.partial(_made, function, dtype)
    return _at_sites(made, ArraySliceDep(chunks), "create", chunks, dtype, servers)


def to_host(x: da.Array) -> da.Array:
    """The same array with NumPy chunks, each downloaded by the task that needs it: for `da.store`, or for SciPy."""
    return x.map_blocks(_tasks.downloaded, token="download", meta=np.empty((0,) * x.ndim, x.dtype))  # type: ignore[no-any-return]


def _url(block: Any) -> Any:
    return np.full((1,) * block.ndim, getattr(block.device, "url", None), object)


def locate(x: da.Array) -> np.ndarray[Any, Any]:
    """For each block, the URL of the server that has it, or None. It computes `x`, so persist that first."""
    return x.map_blocks(_url, chunks=(1,) * x.ndim, meta=np.empty((0,) * x.ndim, object)).compute()  # type: ignore[no-any-return]
