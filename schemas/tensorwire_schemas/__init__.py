"""What client and server agree on: dtypes, layouts, ops, kernels, messages and errors. No I/O."""

__version__ = "0.1.0"
