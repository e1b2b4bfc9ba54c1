import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import special, stats

import tensorwire as tw
from differences import check_gradient
from tensorwire_schemas.ops import random as ops

N = 20_000
UNLIKELY = 1e-4


def started(key, position):
    rng = tw.random.default_rng(0)
    rng.state = np.array([key, position, 0], np.uint64)
    return rng


def bits(rng, size=None):
    return rng.integers(1 << 64, size=size, dtype="uint64")


def test_known_answers(dev):
    """Random123's vectors for Threefry-2x32-20, with the first word as the low half."""
    for key, counter, block in [
        (0, 0, 0x99BA4EFE_6B200159),
        (2**64 - 1, 2**64 - 1, 0xBB002BE7_1CB996FC),
        (0x03707344_13198A2E, 0x85A308D3_243F6A88, 0x483DF7A0_C4923A9C),
    ]:
        assert bits(started(key, counter)).item() == block
        assert started(key, counter).random().item() == (block >> 11) / 2**53


def draws(rng):
    return rng.random((5, 7), "float32"), rng.integers(-3, 10**18, 40), rng.standard_normal(40, "float32")


def test_every_path_draws_the_same(each, dev):
    got, want = (tw.fetch(*draws(tw.random.default_rng(5, device=device))) for device in (each, dev))
    np.testing.assert_array_equal(got[0], want[0], strict=True)
    np.testing.assert_array_equal(got[1], want[1], strict=True)
    np.testing.assert_allclose(got[2], want[2], rtol=2e-6, strict=True)


@pytest.mark.parametrize("span", [1, 6, 2**32 + 1, 3 << 62, 2**64 - 1])
def test_integers_scale_128_bits_exactly(dev, span):
    first, second = (bits(started(9, position), 50).tolist() for position in (0, 1 << 63))
    want = [-(2**63) + ((a << 64 | b) * span >> 128) for a, b in zip(first, second)]
    for high in span - 2**63, tw.asarray(span - 2**63):
        assert started(9, 0).integers(-(2**63), high, 50).tolist() == want


@pytest.mark.parametrize(
    ("method", "arguments", "distribution"),
    [
        ("uniform", (-2, 3), stats.uniform(-2, 5)),
        ("normal", (1, 3), stats.norm(1, 3)),
        ("exponential", (2,), stats.expon(0, 2)),
        ("gumbel", (1, 2), stats.gumbel_r(1, 2)),
        ("lognormal", (1, 0.5), stats.lognorm(0.5, 0, np.e)),
    ],
)
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_continuous_distributions(dev, method, arguments, distribution, dtype):
    x = getattr(tw.random.default_rng(1), method)(*arguments, N, dtype=dtype).numpy()
    assert (x.dtype, x.shape) == (dtype, (N,))
    assert stats.kstest(x, distribution.cdf).pvalue > UNLIKELY
    assert stats.spearmanr(x[1:], x[:-1]).pvalue > UNLIKELY


def follows(x, probabilities):
    counts, p = np.bincount(np.ravel(x).astype(int), minlength=len(probabilities)), np.array(probabilities)
    return not counts[p == 0].any() and stats.chisquare(counts[p > 0], p[p > 0] * counts.sum()).pvalue > UNLIKELY


