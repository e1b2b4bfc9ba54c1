"""Einstein summation, as views, sums and matrix products."""

import functools
import math
import re
import string
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Annotated, NamedTuple

from pydantic import Field

from ..dtypes import FLOAT32, NARROW, promote
from ..errors import ArgumentError, LimitError, ShapeError, quoted
from ..layout import Layout, Shape
from ..limits import MAX_RANK
from ..trace import Value
from .elementwise import astype
from .movement import reshape
from .products import matmul
from .reductions import sum as total
from .table import op

LETTERS = string.ascii_uppercase + string.ascii_lowercase
MAX_OPERANDS = 64

_ELLIPSIS = "".join(map(chr, range(0x100, 0x100 + MAX_RANK)))
"""Labels for the axes that "..." stands for, aligned at the right."""
_TERM = re.compile(r"[A-Za-z]*(\.\.\.)?[A-Za-z]*")
_EXHAUSTIVE = 7
"""Up to this many operands, every order of contraction is considered."""

Order = int | tuple["Order", "Order"]
"""An operand, or a product of two."""


class Equation(NamedTuple):
    terms: list[str]
    output: str
    sizes: dict[str, int]

    def size(self, labels: Iterable[str]) -> int:
        return math.prod([self.sizes[label] for label in labels])


def parse(subscripts: str, shapes: Sequence[Shape]) -> Equation:
    """With a label for every axis."""
    left, arrow, output = subscripts.replace(" ", "").partition("->")
    given = left.split(",")
    if not all(map(_TERM.fullmatch, [*given, output])):
        raise ArgumentError(f'{quoted(subscripts)} is not of the form "ij,...jk->...ik"')
    if len(given) != len(shapes):
        raise ArgumentError(f"{quoted(subscripts)} is for {len(given)} operands, not {len(shapes)}")
    terms, sizes, widest = [], dict[str, int](), 0
    for term, shape in zip(given, shapes):
        spare = len(shape) - len(term.replace("...", ""))
        if spare < 0 or (spare and "..." not in term):
            raise ShapeError(f"the subscripts {quoted(term)} do not fit shape {shape}")
        terms.append(term.replace("...", _ELLIPSIS[MAX_RANK - spare :]))
        own, widest = dict(zip(terms[-1], shape)), max(widest, spare)
        for label, dim in zip(terms[-1], shape):
            known = sizes.get(label, 1)
            if dim != own[label] or (known != dim and 1 not in (known, dim)):
                raise ShapeError(f"shape {shape} for {quoted(term)} disagrees with another axis of the same label")
            sizes[label] = known if dim == 1 else dim
    if not arrow:
        output = "..." + "".join(sorted(c for c, count in Counter(left).items() if count == 1 and c in LETTERS))
    if widest and "..." not in output:
        raise ArgumentError(f'the output of {quoted(subscripts)} needs "..." for the axes that have no label')
    output = output.replace("...", _ELLIPSIS[MAX_RANK - widest :])
    if len(set(output)) != len(output) or not set(output) <= set(sizes):
        raise ArgumentError(f"each output label of {quoted(subscripts)} must be an input's, and appear once")
    return Equation(terms, output, sizes)


def arranged(layout: Layout, term: str, labels: Iterable[str]) -> Layout:
    """With an axis for each of `labels`: a diagonal if `term` repeats the label, and of size 1 if it lacks it."""
    dims, strides = dict(zip(term, layout.shape)), Counter[str]()
    for label, stride in zip(term, layout.strides):
        strides[label] += stride
    axes = [(dims.get(label, 1), strides[label]) for label in labels]
    return Layout(tuple([dim for dim, _ in axes]), tuple([step if dim > 1 else 0 for dim, step in axes]), layout.offset)


def _cheapest(terms: Sequence[frozenset[str]], equation: Equation) -> Order:
    """By dynamic programming over the subsets of the operands, which are bit masks."""

    @functools.cache
    def labels(subset: int) -> frozenset[str]:
        inside, outside = ([t for i, t in enumerate(terms) if subset >> i & 1 == side] for side in (1, 0))
        return frozenset[str]().union(*inside) & frozenset(equation.output).union(*outside)

    @functools.cache
    def best(subset: int) -> tuple[int, Order]:
        if subset.bit_count() == 1:
            return 0, subset.bit_length() - 1
        options = []
        for a in [a for a in range(1, subset) if a & subset == a and a < subset - a]:
            (first, left), (second, right) = best(a), best(subset - a)
            options.append((first + second + equation.size(labels(a) | labels(subset - a)), (left, right)))
        return min(options, key=lambda option: option[0])

    return best((1 << len(terms)) - 1)[1]


