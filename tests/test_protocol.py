"""The SDK's protocol, spoken by hand: bad messages get typed errors, and the connection goes on."""

import socket
import struct

import msgpack
import numpy as np
import pytest

from servers import eventually

MEDIA_TYPE = {"Content-Type": "application/vnd.tensorwire.message"}


def frame(number, header, payload=b"", ack=0):
    packed = header if isinstance(header, bytes) else msgpack.packb(header)
    payload = payload and bytes(-(32 + len(packed)) % 64) + payload
    return struct.pack("<4sIQQQ", b"TWR1", len(packed), len(payload), number, ack) + packed + payload


def run(nodes, keep=(), fetch=(), **rest):
    return {"type": "run", "graph": msgpack.packb({"nodes": nodes, "keep": keep, "fetch": fetch}), **rest}


class Peer:
    def __init__(self, server):
        self.server = server
        self.session = server.http.post("/v1/sessions", json={"protocol": 1, "version": "test"}).json()["session"]
        self.number = 0

    def upgrade(self, token=None, attempt=0):
        self.socket = socket.create_connection(("127.0.0.1", self.server.port), timeout=60)
        self.file = self.socket.makefile("rb")
        self.socket.sendall(
            f"GET /v1/sessions/{self.session}/stream?attempt={attempt} HTTP/1.1\r\nHost: test\r\n"
            "Connection: Upgrade\r\n"
            f"Upgrade: tensorwire\r\nAuthorization: Bearer {token or self.server.token}\r\n\r\n".encode()
        )
        status = int(self.file.readline().split()[1])
        while self.file.readline().strip():
            pass
        return status

    def hang_up(self):
        self.file.close()
        self.socket.close()

    def read(self):
        header, number = {}, 0
        while not (header or number):  # a heartbeat has neither
            _, header_size, payload_size, number, _ = struct.unpack("<4sIQQQ", self.file.read(32))
            header = msgpack.unpackb(self.file.read(header_size))
        return header | {"data": self.file.read(payload_size)[-(32 + header_size) % 64 :]}

    def ask(self, header, payload=b""):
        self.number += 1
        self.socket.sendall(frame(self.number, header, payload, ack=self.number - 1))
        return self.read()

    def value(self, handle=1):
        return np.frombuffer(self.ask(run([["handle"]], fetch=[0], handles=[handle]))["data"], "<f4").tolist()


@pytest.fixture
def peer(server):
    """Holds [0, 1, 2, 3] as handle 1."""
    peer = Peer(server)
    assert peer.upgrade() == 101
    peer.ask(run([["tensor"]], keep=[0], new=[1], tensors=[["float32", [4]]]), np.arange(4, dtype="<f4").tobytes())
    yield peer
    peer.hang_up()
    server.http.delete(f"/v1/sessions/{peer.session}")


def on_x(*nodes, **rest):
    return run([["handle"], *nodes], fetch=[len(nodes)], handles=[1], **rest)


def view(shape, strides):
    return ["view", [0, 1], {"shape": shape, "strides": strides}]


