"""The tensorwire server. Requests flow from `api` through `sessions` and `engine` to a back end."""

import os

# OpenBLAS's threads spin for a long time after each call by default, which starves the kernel threads.
# It reads this when NumPy loads it; 2**18 cycles is about 0.1 ms.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "18")
