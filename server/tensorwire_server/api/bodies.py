"""Reads request bodies and writes answers, as JSON, msgpack or .npy."""

import asyncio
import contextlib
import itertools
import json
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import msgpack
import numpy as np
from fastapi import Request, Response
from pydantic import BaseModel, ValidationError
from pydantic_core import from_json, to_json

from tensorwire_schemas import codec
from tensorwire_schemas.buffer import CHUNK_BYTES, Spec, bytes_of, dense_chunks
from tensorwire_schemas.documents import Census, unpack
from tensorwire_schemas.errors import ArgumentError, DescriptorError, LimitError, MessageError, explain, quoted
from tensorwire_schemas.limits import MAX_DOCUMENT_BYTES, MAX_JSON_ELEMENTS

from ..memory import Pool
from ..tensors import Tensor
from . import npy
from .allowances import FREE_BYTES, Allowances
from .elements import to_array, to_document, written_size
from .media import JSON as JSON
from .media import MSGPACK as MSGPACK
from .media import NPY as NPY
from .media import Body
from .media import accepted as accepted
from .models import TensorBody
from .streamed import Streamed

_BODIES, _ANSWERS = Allowances(), Allowances()
"""They are apart because a request that holds room for its body may wait for room for its answer."""
_SMALL_BYTES = 1 << 14
_JSON_ELEMENT_BYTES = MAX_DOCUMENT_BYTES // MAX_JSON_ELEMENTS

Model = TypeVar("Model", bound=BaseModel)
Result = TypeVar("Result")


async def off_loop(size: int, function: Callable[[], Result]) -> Result:
    """Runs work on a thread, unless its size in bytes is so small that the handover would cost more."""
    return await asyncio.to_thread(function) if size > _SMALL_BYTES else function()


async def read_document(request: Request, model: type[Model]) -> Model:
    return await _read_document(request, Body(request, (JSON, MSGPACK)), model)


async def _read_document(request: Request, body: Body, model: type[Model]) -> Model:
    _check_size(body.size or 0)
    kind, data = await body.kind(), bytearray()
    if (body.size or len(await body.peek(FREE_BYTES + 1))) > FREE_BYTES:
        await _BODIES.reserve(request.state.tenant.pool, body.size or MAX_DOCUMENT_BYTES)
    census = Census()
    while chunk := await body.read():
        _check_size(len(data) + len(chunk))
        if kind == JSON:
            census.add(chunk.count(b"[") + chunk.count(b"{"), chunk.count(b",") + chunk.count(b":"))
        data += chunk
    request.state.document_size = len(data)
    return await off_loop(len(data), lambda: _validate(unpack(data) if kind == MSGPACK else _parse_json(data), model))


def _check_size(size: int) -> None:
    if size > MAX_DOCUMENT_BYTES:
        raise LimitError(f"a JSON or msgpack body may have {MAX_DOCUMENT_BYTES} bytes; upload a larger tensor as {NPY}")


def _parse_json(data: bytearray) -> Any:
    try:
        encoding = json.detect_encoding(data)
        return from_json(data if encoding == "utf-8" else data.decode(encoding).encode())
    except ValueError as error:
        if data.startswith(b"\x1f\x8b"):
            fix = "for gzip, add the header 'Content-Encoding: gzip'"
        else:
            fix = f"curl sends a file with --data-binary @FILE, and Content-Type may be {MSGPACK} or {NPY}"
        start = data[:24].decode("ascii", "backslashreplace")
        raise MessageError(f"the body, which starts {quoted(start)}, is not JSON ({error}); {fix}") from None


def _validate(document: Any, model: type[Model]) -> Model:
    try:
        return model.model_validate(document)
    except ValidationError as error:
        too_long = error.error_count() == 1 and error.errors(include_input=False)[0]["type"].endswith("too_long")
        raise (LimitError if too_long else ArgumentError)(explain(error)) from None


@contextlib.contextmanager
def departure(request: Request) -> Iterator[asyncio.Future[Any]]:
    """Once the body has been read: a future that is done when the caller hangs up, or when the block ends."""
    gone = asyncio.ensure_future(request.receive())
    try:
        yield gone
    finally:
        gone.cancel()


async def upload(pool: Pool, body: TensorBody, size: int) -> Tensor:
    """`size` is that of the document which held the tensor."""
    if size > _SMALL_BYTES:
        await asyncio.sleep(0)  # it may hold thousands of small ones
    array = await off_loop(written_size(body.data), lambda: to_array(body))
    body.data = None
    return await on_device(pool, array.nbytes, lambda: pool.upload(array))


