"""The element types of eager tensors."""

import enum
from dataclasses import dataclass
from typing import Any

import numpy as np

from headrace._base.enums import DATA_TYPES, NUMPY_TYPES, DALIDataType, is_numpy_type
from headrace._base.tracebacks import hiding_frames
from headrace.errors import ArgumentTypeError


@dataclass(frozen=True, eq=False, repr=False)
class DType:
    """An element type, such as `ndd.float32`. It equals its `DALIDataType` and NumPy's type."""

    class Kind(enum.Enum):
        signed = 1
        unsigned = 2
        float = 3
        bool = 4
        enum = 5

    name: str
    kind: Kind
    bits: int
    type_id: DALIDataType
    exponent_bits: int | None = None
    significand_bits: int | None = None

    @property
    def bytes(self) -> int:
        return self.bits // 8

    @staticmethod
    def from_type_id(type_id: DALIDataType) -> "DType":
        return dtype(type_id)

    @staticmethod
    def from_fw_type(numpy_type: Any) -> "DType":
        return dtype(numpy_type)

    @staticmethod
    def parse(name: str) -> "DType":
        return dtype(name)

    def __eq__(self, other: object) -> bool:
        return self is find(other)

    def __hash__(self) -> int:
        return hash(self.type_id)

    def __reduce__(self) -> tuple[Any, ...]:
        return dtype, (self.name,)

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"ndd.{NUMPY_TYPES.get(self.type_id, self.name)}"


def _numeric(type_id: DALIDataType, numpy_type: np.dtype[Any]) -> DType:
    bits = 8 * numpy_type.itemsize
    if numpy_type.kind == "b":
        return DType("bool", DType.Kind.bool, bits, type_id)
    if numpy_type.kind == "f":
        limits = np.finfo(numpy_type)
        return DType(f"f{bits}", DType.Kind.float, bits, type_id, limits.nexp, limits.nmant)
    kind = DType.Kind.signed if numpy_type.kind == "i" else DType.Kind.unsigned
    return DType(f"{numpy_type.kind}{bits}", kind, bits, type_id)


_ENUMS = {
    "DataType": DALIDataType.DATA_TYPE,
    "ImageType": DALIDataType.IMAGE_TYPE,
    "InterpType": DALIDataType.INTERP_TYPE,
}
DTYPES = {
    **{number: _numeric(number, numpy_type) for number, numpy_type in NUMPY_TYPES.items()},
    **{number: DType(name, DType.Kind.enum, 32, number) for name, number in _ENUMS.items()},
}
# As in DALI, the number in a short name counts bits: "u8" is not NumPy's "u8".
_BY_NAME = {
    **{each.name: each for each in DTYPES.values()},
    **{numpy_type.name: DTYPES[number] for number, numpy_type in NUMPY_TYPES.items()},
}


def find(value: Any) -> DType | None:
    if isinstance(value, DType):
        return value
    if isinstance(value, DALIDataType):
        return DTYPES.get(value)
    if is_numpy_type(value):
        return DTYPES.get(DATA_TYPES.get(np.dtype(value), DALIDataType.NO_TYPE))
    if isinstance(value, str) or type(value).__module__ == "torch":
        return _BY_NAME.get(str(value).removeprefix("torch."))
    return None


@hiding_frames
def dtype(value: Any, /) -> DType:
    """The type for a name such as "f32" or "float32", a `DALIDataType`, or NumPy's or PyTorch's."""
    if (found := find(value)) is None:
        raise ArgumentTypeError(
            f"{value!r} is not a type that a tensor can have.",
            f"Use one of {', '.join(f'ndd.{each}' for each in NUMPY_TYPES.values())}.",
        )
    return found


@hiding_frames
def type_id(dtype: Any) -> DALIDataType:
    """The `DALIDataType` of anything that `dtype` takes."""
    return DType.from_fw_type(dtype).type_id
