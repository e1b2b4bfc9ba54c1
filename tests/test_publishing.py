"""Names that start with public/, as the other tenants see them."""

import numpy as np
import pytest

import tensorwire as tw
from guests import data_folder, guest
from servers import Server, eventually
from tensorwire_server.tokens import Tokens

WEIGHTS = np.arange(1 << 17, dtype=np.float64)
SIZE = WEIGHTS.nbytes
NAME = "@alice/public/w"


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


@pytest.fixture(scope="module")
def restarted(tmp_path_factory, device_name):
    """A server that alice has published on, but has not connected to since it started; and her token."""
    home = tmp_path_factory.mktemp("publishing")
    with Server(home, device=device_name) as server:
        token = Tokens(data_folder(server)).create("alice", memory_limit=4 * SIZE)
        with tw.connect(server.url, token=token) as alice:
            alice.save("public/w", weights := tw.asarray(WEIGHTS))
            alice.save("private", weights)
            alice.save_program("public/scale", lambda x: x * weights[:3], tw.ones(3))
            alice.save_program("private", lambda: weights + 1)
        program = {
            "inputs": {"w": {"name": "public/w"}},
            "nodes": [{"id": "most", "op": "max", "inputs": ["w"]}],
            "fetch": ["most"],
        }
        server.http.put("/v1/programs/public/most", json=program, headers=bearer(token)).raise_for_status()
        program["inputs"]["w"]["name"] = "private"
        refusal = server.http.put("/v1/programs/public/leak", json=program, headers=bearer(token))
        assert "cannot use the private tensor 'private'" in refusal.json()["detail"]
    with Server(home, device=device_name) as server:
        yield server, token


