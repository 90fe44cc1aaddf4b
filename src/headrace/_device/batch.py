"""Batches: samples of one type and rank, back to back in one buffer."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from headrace import _native
from headrace._base.enums import DATA_TYPES, NUMPY_TYPES, DALIDataType
from headrace._base.redaction import redacted
from headrace._device.origins import Origins
from headrace.errors import ArgumentError, ArgumentTypeError

Array: TypeAlias = NDArray[Any]

_COUNTED = np.arange(1 << 14)
_COUNTED.flags.writeable = False
# For more numbers than this, NumPy's faster loops are worth a wait for the GIL.
_FEW_NUMBERS = 1 << 16


def data_type_of(numpy_type: np.dtype[Any]) -> DALIDataType:
    if (data_type := DATA_TYPES.get(numpy_type.newbyteorder("="))) is None:
        advice = (
            "Encode it, and pass np.frombuffer(data, np.uint8)."
            if numpy_type.kind in "SU"
            else "Use bool, an integer type, float16, float32 or float64."
        )
        raise ArgumentTypeError(f"A tensor holds numbers or bools, not {numpy_type}.", advice)
    return data_type


# NumPy lets go of the GIL for `arange`, and for most work on over 500 elements. Beside a busy
# Python thread it takes milliseconds to come back, so what runs for each batch uses these.
def cached_arange(count: int) -> Array:
    """0, 1, 2 and so on, not to be written to."""
    return _COUNTED[:count] if count <= len(_COUNTED) else np.arange(count)


def copy_of(array: Array) -> Array:
    return np.ndarray(array.shape, array.dtype, bytearray(array.data))


def assign(target: Array, source: Array) -> None:
    """`target[:] = source`, for arrays with one axis. The numbers must fit the target's type."""
    if len(source) <= _FEW_NUMBERS and source.dtype.char != "e" and source.flags.aligned:
        _native.assign(target, source)
    else:
        target[:] = source


def as_type(numbers: Array, dtype: DTypeLike) -> Array:
    """A contiguous copy of an array with one axis."""
    assign(result := np.empty(len(numbers), dtype), numbers)
    return result


def plus(numbers: Array, amount: int) -> Array:
    """For whole numbers along one axis. It gives int64."""
    _native.add_to_each(result := as_type(numbers, np.int64), amount)
    return result


def starts_of(counts: Array) -> Array:
    """Where each part begins, if parts of so many items lie back to back."""
    starts: Array = counts.cumsum() - counts
    return starts


def owners_of(counts: Array, items: Any) -> Any:
    """The part that holds each item, or the one item, if parts of so many lie back to back."""
    return counts.cumsum().searchsorted(items, "right")


def ranges(starts: Array | int, counts: Array) -> Array:
    """So many whole numbers from each start on, one range after the other."""
    numbers: Array = np.arange(counts.sum()) + (starts - starts_of(counts)).repeat(counts)
    return numbers


def dense_shapes(shape: Sequence[int]) -> Array:
    """The samples' shapes, for an array whose first axis counts them."""
    return np.array([shape[1:]], np.int64).repeat(shape[0], axis=0)


class BatchLike(Protocol):
    """What the extension reads of a batch. It keeps the memory at `address` alive."""

    @property
    def address(self) -> int: ...
    @property
    def shapes(self) -> Array: ...
    @property
    def dtype(self) -> DALIDataType: ...
    @property
    def is_shared(self) -> bool: ...


@dataclass(eq=False)
class Batch:
    """Samples of one type and rank, back to back in one buffer. It never changes.

    While a lane records, a GPU batch has only a planned address, and no memory yet.
    """

    owner: object  # keeps the memory alive
    address: int
    shapes: Array  # int64 [sample, axis], contiguous
    dtype: DALIDataType
    layout: str = ""
    gpu: _native.Gpu | None = None
    origins: Origins | None = None
    # Whether one sample in memory serves all.
    is_shared = False

    @classmethod
    def of_dense(cls, array: Array, layout: str = "", origins: Origins | None = None) -> "Batch":
        """Wraps an array whose first axis counts the samples."""
        dtype = data_type_of(array.dtype)
        array = np.asarray(array, NUMPY_TYPES[dtype], "C")
        array = array if array.flags.aligned and array.flags.writeable else array.copy()
        return cls(
            array,
            _native.address_of(array),
            dense_shapes(array.shape),
            dtype,
            layout,
            origins=origins,
        )

    @classmethod
    def of_ragged(cls, elements: Array, shapes: Array, origins: Origins | None = None) -> "Batch":
        """Wraps an array that holds the samples' elements back to back."""
        joined = cls.of_dense(elements.reshape(1, -1), origins=origins)
        return replace(joined, shapes=np.ascontiguousarray(shapes, np.int64))

    def __len__(self) -> int:
        return len(self.shapes)

    @property
    def ndim(self) -> int:
        return int(self.shapes.shape[1])

    @property
    def itemsize(self) -> int:
        return NUMPY_TYPES[self.dtype].itemsize

    @cached_property
    def counts(self) -> Array:
        _native.count_each(self.shapes, counts := np.empty(len(self), np.int64))
        return counts

    @cached_property
    def addresses(self) -> Array:
        offsets: Array = starts_of(self.counts) * self.itemsize
        return offsets + self.address

    @property
    def nbytes(self) -> int:
        return _native.count_elements(self.shapes) * NUMPY_TYPES[self.dtype].itemsize

    def all_have(self, count: int) -> bool:
        """Whether each sample has so many elements."""
        return _native.all_within(self.counts, count, count)

    def first_odd_sample(self) -> int | None:
        """The first sample whose shape differs from that of sample 0."""
        if self.shapes.tobytes() == self.shapes[:1].tobytes() * len(self):
            return None
        return int((self.shapes != self.shapes[0]).any(axis=1).argmax())

    def source_info(self, sample: int) -> str:
        return redacted(self.origins.source_info(sample)) if self.origins else ""

    def describe(self, sample: int) -> str:
        return redacted(self.origins.describe(sample)) if self.origins else f"sample {sample}"

    def export(self, shape: Sequence[int], address: int | None = None) -> Any:
        """A DLPack object over the buffer, or over its part from `address` on."""
        start = self.address if address is None else address
        if self.gpu and _native.is_planned(start):
            raise _native.NotRecordable("the batch has not been computed yet")
        return _native.export_array(
            self.owner, start, shape, self.dtype, self.gpu.id if self.gpu else -1
        )

    def flat(self) -> Array:
        """All elements of a host batch, without a copy."""
        return np.asarray(self.export([_native.count_elements(self.shapes)]))

    def sample(self, index: int) -> Array:
        """A sample of a host batch, without a copy."""
        return np.asarray(self.export(self.shapes[index].tolist(), int(self.addresses[index])))

    def with_layout(self, layout: str) -> "Batch":
        if layout and len(layout) != self.ndim:
            raise ArgumentError(
                f"The layout {layout!r} has {len(layout)} axes, but the samples have {self.ndim}."
            )
        return replace(self, layout=layout)


def first_origins(batches: Iterable[Batch]) -> Origins | None:
    """A result's samples go by the names of the first input that has any."""
    return next((batch.origins for batch in batches if batch.origins), None)
