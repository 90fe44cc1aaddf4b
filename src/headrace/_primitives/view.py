"""A batch that has not been computed yet."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from headrace import _native
from headrace._batch import Array, Batch, Workspace
from headrace._enums import DALIDataType
from headrace._primitives.decode import EncodedImages

_NO_AXIS = -1


@dataclass(frozen=True)
class Filters:
    """Each sample's DALIInterpType for an axis that shrinks, and for one that does not."""

    shrinking: Array
    enlarging: Array
    antialias: bool


class View:
    """A source, and the primitives applied to it so far. `compute` runs them in one pass.

    Operators see the shape, type and layout that their input would have had. The planner sees to it
    that the primitives come in an order that `fit_one_pass` accepts. Array arguments are
    contiguous, have a row for each sample, and are int64 unless a method says otherwise.
    """

    def __init__(
        self, workspace: Workspace, source: Batch | EncodedImages, strides: Sequence[int] = ()
    ) -> None:
        self._workspace = workspace
        self._start(source, strides)

    def _start(self, source: Batch | EncodedImages, strides: Sequence[int] = ()) -> None:
        self._source = source
        self.dtype, self.layout, self.origins = source.dtype, source.layout, source.origins
        self.samples, self.ndim = source.shapes.shape
        self._geometry = _native.Geometry(source.shapes, strides)
        self._steps = _native.ValueSteps(source.dtype)
        self._is_cropped = self._is_cast = False
        # Anything more than crops and casts.
        self._is_transformed = bool(strides)

    def size(self, axis: str) -> Array:
        """Each sample's extent along a named axis."""
        sizes = np.empty(self.samples, np.int64)
        self._geometry.sizes(self.layout.index(axis), sizes)
        return sizes

    def first_unlike(self, axis: str, extent: int) -> int | None:
        """The first sample with another extent."""
        sample = self._geometry.first_unlike(self.layout.index(axis), extent)
        return None if sample < 0 else sample

    def first_outside(self, axis: str, start: Array, size: Array) -> int | None:
        """The first sample that a window reaches out of."""
        sample = self._geometry.first_outside(self.layout.index(axis), start, size)
        return None if sample < 0 else sample

    def crop(self, axis: str, start: Array, size: Array) -> None:
        """The window must lie inside, unless `pad` has been called."""
        self._geometry.crop(self.layout.index(axis), start, size)
        self._is_cropped = True

    def pad(self, fill: Sequence[float]) -> None:
        """Sets what later crops give outside the sample: one value, or one for each channel."""
        self._steps.set_fill(fill)
        self._is_transformed = True

    def flip(self, axis: str, flags: Array) -> None:
        self._is_transformed |= self._geometry.flip(self.layout.index(axis), flags)

    def transpose(self, layout: str) -> None:
        if layout != self.layout:
            self._geometry.transpose([self.layout.index(axis) for axis in layout])
            self.layout, self._is_transformed = layout, True

    def cast(self, dtype: DALIDataType) -> None:
        if dtype != self.dtype:
            self._steps.cast(dtype)
            self.dtype, self._is_cast = dtype, True

    def normalize(self, scale: Array, offset: Array, dtype: DALIDataType) -> None:
        """`x * scale + offset`. A row is float32, with one value or one for each channel."""
        self._steps.normalize(dtype, scale, offset)
        self.dtype, self._is_transformed = dtype, True

    def resample(self, axes: str, stretches: Array, filters: Filters, dtype: DALIDataType) -> None:
        """Resamples HW or DHW. `stretches` is float64 [sample, axis, (start, length, size)]."""
        for column, axis in enumerate(axes):
            self._geometry.resample(
                self.layout.index(axis),
                stretches,
                column,
                filters.shrinking,
                filters.enlarging,
                filters.antialias,
            )
            if axis == "D":
                # The kernel is 2-D, so depth takes a pass of its own.
                self.dtype = DALIDataType.FLOAT
                self._steps.resample_to(self.dtype)
                self._start(self._run(self._geometry, self._plane_axes("DWC")))
        self._steps.resample_to(dtype)
        self.dtype, self._is_transformed = dtype, True

    def compute(self) -> Batch:
        source = self._source
        if isinstance(source, Batch) and not (self._is_cropped or self._is_transformed):
            if not self._is_cast:
                return source.with_layout(self.layout)
            return self._run(_native.Geometry(source.counts[:, None], ()), (_NO_AXIS, 0, _NO_AXIS))
        if self.layout:
            return self._run(self._geometry, self._plane_axes("HWC"))
        return self._run(self._geometry, (max(self.ndim - 2, _NO_AXIS), self.ndim - 1, _NO_AXIS))

    def _plane_axes(self, names: str) -> Sequence[int]:
        return [self.layout.find(name) for name in names]

    def _run(self, geometry: _native.Geometry, plane_axes: Sequence[int]) -> Batch:
        workspace, source = self._workspace, self._source
        shapes = np.empty((self.samples, self.ndim), np.int64)
        self._geometry.shapes(shapes)
        target = workspace.allocate(shapes, self.dtype, self.layout, self.origins)
        if isinstance(source, Batch):
            _native.transform(
                workspace.lane,
                workspace.on_gpu,
                geometry,
                plane_axes,
                self._steps,
                source.address,
                target.address,
            )
        else:
            only_crops = not (self._is_transformed or self._is_cast)
            source.decode(workspace, geometry, plane_axes, self._steps, target, only_crops)
        return target
