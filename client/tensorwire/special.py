"""Special functions."""

from ._elementwise import unary

__all__ = ["erf"]

erf = unary("erf")
