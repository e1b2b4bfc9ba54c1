"""Named tensors and programs when memory or the disk runs short."""

import gc
import re
import resource
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

import tensorwire as tw
from guests import data_folder, guest
from tensorwire_server.disk import DISK_THREADS, MAX_NAMES, MAX_SUMMARY_BYTES, Disk, Usage

MIB = 1 << 20


def mib(fill, count=1):
    return tw.asarray(np.full(count * MIB, fill, np.uint8)).realize()


def loaded(dev, folder):
    """The names that are in device memory: those that can be had without their files."""
    found = set()
    folder.rename(hidden := folder.with_name("hidden"))
    for name in dev.names():
        try:
            dev.load(name)
            found.add(name)
        except tw.StorageError:
            pass
    hidden.rename(folder)
    return found


def test_names_give_way_least_recently_used_first(server):
    with guest(server, "lru", memory_limit=4 * MIB + 4096) as dev:
        folder = data_folder(server) / "tenants" / "lru" / "tensors"
        held = mib(0)
        dev.save("held", held)
        dev.save("a", x := mib(1))
        dev.save("b", mib(2))
        dev.save("c", mib(3))
        dev.save("a twice", x)
        del x
        dev.load("b")
        first = mib(4)
        assert loaded(dev, folder) == {"held", "a", "a twice", "b"}
        second = mib(5)
        assert loaded(dev, folder) == {"held", "b"}
        third = mib(6)
        with pytest.raises(MemoryError):
            dev.load("c")
        assert int(dev.load("held")[-1]) == 0  # there is no room for a second copy
        del first, second, third
        assert [int(dev.load(name)[-1]) for name in dev.names()] == [1, 1, 2, 3, 0]


def test_a_program_gives_way_tensor_by_tensor(server):
    with guest(server, "pieces", memory_limit=3 * MIB + 4096) as dev:
        weights = [mib(1), mib(2)]
        dev.save_program("sum", lambda: weights[0][:2] + weights[1][:2])
        weights.pop()
        dev.stats()
        mib(0, 2)
        assert dev.stats().memory_used == MIB
        assert dev.load_program("sum")().tolist() == [3, 3]
        assert dev.stats().memory_used == 2 * MIB


def test_threads_read_more_names_than_fit(server):
    with guest(server, "crowd", memory_limit=10 * MIB) as dev:
        for i in range(16):
            dev.save(str(i), mib(i))

        def read(seed):
            with tw.connect(server.url, token=dev.token) as own:
                for i in np.random.default_rng(seed).integers(16, size=25):
                    assert (own.load(str(i)).numpy() == i).all()

        with ThreadPoolExecutor(3) as threads:
            list(threads.map(read, range(3)))


def test_a_disk_quota_is_checked_before_writing(server):
    with guest(server, "small", disk_limit=3 * MIB) as dev:
        dev.save("a", mib(1))
        dev.save("a", mib(2, 2))  # what it replaces is not counted
        weight = mib(3)
        for save in (lambda: dev.save("b", weight), lambda: dev.save_program("b", lambda: weight + 1)):
            with pytest.raises(tw.LimitError, match=r"cannot save the \w+ 'b'.*on disk.*quota is 3,145,728"):
                save()
        assert len([*data_folder(server).glob("tenants/small/*/*")]) == 1
    with guest(server, "small", disk_limit=1) as dev:
        dev.save("a", mib(4))
        dev.delete("a")
        with pytest.raises(tw.LimitError, match="quota is 1;"):
            dev.save("a", tw.ones(1))


@pytest.mark.parametrize(
    ("used", "unit"), [(Usage(names=MAX_NAMES), "names"), (Usage(header_bytes=MAX_SUMMARY_BYTES), "bytes in programs")]
)
def test_names_and_their_headers_are_limited(used, unit):
    disk, one = Disk(None, ThreadPoolExecutor()), Usage(1, 100, 100)
    disk.used = used
    disk.check_room(one, one)
    with pytest.raises(tw.LimitError, match=unit):
        disk.check_room(Usage(), one)


def test_a_failed_write_leaves_the_old_value_and_no_file(server):
    with guest(server, "full", memory_limit=5 * MIB) as dev:
        dev.save("x", mib(1, 2))
        (path,) = data_folder(server).glob("tenants/full/tensors/*")
        limits = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (MIB, limits[1]))
        try:
            with pytest.raises(tw.StorageError, match=f"cannot save the tensor 'x'.*{re.escape(path.name)}.*too large"):
                dev.save("x", mib(2, 2))
        finally:
            resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, limits)
        gc.collect()
        assert dev.stats().memory_used == 2 * MIB
        mib(0, 4)  # so that the old value has to come from the disk
        assert (dev.stats().memory_used, [*path.parent.iterdir()]) == (0, [path])
        assert (dev.load("x").numpy() == 1).all()


def test_tenants_share_threads_and_hold_no_descriptors(server):
    process, counts = psutil.Process(server.process.pid), []
    for i in range(3 * DISK_THREADS):
        with guest(server, f"visitor{i}") as dev:
            dev.save("x", tw.asarray(np.arange(2)))
            counts.append(process.num_threads())
    assert counts[-1] < counts[0] + DISK_THREADS
    assert not [file for file in process.open_files() if "tenants" in file.path]