@pytest.mark.parametrize(
    ("header", "payload", "code", "cause"),
    [
        (run([["tensor"]], tensors=[["float32", [100]]]), bytes(16), "bad_descriptor", "need a payload of"),
        (run([["tensor"]], tensors=[["float32", [2**60]]]), b"", "too_large", "limit"),
        (run([["tensor"]], tensors=[["object", [1]]]), bytes(8), "bad_dtype", "'object'"),
        (run([["tensor"]], tensors=[["float32", "1"]]), bytes(4), "bad_descriptor", "pairs"),
        (run([["tensor"]], tensors=[["float32", [4.0]]]), bytes(16), "bad_descriptor", "pairs"),
        (run([["tensor"]], tensors=[["float32", [{}]]]), bytes(4), "bad_descriptor", "pairs"),
        (run([["tensor"]], tensors=[["float32"]]), bytes(4), "bad_descriptor", "pairs"),
        (run([["tensor"]], tensors=4), bytes(4), "bad_descriptor", "pairs"),
        (run([["tensor"]]), b"", "bad_graph", "1 tensors"),
        (on_x(["reshape", [0], {"shape": [3]}]), b"", "bad_shape", "(4,) to (3,)"),
        (on_x(["launch", [0]]), b"", "unknown_op", "'launch'"),
        (on_x(["sum", [0], {"axes": 0}]), b"", "bad_argument", "axes"),
        (on_x(["add", [0]]), b"", "bad_argument", "given 1 inputs"),
        (on_x(["add", [0, 2]], ["exp", [1]]), b"", "bad_graph", "not before it"),
        (on_x(["float"], ["add", [0, 1]]), b"", "bad_graph", "1 floats"),
        (on_x(["int"], view([2], [1]), ints=[3]), b"", "out_of_range", "offset of this view (0 to 2)"),
        (on_x(["int"], view([2], [-1]), ints=[0]), b"", "out_of_range", "(1 to 3)"),
        (on_x(["int"], view([3], [2]), ints=[0]), b"", "bad_index", "reaches outside"),
        (run([["handle"]], fetch=[0], handles=[9]), b"", "unknown_handle", "handle 9"),
        (run([["handle"]], fetch=[1], handles=[1]), b"", "bad_graph", "only 1 nodes"),
        (run([["handle"]], keep=[0], handles=[1]), b"", "bad_graph", "new handles"),
        ({"type": "run", "graph": b"\x83\xa5nodes"}, b"", "bad_message", "truncated"),
        (msgpack.packb({"type": "ping"})[:-2], bytes(9), "bad_message", "truncated"),
        (msgpack.packb([1]), b"", "bad_message", "map"),
        ({"type": "eval"}, b"", "bad_message", "eval"),
        ({"type": "load", "name": "absent", "handle": 2}, b"", "unknown_name", "'absent'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_message_fails_alone(peer, header, payload, code, cause):
    error = peer.ask(header, payload)["error"]
    assert error["code"] == code
    assert cause in error["detail"]
    assert peer.value() == [0, 1, 2, 3]


def test_offsets_are_checked_again_when_the_plan_is_cached(peer):
    for offset in (0, 1, 2, 2):
        assert peer.ask(on_x(["int"], view([2], [1]), ints=[offset]))["data"] == struct.pack("<2f", offset, offset + 1)
    assert peer.ask(on_x(["int"], view([2], [1]), ints=[2**40]))["error"]["code"] == "out_of_range"


def test_a_request_that_is_sent_again_runs_once(peer):
    increment = frame(2, run([["handle"], ["int"], ["add", [0, 1]]], [2], [2], handles=[1], ints=[1], new=[1]))
    peer.socket.sendall(increment[:-3])
    peer.hang_up()
    replies = []
    for _ in range(3):
        peer.upgrade()
        peer.socket.sendall(increment)
        replies.append(peer.read()["data"])
        peer.hang_up()
    peer.upgrade()
    peer.number = 2
    assert replies == [struct.pack("<4f", 1, 2, 3, 4)] * 3
    assert peer.value() == [1, 2, 3, 4]


def test_a_cut_payload_goes_on_from_the_byte_at_which_it_stopped(server, peer):
    data = np.arange(4, 8, dtype="<f4").tobytes()
    peer.socket.sendall(frame(2, run([["tensor"]], keep=[0], new=[2], tensors=[["float32", [4]]]), data)[:-5])
    eventually(lambda: server.http.get("/v1/clients").json()["clients"][-1]["bytes_held"] == 32)
    resume = f"/v1/sessions/{peer.session}/resume"
    assert server.http.post(resume, json={"attempt": 1}).json() == {"expected": 2, "left": 5}
    assert server.http.post(resume, json={"attempt": 1}).json()["code"] == "bad_message"
    peer.hang_up()
    assert peer.upgrade() == 400
    peer.hang_up()

    def rest(left):
        peer.upgrade(attempt=1)
        peer.socket.sendall(struct.pack("<4sIQQQ", b"TWR+", 0, left, 2, 1) + data[-left:])
        return peer.read()

    assert "not what is missing" in rest(6)["error"]["detail"]
    peer.hang_up()
    assert "error" not in rest(5)
    peer.number = 2
    assert peer.value(2) == [4, 5, 6, 7]


def test_a_request_out_of_turn_is_refused(peer):
    peer.socket.sendall(frame(9, {"type": "ping"}))
    assert "the next is 2" in peer.read()["error"]["detail"]
    assert peer.value() == [0, 1, 2, 3]


def test_a_client_that_never_acknowledges_is_stopped(peer):
    peer.socket.sendall(b"".join(frame(number, {"type": "ping"}, ack=1) for number in range(2, 67)))
    assert [reply["error"]["code"] for _ in range(65) if "error" in (reply := peer.read())] == ["too_large"]


@pytest.mark.parametrize(
    ("data", "code"),
    [(b"GET / HTTP/1.1\r\n".ljust(32), "bad_message"), (struct.pack("<4sIQQQ", b"TWR1", 2**31, 0, 2, 0), "too_large")],
)
def test_lost_framing_ends_the_connection_but_not_the_session(peer, data, code):
    peer.socket.sendall(data)
    assert peer.read()["error"]["code"] == code
    assert peer.file.read() == b""
    peer.hang_up()
    peer.upgrade()
    assert peer.value() == [0, 1, 2, 3]


@pytest.mark.parametrize("cut", [0, 10, 40, -1])
def test_a_truncated_post_is_refused_and_takes_no_number(server, peer, cut):
    message = frame(2, run([["tensor"]], keep=[0], new=[1], tensors=[["float32", [1]]]), bytes(4))
    response = server.http.post(f"/v1/sessions/{peer.session}/messages", content=message[:cut], headers=MEDIA_TYPE)
    assert (response.status_code, response.json()["code"]) == (400, "bad_message")
    assert "truncated" in response.json()["detail"]
    assert peer.value() == [0, 1, 2, 3]


def test_handles_belong_to_their_session(server, peer):
    other = Peer(server)
    other.upgrade()
    assert other.ask(run([["handle"]], fetch=[0], handles=[1], free=[1]))["error"]["code"] == "unknown_handle"
    other.hang_up()
    assert peer.value() == [0, 1, 2, 3]


def test_the_upgrade_needs_the_token_and_a_session(server):
    peer = Peer(server)
    assert peer.upgrade(token="wrong") == 401
    peer.hang_up()
    peer.session = "0" * 32
    assert peer.upgrade() == 410
    peer.hang_up()


def test_another_protocol_version_is_named(server):
    problem = server.http.post("/v1/sessions", json={"protocol": 99, "version": "9.9"}).json()
    assert problem["code"] == "bad_version"
    assert all(part in problem["detail"] for part in ("9.9", "protocol 99", "speaks 1"))
