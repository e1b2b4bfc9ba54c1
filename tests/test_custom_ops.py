"""The three forms of a custom op, through each method that takes one."""

import os
import textwrap

import numpy as np
import pytest

import tensorwire as tw
from servers import Server
from strided import assert_holds
from tensorwire import Layout, LazyBuffer, Storage

PLUGIN = '''
    import tensorwire as tw

    @tw.kernel
    def _multiply_add(k, a, b, c, out):
        out.write_checked(k.index, a.read_checked(k.index) * b.read_checked(k.index) + c.read_checked(k.index))

    def multiply_add(a, b, c):
        """a * b + c, as a kernel."""
        return _multiply_add[-(-a.size // 64), 64](a, b, c, tw.Output(a.shape, a.dtype))

    def signs(x, *, above: float = 0):
        return -x, x > above

    def careless(x):
        _multiply_add[x.shape[0], 64](x, x, x, tw.ErasedTensor.of_tensor_mut(x))
        return x
'''


def install(folder, entries):
    (folder / "extra_ops.py").write_text(textwrap.dedent(PLUGIN))
    (info := folder / "extra_ops-1.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: extra_ops\nVersion: 1\n")
    (info / "entry_points.txt").write_text(f"[tensorwire.ops]\n{entries}")
    return {"PYTHONPATH": os.pathsep.join([str(folder), *filter(None, [os.environ.get("PYTHONPATH")])])}


@pytest.fixture(scope="module")
def extended(tmp_path_factory, device_name):
    home = tmp_path_factory.mktemp("extended")
    variables = install(
        home, "multiply_add = extra_ops:multiply_add\nsigns = extra_ops:signs\ncareless = extra_ops:careless"
    )
    with Server(home, device=device_name, **variables) as server:
        yield server


@pytest.fixture
def dev(extended):
    with extended.connect() as device:
        yield device


@tw.kernel
def in_first(k, a, b, c):
    a.write(k.index, a.read(k.index) * b.read(k.index) + c.read(k.index))


@tw.kernel
def in_last(k, a, b, *rest):
    rest[-1].write(k.index, a.read(k.index) * b.read(k.index) + rest[0].read(k.index))


def on_arrays(a, b, c):
    a *= b
    a += c


class WithFwd:
    def fwd(self, a, a_layout, b, b_layout, c, c_layout):
        assert a_layout == b_layout == c_layout == Layout.contiguous((2, 3))
        on_arrays(a, b, c)


def on_a_list(arrays):
    arrays[-1][:] = arrays[0] * arrays[1] + arrays[2]


@pytest.mark.parametrize("op", [in_first[2, 3], "multiply_add", on_arrays, WithFwd()], ids=lambda op: type(op).__name__)
def test_storage_in_place(dev, op):
    a, b = np.arange(12.0), np.arange(6.0)
    s, t, dense = Storage.new(a), Storage.new(b), Layout.contiguous((2, 3))
    s.inplace_op3(Layout((2, 3), (1, 4), 1), t, dense, t, dense.flip(1), op)
    view, b = a[1:].reshape(-1)[np.array([[0, 4, 8], [1, 5, 9]])], b.reshape(2, 3)
    a[np.array([[1, 5, 9], [2, 6, 10]])] = view * b + b[:, ::-1]
    assert_holds(s, a)


def test_one_and_two_operands_and_built_in_names(dev):
    s, line = Storage.new(np.array([1.0, 4, 9])), Layout.contiguous((3,))
    s.inplace_op1(Layout((2,), (1,), 1), "sqrt")
    s.inplace_op2(line, s, line.flip(0), "subtract")
    assert_holds(s, [-2.0, 0, 2])


@pytest.mark.parametrize("op", [in_last[2, 3], "multiply_add", on_a_list], ids=lambda op: type(op).__name__)
def test_lazy_buffer_custom(dev, op):
    a = np.arange(6.0).reshape(2, 3)
    x, y = tw.asarray(a), tw.asarray(a.T.copy()).T
    made = LazyBuffer.custom(op, [x, y, x], (3, 2), "f64", dev)
    assert (made.op(), made.tolist()) == (tw.Op.Custom, (a * a + a).reshape(3, 2).tolist())
    assert y.custom_ip(op, [x, x]) is y
    assert y.op() == tw.Op.CustomIp
    assert y.tolist() == y.tolist() == (a * a + a).tolist()


def test_a_callable_that_fails_changes_nothing(dev):
    def careless(a, b):
        a[:] = 5
        b[:] = 5

    s, line = Storage.new(np.zeros(2)), Layout.contiguous((2,))
    with pytest.raises(ValueError, match="read-only"):
        s.inplace_op2(line, s, line, careless)
    assert_holds(s, np.zeros(2))


def test_an_installed_op_is_listed_typed_and_pipelined(extended, dev):
    listed = {op["name"]: op for op in extended.http.get("/v1/ops").json()["ops"]}
    assert (listed["multiply_add"]["inputs"], [*listed["signs"]["params"]["properties"]]) == (
        ["a", "b", "c"],
        ["above"],
    )
    x = tw.asarray([1.0, 2.0])
    negated, above = dev.call("signs", x, above=1.5)
    before = dev.stats().round_trips
    again = dev.call("signs", negated, above=1.5)[0]
    assert dev.stats().round_trips == before
    assert (again.tolist(), above.tolist()) == ([1, 2], [False, True])
    x[0] = 7
    for call, cause in [
        (lambda: dev.call("signs", x, below=1), "below"),
        (lambda: dev.call("careless", x), "may write only to an Output"),
        (lambda: dev.call("careless", x[0]), "careless: the installed op failed on these inputs: IndexError"),
        (lambda: dev.call("no_such_op", x), "no op 'no_such_op'"),
        (lambda: x.custom_ip("signs"), r"gives shape \(3,\)"),
        (lambda: LazyBuffer.custom("multiply_add", [x, x, x], 2, "f32"), "gives float64"),
        (lambda: x.custom_ip(in_first[1, 2], [x, x]), "cannot write to a ReadOnly"),
        (lambda: x.custom_ip(3), "not a kernel"),
    ]:
        with pytest.raises(tw.TensorwireError, match=cause):
            call()
    assert x.tolist() == [7, 2]


def test_bundles_over_rest(extended):
    nodes = [
        {"id": "top", "op": "top_k", "inputs": ["x"], "params": {"k": 2}},
        {"id": "values", "op": "slot", "inputs": ["top"], "params": {"index": 0}},
        {"id": "places", "op": "slot", "inputs": ["top"], "params": {"index": 1}},
        {"id": "squares", "op": "multiply_add", "inputs": ["values", "values", "values"]},
    ]
    body = {"inputs": {"x": {"dtype": "f32", "data": [3, 9, 1, 5]}}, "nodes": nodes, "fetch": ["squares", "places"]}
    outputs = extended.http.post("/v1/run", json=body).json()["outputs"]
    assert (outputs["squares"]["data"], outputs["places"]["data"]) == ([90, 30], [1, 3])


@pytest.mark.parametrize(("entry", "cause"), [("add = extra_ops:signs", "taken"), ("x = extra_ops:gone", "gone")])
def test_a_server_with_a_bad_plugin_says_so_and_stops(tmp_path, entry, cause):
    with pytest.raises(AssertionError, match=f"tensorwire: cannot install .*{cause}"):
        Server(tmp_path, **install(tmp_path, entry))
