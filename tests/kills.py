"""Kills a server again and again while clients save, and checks what each restart finds."""

import contextlib
import io
import random
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np

from servers import Server, eventually

NAMES_EACH = 4


def value(version):
    """Of 4 KiB to 8 MiB. Any part of it tells which version it belongs to."""
    return np.arange(512 << version % 12) + (version << 32)


class Saver:
    """A client that saves new versions of its names, in turn."""

    def __init__(self, prefix):
        self.prefix, self.version, self.acknowledged, self.saves = prefix, 0, {}, 0

    def name(self, version):
        return f"{self.prefix}/{version % NAMES_EACH}"

    def save_until_killed(self, http):
        """It uses REST, because the SDK would wait for the server to come back."""
        with contextlib.suppress(httpx.TransportError):
            while True:
                self.version += 1
                np.save(body := io.BytesIO(), value(self.version))
                path, headers = f"/v1/tensors/{self.name(self.version)}", {"Content-Type": "application/x-npy"}
                http.put(path, content=body.getvalue(), headers=headers).raise_for_status()
                self.acknowledged[self.name(self.version)] = self.version
                self.saves += 1

    def check(self, dev):
        """The save that was under way may have happened or not."""
        names = [name for name in dev.names() if name.startswith(self.prefix)]
        assert set(names) >= set(self.acknowledged)
        for name in names:
            found = dev.load(name).numpy()
            version = int(found[0]) >> 32
            assert version == self.acknowledged.get(name) or (version, name) == (self.version, self.name(version))
            np.testing.assert_array_equal(found, value(version), strict=True)
            self.acknowledged[name] = version


def kill_during_saves(home, kills):
    """Gives how many saves were acknowledged, and how many kills left a file half written."""
    savers, chance, torn = [Saver("a"), Saver("b"), Saver("c")], random.Random(0), 0
    for left in range(kills, -1, -1):
        with Server(home) as server, server.connect() as dev:
            assert not [*home.rglob("tensors/*.partial")]
            assert "Cannot read" not in server.log.read_text()
            for saver in savers:
                saver.check(dev)
            if left:
                _kill_while_saving(server, savers, chance.uniform(0, 0.1))
                torn += any(home.rglob("tensors/*.partial"))
    return sum(saver.saves for saver in savers), torn


def _kill_while_saving(server, savers, seconds):
    with ThreadPoolExecutor(len(savers)) as threads:
        before = [saver.saves for saver in savers]
        running = [threads.submit(each.save_until_killed, server.http) for each in savers]
        try:
            eventually(lambda: all(saver.saves > count for saver, count in zip(savers, before)))
            time.sleep(seconds)
        finally:
            server.process.kill()
        for each in running:
            each.result()
