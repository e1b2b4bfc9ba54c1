"""Reads request bodies and writes answers, as JSON, msgpack or .npy."""

import asyncio
import contextlib
import io
import json
import re
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import msgpack
import numpy as np
from fastapi import Request, Response
from fastapi.responses import StreamingResponse
from numpy.lib import format as npy
from pydantic import BaseModel, ValidationError
from pydantic_core import from_json, to_json

from tensorwire_schemas import codec
from tensorwire_schemas.buffer import Spec, bytes_of, dense_chunks
from tensorwire_schemas.dtypes import BFLOAT16, FLOAT8, as_dtype
from tensorwire_schemas.errors import (
    ArgumentError,
    DescriptorError,
    LimitError,
    MediaTypeError,
    MessageError,
    explain,
    quoted,
)
from tensorwire_schemas.limits import MAX_DOCUMENT_BYTES, MAX_JSON_ELEMENTS

from ..memory import Pool, Tensor
from .elements import to_array, to_document
from .models import TensorBody

JSON, MSGPACK, NPY = "application/json", "application/msgpack", "application/x-npy"

_SYNONYMS = {
    "": JSON,
    "application/x-www-form-urlencoded": JSON,  # what curl sends unless it is told otherwise
    "application/x-msgpack": MSGPACK,
    "application/vnd.msgpack": MSGPACK,
}
_REFUSED = re.compile(r";\s*q=0\.?0*\s*$")
_NPY_HEADER_BYTES = 1 << 14

Model = TypeVar("Model", bound=BaseModel)
Result = TypeVar("Result")


async def off_loop(size: int, function: Callable[[], Result]) -> Result:
    """Runs work on a thread, unless its size in bytes is so small that the handover would cost more."""
    return await asyncio.to_thread(function) if size > 1 << 14 else function()


def _media_type(text: str) -> str:
    name = text.partition(";")[0].strip().lower()
    return _SYNONYMS.get(name, name)


def content_type(request: Request, offered: Sequence[str]) -> str:
    name = _media_type(request.headers.get("content-type", ""))
    if name not in offered:
        raise MediaTypeError(f"Content-Type {quoted(name)} is not one of {', '.join(offered)}")
    return name


def accepted(request: Request, offered: Sequence[str]) -> str:
    """The first offered type that the caller lists, or else JSON."""
    listed = [_media_type(item) for item in request.headers.get("accept", "").split(",") if not _REFUSED.search(item)]
    return next((name for name in listed if name in offered), JSON)


async def read_document(request: Request, model: type[Model]) -> Model:
    kind = content_type(request, (JSON, MSGPACK))
    body = bytearray()
    declared = int(request.headers.get("content-length", 0))
    if declared <= MAX_DOCUMENT_BYTES:
        async for chunk in request.stream():
            body += chunk
            if len(body) > MAX_DOCUMENT_BYTES:
                break
    if max(declared, len(body)) > MAX_DOCUMENT_BYTES:
        raise LimitError(f"a JSON or msgpack body may have {MAX_DOCUMENT_BYTES} bytes; upload a larger tensor as {NPY}")

    def parse() -> Model:
        try:
            return model.model_validate(
                codec.unpack(body) if kind == MSGPACK else from_json(body.decode(json.detect_encoding(body)))
            )
        except ValidationError as error:
            raise ArgumentError(explain(error)) from None
        except MessageError:
            raise
        except ValueError as error:
            raise MessageError(f"the body is not JSON ({error}); set Content-Type to send {MSGPACK} or {NPY}") from None

    return await off_loop(len(body), parse)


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
    array = await off_loop(size, lambda: to_array(body))
    return await on_device(pool, array.nbytes, lambda: pool.upload(array))


async def on_device(pool: Pool, size: int, transfer: Callable[[], Result]) -> Result:
    def attached() -> Result:
        pool.backend.attach()
        return transfer()

    return await off_loop(size, attached)


def document_size(request: Request) -> int:
    return int(request.headers.get("content-length", MAX_DOCUMENT_BYTES))


