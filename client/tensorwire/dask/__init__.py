"""Dask arrays whose chunks live on several servers. Dask schedules the tasks, and each runs where its inputs are.

Importing this adds a step to Dask's optimisation of arrays, which leaves arrays without remote chunks as they were.
"""

try:
    import dask.array  # noqa: F401
except ModuleNotFoundError as missing:
    raise ModuleNotFoundError(
        f'tensorwire.dask needs {missing.name}. In a checkout of tensorwire: pip install ".[dask]"', name=missing.name
    ) from None

from ._arrays import create, locate, spread, to_host
from ._chunks import Chunk
from ._graphs import install
from ._servers import connect

__all__ = ["Chunk", "connect", "create", "locate", "spread", "to_host"]

install()
