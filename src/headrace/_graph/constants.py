"""Numbers and arrays as operands."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from headrace._batch import Array, data_type_of
from headrace._enums import NUMPY_TYPES, DALIDataType
from headrace._graph import values
from headrace._graph.arguments import parse_value
from headrace._primitives.gather import host_array
from headrace.errors import ArgumentError


def constant_array(value: Any) -> Array:
    """As in DALI, 64-bit numbers become 32-bit ones. Whole numbers that would not fit stay."""
    array = np.array(host_array(value))
    dtype = data_type_of(array.dtype)
    if isinstance(value, ScalarConstant):
        return array
    if dtype == DALIDataType.FLOAT64:
        return array.astype(np.float32)
    if dtype in (DALIDataType.INT64, DALIDataType.UINT64):
        narrow = array.astype(array.dtype.kind + "4")
        return narrow if np.array_equal(narrow, array) else array
    return array


def typed_array(value: Any, dtype: DALIDataType) -> Array:
    """Fractions are cut off, as in DALI, but a number that the type cannot hold is refused."""
    array, numpy_type = host_array(value), NUMPY_TYPES[dtype]
    data_type_of(array.dtype)
    if numpy_type.kind in "iu" and array.size:
        limits = np.iinfo(numpy_type)
        for extreme in (array.min().item(), array.max().item()):
            if not limits.min - 1 < extreme < limits.max + 1:
                raise ArgumentError(f"The constant {extreme} does not fit {numpy_type}.")
    return array.astype(numpy_type)


def _converter(dtype: DALIDataType) -> Any:
    return lambda self: replace(self, dtype=dtype)


@dataclass(init=False, eq=False)
class ScalarConstant:
    """A number with a type, for arithmetic. Elsewhere it counts as a plain number."""

    value: Any
    dtype: DALIDataType

    def __init__(self, value: Any, dtype: DALIDataType | None = None) -> None:
        if dtype is None:
            dtype = data_type_of(constant_array(value).dtype)
        self.dtype = parse_value("dtype", values.data_type(), dtype)
        held = typed_array(value, self.dtype).item()
        # A float keeps its digits, in case it is widened again.
        self.value = host_array(value).item() + 0.0 if isinstance(held, float) else held

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        return np.array(self.value, dtype or NUMPY_TYPES[self.dtype])

    def tolist(self) -> Any:
        return self.value

    def __bool__(self) -> Any:
        return bool(self.value)

    def __int__(self) -> int:
        return int(self.value)

    def __float__(self) -> float:
        return float(self.value)

    def __eq__(self, other: object) -> Any:
        is_number = isinstance(other, int | float | ScalarConstant)
        return self.value == getattr(other, "value", other) if is_number else NotImplemented

    def __hash__(self) -> int:
        return hash(self.value)

    bool = _converter(DALIDataType.BOOL)
    int8, int16 = _converter(DALIDataType.INT8), _converter(DALIDataType.INT16)
    int32, int64 = _converter(DALIDataType.INT32), _converter(DALIDataType.INT64)
    uint8, uint16 = _converter(DALIDataType.UINT8), _converter(DALIDataType.UINT16)
    uint32, uint64 = _converter(DALIDataType.UINT32), _converter(DALIDataType.UINT64)
    float16, float32 = _converter(DALIDataType.FLOAT16), _converter(DALIDataType.FLOAT)
    float64 = _converter(DALIDataType.FLOAT64)
