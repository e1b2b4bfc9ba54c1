"""Renders a kernel as CUDA C: a block for each iteration of the grid, and its threads for the lanes.

Neighbouring threads take neighbouring lanes, so loads coalesce. Code outside a `lanes` loop runs in
every thread. Compile with `--fmad=false`, which leaves fused multiply-adds to the kernel's own `fma`.
"""

import numpy as np

from tensorwire_schemas.dtypes import (
    BOOL,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    FLOATS,
    INT32,
    INTEGERS,
    SIGNED,
    UINT8,
    UINT32,
    UINT64,
    DType,
    integer_range,
)
from tensorwire_schemas.kernel import (
    Accumulator,
    Apply,
    Assign,
    Buffer,
    Check,
    Const,
    Kernel,
    Load,
    Loop,
    Statement,
    Store,
    Var,
)

MAX_THREADS = 256
"""A block has a whole number of warps, up to this many threads."""

_MAX_UNROLLED = 32
_MAX_BATCHED = 128
_INTEGERS = {1: "char", 2: "short", 4: "int", 8: "long long"}
_OTHERS = {BOOL: "bool", FLOAT16: "__half", FLOAT32: "float", FLOAT64: "double"}
_WRAPPING = {"add": "+", "subtract": "-", "multiply": "*", "left_shift": "<<"}
_INFIX = _WRAPPING | {
    "divide": "/", "bitwise_and": "&", "bitwise_or": "|", "bitwise_xor": "^", "right_shift": ">>",
    "equal": "==", "not_equal": "!=", "less": "<", "less_equal": "<=",
}  # fmt: skip

_PRELUDE = """\
template <class To, class From> __device__ __forceinline__ To as(From x) {
  To y;
  memcpy(&y, &x, sizeof y);
  return y;
}
"""


def _type(dtype: DType) -> str:
    return _OTHERS.get(dtype) or f"{'signed' if dtype in SIGNED else 'unsigned'} {_INTEGERS[dtype.itemsize]}"


def _element(buffer: Buffer) -> str:
    return _type(UINT8 if buffer.dtype == BOOL else buffer.dtype)


def _name(var: Var | Buffer) -> str:
    return f"v{var.id}"


def _literal(value: float, dtype: DType) -> str:
    if dtype in FLOATS:
        bits = UINT32 if dtype == FLOAT32 else UINT64
        return f"as<{_type(dtype)}>({_literal(int(np.array(value, dtype).view(bits)), bits)})"
    return f"({_type(dtype)}){int(value) % (1 << 64):#x}ULL"


def _cast(x: str, source: DType, dtype: DType) -> str:
    if FLOAT16 in (source, dtype):
        return f"__half2float({x})" if source == FLOAT16 else f"__float2half_rn({x})"
    plain = f"({_type(dtype)}){x}"
    if source not in FLOATS or dtype not in INTEGERS:
        return plain
    low, high = integer_range(dtype)
    return (
        f"{x} != {x} ? {_literal(0, dtype)} : {x} <= {_literal(low, source)} ? {_literal(low, dtype)} : "
        f"{x} >= {_literal(high, source)} ? {_literal(high, dtype)} : {plain}"
    )


def _expression(op: str, args: list[str], source: DType, dtype: DType) -> str:
    """`source` is the dtype of the last operand."""
    a, b = args[0], args[-1]
    floating = source in FLOATS
    unsigned = f"({_type(UINT64 if source.itemsize == 8 else UINT32)})"  # signed overflow is undefined in C
    if op == "where":
        return f"{a} ? {args[1]} : {b}"
    if op == "cast":
        return _cast(a, source, dtype)
    if op == "bitcast":
        return f"as<{_type(dtype)}>({a})"
    if op in ("maximum", "minimum"):
        return f"{a} {'>' if op == 'maximum' else '<'} {b}{f' || {a} != {a}' if floating else ''} ? {a} : {b}"
    if op in _INFIX:
        return (
            f"{unsigned}{a} {_INFIX[op]} {unsigned}{b}" if op in _WRAPPING and not floating else f"{a} {_INFIX[op]} {b}"
        )
    if floating:
        suffix = "f" if source == FLOAT32 else ""
        return f"-{a}" if op == "negative" else f"{'fabs' if op == 'abs' else op}{suffix}({', '.join(args)})"
    return {
        "negative": f"0 - {unsigned}{a}",
        "abs": f"{a} < 0 ? 0 - {unsigned}{a} : {unsigned}{a}",
        "fmod": f"{a} % {b}",
    }[op]


