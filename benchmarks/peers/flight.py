"""Arrow Flight, on one DoExchange stream that stays open.

An op is a metadata message with no reply. Arrays are record batches, which NumPy shares without a copy.
"""

from collections.abc import Iterable, Iterator

import msgpack
import numpy as np
import pyarrow as pa
from pyarrow import flight

from ..steps import Step, follow, operations
from . import HOST, announce, tune_open_sockets

_SCHEMA = pa.schema([("values", pa.float32())])


def _batch(array: np.ndarray) -> pa.RecordBatch:
    values = pa.Array.from_buffers(pa.float32(), array.size, [None, pa.py_buffer(array)])
    return pa.RecordBatch.from_arrays([values], schema=_SCHEMA)


def _steps(reader: flight.MetadataRecordBatchReader) -> Iterator[Step]:
    """Each op as it arrives, up to the fetch."""
    while (step := msgpack.unpackb(reader.read_chunk().app_metadata)) is not None:
        yield step


class _Server(flight.FlightServerBase):
    def do_exchange(
        self,
        context: flight.ServerCallContext,
        descriptor: flight.FlightDescriptor,
        reader: flight.MetadataRecordBatchReader,
        writer: flight.MetadataRecordBatchWriter,
    ) -> None:
        arrays, ops = {}, operations(np)
        tune_open_sockets()
        writer.begin(_SCHEMA)
        for chunk in reader:
            match msgpack.unpackb(chunk.app_metadata):
                case "upload", name:
                    arrays[name] = chunk.data.column(0).to_numpy()
                    writer.write_metadata(b".")
                case "download", name:
                    writer.write_batch(_batch(arrays[name]))
                case "chain":
                    writer.write_metadata(follow(_steps(reader), ops, arrays).tobytes())


class Flight:
    """Its server holds flat arrays by name."""

    def __init__(self, port: int) -> None:
        self._client = flight.connect(f"grpc://{HOST}:{port}", generic_options=[("grpc.enable_http_proxy", 0)])
        self._writer, self._reader = self._client.do_exchange(flight.FlightDescriptor.for_command(b"session"))
        self._writer.begin(_SCHEMA)
        tune_open_sockets()
        self._pack = msgpack.Packer().pack

    def close(self) -> None:
        self._writer.close()
        self._client.close()

    def upload(self, name: str, array: np.ndarray) -> None:
        self._writer.write_with_metadata(_batch(array), self._pack(("upload", name)))
        self._reader.read_chunk()

    def download(self, name: str) -> np.ndarray:
        self._writer.write_metadata(self._pack(("download", name)))
        return self._reader.read_chunk().data.column(0).to_numpy()

    def chain(self, steps: Iterable[Step]) -> np.ndarray:
        """Sends each op without waiting, then fetches the result."""
        write, pack = self._writer.write_metadata, self._pack
        write(pack("chain"))
        for step in steps:
            write(pack(step))
        write(pack(None))
        return np.frombuffer(self._reader.read_chunk().app_metadata, np.float32)


if __name__ == "__main__":
    server = _Server(f"grpc://{HOST}:0")
    announce(server.port)
    server.serve()
