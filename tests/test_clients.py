"""The list of clients, ending one, and the limit on their number."""

import httpx
import numpy as np
import pytest

import tensorwire as tw
from faults import clients, memory_used
from servers import Server, eventually
from tensorwire_schemas.limits import MAX_SESSIONS
from tensorwire_server.tokens import Tokens
from test_protocol import Peer, frame, run


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    home = tmp_path_factory.mktemp("team")
    with Server(home, "--data-dir", home / "folder") as server:
        server.tokens = Tokens(home / "folder")
        yield server


def rest(server, token):
    return httpx.Client(base_url=server.url, headers={"Authorization": f"Bearer {token}"}, trust_env=False)


def test_the_owner_sees_and_ends_all_clients_and_a_tenant_only_its_own(team):
    token = team.tokens.create("ana")
    with team.connect() as owners, tw.connect(team.url, token=token) as first, rest(team, token) as ana:
        x, y = tw.asarray(np.ones(100_000)), tw.ones(4, device=owners).realize()
        theirs, hers = listed = clients(team.http)
        assert [(each["tenant"], each["bytes_held"]) for each in listed] == [("owner", 32), ("ana", 800_000)]
        assert (hers["address"], hers["running"], hers["connected"]) == ("127.0.0.1", False, True)
        assert 0 <= hers["idle_seconds"] <= hers["age_seconds"]
        assert hers["id"] not in first._link.channel.session
        assert [each["id"] for each in clients(ana)] == [hers["id"]]
        assert ana.delete(f"/v1/clients/{theirs['id']}").status_code == 404

        assert team.http.delete(f"/v1/clients/{hers['id']}").status_code == 204
        assert (clients(ana), memory_used(team)) == ([], 32)
        for _ in range(2):
            with pytest.raises(tw.SessionError, match="owner ended this client"):
                x.numpy()
        with tw.connect(team.url, token=token):
            assert ana.delete(f"/v1/clients/{clients(ana)[0]['id']}").status_code == 204
            with pytest.raises(tw.SessionError, match="ana's token ended"):
                tw.ones(1).numpy()
        assert y.tolist() == [1] * 4


@pytest.mark.parametrize("cut", [False, True], ids=["connected", "cut"])
def test_a_closed_session_drops_its_connections_and_partial_uploads(team, cut):
    peer = Peer(team)
    peer.upgrade()
    peer.socket.sendall(frame(1, run([["tensor"]], [0], new=[1], tensors=[["uint8", [5000]]]), bytes(5000))[:-1])
    eventually(lambda: clients(team.http)[0]["bytes_held"] == 5000)
    if cut:
        peer.hang_up()
        eventually(lambda: not clients(team.http)[0]["connected"])
        assert clients(team.http)[0]["bytes_held"] == 5000
    team.http.delete(f"/v1/sessions/{peer.session}")
    assert memory_used(team) == 0
    if not cut:
        assert peer.file.read().replace(frame(0, {}), b"") == b""
        peer.hang_up()


def test_a_tenant_has_a_limit_on_clients(team):
    token = team.tokens.create("bo")
    with rest(team, token) as bo:
        for _ in range(MAX_SESSIONS):
            bo.post("/v1/sessions", json={"protocol": 1, "version": "test"}).raise_for_status()
        with pytest.raises(tw.LimitError, match=f"bo has its limit of {MAX_SESSIONS} clients"):
            tw.connect(team.url, token=token)
        team.connect().close()
        bo.delete(f"/v1/clients/{clients(bo)[0]['id']}")
        with tw.connect(team.url, token=token):
            x = tw.arange(3).realize()
            team.tokens.revoke("bo")
            eventually(lambda: not clients(team.http))
            with pytest.raises(tw.AuthenticationError, match="revoked"):
                x.numpy()
