"""DALI's enumerations. The kernels use the same numbers."""

import enum
from typing import TYPE_CHECKING, Any

import numpy as np

from headrace._base.suggestions import unknown_name
from headrace._base.tracebacks import hiding_frames


class SuggestingEnumType(enum.EnumType):
    """Names the nearest member when one is misspelt."""

    if not TYPE_CHECKING:

        @hiding_frames
        def __getattr__(cls, name):
            if name.startswith("_"):
                raise AttributeError(name)
            if name in cls._member_map_:
                return cls._member_map_[name]
            raise unknown_name(cls.__name__, name, cls._member_map_)


class _Named(enum.IntEnum, metaclass=SuggestingEnumType):
    def __str__(self) -> str:
        return f"{type(self).__name__}.{self.name}"


class DALIDataType(_Named):
    """The type of a tensor's elements."""

    NO_TYPE = -1
    UINT8 = 0
    UINT16 = 1
    UINT32 = 2
    UINT64 = 3
    INT8 = 4
    INT16 = 5
    INT32 = 6
    INT64 = 7
    FLOAT16 = 8
    FLOAT = 9
    FLOAT64 = 10
    BOOL = 11
    STRING = 12
    FEATURE = 17
    IMAGE_TYPE = 20
    DATA_TYPE = 21
    INTERP_TYPE = 22
    TENSOR_LAYOUT = 23
    PYTHON_OBJECT = 24


class DALIImageType(_Named):
    """The colour space of a decoded image."""

    RGB = 0
    BGR = 1
    GRAY = 2
    YCbCr = 3
    ANY_DATA = 4


class DALIInterpType(_Named):
    """A resampling filter."""

    INTERP_NN = 0
    INTERP_LINEAR = 1
    INTERP_CUBIC = 2
    INTERP_LANCZOS3 = 3
    INTERP_TRIANGULAR = 4
    INTERP_GAUSSIAN = 5


NUMPY_TYPES: dict[DALIDataType, np.dtype[Any]] = {
    DALIDataType(number): np.dtype(code)
    for number, code in enumerate(
        ("u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8", "f2", "f4", "f8", "?")
    )
}
DATA_TYPES = {numpy_type: data_type for data_type, numpy_type in NUMPY_TYPES.items()}

CPU_ONLY_DEVICE_ID = -99999


def is_numpy_type(value: Any) -> bool:
    """Both `np.dtype("f4")` and `np.float32` are."""
    return isinstance(value, np.dtype) or (
        isinstance(value, type) and issubclass(value, np.generic)
    )