async def on_device(pool: Pool, size: int, transfer: Callable[[], Result]) -> Result:
    def attached() -> Result:
        pool.backend.attach()
        return transfer()

    return await off_loop(size, attached)


def document_size(request: Request) -> int:
    """Of the body that `read_document` has read."""
    size: int = request.state.document_size
    return size


async def read_tensor(request: Request, pool: Pool) -> Tensor:
    body = Body(request, (JSON, MSGPACK, NPY))
    if await body.kind() == NPY:
        return await _read_npy(body, pool)
    return await upload(pool, await _read_document(request, body, TensorBody), document_size(request))


async def _read_npy(body: Body, pool: Pool) -> Tensor:
    """A row-major, little-endian file goes straight to the device. Any other is converted on the host."""
    spec, stored, fortran, start = npy.parse(await body.peek(npy.MAX_BYTES))
    if body.size is not None:
        _check_length(spec, body.size - start)
    tensor, staged = pool.allocate(spec, spec.nbytes), None
    if fortran or stored != spec.dtype:
        _charge = pool.allocate(spec, spec.nbytes, real=False)
        staged = np.empty(spec.shape[::-1] if fortran else spec.shape, stored)
    sink = pool.backend.writer(tensor.memory, spec.nbytes) if staged is None else codec.MemorySink(bytes_of(staged))
    received, chunk = 0, (await body.read())[start:] or await body.read()
    while chunk and (received := received + len(chunk)) <= spec.nbytes:
        codec.fill(sink, chunk)
        chunk = await body.read()
    _check_length(spec, received)
    if staged is not None:
        converted = dense_chunks(staged.T if fortran else staged, spec.dtype)
        await on_device(pool, spec.nbytes, lambda: pool.write(tensor, converted))
    return tensor


def _check_length(spec: Spec, length: int) -> None:
    if length != spec.nbytes:
        found = "more" if length > spec.nbytes else f"only {length}; curl needs --data-binary, not -d"
        raise DescriptorError(f"the .npy header promises {spec.nbytes} bytes of data, but the body has {found}")


async def copied(chunks: Iterable[codec.Chunk]) -> AsyncGenerator[bytes, None]:
    """Chunks that stay right however long the HTTP server keeps them, after the tensor's memory is reused."""
    for chunk in chunks:
        yield bytes(chunk)


def _answer_size(specs: Iterable[Spec], kind: str) -> int:
    return sum(
        [spec.nbytes // spec.dtype.itemsize * _JSON_ELEMENT_BYTES if kind == JSON else spec.nbytes for spec in specs]
    )


def check_fits(specs: Sequence[Spec], kind: str) -> None:
    if _answer_size(specs, kind) > MAX_DOCUMENT_BYTES:
        most = f"{MAX_JSON_ELEMENTS} elements" if kind == JSON else f"{MAX_DOCUMENT_BYTES} bytes"
        raise LimitError(f"an {kind} answer may have {most}; GET a larger tensor with Accept: {NPY}")


async def document_answer(
    pool: Pool, kind: str, tensors: Mapping[str, Tensor], wrap: Callable[[dict[str, Any]], Any]
) -> Response:
    def encode() -> bytes:
        document = wrap({key: to_document(pool.download(tensor), kind == MSGPACK) for key, tensor in tensors.items()})
        return to_json(document) if kind == JSON else bytes(msgpack.packb(document))

    size = _answer_size([tensor.spec for tensor in tensors.values()], kind) + 64 * len(tensors)
    await _ANSWERS.reserve(pool, size)
    data = await on_device(pool, size, encode)
    if len(data) <= CHUNK_BYTES:
        return Response(data, media_type=kind)
    # In pieces, so that the request keeps its room until the caller has read them.
    pieces = (data[start : start + CHUNK_BYTES] for start in range(0, len(data), CHUNK_BYTES))
    return Streamed(copied(pieces), len(data), kind)


async def tensor_answer(request: Request, pool: Pool, tensor: Tensor) -> Response:
    kind, spec = accepted(request, (JSON, MSGPACK, NPY)), tensor.spec
    if kind != NPY:
        check_fits([spec], kind)
        return await document_answer(pool, kind, {"": tensor}, lambda documents: documents[""])
    header = npy.encode(spec)
    chunks = copied(itertools.chain([header], pool.chunks(tensor)))
    return Streamed(chunks, len(header) + spec.nbytes, NPY)
