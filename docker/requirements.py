"""Prints the dependencies of `tensorwire[EXTRA]`, so that an image can install them before it has the source."""

import sys
import tomllib
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text())["project"]


def expand(extra):
    for requirement in project["optional-dependencies"][extra]:
        if requirement.startswith("tensorwire["):
            yield from expand(requirement.removeprefix("tensorwire[").removesuffix("]"))
        else:
            yield requirement


print(*project["dependencies"], *expand(sys.argv[1]), sep="\n")
