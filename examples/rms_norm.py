"""RMS normalisation as a custom kernel: a block for each row, whose threads share a sum.

python examples/rms_norm.py
"""

import numpy as np

import tensorwire as tw


@tw.kernel
def rms_norm_kernel(
    k: tw.Thread, x: tw.ErasedTensor, weight: tw.ErasedTensor, out: tw.ErasedTensor, eps: tw.Line
) -> None:
    columns = weight.len()
    start, total = k.block_idx * columns, k.variable(0.0)
    for i in k.range(k.thread_idx, columns, k.block_dim):
        total += x.read(start + i) ** 2
    scale = 1 / k.sqrt(k.block_sum(total) / columns + eps)
    for i in k.range(k.thread_idx, columns, k.block_dim):
        out.write(start + i, x.read(start + i) * scale * weight.read(i))


def rms_norm(x: tw.LazyBuffer, weight: tw.LazyBuffer, eps: float = 1e-6) -> tw.LazyBuffer:
    """For float32."""
    threads = 32 if x.device.name == "cpu" else 256  # a CPU runs one vector's worth of threads at a time
    return rms_norm_kernel[x.size // weight.size, threads](x, weight, tw.Output(x.shape, x.dtype), eps)


def main() -> None:
    random = np.random.default_rng(0)
    a, w = random.standard_normal((512, 1000), "float32"), random.standard_normal(1000, "float32")
    with tw.connect() as device:
        got = rms_norm(tw.asarray(a), tw.asarray(w)).numpy()
    want = a / np.sqrt((a.astype(float) ** 2).mean(axis=1, keepdims=True) + 1e-6) * w
    print(f"The kernel ran on {device.name}, and differs from NumPy by at most {np.abs(got - want).max():.1e}")


if __name__ == "__main__":
    main()
