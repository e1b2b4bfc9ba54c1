"""Elementwise ops, with NumPy's broadcasting and promotion."""
# ruff: noqa: F403

from .basic import *
from .bits import *
from .exponentials import *
from .rounding import *
from .uncommon import *
