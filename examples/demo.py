"""Clusters points by k-means twice, with the same function: on a tensorwire device, and in NumPy.

It uses the server at TENSORWIRE_URL, or else starts an embedded one.
"""

import sys
import time

import numpy as np

import tensorwire as tw

POINTS, FEATURES, CLUSTERS, STEPS = 50_000, 16, 8, 10


def kmeans(xp, points, centres):
    """`xp` is tensorwire or NumPy. Returns the centres, and the mean squared distance to the nearest one."""

    def distances(centres):
        return ((points[:, None, :] - centres) ** 2).sum(axis=2)

    for _ in range(STEPS):
        nearest = distances(centres).argmin(axis=1)
        members = (xp.arange(CLUSTERS)[:, None] == nearest).astype(xp.float32)
        centres = members @ points / members.sum(axis=1, keepdims=True)
    return centres, distances(centres).min(axis=1).mean()


def on_device(points, centres):
    centres, spread = kmeans(tw, tw.asarray(points), tw.asarray(centres))
    tw.realize(centres, spread)
    return centres.numpy(), float(spread)


def timed(function, *args):
    start = time.perf_counter()
    return function(*args), time.perf_counter() - start


def main():
    random = np.random.default_rng(0)
    sources = random.standard_normal((CLUSTERS, FEATURES), np.float32)
    points = sources[np.arange(POINTS) % CLUSTERS] + random.standard_normal((POINTS, FEATURES), np.float32)
    guess = points[:CLUSTERS]
    print(f"k-means: {POINTS:,} points of {FEATURES} features, {CLUSTERS} clusters, {STEPS} steps")

    with tw.connect() as device:
        print(f"server:  {device.name} at {device.url}\n", flush=True)
        _, first = timed(on_device, points, guess)
        before = device.stats()
        (centres, spread), second = timed(on_device, points, guess)
        after = device.stats()
    (expected, expected_spread), local = timed(kmeans, np, points, guess)

    print(f"{'':12}{'mean squared distance':>21}{'time':>11}")
    print(f"{'tensorwire':12}{spread:21.4f}{second * 1e3:8.0f} ms   ({first * 1e3:.0f} ms on the first run)")
    print(f"{'NumPy':12}{expected_spread:21.4f}{local * 1e3:8.0f} ms   (the same code, in this process)\n")
    print(
        f"tensorwire's time includes the transfers: {(after.bytes_sent - before.bytes_sent) / 1e6:.1f} MB sent, "
        f"{after.round_trips - before.round_trips} round trips, "
        f"{after.kernels_launched - before.kernels_launched} kernels launched."
    )
    # Rounding may move a point that lies midway between two centres, which shifts each by about 1e-3.
    error = np.abs(centres - expected).max()
    if not (error < 1e-2 and np.isclose(spread, expected_spread, rtol=1e-4)):
        sys.exit(f"The results differ from NumPy's; the centres by up to {error:.1e}.")
    print(f"The results agree: the largest difference in a centre is {error:.1g}.")


if __name__ == "__main__":
    main()
