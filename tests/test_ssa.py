"""Kernels as ug's instructions: what they compute, and what the server does with a client that skips its own checks."""

import os

import numpy as np
import pytest

import tensorwire as tw
from tensorwire import Kernel, LazyBuffer
from tensorwire.ssa import (
    Assign,
    Barrier,
    Binary,
    Compare,
    Const,
    DefineAcc,
    DefineGlobal,
    DefineLocal,
    EndIf,
    EndRange,
    If,
    Load,
    Range,
    ReduceLocal,
    Select,
    Special,
    Store,
    Unary,
)  # fmt: skip

SEEDS = int(os.environ.get("SEEDS", 24)) // 2


def test_a_serial_kernel_as_ug_lowers_one(each):
    kernel = Kernel.from_instrs([
        DefineGlobal(0, "f32"), DefineGlobal(1, "f32"),
        Range(Const(0), Const(2), 1, 14),
        DefineAcc(0.0), Binary("mul", 2, Const(3), "i32"),
        Range(Const(0), Const(3), 1, 11),
        Binary(tw.BinaryOp.Add, 4, 5, "i32"), Load(0, 6, "f32"), Unary(tw.UnaryOp.Exp, 7, "f32"),
        Binary("add", 3, 8, "f32"), Assign(3, 9),
        EndRange(5),
        Store(1, 2, 3, "f32"),
        EndRange(2),
    ])  # fmt: skip
    assert (kernel.args, kernel.launch_config) == ([tw.float32] * 2, (1, 1, 0))
    a = np.arange(6, dtype="float32").reshape(2, 3)
    result = LazyBuffer.ssa(kernel, [tw.asarray(a, device=each)], (2,), "f32", each)
    assert result.op() == tw.Op.Ssa
    np.testing.assert_allclose(result.numpy(), np.exp(a).sum(1), 1e-6)


