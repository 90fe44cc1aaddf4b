"""Prints what Headrace needs with the given extras, one requirement a line."""

import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path

PROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]


def of_extras(extras: list[str]) -> Iterator[str]:
    for extra in extras:
        for requirement in PROJECT["optional-dependencies"][extra]:
            name, _, own_extras = requirement.removesuffix("]").partition("[")
            yield from of_extras(own_extras.split(",")) if name == "headrace" else [requirement]


if __name__ == "__main__":
    print(*PROJECT["dependencies"], *of_extras(sys.argv[1:]), sep="\n")
