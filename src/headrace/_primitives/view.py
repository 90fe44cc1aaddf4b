"""A batch that has not been computed yet."""

from collections.abc import Mapping, Sequence

import numpy as np

from headrace import _native
from headrace._batch import Array, Batch, Workspace
from headrace._enums import DALIDataType
from headrace._primitives.decode import EncodedImages
from headrace._primitives.planes import AxisMap, Filtering, make_planes, packed_strides
from headrace._primitives.recipe import Recipe, ValueStep


class View:
    """A source, and the primitives applied to it so far. `compute` runs them in one pass.

    Operators see the shape, type and layout that their input would have had. The planner sees to it
    that the primitives come in an order that `fit_one_pass` accepts.
    """

    def __init__(
        self,
        workspace: Workspace,
        source: Batch | EncodedImages,
        strides: Sequence[Array] | None = None,
    ) -> None:
        self._workspace = workspace
        self._start(source, strides)

    def _start(self, source: Batch | EncodedImages, strides: Sequence[Array] | None = None) -> None:
        self._source = source
        if isinstance(source, Batch):
            sizes, dtype, self.layout = list(source.shapes.T), source.dtype, source.layout
            self.origins, self.samples = source.origins, len(source)
        else:
            sizes, dtype = [source.height, source.width, source.channels], source.options.dtype
            self.layout, self.origins, self.samples = "HWC", source.files.origins, len(source.files)
        self._axes = list(map(AxisMap, sizes, strides or packed_strides(sizes)))
        self._recipe = Recipe(dtype)
        self._is_cropped = False
        # Flipped, padded, transposed or strided: not the source's rows in the source's order.
        self._is_rearranged = strides is not None

    @property
    def dtype(self) -> DALIDataType:
        return self._recipe.target_type

    @property
    def ndim(self) -> int:
        return len(self._axes)

    def _axis(self, name: str) -> AxisMap:
        return self._axes[self.layout.index(name)]

    def size(self, axis: str) -> Array:
        """Each sample's extent along a named axis; 1 if the layout lacks it."""
        return self._axis(axis).size if axis in self.layout else np.ones(self.samples, np.int64)

    def crop(self, axis: str, start: Array, size: Array) -> None:
        """The window must lie inside, unless `pad` has been called."""
        self._axis(axis).crop(start, size)
        self._is_cropped = True

    def pad(self, fill: Array) -> None:
        """Sets what later crops give outside the sample: one value, or one for each channel."""
        self._recipe.fill = fill
        self._is_rearranged = True

    def flip(self, axis: str, flags: Array) -> None:
        if flags.any():
            self._axis(axis).flip(flags)
            self._is_rearranged = True

    def transpose(self, layout: str) -> None:
        if layout != self.layout:
            self._axes, self.layout = [self._axis(name) for name in layout], layout
            self._is_rearranged = True

    def cast(self, dtype: DALIDataType) -> None:
        if dtype != self.dtype:
            self._recipe.steps.append(ValueStep(dtype))

    def normalize(self, scale: Array, offset: Array, dtype: DALIDataType) -> None:
        self._recipe.steps.append(ValueStep(dtype, scale, offset))

    def resample(self, filterings: Mapping[str, Filtering], dtype: DALIDataType) -> None:
        """Resamples H and W, and D if it is given."""
        if "D" in filterings:
            # The kernel is 2-D, so depth takes a pass of its own.
            self._axis("D").resample(filterings["D"])
            self._recipe.resampled_type = DALIDataType.FLOAT
            self._start(self._run(self._plane_axes("DWC")))
        for name in "HW":
            self._axis(name).resample(filterings[name])
        self._recipe.resampled_type = dtype

    def compute(self) -> Batch:
        source, recipe = self._source, self._recipe
        moves_values = self._is_cropped or self._is_rearranged or recipe.resampled_type is not None
        if isinstance(source, Batch) and not moves_values:
            if not recipe.steps:
                return source.with_layout(self.layout)
            if all(step.scale is None for step in recipe.steps):
                flat = AxisMap(source.counts, np.ones_like(source.counts))
                return self._run((self._unit_axis(), flat, self._unit_axis()), [flat])
        if "H" in self.layout and "W" in self.layout:
            return self._run(self._plane_axes("HWC"))
        y, x = [self._unit_axis(), self._unit_axis(), *self._axes][-2:]
        return self._run((y, x, self._unit_axis()))

    def _unit_axis(self) -> AxisMap:
        return AxisMap(*np.ones((2, self.samples), np.int64))

    def _plane_axes(self, names: str) -> tuple[AxisMap, AxisMap, AxisMap]:
        y, x, channel = (self._axis(n) if n in self.layout else self._unit_axis() for n in names)
        return y, x, channel

    def _run(
        self, plane_axes: tuple[AxisMap, AxisMap, AxisMap], axes: list[AxisMap] | None = None
    ) -> Batch:
        workspace, source, recipe = self._workspace, self._source, self._recipe
        shapes = np.empty((self.samples, self.ndim), np.int64)
        for extents, axis in zip(shapes.T, self._axes, strict=True):
            extents[:] = axis.size
        target = workspace.allocate(shapes, self.dtype, self.layout, self.origins)
        y, x, channel = plane_axes
        record, _tables = recipe.pack(self.samples, int(channel.size.max()))
        if isinstance(source, Batch):
            planes = make_planes(
                axes or self._axes, plane_axes, source.addresses, source.itemsize, target
            )
            _native.transform(workspace.lane, workspace.on_gpu, planes, record)
        else:
            planes = make_planes(self._axes, plane_axes, np.zeros_like(y.size), 0, target)
            only_crops = not (self._is_rearranged or recipe.steps or y.filtering)
            source.decode(workspace, y.window_start, x.window_start, planes, record, only_crops)
        return target
