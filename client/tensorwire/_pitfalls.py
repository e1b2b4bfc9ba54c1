"""Refuses Python that would silently mean something else in a traced loop or condition, whose body runs once."""

import ast
import functools
import linecache
from collections.abc import Iterator
from types import FrameType

from tensorwire_schemas.errors import KernelError


def _exits(node: ast.AST, in_loop: bool = False) -> Iterator[ast.stmt]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.Return) or (isinstance(child, ast.Break | ast.Continue) and not in_loop):
            yield child
        elif not isinstance(child, ast.FunctionDef):
            yield from _exits(child, in_loop or isinstance(child, ast.For | ast.While))


@functools.lru_cache(maxsize=16)
def _early_exits(source: str) -> dict[int, ast.stmt]:
    """For each line that opens a `with` block: a statement that jumps out of it."""
    blocks = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.With)]
    return {item.context_expr.lineno: jump for block in blocks for item in block.items for jump in _exits(block)}


def require_no_exit(frame: FrameType) -> None:
    """A context manager cannot tell a jump from the end of its block, so this reads the source, where there is any."""
    path = frame.f_code.co_filename
    if jump := _early_exits("".join(linecache.getlines(path, frame.f_globals))).get(frame.f_lineno):
        raise KernelError(
            f"{path}:{jump.lineno}: `{type(jump).__name__.lower()}` inside k.when would apply to every thread; "
            "put the rest under the opposite condition"
        )