def order(terms: Sequence[frozenset[str]], equation: Equation) -> Order:
    """Past a few operands, it takes the product that costs least and shrinks the data most, until few are left."""
    live: dict[Order, frozenset[str]] = dict(enumerate(terms))
    while len(live) > _EXHAUSTIVE:
        uses = Counter([label for term in (*live.values(), equation.output) for label in term])
        items, options = [(key, term, equation.size(term)) for key, term in live.items()], []
        for i, (a, left, first) in enumerate(items):
            linked = [item for item in items[i + 1 :] if left & item[1]][:8] or items[i + 1 : i + 2]
            for b, right, second in linked:
                kept = (left | right) - {label for label in left & right if uses[label] == 2}
                cost = equation.size(left | right) + equation.size(kept) - first - second
                options.append(((not left & right, cost), a, b, kept))
        _, a, b, kept = min(options, key=lambda option: option[0])
        live[a, b] = kept
        del live[a], live[b]
    keys = [*live]

    def named(part: Order) -> Order:
        return keys[part] if isinstance(part, int) else (named(part[0]), named(part[1]))

    return named(_cheapest([*live.values()], equation))


class _Tensor(NamedTuple):
    value: Value
    labels: str

    def along(self, labels: Iterable[str]) -> Value:
        return self.value.view(arranged(self.value.layout, self.labels, labels))

    def in_memory(self, chosen: Iterable[str]) -> str:
        """Labels in the order in which their axes can merge without a copy."""
        strides = dict(zip(self.labels, self.value.layout.strides))
        return "".join(sorted(chosen, key=lambda label: (-abs(strides[label]), label)))


def _simplified(x: Value, term: str, wanted: set[str]) -> _Tensor:
    """Without axes of size 1, repeated labels, and labels that only it has."""
    labels = "".join({label: None for label, dim in zip(term, x.shape) if dim != 1})
    x = _Tensor(x, term).along(labels)
    if summed := tuple([i for i, label in enumerate(labels) if label not in wanted]):
        x = total(x, axis=summed, dtype=x.dtype)
    return _Tensor(x, "".join(label for label in labels if label in wanted))


def _product(a: _Tensor, b: _Tensor, wanted: set[str], equation: Equation) -> _Tensor:
    def rank(label: str) -> int:
        return equation.output.find(label)

    left, right, size = set(a.labels), set(b.labels), equation.size
    if not (summed := left & right - wanted):
        labels = "".join(sorted(dict.fromkeys(a.labels + b.labels), key=rank))
        return _Tensor(a.along(labels) * b.along(labels), labels)
    if max(map(rank, left - right), default=-1) > max(map(rank, right - left), default=-1) >= 0:
        a, b, left, right = b, a, right, left  # spares the result a transpose
    larger = a if a.value.size >= b.value.size else b
    batch, inner = larger.in_memory(left & right & wanted), larger.in_memory(summed)
    rows, columns = a.in_memory(left - right), b.in_memory(right - left)
    lead = [equation.sizes[label] for label in batch][: MAX_RANK - 4]
    lead += [size(batch[len(lead) :])] * (len(batch) > len(lead))
    product = matmul(
        reshape(a.along(batch + rows + inner), shape=(*lead, size(rows), size(inner))),
        reshape(b.along(batch + inner + columns), shape=(*lead, size(inner), size(columns))),
    )
    labels = batch + rows + columns
    return _Tensor(reshape(product, shape=tuple([equation.sizes[label] for label in labels])), labels)


@op
def einsum(*operands: Value, subscripts: Annotated[str, Field(max_length=4096)]) -> Value:
    """The sum of products that NumPy's subscripts describe, taken two operands at a time in a cheap order."""
    if len(operands) > MAX_OPERANDS:
        raise LimitError(f"takes at most {MAX_OPERANDS} operands, not {len(operands)}")
    equation = parse(subscripts, [x.shape for x in operands])
    dtype = promote(*{x.dtype for x in operands})
    wide = FLOAT32 if dtype in NARROW and len(operands) > 2 else dtype
    spans = [{label for label, dim in zip(term, x.shape) if dim != 1} for x, term in zip(operands, equation.terms)]

    def wanted(inside: set[int]) -> set[str]:
        return set(equation.output).union(*[span for i, span in enumerate(spans) if i not in inside])

    tensors = [_simplified(astype(x, dtype=wide), equation.terms[i], wanted({i})) for i, x in enumerate(operands)]

    def evaluate(part: Order) -> tuple[_Tensor, set[int]]:
        if isinstance(part, int):
            return tensors[part], {part}
        (a, first), (b, second) = map(evaluate, part)
        return _product(a, b, wanted(first | second), equation), first | second

    result, _ = evaluate(order([frozenset(tensor.labels) for tensor in tensors], equation))
    return astype(result.along(equation.output), dtype=dtype)
