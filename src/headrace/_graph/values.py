"""Parsers for constant arguments. Each gives the value, or raises Mismatch."""

import enum
import numbers
import os
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from headrace._base.enums import DATA_TYPES, NUMPY_TYPES, DALIDataType, is_numpy_type
from headrace._base.suggestions import nearest_name

T = TypeVar("T")
E = TypeVar("E", bound=enum.IntEnum)
Parser = Callable[[Any], T]


class Mismatch(Exception):
    """The message says what was expected."""

    def __init__(self, expected: str, advice: str | None = None) -> None:
        super().__init__(expected)
        self.advice = advice


class WrongValue(Mismatch):
    """The type is right."""


def _plain(value: Any) -> Any:
    """NumPy's and the frameworks' numbers and arrays, as Python's."""
    return value.tolist() if hasattr(value, "tolist") else value


def _scalar(value: Any) -> Any:
    """An array of one element counts as a number."""
    return value.item() if getattr(value, "shape", None) == (1,) else _plain(value)


def integer(value: Any) -> int:
    value = _scalar(value)
    if isinstance(value, numbers.Integral) or (isinstance(value, float) and value.is_integer()):
        return int(value)
    raise Mismatch("a whole number")


def bounded(least: int, most: int = 2**31 - 1) -> Parser[int]:
    def parse(value: Any) -> int:
        if not least <= (number := integer(value)) <= most:
            raise WrongValue(f"at least {least}" if number < least else f"at most {most}")
        return number

    return parse


def real(value: Any) -> float:
    value = _scalar(value)
    if isinstance(value, numbers.Integral) and int(value).bit_length() > 64:
        raise WrongValue("within 2^64 of 0")
    if isinstance(value, numbers.Real):
        return float(value)
    raise Mismatch("a number")


def within(least: float, most: float = 1e38) -> Parser[float]:
    def parse(value: Any) -> float:
        if not least <= (number := real(value)) <= most:
            raise WrongValue(f"from {least:g} to {most:g}")
        return number

    return parse


finite = within(-1e38)
share = within(0, 1)


def boolean(value: Any) -> bool:
    value = _scalar(value)
    if isinstance(value, int) and value in (0, 1):
        return bool(value)
    raise Mismatch("True or False")


def text(value: Any) -> str:
    if isinstance(value, str):
        return value
    raise Mismatch("a string")


def path(value: Any) -> str:
    if not isinstance(value, str | bytes | os.PathLike):
        raise Mismatch("a path")
    if "\0" in (decoded := os.fsdecode(value)):
        raise WrongValue("a path without a NUL character")
    return decoded


def label(value: Any) -> int | float:
    return real(value) if isinstance(_scalar(value), float) else int64(value)


def function(value: Any) -> Callable[..., Any]:
    if not callable(value):
        raise Mismatch("callable")
    return value  # type: ignore[no-any-return]


def items(value: Any) -> list[Any]:
    try:
        return list(value)
    except TypeError:
        raise Mismatch("a list") from None


def array(value: Any, expected: str) -> NDArray[Any]:
    """A copy of numbers or bools, without a step of Python's for each."""
    try:
        numbers = np.asarray(value).copy()
    except (TypeError, ValueError, RuntimeError):
        raise Mismatch(expected) from None
    if numbers.dtype.kind not in "biuf":
        raise Mismatch(expected)
    return numbers


def anything(value: Any) -> Any:
    return value


def one_of(*choices: str) -> Parser[str]:
    def parse(value: Any) -> str:
        if isinstance(value, str) and value in choices:
            return value
        nearest = nearest_name(value, choices) if isinstance(value, str) else None
        raise WrongValue(
            f"one of {', '.join(map(repr, choices))}", nearest and f"Did you mean {nearest!r}?"
        )

    return parse


def member_of(kind: type[E], allowed: Sequence[E] = ()) -> Parser[E]:
    members = {member.value: member for member in allowed or kind}
    expected = f"one of {', '.join(f'types.{member.name}' for member in members.values())}"

    def parse(value: Any) -> E:
        if not isinstance(value, kind) and type(value) is not int:
            # A string, or a type of Python's or of a framework's.
            written = str(getattr(value, "__name__", value)).rpartition(".")[2]
            nearest = nearest_name(written, [member.name for member in members.values()])
            raise Mismatch(expected, nearest and f"Did you mean types.{nearest}?")
        if value not in members:
            raise WrongValue(expected)
        return members[value]

    return parse


def data_type(*allowed: DALIDataType) -> Parser[DALIDataType]:
    """Takes NumPy's types too."""
    parse_member = member_of(DALIDataType, allowed or tuple(NUMPY_TYPES))

    def parse(value: Any) -> DALIDataType:
        if is_numpy_type(value):
            value = DATA_TYPES.get(np.dtype(value), value)
        return parse_member(value)

    return parse


def list_of(parse_item: Parser[T]) -> Parser[list[T]]:
    """A single item counts as a list of one."""

    def parse(value: Any) -> list[T]:
        value = _plain(value)
        is_list = isinstance(value, Sequence) and not isinstance(value, str | bytes)
        try:
            return [parse_item(item) for item in (value if is_list else [value])]
        except Mismatch as mismatch:
            raise type(mismatch)(f"{mismatch}, or a list of such", mismatch.advice) from None

    return parse


int32 = bounded(-(2**31))
int64 = bounded(-(2**63), 2**63 - 1)


def seed(value: Any) -> int | None:
    """A negative seed means none, as in DALI."""
    number = bounded(-(2**63), 2**64 - 1)(value)
    return None if number < 0 else number
