"""Input past a limit is refused before it costs memory, and one tenant's large documents take turns."""

import asyncio
import functools
import gzip
import json
import socket
import struct
import tracemalloc

import msgpack
import pytest

import tensorwire as tw
from tensorwire_schemas import codec, limits
from tensorwire_schemas.errors import BusyError, LimitError, MessageError, quoted
from tensorwire_schemas.messages import PROTOCOL_VERSION
from tensorwire_server.api import allowances

EMPTY = {"dtype": "int8", "data": []}


def array_of(count):
    return b"\xdd" + struct.pack(">I", count)


def exp(name, *inputs):
    return {"id": name, "op": "exp", "inputs": inputs}


PAST = {
    "lists": lambda: b"[" + b"[]," * limits.MAX_DOCUMENT_CONTAINERS,
    "values": lambda: b"[" + b"0," * (limits.MAX_DOCUMENT_VALUES + 1),
    "msgpack values": lambda: b"\x81\xa1x" + array_of(limits.MAX_DOCUMENT_VALUES) + bytes(limits.MAX_DOCUMENT_VALUES),
    "inputs": lambda: {"inputs": dict.fromkeys(range(limits.MAX_PORTS + 1), 0)},
    "fetch": lambda: {"fetch": ["x"] * (limits.MAX_PORTS + 1)},
    "keep": lambda: {"keep": dict.fromkeys(range(limits.MAX_PORTS + 1), "name")},
    "operands": lambda: {"nodes": [exp("y", *[0] * (limits.MAX_NODES + 1))]},
    "id": lambda: {"nodes": [exp("y" * (limits.MAX_NAME_LENGTH + 1), 0)]},
    "input id": lambda: {"inputs": {"y" * (limits.MAX_NAME_LENGTH + 1): 0}},
    "rank": lambda: {"inputs": {"x": {"data": 0, "shape": [1] * 33}}},
    "nesting": lambda: {"inputs": {"x": {"data": json.loads("[" * 33 + "]" * 33)}}},
}


@pytest.mark.parametrize("case", PAST)
def test_a_document_past_a_limit(server, case):
    body = PAST[case]()
    response = server.http.post("/v1/run", **{"content" if isinstance(body, bytes) else "json": body})
    assert (response.status_code, response.json()["code"]) == (413, "too_large")
    assert len(response.content) < 1000


def test_the_limit_is_on_the_inflated_body(server):
    body = gzip.compress(b" " * (1 << 20)) * 10_000
    assert server.http.post("/v1/run", content=body, headers={"Content-Encoding": "gzip"}).status_code == 413


def test_a_declared_size_is_refused_before_the_body_is_sent(server):
    head = f"POST /v1/run HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {server.token}\r\nExpect: 100-continue\r\n"
    with socket.create_connection(("127.0.0.1", server.port), 60) as connection:
        connection.sendall(f"{head}Content-Length: {limits.MAX_DOCUMENT_BYTES + 1}\r\n\r\n".encode())
        assert connection.recv(4096).startswith(b"HTTP/1.1 413")


@pytest.mark.parametrize(("length", "error"), [(50_000, MessageError), (3_000_000, LimitError)])
def test_lists_that_only_claim_to_be_long_take_no_memory(length, error):
    data = array_of(length) * 20 + bytes(length)
    tracemalloc.start()
    try:
        with pytest.raises(error):
            codec.unpack(data)
        assert tracemalloc.get_traced_memory()[1] < 3 * length
    finally:
        tracemalloc.stop()


def test_deep_nesting_is_a_typed_error(server):
    deep = b"\x91" * 1000 + b"\0"
    assert len(quoted(codec.unpack(deep))) <= 80
    node = b"\x81\xa5nodes\x91\x83\xa2id\xa1y\xa2op\xa6kernel\xa6params\x81\xa6instrs"
    for body in (b"\x81\xa6inputs\x81\xa1x\x82\xa4data\0\xa5dtype" + deep, node + deep, b"\x81\xa1x" + b"\x91" * 5000):
        assert server.http.post("/v1/run", content=body).status_code in (400, 422)


