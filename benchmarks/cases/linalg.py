"""Factorizations, Fourier transforms, einsum and the other products."""

from ..expressions import Case

_SQUARE = "a[:, : r // 2]"
_DOMINANT = "xp.add(stack, xp.multiply(xp.eye(n_rows=31, dtype='float32'), 40))", "stack + np.eye(31, dtype='f') * 40"

OPS = [
    *(Case(f"xp.{name}(stack)", f"np.linalg.{name}(stack)") for name in ("det", "inv", "eigvalsh", "svdvals", "pinv")),
    *(
        Case(f"xp.slot(xp.{name}(stack), index={i})", f"np.linalg.{name}(stack)[{i}]")
        for name, i in (("slogdet", 1), ("qr", 1), ("eigh", 0), ("svd", 1))
    ),
    Case("xp.abs(xp.slot(xp.eig(stack), index=0))", "abs(np.linalg.eig(stack)[0])"),
    Case("xp.abs(xp.eigvals(stack))", "abs(np.linalg.eigvals(stack))"),
    Case(f"xp.cholesky({_DOMINANT[0]})", f"np.linalg.cholesky({_DOMINANT[1]})"),
    Case(f"xp.solve({_DOMINANT[0]}, stack)", f"np.linalg.solve({_DOMINANT[1]}, stack)"),
    Case(f"xp.solve_triangular({_DOMINANT[0]}, stack)", f"np.linalg.solve(np.triu({_DOMINANT[1]}), stack)"),
    Case("xp.slot(xp.lstsq(tall, row), index=0)", "np.linalg.lstsq(tall, row)[0]"),
    *(Case(f"xp.abs(xp.{name}(x))", f"abs(np.fft.{name}(x))") for name in ("fft", "ifft", "rfft", "irfft")),
    Case("xp.einsum(a, b, subscripts='ij,jk')", "np.einsum('ij,jk', a, b)"),
    Case("xp.convolve(row, row)"),
]

_ON_SQUARES = "slogdet", "inv", "eigh", "eigvalsh", "eig", "eigvals"
_ON_ANY = "qr", "svd", "svdvals", "pinv", "matrix_rank", "cond", "norm", "matrix_norm", "vector_norm", "trace"
_TRANSFORMS = [f"{kind}{axes}" for kind in ("fft", "ifft", "rfft", "irfft") for axes in ("", "2", "n")]

CASES = [
    *(Case(f"xp.linalg.{name}({x})") for name in _ON_SQUARES for x in (_SQUARE, "stack")),
    *(Case(f"xp.linalg.{name}({x})") for name in _ON_ANY for x in ("a", "stack")),
    *(Case(f"xp.fft.{name}(x)") for name in (*_TRANSFORMS, "hfft", "ihfft", "fftshift", "ifftshift")),
    *(Case(f"xp.fft.{call}", dtype="complex128") for call in ("fft(x)", "fft(x, axis=0)", "ifft2(x)", "fft(x[0])")),
    *(Case(f"xp.fft.{name}(r * c)") for name in ("fftfreq", "rfftfreq")),
    *(
        Case(f"xp.einsum({arguments})", f"np.einsum({arguments}, optimize=True)")
        for arguments in (
            "'ij,jk', a, b", "'ij,ij->i', x, y", "'ij,ij->j', x, y", "'bij,bkj->bik', stack, stack",
            "'bii->b', stack", "'ij,jk,kl,l', a, b, b.T, b[:, 0]", "'bhqd,bhkd->bhqk', query, key",
            "'bchw,ocij->boij', images, filters",
        )
    ),
    Case(
        "xp.linalg.solve_triangular(x[:, :r] / r, y, unit_diagonal=True)",
        "torch.linalg.solve_triangular(x[:, :r] / r, y, upper=True, unitriangular=True)",
    ),
    *map(Case, (
        "xp.linalg.det(stack)", "xp.linalg.cholesky(x[:, :r] + r * xp.eye(r, dtype='float32'))",
        "xp.linalg.solve(x[:, :r], column)", "xp.linalg.solve(stack, stack[..., :2])",
        "xp.linalg.lstsq(a, a[:, 0])[0]", "xp.linalg.matrix_power(stack, 5)", "xp.linalg.norm(x, axis=1)",
        "xp.linalg.norm(x, 1)", "xp.linalg.vector_norm(x, ord=3, axis=0)", "xp.linalg.multi_dot([a, b, b.T, b[:, 0]])",
        "xp.linalg.cross(points, points[::-1])", "xp.cross(points, points[0])", "xp.linalg.outer(row, row)",
        "xp.outer(column, row)", "xp.linalg.diagonal(stack) + 1", "xp.diagonal(x) + 1", "xp.trace(cube)",
        "xp.linalg.matmul(a, b)", "xp.linalg.matrix_transpose(x) + 1", "xp.linalg.tensordot(a, b, axes=1)",
        "xp.tensordot(cube, x, ([2], [1]))", "xp.linalg.vecdot(x, y)", "xp.vecdot(x, y, axis=0)", "xp.dot(a, b)",
        "xp.dot(x, row)", "xp.vdot(x, y)", "xp.inner(a, a)", "xp.kron(a, a[:2, :3])", "xp.kron(a[:2, :3], a)",
        "xp.convolve(x.reshape(-1), row[:5])", "xp.convolve(x.reshape(-1), row[:101], 'same')",
        "xp.correlate(x[:99].reshape(-1), row)",
    )),
]  # fmt: skip