class RandomKernel:
    """Integer code with nested control flow, variables and block operations, and without races."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.dtype, self.threads = self.pick(["i32", "i64"]), self.pick([1, 5, 32, 45, 300])
        dtype = self.dtype
        self.instrs = [DefineGlobal(0, dtype), DefineGlobal(1, dtype), DefineLocal(self.threads, dtype)]
        self.thread, block, size = (self.emit(Special(kind, dtype)) for kind in ("ThreadIdx", "BlockIdx", "BlockDim"))
        self.index = self.binary("add", self.binary("mul", block, size), self.thread)
        accs = [self.emit(DefineAcc(Const(i, dtype))) for i in range(3)]
        values = self.body([self.thread, self.index, *accs], [block, size], accs, True, 0)
        total = self.emit(Load(1, self.index, dtype))
        for value in values:
            total = self.binary("add", self.binary("mul", total, Const(31, dtype)), value)
        self.emit(Store(1, self.index, total, dtype))

    def pick(self, options):
        return options[self.random.integers(len(options))]

    def emit(self, instr):
        self.instrs.append(instr)
        return len(self.instrs) - 1

    def binary(self, op, lhs, rhs):
        return self.emit(Binary(op, lhs, rhs, self.dtype))

    def body(self, values, shared, accs, together, depth):
        """`shared` values are the same in every thread. With `together`, all threads are here."""
        values, shared, dtype = list(values), list(shared), self.dtype
        for _ in range(self.random.integers(3, 14 - 3 * depth)):
            uniform = self.random.random() < 0.4
            pool = shared if uniform else values + shared
            a, b = self.pick(pool), self.pick([*pool, Const(int(self.random.integers(-3, 9)), dtype)])
            match self.pick(["binary", "binary", "load", "assign", "assign", "store", "region", "region", "meet"]):
                case "binary":
                    made = self.binary(self.pick(["add", "add", "sub", "mul", "div", "mod", "max", "xor"]), a, b)
                    (shared if uniform else values).append(self.emit(Select(self.emit(Compare("gt", a, b)), made, b)))
                    (shared if uniform else values).append(made)
                case "load":
                    loaded = self.emit(Load(0, self.binary("and", a, Const(15, dtype)), dtype))
                    (shared if uniform else values).append(loaded)
                case "assign":
                    self.emit(Assign(target := self.pick(accs), self.pick([a, self.binary("add", target, a)])))
                case "store":
                    self.emit(Store(1, self.index, self.binary("add", self.emit(Load(1, self.index, dtype)), a), dtype))
                case "meet" if together and uniform:
                    shared.append(self.emit(ReduceLocal(self.pick(["sum", "max", "min"]), self.pick(values), dtype)))
                case "meet" if together:
                    self.emit(Store(2, self.thread, a, dtype))
                    self.emit(Barrier())
                    values.append(
                        self.emit(Load(2, self.binary("sub", Const(self.threads - 1, dtype), self.thread), dtype))
                    )
                    self.emit(Barrier())
                case "region" if depth < 3:
                    lo, up = self.binary("and", a, Const(1, dtype)), self.binary("and", b, Const(5, dtype))
                    start, loop = self.emit(None), self.random.random() < 0.5
                    counter = [start] * loop
                    self.body(values + counter, shared + counter * uniform, accs, together and uniform, depth + 1)
                    end = self.emit(EndRange(start) if loop else EndIf())
                    self.instrs[start] = Range(lo, up, self.pick([1, 2]), end) if loop else If(lo, end)
        return values + shared


def interpret(instrs, arrays, blocks, threads, bits):
    """Each thread is a generator that pauses at a barrier."""

    def wrap(n):
        return (n + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1)

    def divide(a, b):
        return b and abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)

    ops = {
        "add": int.__add__, "sub": int.__sub__, "mul": int.__mul__, "max": max, "xor": int.__xor__, "and": int.__and__,
        "div": divide, "mod": lambda a, b: b and a - divide(a, b) * b,
    }  # fmt: skip

    def run(start, stop, env):
        def get(operand):
            return operand.value if isinstance(operand, Const) else env[operand]

        line = start
        while line < stop:
            match instrs[line]:
                case Special(kind):
                    env[line] = env[kind]
                case DefineAcc(value):
                    env[line] = value.value
                case Assign(dst, src):
                    env[dst] = get(src)
                case Binary(op, lhs, rhs):
                    env[line] = wrap(ops[op](get(lhs), get(rhs)))
                case Compare(_, lhs, rhs):
                    env[line] = get(lhs) > get(rhs)
                case Select(cond, yes, no):
                    env[line] = get(yes if get(cond) else no)
                case Load(src, offset):
                    env[line] = env[src][get(offset)]
                case Store(dst, offset, value):
                    env[dst][get(offset)] = get(value)
                case Barrier():
                    yield "max", 0
                case ReduceLocal(op, arg):
                    env[line] = wrap((yield op, get(arg)))
                case If(cond, end):
                    yield from run(line + 1, end if get(cond) else 0, env)
                    line = end
                case Range(lo, up, step, end):
                    for env[line] in range(get(lo), get(up), step):
                        yield from run(line + 1, end, env)
                    line = end
            line += 1

    def thread(env):
        yield from run(0, len(instrs), env)
        yield None

    for block in range(blocks):
        common = {0: arrays[0], 1: arrays[1], 2: [0] * threads, "BlockIdx": block, "BlockDim": threads}
        team, result = [thread(common | {"ThreadIdx": i}) for i in range(threads)], None
        while (paused := [each.send(result) for each in team])[0]:
            result = {"sum": sum, "max": max, "min": min}[paused[0][0]](value for _, value in paused)


@pytest.mark.parametrize("seed", range(SEEDS))
def test_random_kernels_agree_with_an_interpreter(each, seed):
    made = RandomKernel(seed)
    table = made.random.integers(-(2**31), 2**31, 16).tolist()
    want = [0] * (3 * made.threads)
    interpret(made.instrs, [table, want], 3, made.threads, int(made.dtype[1:]))
    kernel = Kernel(made.instrs, tw.LaunchConfig(3, made.threads))
    got = LazyBuffer.ssa(kernel, [each.make_tensor(table, 16, dtype=made.dtype)], len(want), made.dtype)
    assert got.tolist() == want


def post(server, *instrs, **launch):
    """Two float32 globals of four elements come first, then the thread's index."""
    instrs = [["DefineGlobal", 0, "f32"], ["DefineGlobal", 1, "f32"], ["Special", "ThreadIdx"], *instrs]
    nodes = [{"id": "k", "op": "kernel", "inputs": ["x", "x"], "params": {"instrs": instrs, "block_dim": 4, **launch}}]
    inputs = {"x": {"dtype": "float32", "data": [1, 2, 3, 4]}}
    return server.http.post("/v1/run", json={"inputs": inputs, "nodes": nodes, "fetch": ["k"]})


STORE = ["Store", 1, 2, [1.0, "f32"], "f32"]