def test_discrete_distributions(dev):
    rng, p = tw.random.default_rng(2), np.array([0.1, 0, 0.6, 0.3, 0])
    assert follows(rng.integers(-2, 4, N, "int8", endpoint=True).numpy() + 2, [1 / 7] * 7)
    assert follows(rng.integers(2, size=N, dtype=bool).numpy(), [0.5, 0.5])
    assert follows(rng.bernoulli(0.2, N).numpy(), [0.8, 0.2])
    assert follows(rng.choice(5, N, p=tw.asarray(p)).numpy(), p)
    assert follows(rng.choice([10, 11, 12], (100, 50)).numpy() - 10, [1 / 3] * 3)
    logits = np.array([[3, -np.inf, 4, 2], [0, 1, 1, -1]], "float32")
    picks = rng.categorical(logits.T, (N // 4, 2), axis=0).numpy()
    assert all(follows(picks[:, i], special.softmax(logits[i].astype("f8"))) for i in (0, 1))


def test_orders_are_uniform(dev):
    rng, p = tw.random.default_rng(3), [0.5, 0, 0.3, 0.2]
    draws = tw.loop(
        600, lambda i, _: (None, (rng.permutation(4), rng.choice(4, 2, False, p), rng.choice(48, 3, False)))
    )
    orders, pairs, few = tw.fetch(*draws.outputs)
    assert all(len(set(row)) == 3 for row in few.tolist())
    assert all(follows(column, [1 / 48] * 48) for column in few.T)
    assert follows(np.unique(orders, axis=0, return_inverse=True)[1], [1 / 24] * 24)
    assert follows(pairs @ [4, 1], [p[i] * p[j] / (1 - p[i]) * (i != j) for i in range(4) for j in range(4)])


def test_permuting(dev):
    rng, a = tw.random.default_rng(4), np.arange(60).reshape(2, 30)
    x = tw.asarray(a)
    rng.shuffle(x, axis=1)
    assert x.tolist() != a.tolist() == x.numpy()[:, x.numpy()[0].argsort()].tolist()
    assert sorted(rng.permutation(5000).tolist()) == [*range(5000)]
    assert len(set(rng.choice(50, (5, 9), replace=False).ravel().tolist())) == 45
    assert len(set(rng.choice(10**15, 9, replace=False).tolist())) == 9
    assert rng.choice(a, (3, 4), axis=1).shape == (2, 3, 4)
    assert [x.shape for x in tw.fetch(rng.permutation(0), rng.choice(0, 0), rng.integers(0, 0, 0))] == [(0,)] * 3


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float8_e4m3fn"])
def test_narrow_uniforms_stay_below_one(dev, dtype):
    x = tw.random.default_rng(0).random(N, dtype).numpy()
    assert (x.dtype, x.min()) == (getattr(tw, dtype), 0)
    assert 0.9 < x.max() < 1


def test_streams(dev):
    rng = tw.random.default_rng(7)
    whole = tw.random.default_rng(tw.asarray(7)).normal(size=10).numpy()
    first, children, twin, state = rng.normal(size=4), rng.spawn(2) + rng.spawn(1), copy.deepcopy(rng), rng.state
    np.testing.assert_allclose(tw.concat([first, rng.normal(size=6)]).numpy(), whole, 1e-14)
    rng.state = state.numpy()
    assert bits(rng).item() == bits(twin).item()
    seeds = [7, 8, [7, 8], 1 << 70, None, None]
    others = children + [tw.random.default_rng(seed) for seed in seeds]
    assert len(np.unique(tw.fetch(*[bits(each, 20) for each in others]))) == 20 * len(others)
    with ThreadPoolExecutor(4) as threads:
        assert len(np.unique(tw.fetch(*threads.map(lambda _: rng.random(3), range(12))))) == 36


@pytest.mark.parametrize("shared", [False, True])
def test_programs_draw_what_eager_code_does(dev, shared):
    tw.random.seed(11)
    rng = tw.random if shared else tw.random.default_rng(11)
    step = tw.jit(lambda scale: rng.uniform(0, scale, 3))
    got = [step(1), step(2), rng.uniform(0, 3, 3), *tw.loop(3, lambda i, _: (None, step(i + 4))).outputs]
    eager = tw.random.default_rng(11)
    assert tw.stack(got).tolist() == (eager.random((6, 3)) * tw.arange(1, 7)[:, None]).tolist()
    if shared:
        tw.random.seed(11)
        assert step(1).tolist() == got[0].tolist()
    assert step.traces == 1


def test_generators_made_inside_programs(dev):
    draw = tw.jit(lambda seed: tw.random.default_rng(seed).random())
    assert [draw(n).item() for n in (1, 1, 2)] == [tw.random.default_rng(n).random().item() for n in (1, 1, 2)]
    assert draw.traces == 1
    assert draw(None).item() != draw(None).item()


def test_a_mask_fuses_with_its_use(dev):
    x, rng = tw.ones((300, 200), "float32").realize(), tw.random.default_rng(0)
    plan = tw.explain(x * rng.bernoulli(0.9, x.shape))
    assert plan.arena_bytes < x.nbytes / 20


@pytest.mark.parametrize("place", [np.asarray, tw.asarray])
def test_parameters_are_checked_on_either_side(dev, place):
    rng = tw.random.default_rng(0)
    for rule, draw in [
        ("scale", lambda: rng.normal(0, place([1, -1]))),
        ("range", lambda: rng.uniform(place(1), 0)),
        ("range", lambda: rng.uniform(0, place(np.inf))),
        ("range", lambda: rng.uniform(place(np.nan))),
        ("range", lambda: rng.uniform(0, 1e39, dtype="float32")),
        ("range", lambda: rng.integers(place([0, 5]), 5)),
        ("range", lambda: rng.integers(place(257), dtype="uint8")),
        ("probability", lambda: rng.bernoulli(place(np.nan))),
        ("weights", lambda: rng.choice(2, p=place([0.5, 0.6]))),
        ("weights", lambda: rng.choice(2, p=place([-0.5, 1.5]))),
        ("enough", lambda: rng.choice(3, 2, False, place([1.0, 0, 0]))),
        ("logits", lambda: rng.categorical(place([[0, 1], [-np.inf, -np.inf]]))),
    ]:
        with pytest.raises(tw.ArgumentError, match=ops.RULES[rule]):
            draw().numpy()
    assert 0 <= rng.random().item() < 1


def test_bad_calls_raise_at_once(dev):
    rng = tw.random.default_rng(0)
    for call in [
        lambda: tw.random.default_rng(-1),
        lambda: tw.random.default_rng(1.5),
        lambda: rng.random(-1),
        lambda: rng.random(3, "int32"),
        lambda: rng.normal([1, 2], size=3),
        lambda: rng.integers(2.5),
        lambda: rng.integers(300, dtype="int8"),
        lambda: rng.choice(3, 4, replace=False),
        lambda: rng.choice(3, p=[1.0]),
        lambda: rng.permutation(-1),
        lambda: rng.shuffle(np.zeros(3)),
    ]:
        with pytest.raises(tw.TensorwireError):
            call()
    assert rng.random().item() == tw.random.default_rng(0).random().item()


def test_gradients_pass_to_parameters(dev):
    check_gradient(lambda loc, scale: tw.random.default_rng(0).normal(loc, scale, (4, 2)), np.ones(2), np.array(2.0))
    rng, eager = tw.random.default_rng(1), tw.random.default_rng(1)
    step = tw.jit(tw.grad(lambda x: (x * rng.bernoulli(0.5, 30)).sum()))
    assert [step(tw.ones(30)).tolist() for _ in range(2)] == eager.bernoulli(0.5, (2, 30)).tolist()