def test_handles_on_no_memory_are_counted(server):
    held = server.http.post("/v1/handles", json=EMPTY).json()["handle"]
    names = [str(i) for i in range(limits.MAX_REST_HANDLES)]
    nodes = [{"id": name, "op": "iota", "params": {"size": 0}} for name in names]
    assert "handles" in server.http.post("/v1/run", json={"nodes": nodes, "keep": names}).json()["detail"]
    assert server.http.delete(f"/v1/handles/{held}").is_success
    hello = {"protocol": PROTOCOL_VERSION, "version": "0"}
    path = "/v1/sessions/" + server.http.post("/v1/sessions", json=hello).json()["session"]
    request = {"type": "run", "graph": msgpack.packb({"nodes": []}), "new": [0] * (limits.MAX_SDK_HANDLES + 1)}
    assert b"too_large" in server.http.post(f"{path}/messages", content=b"".join(codec.encode(1, 0, request))).content
    server.http.delete(path)


def test_a_tenants_large_documents_wait_for_each_other_and_for_nobody_else(monkeypatch):
    class Pool:
        pass

    async def main():
        room, ours, theirs, admitted = allowances.Allowances(), Pool(), Pool(), []

        async def request(name, pool, size=limits.MAX_DOCUMENT_BYTES):
            await room.reserve(pool, size)
            admitted.append(name)
            await asyncio.Event().wait()

        async def settle():
            for _ in range(10):
                await asyncio.sleep(0)

        requests = [("a", ours), ("b", ours), ("c", ours), ("small", ours, 1000), ("theirs", theirs)]
        tasks = [asyncio.create_task(request(*each)) for each in requests]
        await settle()
        assert admitted == ["a", "b", "small", "theirs"]
        tasks[0].cancel()
        await settle()
        assert admitted[4:] == ["c"]
        monkeypatch.setattr(allowances, "MAX_WAIT_SECONDS", 0)
        with pytest.raises(BusyError):
            await request("late", ours)

    asyncio.run(main())


def bump(x, y):
    y[0] = 7
    x += 1
    y *= 2
    return x + y


def looped(x, y):
    def body(_, state):
        state += 1
        y[1] += 1
        return state, None

    return tw.loop(3, body, x).state + y


def twice_with_a_write_between(step, x, y):
    step(x, y)
    x[2] = 5
    return step(x, y)


WRITERS = {
    "jit": lambda: tw.jit(bump),
    "loop": lambda: looped,
    "loop in jit": lambda: tw.jit(looped),
    "two calls": lambda: functools.partial(twice_with_a_write_between, tw.jit(bump)),
}


@pytest.mark.parametrize("fault", [{"new": [0] * limits.MAX_SDK_HANDLES}, {"floats": [0.0]}], ids=["limit", "invalid"])
@pytest.mark.parametrize("case", WRITERS)
def test_a_refused_request_keeps_the_arrays_that_its_programs_write(dev, case, fault):
    def fresh():
        return tw.arange(3).realize(), tw.arange(10, 13).realize()

    expected, (x, y), writer = WRITERS[case]()(*fresh()).tolist(), fresh(), WRITERS[case]()
    with dev._link._talking:
        result = writer(x, y)
        header = dev._link._cut(lambda _: (), False).header
        header |= {key: header[key] + more for key, more in fault.items()}
        with pytest.raises(tw.TensorwireError, match=r"may hold|the graph takes"):
            x.numpy()
    with pytest.raises(tw.TensorwireError, match=r"may hold|the graph takes"):
        y.numpy()
    assert (x.tolist(), y.tolist()) == ([0, 1, 2], [10, 11, 12])
    for _ in range(2):
        with pytest.raises(tw.TensorwireError):
            result.numpy()
    assert writer(x, y).tolist() == expected  # its program came only with the refused request
