"""The settings without which SciPy and scikit-learn download their inputs."""

import os
import sys

from tensorwire_schemas.errors import ArgumentError


def _scipy_dispatches() -> bool:
    """SciPy reads the variable once, as it is imported. The module that keeps it has changed between versions."""
    modules = [sys.modules.get(f"scipy._lib.{name}") for name in ("_array_api_override", "_array_api")]
    seen = [module.SCIPY_ARRAY_API for module in modules if module and hasattr(module, "SCIPY_ARRAY_API")]
    return os.environ.get("SCIPY_ARRAY_API") == "1" and all(seen)


def check_dispatch() -> None:
    """Raises, and says what to set, if SciPy or an imported scikit-learn would download remote arrays."""
    fixes = []
    if not _scipy_dispatches():
        fixes.append("set SCIPY_ARRAY_API=1 in the environment before SciPy or scikit-learn is first imported")
    if (sklearn := sys.modules.get("sklearn")) and not sklearn.get_config()["array_api_dispatch"]:
        fixes.append("call sklearn.set_config(array_api_dispatch=True) in this thread")
    if fixes:
        raise ArgumentError(f"Array API dispatch is off, so remote arrays would be downloaded: {', and '.join(fixes)}")