def _block_reduction(accumulator: Accumulator) -> list[str]:
    """Joins the threads' values within each warp, then across the warps, and gives every thread the result."""
    var, dtype = _name(accumulator.var), accumulator.var.dtype
    kind = _type(dtype)
    shuffled = _type(INT32) if dtype.itemsize < 4 else kind
    join = f"{var} = {_expression(accumulator.combine, [var, 'other'], dtype, dtype)};"
    return [
        "for (int distance = 16; distance; distance >>= 1) {",
        f"  const {kind} other = __shfl_xor_sync(0xffffffffu, ({shuffled}){var}, distance);",
        f"  {join}",
        "}",
        "{",
        f"  __shared__ {kind} warps[{MAX_THREADS // 32}];",
        f"  if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = {var};",
        "  __syncthreads();",
        f"  {var} = warps[0];",
        "  #pragma unroll",
        f"  for (unsigned warp = 1; warp < {MAX_THREADS // 32}; ++warp) {{",
        f"    const {kind} other = warps[warp];",
        f"    if (warp < blockDim.x / 32) {join}",
        "  }",
        "  __syncthreads();",
        "}",
    ]


def _loop(loop: Loop, in_lanes: bool) -> list[str]:
    index, lanes = _name(loop.index), loop.kind == "lanes"
    first, step = {
        "grid": (" + blockIdx.x", "gridDim.x"),
        "lanes": (" + threadIdx.x", "blockDim.x"),
        "serial": ("", "1"),
    }[loop.kind]
    lines = [f"{_type(a.var.dtype)} {_name(a.var)} = {_name(a.start)};" for a in loop.accumulators]
    batch = _batch(loop)
    only_reads = len(loop.body) <= _MAX_UNROLLED and not any(isinstance(s, Loop | Store | Check) for s in loop.body)
    lines.append(f"#pragma unroll {4 if only_reads and batch == 1 and not lanes else 1}")
    counter, stride = (f"{index}_first", f"{batch} * {step}") if batch > 1 else (index, step)
    start, stop = _name(loop.start), _name(loop.stop)
    lines.append(f"for (long long {counter} = {start}{first}; {counter} < {stop}; {counter} += {stride}) {{")
    if loop.halt is not None and loop.kind == "serial":
        # Reading the word is slow, so a loop that has no other inside reads it seldom. A block must leave as one.
        word, seldom = f"*(volatile long long*){_name(loop.halt)} != 0", not _nests(loop.body)
        halted = word if in_lanes else f"__syncthreads_or({word})"
        lines.append(f"  if ({f'({index} & 255) == 255 && ' if seldom else ''}{halted}) break;")
    body = _batched(loop, batch, step, in_lanes or lanes) if batch > 1 else _statements(loop.body, in_lanes or lanes)
    lines += [f"  {line}" for line in body]
    lines.append("}")
    if lanes:
        lines += [line for accumulator in loop.accumulators for line in _block_reduction(accumulator)]
        if loop.fence or _touches_scratch(loop.body):
            lines.append("__syncthreads();")
    return lines


def _head(loop: Loop) -> list[Statement]:
    """What a loop computes up to its last load."""
    last = max([i for i, s in enumerate(loop.body) if isinstance(s, Load)], default=-1)
    return [s for s in loop.body[: last + 1] if not isinstance(s, Check)]


