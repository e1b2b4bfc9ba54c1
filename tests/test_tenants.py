"""Tenants cannot see each other's work, take each other's memory, or keep each other from the device."""

import contextlib
import itertools
import shutil
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pytest

import tensorwire as tw
from servers import Server, eventually
from standin import open_standin
from tensorwire_schemas.errors import CancelledError
from tensorwire_schemas.graph import encode_graph
from tensorwire_server.backends.cpu import CpuBackend
from tensorwire_server.engine import Call, Engine
from tensorwire_server.executor import finish
from tensorwire_server.failures import OverdueError
from tensorwire_server.memory import Pool
from tensorwire_server.tokens import Tokens
from tensorwire_server.turns import Share, Turns

MIB = 1 << 20
_numbers = itertools.count()


@pytest.fixture(scope="module")
def shared(tmp_path_factory, device_name):
    home = tmp_path_factory.mktemp("shared")
    flags = "--memory-limit", "256MiB", "--request-seconds", "1", "--data-dir", home / "folder"
    with Server(home, *flags, device=device_name) as server:
        server.tokens = Tokens(home / "folder")
        yield server


@pytest.fixture
def join(shared):
    """Makes a tenant, and gives its device and a REST client."""
    opened = []

    def tenant(**limits):
        token = shared.tokens.create(f"t{next(_numbers)}", **limits)
        http = httpx.Client(base_url=shared.url, headers={"Authorization": f"Bearer {token}"}, trust_env=False)
        opened.extend([tw.connect(shared.url, token=token), http])
        return opened[-2:]

    yield tenant
    for each in opened:
        each.close()


def name_of(http):
    return http.headers["authorization"].split()[1].partition(".")[0]


def test_a_tenant_sees_nothing_of_another(join):
    (alice, as_alice), (bob, as_bob) = join(), join()
    alice.save("w", tw.ones(1000, device=alice))
    alice.save_program("f", lambda x: x + 1, tw.ones(1, device=alice))
    handle = as_alice.post("/v1/handles", json={"data": [1]}).json()["handle"]
    session = alice._link.channel.session
    assert (bob.names(), bob.programs(), bob.stats().memory_used, bob.stats().kernels_launched) == ([], [], 0, 0)
    for path in (f"/v1/handles/{handle}", "/v1/tensors/w", "/v1/programs/f", f"/v1/tensors/../{name_of(as_alice)}/w"):
        assert [as_bob.get(path).status_code, as_bob.delete(path).status_code] == [404, 404]
    upgrade = {"Connection": "Upgrade", "Upgrade": "tensorwire"}
    assert [as_bob.get(f"{session}/stream", headers=upgrade).status_code, as_bob.delete(session).status_code] == [
        410
    ] * 2
    bob.save("w", tw.zeros(1, device=bob))
    assert alice.load("w").shape == (1000,)
    assert as_alice.get(f"/v1/handles/{handle}").json()["data"] == [1]


def test_knowing_the_hash_of_a_program_is_not_enough_to_call_it(join):
    def f(x):
        return x * 12345

    (alice, _), (bob, _) = join(), join()
    assert tw.jit(f)(tw.asarray([1], device=alice)).tolist() == [12345]
    y, send = tw.jit(f)(tw.asarray([1], device=bob)), bob._link.channel.enqueue

    def without_the_program(request):
        request.header["programs"] = [(handle, None) for handle, _ in request.header.get("programs", ())]
        send(request)

    bob._link.channel.enqueue = without_the_program
    with pytest.raises(tw.GraphError):
        y.numpy()
    del bob._link.channel.enqueue


@pytest.mark.parametrize("backend", ["cpu", "standin"])
@pytest.mark.parametrize("nbytes", [100, 100_000, 5 * MIB])
def test_memory_reaches_another_tenant_only_as_zeros(backend, nbytes, require):
    device = CpuBackend(2) if backend == "cpu" else require(shutil.which("g++"), "g++") and open_standin()
    owner = Pool(device, 64 * MIB)
    first, second = owner.sibling(), owner.sibling()
    for given_back in (False, True):
        spec = first.upload(np.full(nbytes, 7, "uint8")).spec
        for _ in range(5 * given_back):
            owner.heap.sweep()
        assert not second.download(second.allocate(spec, nbytes)).any()


