"""The principal components of a matrix that no one server has room for. It needs the `dask` extra.

tensorwire serve --device cpu,cpu,cpu --memory-limit 200MiB
export TENSORWIRE_SERVERS=http://127.0.0.1:8470,http://127.0.0.1:8471,http://127.0.0.1:8472
python examples/dask_svd.py
"""

import dask.array as da
import numpy as np

import tensorwire as tw
import tensorwire.dask as twd

ROWS, COLUMNS = 1 << 20, 64
DEVIATIONS = np.geomspace(8, 1, COLUMNS, dtype=np.float32)
ROTATION = np.linalg.qr(np.random.default_rng(0).standard_normal((COLUMNS, COLUMNS), np.float32))[0]


def samples(region: tuple[slice, ...], device: tw.Device) -> tw.LazyBuffer:
    """Some rows of the matrix, drawn on their server."""
    rows = region[0]
    generator = tw.random.default_rng(rows.start, device=device)
    return generator.standard_normal((rows.stop - rows.start, COLUMNS), dtype="float32") * DEVIATIONS @ ROTATION + 3


def main(rows: int = ROWS) -> float:
    devices = twd.connect()
    x = twd.create(samples, (rows, COLUMNS), "float32", devices).persist()
    print(f"{x.nbytes:,} bytes in {x.npartitions} chunks, on {len(devices)} servers")

    singular_values = da.linalg.svd(x - x.mean(axis=0))[1].compute()
    found = singular_values / np.sqrt(rows - 1)
    print("The largest deviations are", found[:4], "and were drawn as", DEVIATIONS[:4])

    moved = sum([stats.bytes_sent + stats.bytes_received for stats in [device.stats() for device in devices]])
    print(f"{moved:,} bytes passed through this process")
    return float(np.abs(found / DEVIATIONS - 1).max())


if __name__ == "__main__":
    main()
