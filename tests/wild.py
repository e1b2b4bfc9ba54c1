"""Seeded input that is mostly plausible, and now and then absurd."""

import functools
import itertools
import math
import random

import numpy as np

from tensorwire_schemas.buffer import Spec
from tensorwire_schemas.dtypes import NAMES
from tensorwire_schemas.errors import TensorwireError
from tensorwire_schemas.ops import OPS
from tensorwire_schemas.ssa import verify
from tensorwire_schemas.trace import Trace, scalar_kind

DTYPES = sorted(NAMES, key=NAMES.get)
EDGES = [0, -1, 32, 33, 255, 256, 1 << 16, (1 << 31) - 1, 1 << 31, 1 << 32, 1 << 47, 1 << 48, (1 << 63) - 1]
EDGES += [-(1 << 31), -(1 << 48), -(1 << 63), 1 << 63, (1 << 64) - 1]
FLOATS = [0.0, -0.0, 0.5, -1.5, 1.0, 2.0, 1e-320, 1e30, 1e308, math.inf, -math.inf, math.nan]
JUNK = [None, True, "", "x", "NaN", "float32", "\0", "é" * 300, b"", b"\xc1", [], [[]], {}, {"": 0}, [None], [1] * 40]

_FILTERED = [("float32", (None, 2, None, 5)), ("float32", (2, 2, None, 3)), ("float32", (2,))]
_SQUARE, _STATE, _VECTOR = (None, (None, 3, 3)), ("uint64", (2,)), (None, (3,))
_DRAWS = "bits", "exponential", "normal", "permutation", "uniform"
LIKELY = {
    **dict.fromkeys([f"random_{kind}" for kind in _DRAWS], (_STATE,)),
    **dict.fromkeys(["solve", "solve_triangular"], (_SQUARE, (None, (3, None)))),
    **dict.fromkeys(["cholesky", "det", "eig", "eigh", "eigvals", "eigvalsh", "inv", "slogdet"], (_SQUARE,)),
    **dict.fromkeys(["conv1d", "conv_transpose1d"], (("float32", (None, 2, 5)), ("float32", (2, 2, 3)), _VECTOR)),
    **dict.fromkeys(["index_add", "index_select", "index_set"], (_VECTOR, ("int64", (3,)), _VECTOR)),
    **dict.fromkeys(["gather", "scatter_add", "scatter_set", "take_along_axis"], (_VECTOR, ("int8", (3,)), _VECTOR)),
    **dict.fromkeys(["avg_pool2d", "max_pool2d"], _FILTERED),
    "random_integers": [_STATE, ("int8", ()), ("uint64", ())],
    "isin": [("int8", (None,)), ("int64", (17,))],
    "repeat": [_VECTOR, ("uint8", (3,))],
    "bincount": [("int32", (3,)), _VECTOR],
    "interp": [(None, (None,)), _VECTOR, _VECTOR, (None, ()), (None, ())],
    "lstsq": [(None, (3, None)), (None, (3, None)), (None, ())],
    "conv2d": _FILTERED,
    "conv_transpose2d": _FILTERED,
    "attention": [("float32", (2, None, 3))] * 3,
    "dequantize": [("uint8", (None, 34))],
    "quantized_matmul": [("float32", (None, 32)), ("uint8", (None, 34))],
}
"""Operands for the ops that chance seldom satisfies. None is any size, or any dtype."""


@functools.cache
def _params_schema(op):
    return OPS[op].params.model_json_schema()