def test_a_quota_counts_temporaries_and_fails_only_its_tenant(join, shared):
    (small, _), (other, _) = join(memory_limit=8 * MIB), join()
    x = tw.ones((1024, 1024), "float32", device=small).realize()
    attempts = [
        lambda: tw.asarray(np.ones(2 * MIB, "float32"), device=small),
        lambda: ((x @ x) @ (x.T @ x)).sum(),  # its result is one number
        lambda: tw.top_k(x[:512].astype("float64"), 1000)[0].sum(),
    ]
    for attempt in attempts * 34:
        with pytest.raises(MemoryError, match="your quota of 8,388,608"):
            attempt().numpy()
    assert (small.stats().memory_used, float(x.sum())) == (4 * MIB, 1024 * 1024)
    assert float(tw.ones(100 * MIB, "uint8", device=other).realize()[-1]) == 1
    with pytest.raises(MemoryError, match="your quota of 134,217,728"):  # by default, half of the server's
        tw.ones(129 * MIB, "uint8", device=other).realize()


def test_revoking_a_token_ends_its_clients_and_keeps_what_it_saved(join, shared):
    device, http = join()
    x, name = tw.ones(MIB, device=device).realize(), name_of(http)
    device.save("kept", x[:2])
    held = shared.http.get("/v1/device").json()["memory_used"]
    shared.tokens.revoke(name)
    assert http.get("/v1/device").status_code == 401
    eventually(lambda: shared.http.get("/v1/device").json()["memory_used"] <= held - x.nbytes)
    with pytest.raises(ConnectionError):
        x.numpy()
    with tw.connect(shared.url, token=shared.tokens.create(name)) as again:
        assert again.load("kept").tolist() == [1, 1]
    assert http.get("/v1/device").status_code == 401


def endless(x):
    """Hours of work in one kernel, with little memory."""
    wide = tw.arange(1 << 22, dtype="float32", device=x.device)
    return tw.tanh(wide[:, None] * wide + x[0]).max(axis=1)


def test_a_sum_over_many_short_axes_stops_at_the_time_limit(join):
    device, _ = join()
    x = tw.ones((100, 1) * 3, "float32", device=device).realize()
    assert float(tw.broadcast_to(x * 2, (100, 3, 100, 4, 100, 20)).sum()) == 480_000_000
    with pytest.raises(tw.TimeLimitError):
        tw.sin(tw.broadcast_to(x, (100,) * 6)).sum().numpy()


