"""Conditions on the data, which only a run can check."""

from typing import Annotated

from pydantic import Field

from ..buffer import Spec
from ..dtypes import BOOL
from ..trace import Value
from .elementwise import where
from .library import library
from .reductions import all
from .table import op


@op
def require(x: Value, condition: Value, *, message: Annotated[str, Field(max_length=200)]) -> Value:
    """x, if the condition holds everywhere. Otherwise a run-time error with that message."""
    (passed,) = library("require", [all(condition)], [Spec(BOOL, ())], work=1, scratch=0, message=message)
    return where(passed, x, False)
