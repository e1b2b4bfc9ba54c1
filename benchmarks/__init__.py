"""Times tensorwire beside its peers. Run `python -m benchmarks` from the root of the repository.

Each group is a module with a docstring, which is printed as its method, and `run(device)`, which yields
the rows of its table. To add one, write the module and name it in `GROUPS`.
"""

GROUPS = (
    "latency", "chain", "clients", "transfer", "memory", "fused", "gpt2", "encoders", "training", "dask", "arrays",
    "ops", "rest", "sharing", "tls", "break-even", "start",
)  # fmt: skip
