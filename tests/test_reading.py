"""Reads to await, and `explain`."""

import asyncio
import os
import signal

import numpy as np
import pytest

import tensorwire as tw


def test_an_awaited_read_takes_the_value_as_of_the_call(dev):
    async def main():
        x = tw.zeros(3)
        reads = []
        for i in range(70):
            x[1:] += 1
            reads.append(tw.fetch_async(x[::-1], x.sum()) if i % 2 else x.numpy_async())
        got = await asyncio.gather(*reads)
        np.testing.assert_equal(got, [[[n, n, 0], 2 * n] if n % 2 == 0 else [0, n, n] for n in range(1, 71)])
        assert await x.realize_async() is x
        assert (await tw.realize_async(x, x.T), await tw.fetch_async()) == (None, [])
        assert (await (x + 1)).tolist() == [1, 71, 71]

    asyncio.run(main())


def test_each_read_has_its_own_error(dev):
    async def main():
        x = tw.arange(3)
        bad = x[tw.asarray([7])]
        reads = x.numpy_async(), bad.numpy_async(), tw.realize_async(bad), x.numpy_async()
        first, *errors, last = await asyncio.gather(*reads, return_exceptions=True)
        assert first.tolist() == last.tolist() == [0, 1, 2]
        assert all(isinstance(error, IndexError) and "test_reading.py" in str(error) for error in errors)
        dev.close()
        with pytest.raises(tw.SessionError):
            await x

    asyncio.run(main())


def test_the_event_loop_runs_while_the_server_stalls_and_cancelling_loses_nothing(server, dev):
    step = tw.jit(lambda x: sum([1] * 200, x))

    async def main():
        x = step(tw.zeros(2)).realize()
        os.kill(server.process.pid, signal.SIGSTOP)
        try:
            x += 1
            for _ in range(2):  # one that is under way, and one that waits behind it
                with pytest.raises(TimeoutError):
                    await asyncio.wait_for(x.numpy_async(), 0.05)
            x = step(step(step(x)))
            read = asyncio.create_task(x.numpy_async())
            await asyncio.sleep(0.01)
            assert not read.done()
        finally:
            os.kill(server.process.pid, signal.SIGCONT)
        assert (await read).tolist() == x.tolist() == [801, 801]

    asyncio.run(main())


def test_explain_shows_what_would_run_and_changes_nothing(dev):
    def build():
        x = tw.asarray(np.ones(64, "float32")) + big
        return tw.exp(x).sum(axis=1)[::2]

    big = tw.zeros((2048, 64), "float32").realize()
    y, before = build(), dev.stats()
    explanation = tw.explain(y)
    after = dev.stats()
    assert (after.kernels_launched, after.kernels_compiled, after.memory_used) == (
        before.kernels_launched,
        before.kernels_compiled,
        before.memory_used,
    )
    assert not y.realized()
    assert {"add", "exp", "sum"} <= set(explanation.steps[0].ops)
    assert "kernel" in str(explanation)
    assert len(explanation.steps[0].source) > 100
    np.testing.assert_allclose(y.numpy(), 64 * np.e, rtol=1e-5)
    assert dev.stats().kernels_launched - after.kernels_launched == len(explanation.steps)
    assert tw.explain(big).steps == []


def test_explain_sees_into_calls_and_loops_and_writes_in_place(dev):
    x = tw.zeros(100_000).realize()
    tw.jit(lambda x: x.__iadd__(1))(x)
    assert (tw.explain(x).output_bytes, len(tw.explain(x).steps)) == (0, 1)
    y = tw.loop(3, lambda i, x: (tw.sqrt(x) + 3 * (i == 1), None), x).state.max()
    assert [op for step in tw.explain(y).steps for op in step.ops].count("sqrt") == 1
    assert (float(y), float(x[0])) == (2, 1)
