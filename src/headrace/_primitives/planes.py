"""Turns per-axis maps into the 2-D planes that the fused kernel runs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from headrace import _native
from headrace._batch import Array, Batch
from headrace.errors import ArgumentError

# The kernels count a plane's pixels in 32 bits.
_MOST_PIXELS = 2**31 - 1


@dataclass(frozen=True)
class Filtering:
    """Resampled pixel i is centred on origin + (i + 0.5) * step, in source pixels."""

    size: Array
    origin: Array
    step: Array
    filter: Array
    stretch: Array  # the filter's width, relative to its natural one


class AxisMap:
    """How each sample's output indices along one axis draw on the source."""

    def __init__(self, size: Array, stride: Array) -> None:
        zeros = np.zeros_like(size)
        self.stride = stride  # of the source, in elements
        self.window_start, self.window_size = zeros, size  # what the filter sees of the source
        self.filtering: Filtering | None = None
        self.first, self.size = zeros, size  # what the output takes of the filter's result
        self.valid_begin, self.valid_end = zeros, size  # the rest is padding
        self.flipped: Array | None = None

    def crop(self, start: Array, size: Array) -> None:
        """The window may reach outside, which pads."""
        if self.flipped is not None:
            start = np.where(self.flipped, self.size - start - size, start)
        self.first, self.size = self.first + start, size
        self.valid_begin = np.minimum(np.maximum(self.valid_begin - start, 0), size)
        self.valid_end = np.minimum(np.maximum(self.valid_end - start, 0), size)

    def flip(self, flags: Array) -> None:
        self.flipped = flags if self.flipped is None else self.flipped ^ flags

    def resample(self, filtering: Filtering) -> None:
        self.window_start, self.window_size = self.first, self.size
        self.filtering = filtering
        self.first = self.valid_begin
        self.size = self.valid_end = filtering.size

    def describe(self, record: Array) -> None:
        record["source_size"], record["first"], record["size"] = (
            self.window_size,
            self.first,
            self.size,
        )
        record["valid_begin"], record["valid_end"] = self.valid_begin, self.valid_end
        if filtering := self.filtering:
            record["origin"], record["step"] = filtering.origin, filtering.step
            record["filter"], record["stretch"] = filtering.filter, filtering.stretch
        else:
            record["step"] = 1


def packed_strides(sizes: Sequence[Array]) -> list[Array]:
    strides = [np.ones_like(size) for size in sizes[:1]]
    for size in sizes[:0:-1]:
        strides.insert(0, strides[0] * size)
    return strides


def make_planes(
    axes: Sequence[AxisMap],
    plane_axes: tuple[AxisMap, AxisMap, AxisMap],
    sources: Array,
    source_itemsize: int,
    target: Batch,
) -> Array:
    """`axes` are in the target's order. Each index along those outside the plane is a plane."""
    y, x, channel = plane_axes
    extents = np.maximum(y.size * 1.0 * x.size, np.maximum(y.window_size, x.window_size))
    if extents.max() > _MOST_PIXELS:
        raise ArgumentError(
            f"A plane may have at most {_MOST_PIXELS:,} elements.", sample=int(extents.argmax())
        )

    planes = np.zeros(len(target), _native.PLANE)
    planes["sample"] = np.arange(len(target))
    planes["channels"], planes["target_channels"] = channel.valid_end, channel.size
    y.describe(planes["y"])
    x.describe(planes["x"])

    targets = target.addresses
    outer = []
    for axis, stride in zip(axes, packed_strides([axis.size for axis in axes]), strict=True):
        sources = sources + axis.window_start * axis.stride * source_itemsize
        if axis.flipped is not None:
            targets = targets + axis.flipped * (axis.size - 1) * stride * target.itemsize
            stride = np.where(axis.flipped, -stride, stride)
        if axis in plane_axes:
            planes["source_stride"][:, plane_axes.index(axis)] = axis.stride
            planes["target_stride"][:, plane_axes.index(axis)] = stride
        else:
            outer.append((axis, stride))

    for axis, stride in outer:
        counts = axis.size[planes["sample"]]
        planes, sources, targets = (np.repeat(a, counts) for a in (planes, sources, targets))
        sample = planes["sample"]
        index = np.arange(len(planes)) - np.repeat(counts.cumsum() - counts, counts)
        sources += (axis.first[sample] + index) * axis.stride[sample] * source_itemsize
        targets += index * stride[sample] * target.itemsize
        padding = (index < axis.valid_begin[sample]) | (index >= axis.valid_end[sample])
        planes["y"]["valid_begin"][padding] = planes["y"]["valid_end"][padding] = 0
    planes["source"], planes["target"] = sources, targets
    return planes
