"""A newcomer's mistakes raise errors that say what to do. test_connection.py and test_tls.py have more."""

import decimal
import socket
import threading

import httpx
import numpy as np
import pytest
import scipy.sparse

import tensorwire as tw
from tensorwire._endpoint import Endpoint


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda: tw.asarray(None), "NoneType: give numbers"),
        (lambda: tw.exp("1"), "str: give numbers"),
        (lambda: tw.sum({"a": 1}), "dict: give numbers"),
        (lambda: tw.ones(2) + [1, None], "list: give numbers"),  # noqa: RUF005
        (lambda: tw.asarray([decimal.Decimal(1), 2**70]), "add dtype=float"),
        (lambda: tw.asarray(n for n in range(3)), "generator: make a list"),
        (lambda: tw.asarray({"a": 1}.values()), "make a list"),
        (lambda: tw.asarray(scipy.sparse.eye(2)), r"\.toarray\(\)"),
        (lambda: tw.ones(2, device="cuda"), r"what tw.connect\(\) gives"),
        (lambda: tw.ones(2).sum(dim=0), "takes no dim=0, but .*axis"),
        (lambda: tw.fetch([tw.ones(2)]), r"fetch\(\*arrays\)"),
        (lambda: tw.connect(8470), "are strings, as in"),
        (lambda: tw.connect(token=b"secret"), "are strings, as in"),
    ],
)
def test_a_wrong_argument(dev, mistake, advice):
    with pytest.raises(tw.TensorwireError, match=advice):
        mistake()


def test_the_advice_for_other_kinds_of_number_works(dev):
    assert tw.asarray([decimal.Decimal(1), 2**70], dtype=float).tolist() == [1, 2.0**70]


@pytest.mark.parametrize(
    ("name", "advice"),
    [("arctan", "use tw.atan"), ("ndarray", "use tw.LazyBuffer"), ("polyval", "np.polyval takes"), ("nope", "'nope'$")],
)
def test_a_name_from_numpy(name, advice):
    with pytest.raises(AttributeError, match=advice):
        getattr(tw, name)


def test_a_local_array_can_be_saved(dev):
    dev.save("local", np.arange(3))
    assert dev.load("local").tolist() == [0, 1, 2]
    dev.delete("local")


def test_two_connections_and_a_closed_one(server, dev):
    x = tw.ones(2)
    with server.connect():
        y = tw.ones(2)
        with pytest.raises(tw.ArgumentError, match=r"x.to_device\(y.device\).*Each call of tw.connect"):
            x + y
        assert (x.to_device(y.device) + y).tolist() == [2, 2]
    with pytest.raises(tw.SessionError, match=r"closed.*before the `with` block ends"):
        y.numpy()


@pytest.mark.parametrize("path", ["/docs", "/v1"])
def test_a_url_with_a_routes_path(server, path):
    with pytest.raises(tw.TransportError, match=f"leave the path out.*{server.url}$"):
        tw.connect(server.url + path, token=server.token)


@pytest.mark.parametrize(
    "answer", [b"SSH-2.0-OpenSSH\r\n\r\n", b"HTTP/1.1 201 Created\r\nContent-Length: 2\r\n\r\n{}"], ids=["ssh", "http"]
)
def test_another_programs_port(answer):
    def serve():
        with listener.accept()[0] as connection:
            connection.sendall(answer)
            while connection.recv(4096):
                pass

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        with pytest.raises(tw.TransportError, match=r"[Cc]heck the (URL|host and port)"):
            tw.connect(f"127.0.0.1:{listener.getsockname()[1]}")


@pytest.mark.parametrize(
    ("url", "advice"), [("gpu.test", "names no port; the usual one is 8470"), ("gpu.test:8470", "serve --host 0.0.0.0")]
)
def test_a_machine_that_does_not_answer(monkeypatch, url, advice):
    monkeypatch.setenv("no_proxy", "*")
    assert advice in str(Endpoint(url, None).explain(httpx.ConnectError("refused")))  # nothing is sent


def test_a_wrong_device(command):
    assert "use auto, cpu, cuda:N" in command("serve", "--device", "gpu")


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_numpys_descending_calls_put_nan_last(dev, dtype):
    """NumPy 2.6 has them. checks/test_install.py compares them with it, where an install resolves to it."""
    a = np.array([1, np.nan if dtype == "float32" else -128, 3, 3], dtype)
    x = tw.asarray(a)
    assert x.argsort(descending=True).tolist() == [2, 3, 0, 1]
    values, indices = tw._dispatch.find("top_k")(x, 3)
    assert (values.tolist(), indices.tolist()) == ([3, 3, 1], [2, 3, 0])
    x.sort(descending=True)
    np.testing.assert_array_equal(x.numpy(), a[[2, 3, 0, 1]])