class Wild(random.Random):
    def chance(self, probability):
        return self.random() < probability

    def integer(self):
        return self.choice(EDGES) if self.chance(0.12) else self.choice([-2, -1, 0, 0, 1, 1, 1, 2, 2, 3, 4])

    def number(self):
        return self.choice([self.integer(), self.integer(), self.choice(FLOATS), self.chance(0.5)])

    def junk(self):
        return self.choice(self.choice([JUNK, EDGES, FLOATS]))

    def shape(self):
        return [self.choice([0, 1, 1, 2, 2, 2, 3, 3, 4, 32]) for _ in range(self.randrange(5))]

    def array(self, dtype, shape):
        size = math.prod(shape)
        if dtype.kind != "b" and size < 1000 and self.chance(0.2):
            return np.frombuffer(self.randbytes(size * dtype.itemsize), dtype).reshape(shape)
        if len(shape) > 1 and size < 1000 and self.chance(0.2):
            return np.broadcast_to(np.eye(*shape[-2:]), shape).astype(dtype)
        return (np.arange(1, size + 1) % self.randrange(1, 4)).astype(dtype).reshape(shape)

    def fitting(self, schema, root):
        """A value of the type that a JSON Schema describes, whatever its bounds."""
        if "$ref" in schema:
            return self.fitting(root["$defs"][schema["$ref"].rpartition("/")[2]], root)
        if options := schema.get("anyOf") or schema.get("oneOf"):
            return self.fitting(self.choice(options), root)
        if "enum" in schema:
            return self.choice(schema["enum"])
        if "prefixItems" in schema:
            return [self.fitting(item, root) for item in schema["prefixItems"]]
        if schema.get("type") == "array":
            return [self.fitting(schema.get("items", {}), root) for _ in range(self.randrange(4))]
        makers = {"integer": self.integer, "number": self.number, "boolean": lambda: self.chance(0.5)}
        return None if schema.get("type") == "null" else makers.get(schema.get("type"), self.junk)()

    def params(self, op):
        schema = _params_schema(op)
        return {
            name: self.junk() if self.chance(0.02) else self.fitting(field, schema)
            for name, field in schema["properties"].items()
            if name in schema.get("required", ()) or self.chance(0.5)
        }

    def subscripts(self, ranks):
        terms = ["".join(self.choices("abcd", k=rank)) for rank in ranks]
        terms = ["..." + term[self.randrange(3) :] if self.chance(0.2) else term for term in terms]
        return ",".join(terms) + self.choice(["", "", "->", "->...", "->...a", "->...ba"])

    def mutated(self, value):
        """A copy of a document, with one part changed, dropped or repeated."""
        if not isinstance(value, list | tuple | dict) or not value or self.chance(0.04):
            return self.integer() if type(value) is int and self.chance(0.7) else self.junk()
        copy = dict(value) if isinstance(value, dict) else list(value)
        key = self.choice(list(copy) if isinstance(copy, dict) else range(len(copy)))
        if self.chance(0.07):
            del copy[key]
        elif isinstance(copy, list) and self.chance(0.1):
            copy.insert(self.randrange(len(copy)), copy[key])
        else:
            copy[key] = self.mutated(copy[key])
        return copy

    def damaged(self, data):
        data = bytearray(data)
        for _ in range(self.randrange(1, 4)):
            start = self.randrange(len(data) + 1)
            data[start : start + self.choice([0, 1, 1, 1, 4, len(data)])] = self.randbytes(self.choice([0, 1, 1, 1, 4]))
        return bytes(data)

    def graph(self, ops, vast=0.0):
        """A REST graph that has a node for each of those ops whose type rule took one of many wild tries.

        `vast` is how often an operand is a broadcast to huge dimensions. `primitives` are then those of all its tries.
        """
        trace, inputs, nodes, values = Trace(), {}, [], {}
        self.primitives = trace.values
        usual, shape = self.choice([*DTYPES, *[np.dtype("float32")] * 8]), self.shape()

        def operand(likely=None):
            dtype = usual if self.chance(0.6) else self.choice([*DTYPES, np.dtype("int64"), np.dtype("uint8")])
            if likely is not None and self.chance(0.9):
                dims = [self.choice([0, 1, 3, 17]) if dim is None else dim for dim in likely[1]]
                spec = Spec(np.dtype(likely[0] or dtype), tuple(dims))
            elif values and self.chance(0.4):
                name = self.choice(list(values)[-3:])
                return name, values[name]
            elif self.chance(0.2):
                return (number := self.number()), trace.scalar(scalar_kind(number), 0)
            else:
                spec = Spec(dtype, tuple(shape if self.chance(0.4) else self.shape()))
            if not self.chance(vast):
                return spec, trace.new("input", (), *spec, 0)
            dims = [self.choice([1 << 10, 1 << 20, 1 << 31, 1 << 40]) if self.chance(0.4) else d for d in spec.shape]
            if math.prod(filter(None, dims)) > 1 << 44:
                return operand()
            return (spec, dims), trace.new("input", (), dtype, tuple(dims), 0)

        def source(x):
            if isinstance(x, Spec):
                return self._input(inputs, x)
            if not isinstance(x, tuple):
                return x
            name, seed = f"n{len(nodes)}", self._input(inputs, Spec(x[0].dtype, ()))
            nodes.append({"id": name, "op": "broadcast_to", "inputs": [seed], "params": {"shape": x[1]}})
            return name

        def attempt(op):
            """Operands, params and the result, or None."""
            if op == "pullback":
                if not (forward := attempt(inner := self.choice(sorted(OPS)))) or not forward[0]:
                    return None
                operands, params, y = forward
                params = {"op": inner, "params": params, "wrt": self.randrange(len(operands)), "onto": self.chance(0.3)}
                for like in [y, operands[params["wrt"]][1]][: 1 + params["onto"]]:
                    spec = Spec(like.dtype, like.shape)
                    operands.append(((spec, like.shape) if like.size > 999 else spec, trace.new("input", (), *spec, 0)))
            else:
                low, high, likely = OPS[op].min_inputs, OPS[op].max_inputs, dict(enumerate(LIKELY.get(op, ())))
                count = self.randrange(5) if self.chance(0.02) else self.randint(min(low, 4), min(high, 4))
                operands, params = [operand(likely.get(i)) for i in range(count)], self.params(op)
            if op == "einsum" and self.chance(0.9):
                params = {"subscripts": self.subscripts([value.ndim for _, value in operands])}
            try:
                return operands, params, OPS[op].apply(trace, [value for _, value in operands], params)
            except TensorwireError:
                return None
            except Exception as error:
                error.add_note(f"{op} {params} on {[(x.op, x.dtype, x.shape) for _, x in operands]}")
                raise

        chains = [[self.choice(["bundle", "top_k"]), op] if op == "slot" else [op] for op in ops]
        for op in itertools.chain(*chains):
            for operands, params, value in filter(None, map(attempt, [op] * 60)):
                names = [source(x) for x, _ in operands]
                values[f"n{len(nodes)}"] = value
                nodes.append({"id": f"n{len(nodes)}", "op": op, "inputs": names, "params": params})
                break
        return {"inputs": inputs, "nodes": nodes, "fetch": list(values)[-self.randint(1, 3) :]}

    def _input(self, inputs, spec):
        name = f"x{len(inputs)}"
        inputs[name] = {"dtype": NAMES[spec.dtype], "shape": spec.shape, "data": self.array(*spec).tobytes()}
        return name

    def loop(self, depth=0):
        """The params of a loop whose state is one tensor, and which may read `x` and `n`."""
        index, state, arithmetic = f"i{depth}", f"s{depth}", ["add", "multiply", "floor_divide", "remainder", "pow"]
        window = {"shape": [1], "strides": [1]}
        nodes = [
            {"id": "k", "op": "number", "inputs": [index, self.choice(["n", self.number()])],
             "params": {"op": self.choice([*arithmetic, "bitwise_left_shift", "divide", "less"])}},
            {"id": "v", "op": "view", "inputs": ["x", self.choice(["k", index])], "params": window},
            {"id": "a", "op": self.choice(arithmetic), "inputs": [state, self.choice(["v", "k", "x"])]},
            {"id": "u", "op": "update", "inputs": ["a", "v", self.choice(["k", index, 0])], "params": window},
            {"id": "d", "op": "all", "inputs": [self.choice(["u", "v", state])]},
        ]  # fmt: skip
        results = ["a", "u", "u", state, "v", "k"]
        if depth < 2 and self.chance(0.3):
            nodes.append({"id": "L", "op": "loop", "inputs": ["u"], "params": self.loop(depth + 1)})
            results += [f"L.s{depth + 1}"] * 4
        return {
            "count": self.randint(1, 4), "index": index, "state": [state], "nodes": nodes,
            "next": [self.choice(results)], "outputs": self.sample(["v", "k", "d", index], self.randrange(3)),
            "until": self.choice([None, None, "d"]),
        }  # fmt: skip

    def kernel(self):
        """Encoded instructions, grown from those wild ones that the verifier takes, and their operands' dtype."""
        dtype = self.choice([NAMES[each] for each in DTYPES if each.kind != "c"] + ["float32", "int32"] * 4)
        lines = [["DefineGlobal", 0, dtype], ["DefineGlobal", 1, dtype], ["DefineLocal", self.randint(1, 9), dtype]]
        lines += [["Special", "ThreadIdx"], ["Load", 0, 3, dtype], ["Store", 1, 3, 4, dtype]]
        opened = []
        for _ in range(self.randrange(20, 120)):
            if opened and self.chance(0.08):
                lines = _closed(lines, [opened.pop()])
                continue
            line = self._instruction(len(lines), dtype)
            nested = [*opened, len(lines)] if line[0] in ("Range", "If") else opened
            try:
                verify.verify(_closed([*lines, line], nested))
            except TensorwireError:
                continue
            lines, opened = [*lines, line], nested
        return _closed(lines, opened), dtype

    def _instruction(self, count, usual):
        def dtype():
            return self.choice([usual, usual, usual, "int32", "int32", "int64", NAMES[self.choice(DTYPES)]])

        def x():
            return [self.number(), dtype()] if self.chance(0.25) else self.randrange(max(3, count - 8), count)

        memory, offset = self.randrange(3), self.choice([3, 3, [0, "int32"], x()])
        return self.choice([
            ["Const", self.number(), dtype()], ["DefineAcc", [self.number(), dtype()]], ["Assign", x(), x()],
            ["Unary", self.choice(sorted(verify.UNARY)), x(), dtype()], ["Unary", "cast", x(), dtype()],
            *[["Binary", self.choice(sorted(verify.BINARY)), x(), x(), dtype()]] * 4,
            ["Compare", self.choice(sorted(verify.COMPARE)), x(), x()], ["Select", x(), x(), x()],
            ["Length", memory], ["Load", memory, offset, usual], *[["Store", memory, offset, x(), usual]] * 2,
            ["Range", [self.integer(), "int32"], x(), self.integer(), 0], ["If", x(), 0], ["Barrier"],
            ["Special", self.choice(["ThreadIdx", "BlockIdx", "BlockDim", "GridDim"]), dtype()],
            ["ReduceLocal", self.choice(sorted(verify.REDUCE)), x(), dtype()],
        ])  # fmt: skip


def _closed(lines, opened):
    lines = list(lines)
    for start in reversed(opened):
        lines[start] = [*lines[start][:-1], len(lines)]
        lines.append(["EndIf"] if lines[start][0] == "If" else ["EndRange", start])
    return lines