async def read_tensor(request: Request, pool: Pool) -> Tensor:
    if content_type(request, (JSON, MSGPACK, NPY)) == NPY:
        return await _read_npy(request.stream(), pool)
    return await upload(pool, await read_document(request, TensorBody), document_size(request))


async def _read_npy(chunks: AsyncIterator[bytes], pool: Pool) -> Tensor:
    """A row-major, little-endian file goes straight to the device. Any other is converted on the host."""
    head = io.BytesIO()
    while head.tell() < _NPY_HEADER_BYTES and (chunk := await anext(chunks, None)) is not None:
        head.write(chunk)
    head.seek(0)
    try:
        read_header = npy.read_array_header_1_0 if npy.read_magic(head) == (1, 0) else npy.read_array_header_2_0
        shape, fortran, stored = read_header(head)
    except Exception as error:  # NumPy's parser raises many kinds
        raise MessageError(f"the body is not a .npy file: {str(error)[:200]}") from None
    spec = Spec(as_dtype(stored), tuple(map(int, shape)))
    tensor = pool.allocate(spec, spec.nbytes)
    staged = np.empty(shape[::-1] if fortran else shape, stored) if fortran or stored != spec.dtype else None
    sink = pool.backend.writer(tensor.memory, spec.nbytes) if staged is None else codec.MemorySink(bytes_of(staged))
    received = 0
    chunk = head.read()
    while chunk is not None and (received := received + len(chunk)) <= spec.nbytes:
        codec.fill(sink, chunk)
        chunk = await anext(chunks, None)
    if received != spec.nbytes:
        found = "more" if received > spec.nbytes else f"only {received}; curl needs --data-binary, not -d"
        raise DescriptorError(f"the .npy header promises {spec.nbytes} bytes of data, but the body has {found}")
    if staged is not None:
        converted = dense_chunks(staged.T if fortran else staged, spec.dtype)
        await on_device(pool, spec.nbytes, lambda: pool.write(tensor, converted))
    return tensor


async def copied(chunks: Iterable[codec.Chunk]) -> AsyncIterator[bytes]:
    """Chunks that stay right however long the HTTP server keeps them, after the tensor's memory is reused."""
    for chunk in chunks:
        yield bytes(chunk)
        await asyncio.sleep(0)


def check_fits(specs: Sequence[Spec], kind: str) -> None:
    elements = sum(spec.nbytes // spec.dtype.itemsize for spec in specs)
    if elements > MAX_JSON_ELEMENTS if kind == JSON else sum(spec.nbytes for spec in specs) > MAX_DOCUMENT_BYTES:
        raise LimitError(f"{elements} elements are too many for one {kind} answer; GET a tensor with Accept: {NPY}")


async def document_answer(
    pool: Pool, kind: str, tensors: Mapping[str, Tensor], wrap: Callable[[dict[str, Any]], Any]
) -> Response:
    def encode() -> bytes:
        document = wrap({key: to_document(pool.download(tensor), kind == MSGPACK) for key, tensor in tensors.items()})
        return to_json(document) if kind == JSON else bytes(msgpack.packb(document))

    return Response(await on_device(pool, sum(t.spec.nbytes for t in tensors.values()), encode), media_type=kind)


async def tensor_answer(request: Request, pool: Pool, tensor: Tensor) -> Response:
    kind, spec = accepted(request, (JSON, MSGPACK, NPY)), tensor.spec
    if kind != NPY:
        check_fits([spec], kind)
        return await document_answer(pool, kind, {"": tensor}, lambda documents: documents[""])
    if spec.dtype in (BFLOAT16, FLOAT8):
        raise MediaTypeError(f".npy cannot hold {spec.dtype}; accept {MSGPACK}, or convert it with the astype op")
    header = io.BytesIO()
    npy.write_array_header_1_0(header, {"descr": spec.dtype.str, "fortran_order": False, "shape": spec.shape})
    chunks = (chunk for part in ([header.getvalue()], pool.chunks(tensor)) for chunk in part)
    return StreamingResponse(
        copied(chunks), media_type=NPY, headers={"content-length": str(header.tell() + spec.nbytes)}
    )
