import io
import re
import sys

import numpy as np
import pytest

import tensorwire as tw
from tensorwire import _progress, _safetensors

LARGE = np.zeros(6_000_000, np.uint8)


class Terminal(io.StringIO):
    def isatty(self):
        return True


def shown(monkeypatch, action, stream=Terminal, delay=0):
    """The label and total of each bar."""
    with monkeypatch.context() as patch:
        patch.setattr(_progress, "_DELAY_SECONDS", delay)
        patch.setattr(sys, "stderr", stream())
        action()
        text = sys.stderr.getvalue()
    assert not text or not text.split("\r")[-2].strip()  # the last one was wiped
    return set(re.findall(r"(\w+): +\d+%.*?/([\d.]+M) ", text))


def test_long_transfers_show_a_bar_on_a_terminal(dev, monkeypatch):
    def both_ways():
        tw.asarray(LARGE).numpy()

    assert shown(monkeypatch, both_ways) == {("upload", "6.00M"), ("download", "6.00M")}
    assert not shown(monkeypatch, both_ways, delay=600)
    assert not shown(monkeypatch, both_ways, stream=io.StringIO)
    assert not shown(monkeypatch, lambda: tw.asarray(LARGE[:100]).numpy())
    with tw.progress_bars(False):
        assert not shown(monkeypatch, both_ways)


def test_a_file_has_one_bar(dev, monkeypatch, tmp_path):
    monkeypatch.setattr(_safetensors, "_BATCH_BYTES", 1)
    arrays = {"a": tw.asarray(LARGE), "b": tw.asarray(LARGE), "small": tw.zeros(3)}
    assert shown(monkeypatch, lambda: tw.save_safetensors(tmp_path / "model", arrays)) == {("model", "12.0M")}
    assert shown(monkeypatch, lambda: tw.load_safetensors(tmp_path / "model")) == {("model", "12.0M")}


def test_an_interrupted_transfer_takes_its_bar_away(dev, monkeypatch):
    advance = _progress.Meter.advance

    def interrupt(meter, count):
        advance(meter, count)
        if meter.done > 2_000_000:
            raise KeyboardInterrupt

    def upload():
        with monkeypatch.context() as patch:
            patch.setattr(_progress.Meter, "advance", interrupt)
            with pytest.raises(KeyboardInterrupt):
                tw.asarray(LARGE)

    assert shown(monkeypatch, upload) == {("upload", "6.00M")}
    assert tw.ones(2).tolist() == [1, 1]
