"""What warps and filters share: spatial axes, borders, and the types that they compute in."""

import enum
from typing import NamedTuple

from headrace._batch import Array, Batch, Workspace
from headrace._enums import NUMPY_TYPES, DALIDataType
from headrace._primitives.expression import Expression


class Border(enum.IntEnum):
    """What lies beyond a sample's edge."""

    CONSTANT = 0
    CLAMP = 1  # aaa|abcd
    REFLECT = 2  # cba|abcd
    REFLECT_101 = 3  # dcb|abcd
    WRAP = 4  # bcd|abcd


class SpatialAxes(NamedTuple):
    """Axes before these count planes that are treated alike. Those after them are channels."""

    first: int
    rank: int

    @property
    def span(self) -> slice:
        return slice(self.first, self.first + self.rank)


def described(batch: Batch) -> tuple[int, Array, int]:
    return batch.address, batch.shapes, batch.dtype


def cast(workspace: Workspace, batch: Batch, dtype: DALIDataType) -> Batch:
    if batch.dtype == dtype:
        return workspace.bring(batch)
    return Expression.of(workspace, batch).cast(dtype).compute()


def sum_type(dtype: DALIDataType) -> DALIDataType:
    """Single precision, if that holds the type's values."""
    is_narrow = NUMPY_TYPES[dtype].itemsize <= 2 or dtype == DALIDataType.FLOAT
    return DALIDataType.FLOAT if is_narrow else DALIDataType.FLOAT64


def kernel_types(source: DALIDataType, target: DALIDataType) -> tuple[DALIDataType, DALIDataType]:
    """What a kernel that sums reads and writes. It knows bytes and floats; casts do the rest."""
    read = source if source == DALIDataType.UINT8 else sum_type(source)
    return read, target if target == DALIDataType.UINT8 else sum_type(source)
