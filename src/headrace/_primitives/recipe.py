"""What the fused kernel does to values."""

from dataclasses import dataclass, field

import numpy as np

from headrace import _native
from headrace._batch import Array
from headrace._enums import NUMPY_TYPES, DALIDataType


@dataclass(frozen=True)
class ValueStep:
    """Rounds to `dtype`, after `x * scale + offset` if those are given, as [sample, channel]."""

    dtype: DALIDataType
    scale: Array | None = None
    offset: Array | None = None


def saturate(values: Array, dtype: DALIDataType) -> Array:
    """Converts a few numbers as the kernels would."""
    numpy_type = NUMPY_TYPES[dtype]
    if numpy_type.kind == "b":
        return ~(np.abs(values) < 0.5)
    if numpy_type.kind == "f":
        with np.errstate(over="ignore"):
            return values.astype(numpy_type)
    limits = np.iinfo(numpy_type)
    rounded = np.nan_to_num(values + np.copysign(0.5, values, dtype=np.float64))
    return np.array([min(max(int(value), limits.min), limits.max) for value in rounded], numpy_type)


@dataclass
class Recipe:
    source_type: DALIDataType
    resampled_type: DALIDataType | None = None
    steps: list[ValueStep] = field(default_factory=list)
    fill: Array | None = None  # one value, or one for each channel

    @property
    def first_type(self) -> DALIDataType:
        return self.source_type if self.resampled_type is None else self.resampled_type

    @property
    def target_type(self) -> DALIDataType:
        return self.steps[-1].dtype if self.steps else self.first_type

    def pack(self, samples: int, channels: int) -> tuple[Array, object]:
        """The native record, and the tables that it points to."""
        coefficients = np.zeros((samples, len(self.steps), 2, channels), np.float32)
        types, affine = [self.first_type] * (_native.MAX_STEPS + 1), [False] * _native.MAX_STEPS
        for index, step in enumerate(self.steps):
            types[index + 1], affine[index] = step.dtype, step.scale is not None
            for row, values in enumerate((step.scale, step.offset)):
                if values is not None:
                    coefficients[
                        :, index, row, : values.shape[1] if values.shape[1] > 1 else None
                    ] = values
        fill = np.zeros(channels, NUMPY_TYPES[self.target_type])
        if self.fill is not None:
            fill[: len(self.fill) if len(self.fill) > 1 else None] = saturate(
                self.fill, self.target_type
            )
        resample = self.resampled_type is not None
        fields = (
            coefficients.ctypes.data,
            fill.ctypes.data,
            channels,
            self.source_type,
            resample,
            len(self.steps),
            types,
            affine,
        )
        return np.array([fields], _native.RECIPE), (coefficients, fill)
