import numpy as np
import pytest

import tensorwire as tw
from differences import check_gradient

MODES = ["constant", "edge", "reflect", "symmetric", "wrap"]


@pytest.mark.parametrize("mode", MODES)
def test_pad_is_numpys(dev, mode):
    random = np.random.default_rng(0)
    for _ in range(25):
        a = random.integers(1, 100, random.integers(1, 5, random.integers(1, 4))).astype(random.choice(["i2", "f4"]))
        widths = random.choice([0, 0, 1, 2, 11], (a.ndim, 2))
        options = {"constant_values": random.integers(9, size=(a.ndim, 2))} if mode == "constant" else {}
        got = tw.pad(tw.asarray(a.T).T, widths, mode, **options)
        np.testing.assert_array_equal(got.numpy(), np.pad(a, widths, mode, **options), strict=True)


def test_pad_on_every_path(each):
    a = np.arange(35, dtype="float32").reshape(5, 7)
    for mode in ("constant", "reflect"):
        np.testing.assert_array_equal(tw.pad(a, ((2, 9), (1, 3)), mode).numpy(), np.pad(a, ((2, 9), (1, 3)), mode))


def test_the_forms_of_pads_arguments(dev):
    a = np.arange(6.0).reshape(2, 3)
    for widths in (0, 1, (1,), (1, 2), ((1, 2),), [[1], [2]], np.int8(2)):
        for fill in (np.nan, (7, 8), [[7], [8]], np.float32(3)):
            got = tw.pad(a, widths, constant_values=fill)
            np.testing.assert_array_equal(got.numpy(), np.pad(a, widths, constant_values=fill))
    assert tw.pad(a, {-1: (1, 2)}).shape == (2, 6)
    assert tw.pad(np.zeros((0, 1), bool), 1, constant_values=True).tolist() == [[True] * 3] * 2
    assert tw.pad(5, 1).item() == 5
    around = tw.jit(lambda x, fill: tw.pad(x, 1, constant_values=(fill, x.max())))
    assert [around(a[0], fill).tolist() for fill in (5, 6)] == [[5, 0, 1, 2, 2], [6, 0, 1, 2, 2]]


@pytest.mark.parametrize(
    ("arguments", "options", "error"),
    [
        ((-1,), {}, ValueError),
        ((1.5,), {}, TypeError),
        (((1, 2, 3),), {}, ValueError),
        ((1, "mean"), {}, tw.UnsupportedError),
        ((1, "reflect"), {"reflect_type": "odd"}, tw.UnsupportedError),
        ((1, "edge"), {"constant_values": 1}, ValueError),
        ((1, "wrap"), {}, ValueError),
    ],
)
def test_pad_refuses(dev, arguments, options, error):
    with pytest.raises(error) as caught:
        tw.pad(tw.zeros((2, 0)), *arguments, **options)
    assert isinstance(caught.value, tw.TensorwireError)


def test_pad_has_a_gradient(dev):
    x = np.arange(6.0).reshape(2, 3)
    check_gradient(lambda x, c: (tw.pad(x, 1, constant_values=c), tw.pad(x, (1, 4), "reflect")), x, np.array(2.0))