def test_readers_share_one_copy_that_counts_against_its_publisher(restarted):
    server, token = restarted
    with guest(server, "bob", memory_limit=SIZE // 2) as bob, guest(server, "carol") as carol:
        assert (bob.names(), bob.programs()) == ([NAME], ["@alice/public/most", "@alice/public/scale"])
        held = [bob.load(NAME), carol.load(NAME)]
        assert [float(x.sum()) for x in held] == [WEIGHTS.sum()] * 2
        with tw.connect(server.url, token=token) as alice:
            assert alice.names() == ["private", "public/w"]
            held += [alice.load("public/w"), alice.load(NAME)]
            assert [dev.stats().memory_used for dev in (alice, bob, carol)] == [SIZE, 0, 0]
        held[0] += 1
        with pytest.raises(MemoryError, match="your quota"):
            held[0].realize()


def test_graphs_and_programs_take_published_names(restarted):
    server, _ = restarted
    graph = {"inputs": {"w": {"name": NAME}}, "nodes": [{"id": "y", "op": "max", "inputs": ["w"]}], "fetch": ["y"]}
    with guest(server, "dan") as dan:
        dan.save("public/w", tw.zeros(1))  # which alice's program must not take for hers

        def call(method, path, body=None):
            return server.http.request(method, path, json=body, headers=bearer(dan.token)).raise_for_status().json()

        assert [each["name"] for each in call("GET", "/v1/tensors")["tensors"]] == [NAME, "public/w"]
        call("PUT", "/v1/programs/mine", graph)
        for path, body in (
            ("/v1/run", graph),
            ("/v1/programs/mine", {}),
            ("/v1/programs/mine", {"inputs": graph["inputs"]}),
            ("/v1/programs/@alice/public/most", {}),
        ):
            assert [each["data"] for each in call("POST", path, body)["outputs"].values()] == [[WEIGHTS.max()]]
        assert float(dan.load_program("@alice/public/most")()["most"]) == WEIGHTS.max()
        assert dan.load_program("@alice/public/scale")(tw.ones(3) * 2).tolist() == [0, 2, 4]


def test_what_is_not_published_is_like_what_does_not_exist(restarted):
    server, _ = restarted
    with guest(server, "gone") as gone:
        gone.save("public/w", tw.ones(1))
    with guest(server, "eve") as eve:
        eventually(lambda: "@gone/public/w" not in eve.names())
        hidden = [
            "@alice/private",
            "@alice/public/../private",
            "@alice/public/no",
            "@nobody/public/w",
            "@gone/public/w",
        ]
        for name in [*hidden, "@", "@alice"]:
            for load, noun in ((eve.load, "tensor"), (eve.load_program, "program")):
                with pytest.raises(tw.UnknownNameError) as caught:
                    load(name)
                assert str(caught.value) == f"there is no {noun} named {name!r}"
        for name in [*hidden, NAME, "@alice/public/most"]:
            for change in (eve.delete, eve.delete_program, lambda name: eve.save(name, tw.ones(1))):
                with pytest.raises(tw.ForbiddenError, match="read-only"):
                    change(name)
        graph = {"inputs": {"a": {"data": 1}, "b": {"data": 2}}, "nodes": [], "keep": {"a": "a", "b": NAME}}
        assert server.http.post("/v1/run", json=graph, headers=bearer(eve.token)).status_code == 403
        assert "a" not in eve.names()
        with pytest.raises(tw.LimitError, match="256 characters with @eve/"):
            eve.save("public/".ljust(256, "x"), tw.ones(1))


def test_a_reader_never_takes_over_the_publisher_s_memory(restarted):
    server, _ = restarted
    with guest(server, "writer") as writer, guest(server, "reader") as reader:
        writer.save("public/w", tw.asarray(WEIGHTS, device=writer))
        x = reader.load("@writer/public/w")
        reader.save("copy", x)
        writer.delete("public/w")
        assert (writer.stats().memory_used, reader.stats().memory_used) == (0, SIZE)
        x += 1  # nothing else can reach the old value now
        np.testing.assert_array_equal(x.numpy(), WEIGHTS + 1)
        assert (reader.stats().memory_used, writer.stats().memory_used) == (SIZE, 0)
        np.testing.assert_array_equal(reader.load("copy").numpy(), WEIGHTS)


def test_a_published_tensor_stays_while_it_is_read_and_gives_way_after(restarted):
    server, _ = restarted
    with guest(server, "tight", memory_limit=SIZE + 4096) as tight, guest(server, "user") as user:
        tight.save("public/w", tw.asarray(WEIGHTS, device=tight))
        x = user.load("@tight/public/w")
        with pytest.raises(MemoryError):
            tw.asarray(WEIGHTS, device=tight).realize()
        del x
        user.stats()
        other = tw.asarray(WEIGHTS, device=tight).realize()
        with pytest.raises(MemoryError, match="publisher's memory quota"):
            user.load("@tight/public/w")
        del other
        tight.stats()
        np.testing.assert_array_equal(user.load("@tight/public/w").numpy(), WEIGHTS)


def test_the_readers_pay_for_a_tensor_that_its_publisher_has_let_go(restarted):
    server, _ = restarted
    with (
        guest(server, "author", memory_limit=SIZE + 4096) as author,
        guest(server, "first") as first,
        guest(server, "second") as second,
        server.connect() as owner,
    ):

        def used():
            return [dev.stats().memory_used for dev in (author, first, second)] + [owner.stats().memory_used - before]

        before = owner.stats().memory_used
        author.save("public/w", own := tw.asarray(WEIGHTS, device=author))
        twice, once = [first.load("@author/public/w") for _ in range(2)], second.load("@author/public/w")
        author.delete("public/w")
        assert used() == [SIZE, 0, 0, SIZE]
        del own
        assert used() == [0, SIZE, SIZE, SIZE]
        other = tw.asarray(-WEIGHTS, device=author).realize()
        del other, twice[0]
        assert used() == [0, SIZE, SIZE, SIZE]
        del twice
        assert used() == [0, 0, SIZE, SIZE]
        np.testing.assert_array_equal(once.numpy(), WEIGHTS)
        del once
        assert used() == [0, 0, 0, 0]


def test_a_publisher_cannot_overwrite_what_is_read_and_a_reader_cannot_hoard_versions(restarted):
    server, _ = restarted
    with guest(server, "trainer") as trainer, guest(server, "small", memory_limit=SIZE // 2) as small:
        trainer.save("public/w", weights := tw.asarray(WEIGHTS, device=trainer))
        old = small.load("@trainer/public/w")
        trainer.delete("public/w")
        weights += 1
        trainer.save("public/w", weights)
        np.testing.assert_array_equal(old.numpy(), WEIGHTS)
        with pytest.raises(MemoryError, match="deleted or replaced; drop those"):
            small.load("@trainer/public/w")
        del old
        np.testing.assert_array_equal(small.load("@trainer/public/w").numpy(), WEIGHTS + 1)