def test_a_write_that_has_no_room_for_its_checks_leaves_its_target(join):
    device, _ = join(memory_limit=MIB)
    places = tw.asarray([1, 2], device=device).realize()
    for free in range(0, 1024, 16):
        x = tw.ones((MIB - 16 - free) // 8, device=device).realize()
        x[places] = 5
        with contextlib.suppress(MemoryError):
            x.realize()
        assert x.numpy()[:4].tolist() in ([1, 1, 1, 1], [1, 5, 5, 1])
        del x
        device.stats()


def test_a_request_that_began_before_its_token_was_revoked_has_no_effect(join, shared):
    _, http = join()
    name, body = name_of(http), b'{"data": [0]}'
    with socket.create_connection(("127.0.0.1", shared.port)) as early:
        head = f"PUT /v1/tensors/w HTTP/1.1\r\nHost: x\r\nAuthorization: {http.headers['authorization']}\r\n"
        early.sendall(f"{head}Expect: 100-continue\r\nContent-Length: {len(body)}\r\n\r\n".encode())
        assert b" 100 " in early.recv(100)
        shared.tokens.revoke(name)
        with tw.connect(shared.url, token=shared.tokens.create(name)) as device:
            device.save("w", tw.asarray([42]))
            with contextlib.suppress(OSError):
                early.sendall(body)
                assert not early.recv(100)
            assert device.load("w").tolist() == [42]


@pytest.mark.parametrize("looped", [False, True])
def test_a_request_past_the_time_limit_fails_alone_and_others_get_turns(join, looped):
    (heavy, _), (light, _) = join(), join()
    x, y, started = tw.ones(4, "float32", device=heavy).realize(), tw.ones(4, device=light), threading.Event()

    def work():
        if looped:
            result = tw.loop(1 << 20, lambda _, state: (tw.sin(state), None), tw.ones(1 << 16, device=heavy)).state
        else:
            x[...] += (result := endless(x))[:4]
        started.set()
        with pytest.raises(tw.TimeLimitError, match="limit of 1 s"):
            result.numpy()

    with ThreadPoolExecutor(1) as thread:
        job, answered = thread.submit(work), 0
        started.wait()
        while not job.done():
            assert (y + answered).tolist() == [1 + answered] * 4
            answered += 1
        job.result()
    assert answered > 10
    assert x.tolist() == [1] * 4


@pytest.mark.parametrize("error", [CancelledError, OverdueError])
def test_stopping_at_any_slice_leaves_each_write_whole_or_undone(error):
    backend = CpuBackend(2)
    backend.target = backend.target._replace(slice_work=2000)
    a, region = np.ones((256, 256), "float32"), {"shape": (255, 256), "strides": (256, 1)}
    nodes, states = [("tensor",), ("tensor",), ("negative", (1,))], [a]
    for step in range(3):
        cell = len(nodes) - 1 if step else 0
        nodes += [("matmul", (cell, cell)), ("slice", (len(nodes),), {"start": 1})]
        nodes.append(("update", (cell, len(nodes) - 1), region))
        states.append(np.concatenate([(states[-1] @ states[-1])[1:], a[:1]]))
    graph, outcomes, polls = encode_graph(nodes, keep=[len(nodes) - 1, 2]), set(), [0]

    def stopped():
        polls[0] -= 1
        return error("stop") if polls[0] < 0 else None

    engine = Engine(Pool(backend, 1 << 30), "compiled", stopped=stopped)
    for polls[0] in [1 << 30, *range(40)]:
        inputs = [engine.pool.upload(a), engine.pool.upload(a[0])]
        cell, quick = finish(engine.run(Call(graph, inputs, 0, [True, False], 2))).kept
        found = engine.pool.download(cell)
        (done,) = (i for i, state in enumerate(states) if np.allclose(state, found))
        assert (done == 3) == (cell.failure is None)
        assert quick.failure is None or error is OverdueError
        outcomes.add(done)
    assert outcomes == {0, 3}


def test_an_overdue_request_stops_expanding_and_keeps_its_targets():
    polls, sums = [], [("einsum", (i, 0), {"subscripts": "i,i->i"}) for i in range(40)]

    def stopped():
        polls.append(None)
        return OverdueError("stop") if len(polls) > 2 else None

    engine = Engine(Pool(CpuBackend(1), 1 << 20), stopped=stopped)
    graph = encode_graph([("tensor",), *sums, ("update", (0, 40), {"shape": (3,), "strides": (1,)})], keep=[40, 41])
    lost, target = finish(engine.run(Call(graph, [engine.pool.upload(np.arange(3.0))], 0, [True], 2))).kept
    assert len(polls) == 3
    assert (lost.block, type(lost.failure.error), type(target.failure.error)) == (None, OverdueError, OverdueError)
    assert engine.pool.download(target).tolist() == [0, 1, 2]


def test_the_reference_is_not_given_a_value_past_the_quota():
    engine = Engine(Pool(CpuBackend(1), 1 << 20), "reference")
    (result,) = finish(engine.run(Call(encode_graph([("iota", (), {"size": 1 << 44})], [0]), [], 0, [], 1))).kept
    assert isinstance(result.failure.error, tw.OutOfMemoryError)


def test_the_device_is_shared_by_tenant_and_then_by_client():
    turns = Turns()
    many, one = Share(turns.root), Share(turns.root)
    clients = {"a": (Share(many), 1), "b": (Share(many), 4), "c": (Share(many), 2), "d": (Share(one), 3)}
    used = dict.fromkeys(clients, 0)
    for name in "abc":
        turns.put(clients[name][0], name)
    for turn in range(2000):
        if turn == 1000:  # a latecomer is owed nothing for the time before
            turns.put(clients["d"][0], "d")
            used = dict.fromkeys(clients, 0)
        share, seconds = clients[name := turns.get()]
        used[name] += seconds
        turns.charge(share, seconds)
        turns.put(share, name)
    np.testing.assert_allclose(np.array([*used.values()]) / sum(used.values()), [1 / 6] * 3 + [1 / 2], atol=0.01)
