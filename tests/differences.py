"""Compares gradients with central differences, along random directions."""

import numpy as np

import tensorwire as tw


def _like(rng, x):
    real = rng.standard_normal(x.shape)
    return real + 1j * rng.standard_normal(x.shape) if x.dtype.kind == "c" else real


def as_loss(function, rng):
    """A function of the same arguments, which weighs each real number in the results and gives their sum."""
    weights = {}

    def loss(*arrays):
        results = function(*arrays)
        total = 0.0
        for i, y in enumerate(results if isinstance(results, tuple | list) else [results]):
            if y.dtype.kind in "fc":
                total = total + tw.real(y * weights.setdefault(i, _like(rng, y))).sum()
        return total

    return loss


def check_gradient(function, *arrays, order=1, step=1e-6, tolerance=1e-6):
    """For float64 or complex128 arrays, on the default device. `order` 2 also checks the gradient's gradient."""
    rng = np.random.default_rng(0)
    loss = as_loss(function, rng)
    gradient = tw.grad(loss, tuple(range(len(arrays))))
    remote, directions = [tw.asarray(x) for x in arrays], [_like(rng, x) for x in arrays]
    differences = []
    for i, (x, direction) in enumerate(zip(arrays, directions)):
        up, down = (loss(*remote[:i], tw.asarray(x + h * direction), *remote[i + 1 :]) for h in (step, -step))
        differences.append((up - down) / (2 * step))
    *gradients, expected = tw.fetch(*gradient(*remote), tw.stack(differences))
    assert [(g.dtype, g.shape) for g in gradients] == [(x.dtype, x.shape) for x in arrays]
    found = [np.vdot(g, direction).real for g, direction in zip(gradients, directions)]
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance, equal_nan=False)
    if order > 1:
        check_gradient(gradient, *arrays, order=order - 1, step=step, tolerance=10 * tolerance)
