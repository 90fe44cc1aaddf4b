"""Argument declarations. On an operator, each reads as the value that the user gave."""

import reprlib
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast

import numpy as np

from headrace._batch import Array, Batch
from headrace._enums import NUMPY_TYPES
from headrace._graph import values
from headrace.errors import ArgumentError, ArgumentTypeError

T = TypeVar("T")


def parse_value(name: str, parse: values.Parser[T], value: Any) -> T:
    try:
        return parse(value)
    except values.Mismatch as mismatch:
        error = ArgumentError if isinstance(mismatch, values.WrongValue) else ArgumentTypeError
        raise error(f"`{name}` must be {mismatch}, but is {reprlib.repr(value)}.") from None


def require(holds: Array, name: str, value: Array, what: str) -> None:
    """Raises for the first sample for which a condition on an argument does not hold."""
    if not holds.all():
        sample = int(holds.reshape(len(holds), -1).all(axis=1).argmin())
        shown = np.array2string(np.asarray(value[sample]), separator=", ", threshold=8).rstrip(".")
        raise ArgumentError(f"`{name}` must be {what}, but is {shown}.", sample=sample)


class Argument(Generic[T]):
    required = False
    per_frame = False
    name: str

    def __init__(self, parse: values.Parser[Any], default: Any, doc: str) -> None:
        self.parse, self.default, self.doc = parse, default, doc

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, instance: object, owner: type | None = None) -> T:
        # A value that was given lies in the instance and hides this descriptor.
        return cast(T, self.default)


class Option(Argument[T]):
    """A constant with a default."""

    def __init__(self, parse: values.Parser[T], default: T, doc: str) -> None:
        super().__init__(parse, default, doc)


class Maybe(Argument[T | None]):
    """A constant that may be left out."""

    def __init__(self, parse: values.Parser[T], doc: str) -> None:
        super().__init__(parse, None, doc)


class Required(Argument[T]):
    required = True

    def __init__(self, parse: values.Parser[T], doc: str) -> None:
        super().__init__(parse, None, doc)


class Hint(Argument[object]):
    """One of DALI's tuning knobs."""

    def __init__(self) -> None:
        super().__init__(values.anything, None, "Accepted for DALI's sake. It has no effect.")


class PerSample(Argument[Array]):
    """A constant or a CPU DataNode. While the operator runs, it has a number for each sample.

    `kind` is int, or float for DALI's single precision. An argument without a default is only
    bound if it was given. With `per_frame`, a DataNode whose layout starts with F has a value for
    each frame, and the operator then runs on the frames.
    """

    def __init__(
        self,
        kind: type[int] | type[float],
        default: Any,
        doc: str,
        parse: values.Parser[Any] | None = None,
        *,
        required: bool = False,
        per_frame: bool = False,
    ) -> None:
        self.required, self.per_frame = required, per_frame
        super().__init__(
            self._wrap(parse or (values.int32 if kind is int else values.real)), default, doc
        )
        self.dtype = np.dtype(np.int64 if kind is int else np.float32)

    @staticmethod
    def _wrap(parse: values.Parser[Any]) -> values.Parser[Any]:
        return parse

    def of_constant(self, value: Any, samples: int) -> Array:
        return np.array([value], self.dtype).repeat(samples, axis=0)

    def of_batch(self, batch: Batch) -> Array:
        if batch.ndim:
            require(
                batch.counts == 1,
                self.name,
                batch.shapes,
                "one number for each sample, with shape () or (1,)",
            )
        return self._numbers(batch)

    def _numbers(self, batch: Batch) -> Array:
        numbers = batch.flat()
        if self.dtype.kind == "i" and NUMPY_TYPES[batch.dtype].kind == "f":
            whole = (numbers == np.trunc(numbers)) & (np.abs(numbers) < 2.0**31)
            if not whole.all():
                index = int(whole.argmin())
                raise ArgumentError(
                    f"`{self.name}` must be a whole number, but is {numbers[index]}.",
                    "Round it with fn.cast(..., dtype=types.INT32).",
                    sample=int(batch.counts.cumsum().searchsorted(index, "right")),
                )
        return numbers.astype(self.dtype)


class PerSampleList(PerSample):
    """As PerSample, with a row of numbers for each sample."""

    @staticmethod
    def _wrap(parse: values.Parser[Any]) -> values.Parser[Any]:
        return values.list_of(parse)

    def of_batch(self, batch: Batch) -> Array:
        length = int(batch.counts[0])
        require(
            batch.counts == length,
            f"len({self.name})",
            batch.counts,
            f"the same for all samples ({length})",
        )
        return self._numbers(batch).reshape(len(batch), length)


class PerSampleRagged(PerSampleList):
    """Rows of any length: a masked array, whose mask covers the end of each shorter row."""

    def of_batch(self, batch: Batch) -> Array:
        unused = np.arange(batch.counts.max()) >= batch.counts[:, None]
        rows = np.zeros(unused.shape, self.dtype)
        rows[~unused] = self._numbers(batch)
        return np.ma.masked_array(rows, unused)


def _tensor(value: Any) -> Array:
    try:
        array = np.array(value)
    except ValueError:
        raise values.Mismatch("numbers, in rows of one length") from None
    if array.dtype.kind not in "biuf":
        raise values.Mismatch("numbers")
    return array


class PerSampleTensor(PerSample):
    """Numbers of any shape. While the operator runs, it is a Batch on the host, of `kind`."""

    if TYPE_CHECKING:

        def __get__(self, instance: object, owner: type | None = None) -> Batch: ...  # type: ignore[override]

    @staticmethod
    def _wrap(parse: values.Parser[Any]) -> values.Parser[Any]:
        return _tensor

    def of_constant(self, value: Any, samples: int) -> Any:
        return self.of_batch(Batch.of_dense(np.array([value]).repeat(samples, axis=0)))

    def of_batch(self, batch: Batch) -> Any:
        return Batch.of_ragged(self._numbers(batch), batch.shapes).with_layout(batch.layout)