def _batch(loop: Loop) -> int:
    """The iterations whose loads a thread makes together. One load for each thread is too few to keep memory busy.

    Lanes are independent, so there a load may pass an earlier iteration's store. In a serial loop it may not.
    """
    body, lanes = loop.body, loop.kind == "lanes"
    if loop.kind == "grid" or len(body) > _MAX_BATCHED or (loop.halt is not None and not lanes):
        return 1
    for s in body:
        if isinstance(s, Loop) or (isinstance(s, Load | Store) and s.buffer.size is not None):
            return 1
        if isinstance(s, Store | Check) and not lanes:
            return 1
    carried, loads = {accumulator.var for accumulator in loop.accumulators}, 0
    for s in _head(loop):
        reads = s.args if isinstance(s, Apply) else (s.index, s.mask) if isinstance(s, Load) else ()
        if isinstance(s, Store) or carried.intersection(reads):
            return 1
        loads += isinstance(s, Load)
    most = 4 if lanes else 8
    return max(min(2 * most // loads, most), 1) if loads else 1


def _batched(loop: Loop, batch: int, step: str, in_lanes: bool) -> list[str]:
    """The loads of several iterations, then the rest of each. The compiler's own unrolling has exits between them."""
    index, loads = _name(loop.index), [s for s in loop.body if isinstance(s, Load)]
    fetch = _statements(_head(loop), in_lanes) + [f"{_name(s.out)}_of[turn] = {_name(s.out)};" for s in loads]
    use = []
    for s in loop.body:
        if isinstance(s, Load):
            use.append(f"const {_type(s.out.dtype)} {_name(s.out)} = {_name(s.out)}_of[turn];")
        else:
            use += _statements([s], in_lanes)
    lines = [f"{_type(s.out.dtype)} {_name(s.out)}_of[{batch}] = {{}};" for s in loads]
    for part in fetch, use:
        lines += [
            "#pragma unroll",
            f"for (int turn = 0; turn < {batch}; ++turn) {{",
            f"  const long long {index} = {index}_first + turn * {step};",
            f"  if ({index} < {_name(loop.stop)}) {{",
            *[f"    {line}" for line in part],
            "  }",
            "}",
        ]
    return lines


def lanes_per_thread(kernel: Kernel) -> int:
    """How many it suits a thread to take. With several, a short row has fewer warps to join, and as many loads."""

    def batched(body: list[Statement]) -> bool:
        return all(_batch(s) > 1 if s.kind == "lanes" else batched(s.body) for s in body if isinstance(s, Loop))

    return 8 if not kernel.scratch and batched(kernel.body) else 1


def _nests(body: list[Statement]) -> bool:
    return any(isinstance(s, Loop) and (s.kind == "serial" or _nests(s.body)) for s in body)


def _touches_scratch(body: list[Statement]) -> bool:
    return any(
        _touches_scratch(s.body) if isinstance(s, Loop) else isinstance(s, Load | Store) and _is_shared(s.buffer)
        for s in body
    )


def _is_shared(buffer: Buffer) -> bool:
    return buffer.size is not None and not buffer.private


def _place(buffer: Buffer, index: Var) -> str:
    """A thread holds its own lanes of a private buffer: in a register, unless there are more lanes than threads."""
    if not buffer.private:
        return f"{_name(buffer)}[{_name(index)}]"
    return f"{_name(buffer)}[{f'{_name(index)} / {MAX_THREADS}' if (buffer.size or 0) > MAX_THREADS else 0}]"


def _statements(body: list[Statement], in_lanes: bool) -> list[str]:
    lines = []
    for statement in body:
        match statement:
            case Const(out, value):
                lines.append(f"const {_type(out.dtype)} {_name(out)} = {_literal(value, out.dtype)};")
            case Apply(out, op, args):
                text = _expression(op, [_name(arg) for arg in args], args[-1].dtype, out.dtype)
                lines.append(f"const {_type(out.dtype)} {_name(out)} = {text};")
            case Load(out, buffer, index, None):
                lines.append(f"const {_type(out.dtype)} {_name(out)} = {_place(buffer, index)};")
            case Load(out, buffer, index, Var() as mask):
                lines.append(f"{_type(out.dtype)} {_name(out)}{{}};")
                lines.append(f"if ({_name(mask)}) {_name(out)} = {_place(buffer, index)};")
            case Store(buffer, index, source, mask):
                guard = ("" if in_lanes else "if (threadIdx.x == 0) ") + (f"if ({_name(mask)}) " if mask else "")
                lines.append(f"{guard}{_place(buffer, index)} = {_name(source)};")
            case Check(ok, fault, source):
                # The other threads may have loaded their operand after the first overwrote it with its result.
                failed = f"{'' if in_lanes else 'threadIdx.x == 0 && '}!{_name(ok)}"
                lines.append(f"if ({failed}) {{ {_name(fault)}[0] = 1; {_name(fault)}[1] = {_name(source)}; }}")
            case Assign(var, source):
                lines.append(f"{_name(var)} = {_name(source)};")
            case Loop():
                lines += _loop(statement, in_lanes)
    return lines


def render(kernel: Kernel) -> str:
    params = [
        f"{_element(p)}* {_name(p)}" if isinstance(p, Buffer) else f"{_type(p.dtype)} {_name(p)}" for p in kernel.params
    ]
    lines = [
        f"{_element(buffer)} {_name(buffer)}[{-(-(buffer.size or 0) // MAX_THREADS)}];"
        if buffer.private
        else f"__shared__ {_element(buffer)} {_name(buffer)}[{buffer.size}];"
        for buffer in kernel.scratch
    ]
    body = "\n".join(f"  {line}" for line in lines + _statements(kernel.body, in_lanes=False))
    source = f'extern "C" __global__ void __launch_bounds__({MAX_THREADS}) kernel({", ".join(params)}) {{\n{body}\n}}\n'
    return ("#include <cuda_fp16.h>\n" if "__half" in source else "") + _PRELUDE + source
