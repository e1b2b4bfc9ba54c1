"""scikit-learn's PCA, unchanged, on an array that stays on the server. It needs scikit-learn.

It uses the server at TENSORWIRE_URL, or else starts an embedded one.
"""

import os
import sys
import time

os.environ["SCIPY_ARRAY_API"] = "1"  # before SciPy or scikit-learn is imported

import numpy as np
import sklearn
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import tensorwire as tw

SAMPLES, FEATURES, COMPONENTS = 100_000, 128, 8


def fit(data):
    """The same code for either kind of array. Gives each component's share of the variance, and the seconds taken."""
    start = time.perf_counter()
    model = make_pipeline(StandardScaler(), PCA(COMPONENTS)).fit(data)
    return np.asarray(model[-1].explained_variance_ratio_), time.perf_counter() - start


def main():
    sklearn.set_config(array_api_dispatch=True)
    tw.check_dispatch()
    random = np.random.default_rng(0)
    data = random.standard_normal((SAMPLES, COMPONENTS)) @ random.standard_normal((COMPONENTS, FEATURES))
    data += random.standard_normal(data.shape)

    with tw.connect() as device, tw.implicit_downloads("raise"):
        print(f"PCA of {SAMPLES:,} x {FEATURES} numbers, {data.nbytes / 1e6:.0f} MB, on {device.name} at {device.url}")
        remote = tw.asarray(data)
        _, first = fit(remote)
        before = device.stats()
        shares, second = fit(remote)
        after = device.stats()
    expected, local = fit(data)

    print(f"{COMPONENTS} components explain {shares.sum():.1%} of the variance.")
    print(
        f"tensorwire {second * 1e3:5.0f} ms ({first * 1e3:.0f} ms on the first run), with "
        f"{after.round_trips - before.round_trips} round trips and "
        f"{after.bytes_received - before.bytes_received:,} bytes received"
    )
    print(f"NumPy      {local * 1e3:5.0f} ms")
    if not np.allclose(shares, expected):
        sys.exit(f"The results differ from NumPy's: {shares} and {expected}.")
    print("The results agree.")


if __name__ == "__main__":
    main()
