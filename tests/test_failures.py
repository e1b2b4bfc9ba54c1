"""Errors that only running can find: they name their cause, and reach only what depends on it."""

import inspect

import numpy as np
import pytest

import tensorwire as tw
from servers import Server


def bad_take(x):
    return tw.take(x, tw.asarray([0, 99], device=x.device))


def test_a_bad_index_names_its_line_and_fails_alone(each):
    x = tw.arange(40.0, device=each)
    bad, line = tw.take(x, tw.arange(41, device=each)), inspect.currentframe().f_lineno
    dependent, unrelated = bad + 1, x * 2
    assert float(unrelated.sum()) == 1560
    for _ in range(50):
        dependent = dependent + 1
    for failed in (dependent, bad, bad):
        with pytest.raises(IndexError) as caught:
            failed.numpy()
        assert str(caught.value) == (
            f"take: index 40 is out of bounds for an axis of size 40 (the op was called at {__file__}:{line})"
        )
    with pytest.raises(tw.IndexingError):
        tw.realize(unrelated, bad)


@pytest.mark.parametrize("whole", [False, True])
def test_a_failed_write_keeps_the_old_value_and_raises_once(each, whole):
    x = tw.arange(2.0 if whole else 4.0, device=each).realize()
    x *= 10
    x[:2] += bad_take(x)
    x[1] = 7
    with pytest.raises(IndexError, match="index 99"):
        x.sum().numpy()
    assert x.tolist() == [0, 7, 20, 30][: len(x)]


def test_a_failed_write_waits_for_a_later_read(each):
    x, other = tw.arange(4.0, device=each), tw.ones(4, device=each)
    x[2:] = bad_take(x)
    other += 1
    assert other.tolist() == [2] * 4
    x[0] = 5
    with pytest.raises(IndexError):
        each.save("never", x)
    assert x.tolist() == [5, 1, 2, 3]
    assert "never" not in each.names()


def test_writes_after_a_failed_one_take_effect(each):
    x = tw.zeros(6, device=each)
    x[tw.asarray([9])] = 1
    for write_once in range(2):
        x[[1]] += 7
        x[tw.arange(6) == 2] = write_once
        x += 1
        x[3:5] = x[:2]
        tw.ones(1).realize()
    derived = x * 2
    with pytest.raises(IndexError, match="index 9"):
        x.numpy()
    assert x.tolist() == [2, 16, 2, 2, 16, 2]
    with pytest.raises(IndexError, match="index 9"):
        derived.numpy()


def test_writing_a_value_whose_error_was_seen_does_not_fail_in_silence(each):
    x = tw.arange(4.0, device=each)
    bad = bad_take(x)
    with pytest.raises(IndexError):
        bad.numpy()
    x[2:] = bad
    with pytest.raises(IndexError):
        x.numpy()
    assert x.tolist() == [0, 1, 2, 3]


def test_writes_before_a_failure_take_effect_once(each):
    x = tw.zeros(5, device=each).realize()
    x[1:] += 1
    bad = bad_take(x)
    x[2:] += 1
    assert x.tolist() == [0, 1, 2, 2, 2]
    with pytest.raises(IndexError):
        bad.numpy()


def test_running_out_of_memory_hurts_only_its_cause(tmp_path, device_name):
    with Server(tmp_path, "--memory-limit", "8MiB", device=device_name) as server:
        neighbour, dev = server.connect(), server.connect()
        theirs, mine = tw.arange(1000, device=neighbour).realize(), tw.arange(1000).realize()
        start = dev.stats().memory_used
        for _ in range(100):
            huge, small = tw.ones((2048, 2048)), mine + 1
            assert int(small[5]) == 6
            with pytest.raises(MemoryError, match=r"full: cannot allocate 33,554,432 bytes.*test_failures\.py"):
                huge.numpy()
        with pytest.raises(tw.OutOfMemoryError, match="upload"):
            tw.asarray(np.ones(2_000_000))
        with pytest.raises(MemoryError):
            float((tw.ones((2048, 2048)) @ tw.ones((2048, 2048))).sum())
        fused = tw.ones((2048, 2048)).sum()  # not inside the assert, where pytest would keep the operand alive
        assert float(fused) == 2048**2
        del huge, small, fused
        assert dev.stats().memory_used == start
        assert int(theirs.sum()) == 499_500
