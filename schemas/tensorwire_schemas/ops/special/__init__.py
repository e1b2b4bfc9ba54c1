"""Special functions, with SciPy's names and edge cases."""