def test_a_kernel_over_rest(path_server):
    answer = post(
        path_server, ["Load", 0, 2, "f32"], ["Binary", "div", 3, ["-Infinity", "f32"], "f32"], ["Store", 1, 2, 4, "f32"]
    )
    assert str(answer.json()["outputs"]["k"]["data"]) == "[-0.0, -0.0, -0.0, -0.0]"
    signs = [post(path_server, ["Store", 1, 2, [zero, "f32"], "f32"]).text.count("-0.0") for zero in (0.0, -0.0)]
    assert signs == [0, 4]


@pytest.mark.parametrize(
    ("instrs", "launch", "code", "cause"),
    [
        ([STORE], {"block_dim": 5}, "bad_index", "offset 4 is out of bounds"),
        ([["Load", 0, [-(2**63), "i64"], "f32"], STORE], {}, "bad_index", "out of bounds for operand 0"),
        ([["Range", [0, "i32"], [1, "i32"], 0, 5], STORE, ["EndRange", 3]], {}, "bad_kernel", "never end"),
        ([["Range", [-(2**63), "i64"], [2**63 - 1, "i64"], 1, 5], STORE, ["EndRange", 3]], {}, "too_large", "too long"),
        ([["If", 2, 5], ["Barrier"], ["EndIf"], STORE], {}, "bad_kernel", "not every thread"),
        ([["Range", 2, [4, "i32"], 1, 5], ["ReduceLocal", "sum", 2, "i32"], ["EndRange", 3]], {},
         "bad_kernel", "not every"),
        ([["Range", 2, [4, "i32"], 1, 5], ["Assign", 3, 2], ["EndRange", 3]], {}, "bad_kernel", "not a DefineAcc"),
        ([STORE], {"grid_dim": 2**40}, "too_large", "blocks"),
        ([STORE], {"block_dim": 0}, "too_large", "threads"),
        ([["DefineLocal", 2**62, "f64"], STORE], {}, "too_large", "shared arrays"),
        ([["DefineLocal", -1, "f64"], STORE], {}, "too_large", "shared arrays"),
        ([["If", 2, 99]] * 17, {}, "too_large", "nest"),
        ([["If", 2, 99], STORE], {}, "bad_kernel", "has no end"),
        ([["EndIf"]], {}, "bad_kernel", "do not name each other"),
        ([["If", 2, 4], ["EndRange", 3]], {}, "bad_kernel", "do not name each other"),
        ([["Unary", "neg", 3, "i32"]], {}, "bad_kernel", "not an earlier line"),
        ([["Unary", "neg", 0, "f32"]], {}, "bad_kernel", "not an earlier line"),
        ([["Load", 2, 2, "i32"]], {}, "bad_kernel", "not an earlier DefineGlobal"),
        ([["Load", 0, 2, "f64"]], {}, "bad_kernel", "holds float32"),
        ([["Unary", "exp(0); //", 2, "i32"]], {}, "bad_kernel", "no op"),
        ([["Unary", "exp", 2, "i32"]], {}, "bad_kernel", "not defined for int32"),
        ([["Unary", "cast", 2, "complex64"]], {}, "bad_kernel", "complex"),
        ([["Binary", "add", 2, [2**31, "i32"], "i32"]], {}, "bad_kernel", "does not fit"),
        ([["Binary", "add", 2, ["1", "i32"], "i32"]], {}, "bad_kernel", "Binary"),
        ([["Binary", "add", 2, [[1], "i32"], "i32"]], {}, "bad_kernel", "Binary"),
        ([["DefineAcc", 1]], {}, "bad_kernel", "DefineAcc"),
        ([["DefineGlobal", 7, "f32"]], {}, "bad_kernel", "in order"),
        ([["DefineGlobal", 2, "f32"], STORE], {}, "bad_kernel", "3 globals"),
        ([["Jump", 0]], {}, "bad_kernel", "no instruction"),
        ([[]], {}, "bad_kernel", "no instruction"),
        ([["Barrier", 1]], {}, "bad_kernel", "takes only"),
        (
            [*[["Unary", "cast", 2, "i64"]] * 40, ["Barrier"], *[["Unary", "neg", 3 + i, "i64"] for i in range(40)]],
            {"block_dim": 1024}, "too_large", "across barriers",
        ),
    ],
)  # fmt: skip
def test_the_server_trusts_nothing(server, instrs, launch, code, cause):
    problem = post(server, *instrs, **launch).json()
    assert (problem["code"], problem["node"]) == (code, "k"), problem
    assert cause in problem["detail"]
    assert post(server, STORE).json()["outputs"]["k"]["data"] == [1] * 4
