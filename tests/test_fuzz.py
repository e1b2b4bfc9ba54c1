"""Wild input gives a result or a typed error, and never a bug, a crash or a hang. SEEDS=n runs more."""

import contextlib
import gzip
import io
import json
import os

import msgpack
import numpy as np
import pytest

from servers import Server
from tensorwire_schemas import codec
from tensorwire_schemas.buffer import Spec
from tensorwire_schemas.descriptor import TensorDescriptor
from tensorwire_schemas.dtypes import NAMES
from tensorwire_schemas.errors import MessageError, TensorwireError
from tensorwire_schemas.graph import encode_graph
from tensorwire_schemas.host import TensorBuffer
from tensorwire_schemas.messages import PROTOCOL_VERSION, parse_request
from tensorwire_schemas.ops import OPS
from tensorwire_server import routines
from tensorwire_server.failures import Faults
from tensorwire_server.routines.table import ROUTINES
from wild import DTYPES, Wild

pytestmark = pytest.mark.parametrize("seed", range(int(os.environ.get("SEEDS", 24)) // 8))

MSGPACK = {"Content-Type": "application/msgpack", "Accept": "application/msgpack"}


@pytest.fixture(scope="module")
def target(tmp_path_factory, device_name):
    flags = "--memory-limit", "64MiB", "--request-seconds", "1"
    with Server(tmp_path_factory.mktemp("fuzz"), *flags, device=device_name) as server:
        yield server


def send(target, document, method="POST", path="/v1/run"):
    response = target.http.request(method, path, content=msgpack.packb(document), headers=MSGPACK)
    assert response.status_code < 500, f"{response.text} for {document}"
    return response


class Collector:
    def __init__(self):
        self.messages = []

    def begin(self, number, ack, header, specs):
        self.current = header, [bytearray(spec.nbytes) if spec.nbytes <= 1 << 24 else None for spec in specs]
        return [None if data is None else codec.MemorySink(memoryview(data)) for data in self.current[1]]

    def resume(self, number, left):
        raise MessageError("no message was cut")

    def end(self):
        self.messages.append(self.current)


def test_the_codec_in_any_pieces_and_damaged(seed):
    wild = Wild(seed)
    for _ in range(200):
        arrays = [wild.array(wild.choice(DTYPES), wild.shape()) for _ in range(wild.randrange(4))]
        header = {"type": "run", "graph": b"graph", "ints": (wild.integer(),)}
        tensors = [(Spec(array.dtype, array.shape), [array.tobytes()]) for array in arrays]
        message, collector = b"".join(codec.encode(1, 0, header, tensors)) * 2, Collector()
        decoder, cuts = codec.Decoder(collector), sorted(wild.choices(range(len(message)), k=4))
        for start, end in zip([0, *cuts], [*cuts, None]):
            decoder.feed(message[start:end])
        assert collector.messages == [(header, [array.tobytes() for array in arrays])] * 2
        described = header | {"tensors": [(NAMES[array.dtype], array.shape) for array in arrays]}
        packed = msgpack.packb(wild.mutated(described))
        for bad in (
            wild.damaged(message[:200]) + message[200:],
            codec.PREFIX.pack(codec.MAGIC, len(packed), 0, 1, 0) + packed,
        ):
            with contextlib.suppress(TensorwireError):
                codec.Decoder(collector := Collector()).feed(bad)
                for found, _ in collector.messages:
                    parse_request(found)


def test_a_descriptor_is_refused_or_stays_inside_its_bytes(seed):
    wild, memory, accepted = Wild(seed), np.zeros(512, np.uint8), 0
    low, high = np.lib.array_utils.byte_bounds(memory)
    for _ in range(2000):
        shape = [wild.integer() if wild.chance(0.1) else dim for dim in wild.shape()]
        fields = [NAMES[wild.choice(DTYPES)], shape, [wild.integer() for _ in shape], wild.randrange(-8, 520)]
        fields = [wild.mutated(field) if wild.chance(0.1) else field for field in fields]
        try:
            array = TensorBuffer(memory, TensorDescriptor(*fields)).numpy()
        except TensorwireError:
            continue
        first, last = np.lib.array_utils.byte_bounds(array)
        assert not array.size or low <= first <= last <= high, fields
        accepted += 1
    assert accepted > 200


def test_tensor_bodies(target, seed):
    wild = Wild(seed)
    for _ in range(20):
        array = wild.array(wild.choice([dtype for dtype in DTYPES if dtype.kind in "biuf"]), wild.shape()[:3])
        np.save(file := io.BytesIO(), array.T)
        listed = {"dtype": NAMES[wild.choice(DTYPES)], "shape": array.shape, "data": array.tolist()}
        strided = listed | {"data": array.tobytes(), "strides": [wild.integer() for _ in array.shape], "byte_offset": 0}
        for body, coding in (
            (json.dumps(wild.mutated(listed), default=repr).encode(), "identity"),
            (wild.damaged(json.dumps(listed).encode(wild.choice(["utf-8", "utf-16"]))), "identity"),
            (msgpack.packb(wild.mutated(strided)), "identity"),
            (wild.damaged(msgpack.packb(strided)), "identity"),
            (wild.damaged(file.getvalue()[:100]) + file.getvalue()[100:], "identity"),
            (wild.damaged(gzip.compress(file.getvalue(), mtime=0)), "gzip"),
        ):
            response = target.http.post("/v1/handles", content=body, headers={"Content-Encoding": coding})
            assert response.status_code < 500, body
            if response.is_success:
                path = f"/v1/handles/{response.json()['handle']}"
                assert target.http.get(path).status_code in (200, 413), body
                target.http.delete(path)


def test_every_type_rule(seed):
    wild = Wild(seed)
    for op in sorted(set(OPS) - {"kernel"}):  # which has a test of its own
        graphs = (wild.graph([op, op], vast=0.3) for _ in range(50))
        assert any(node["op"] == op for graph in graphs for node in graph["nodes"]), f"add {op} to wild.LIKELY"


def test_a_routine_fails_or_fills_its_results(seed):
    """Whatever is in its operands, which it may not change. What was in the memory before must not show."""
    wild, names = Wild(seed), set(ROUTINES) - {"fourier"} | {"fft", "rfft", "irfft"}
    for name in sorted(names):
        ran = 0
        for _ in range(200):
            wild.graph([name])
            for value in [each for each in wild.primitives if each.op == "library" and 0 < each.size < 1 << 14]:
                if value.params.scratch < 1 << 20:
                    ran += results_agree(value, [wild.array(x.dtype, x.shape) for x in value.inputs])
            if ran > 2:
                break
        assert ran, name


def results_agree(value, operands):
    """False if the routine fails."""
    found = []
    for x in operands:
        x.flags.writeable = False
    for old in b"\x55", b"\xaa":
        memory = bytearray(old * value.nbytes)
        try:
            with np.errstate(all="ignore"):
                routines.call(np, value, operands, np.frombuffer(memory, value.dtype))
        except Faults:
            return False
        found.append([memory[slot.byte_offset : slot.end] for slot in value.params.slots])
    assert found[0] == found[1], value.params
    return True


def test_graphs(target, seed):
    """A small graph goes to the reference at first, and is compiled when it recurs."""
    wild, ran = Wild(seed), 0
    with_params = [op for op in sorted(OPS) if OPS[op].params.model_fields]
    for _ in range(12):
        graph = wild.graph(
            wild.choices(sorted(OPS) + with_params * 2 + ["pullback"] * 40, k=wild.randint(1, 5)), vast=0.02
        )
        first, second = send(target, graph), send(target, graph)
        ran += first.is_success and second.is_success
        send(target, wild.mutated(graph))
    assert ran


def test_loops_and_programs(target, seed):
    wild = Wild(seed)
    for _ in range(6):
        inputs = {"x": {"dtype": wild.choice(["float32", "int64"]), "data": [1, 0, 2, 3]}, "n": wild.number()}
        nodes = [{"id": "L", "op": "loop", "inputs": ["x"], "params": wild.loop()}]
        graph = {"inputs": inputs, "nodes": nodes, "fetch": ["L.s0", "L.steps"]}
        for document in (graph, wild.mutated(graph), wild.mutated(graph)):
            send(target, document)
            if send(target, document, "PUT", "/v1/programs/wild").is_success:
                send(target, wild.mutated({"inputs": inputs, "fetch": ["L.s0"]}), path="/v1/programs/wild")


def test_kernels(target, seed):
    wild = Wild(seed)
    for _ in range(4):
        instrs, dtype = wild.kernel()
        params = {"instrs": instrs, "grid_dim": wild.choice([0, 1, 1, 3]), "block_dim": wild.choice([1, 1, 2, 33])}
        inputs = {"x": {"dtype": dtype, "data": [1, 0] * 20}}
        for each in (params, *[wild.mutated(params) for _ in range(5)]):
            node = {"id": "y", "op": "kernel", "inputs": ["x", "x"], "params": each}
            send(target, {"inputs": inputs, "nodes": [node], "fetch": ["y"]})


def test_the_sdks_requests(target, seed):
    wild = Wild(seed)
    body = [["argument", [], {"index": 1}], ["const", [], {"value": 2}], ["add", [0, 1]], ["any", [2]]]
    for _ in range(60):
        program = {"nodes": body, "fetch": [2, 3]}
        program = msgpack.packb(wild.mutated(program) if wild.chance(0.3) else program)
        loop = {"body": program, "count": 3, "state": 1, "stops": True}
        nodes = [["int"], ["full", [0], {"shape": [2]}], ["loop", [1], loop], ["result", [2], {"index": 0}]]
        graph = encode_graph(wild.mutated(nodes) if wild.chance(0.4) else nodes, [1], [3])
        work = {"graph": graph, "ints": [wild.integer()], "new": [1], "programs": [[9, program]]}
        op, operand = wild.choice(sorted(OPS)), ["float32", [wild.integer(), 2]]
        header = wild.choice([
            {"type": "run", **work}, {"type": "run", **work}, {"type": "explain", **work},
            {"type": "infer", "op": op, "params": wild.params(op), "operands": [operand] * OPS[op].min_inputs},
            {"type": "infer_program", "program": program, "operands": ["int", operand]},
        ])  # fmt: skip
        hello = {"protocol": PROTOCOL_VERSION, "version": "0"}
        path = "/v1/sessions/" + target.http.post("/v1/sessions", json=hello).json()["session"]
        header = wild.mutated(header) if wild.chance(0.4) else header
        response = target.http.post(f"{path}/messages", content=b"".join(codec.encode(1, 0, header)))
        codec.Decoder(collector := Collector()).feed(response.raise_for_status().content)
        assert collector.messages[0][0].get("error", {}).get("status", 200) < 500, header
        target.http.delete(path)
