"""Convolutions, medians and morphology."""

from typing import ClassVar

import numpy as np

from headrace._batch import Batch, Workspace
from headrace._enums import DALIDataType
from headrace._graph import values
from headrace._graph.arguments import Maybe, Option, PerSampleList, require
from headrace._graph.operator import Operator, Step, operator
from headrace._operators.grids import (
    BORDERS,
    anchors_in,
    expect_spatial,
    for_each_axis,
    spatial_axes_of,
)
from headrace._operators.layouts import refuse_encoded
from headrace._primitives.convolve import Reduction, correlate, rank_filter
from headrace._primitives.grid import Border
from headrace.errors import ArgumentError, ArgumentTypeError

_MOST_MEDIAN_WINDOW = 255
_MOST_MASK = 4095
# From this area on, a pass over rows and one over columns are faster than one over boxes.
_SEPARATED_AREA = 25


class _Convolution(Operator):
    dtype = Maybe(values.data_type(), "The output's type, if it is not the input's.")

    def output_type(self, data: Batch) -> DALIDataType:
        refuse_encoded(data.ndim, data.dtype)
        if data.dtype == DALIDataType.BOOL:
            raise ArgumentTypeError(
                "The input is bool, which cannot be weighted with float32.",
                "Add fn.cast(..., dtype=types.FLOAT) or fn.cast(..., dtype=types.UINT8) before it.",
            )
        return data.dtype if self.dtype is None else self.dtype


@operator("filter")
class Filter(_Convolution):
    """Correlates signals, images or volumes with each sample's weights, which are not flipped.

    `filter` has an axis for each axis of `data` but frames and channels. `fill_value` has a number
    for each sample, for a constant border.
    """

    inputs = ("data", "filter")
    optional_inputs = ("fill_value",)
    by_frame = True

    anchor = PerSampleList(
        int, [-1], "The weight that lies on the element. -1 is the middle.", per_frame=True
    )
    border = Option(values.one_of(*BORDERS), "reflect_101", "What lies outside the input.")
    mode = Option(
        values.one_of("same", "valid"),
        "same",
        "'valid' gives only the places where all weights lie inside.",
    )

    def run(self, workspace: Workspace, step: Step, *inputs: Batch) -> list[Batch]:
        data, weights, *rest = inputs
        dtype, axes = self.output_type(data), spatial_axes_of(data)
        if weights.ndim != axes.rank or axes.rank > 3:
            raise ArgumentError(
                f"`filter` is {weights.ndim}-D, and `data` has {axes.rank} spatial axes in its "
                "layout "
                f"{data.layout!r}. They must be equally many, and at most 3.",
                None if data.layout else 'Mark the channels, as in fn.reshape(..., layout="HWC").',
            )
        require(
            (weights.counts > 0) & (weights.counts < 2**31),
            "filter.shape",
            weights.shapes,
            "of 1 to 2^31 - 1 weights",
        )
        fills = rest[0] if rest else None
        if fills is not None:
            require(fills.counts == 1, "fill_value.shape", fills.shapes, "[] or [1]")
        if self.mode == "valid":
            fits = weights.shapes <= data.shapes[:, axes.span]
            require(fits, "filter.shape", weights.shapes, "within the sample's, in 'valid' mode")
        anchors = anchors_in(weights.shapes, self.anchor) if self.mode == "same" else None
        return [
            correlate(workspace, data, axes, weights, anchors, BORDERS[self.border], fills, dtype)
        ]


@operator("experimental.median_blur")
class MedianBlur(Operator):
    """Gives the median of the window around each element of an image. The edge repeats."""

    window_size = PerSampleList(int, [3, 3], "The (width, height), which are odd.")

    def run(self, workspace: Workspace, step: Step, *inputs: Batch) -> list[Batch]:
        images, axes = expect_spatial(inputs[0])
        sizes = for_each_axis("window_size", self.window_size, 2)
        is_valid = (sizes % 2 == 1) & (sizes > 0) & (sizes <= _MOST_MEDIAN_WINDOW)
        require(is_valid, "window_size", sizes, f"odd, from 1 to {_MOST_MEDIAN_WINDOW}")
        sizes = sizes[:, ::-1]
        return [
            rank_filter(workspace, images, axes, Reduction.MEDIAN, sizes, sizes // 2, Border.CLAMP)
        ]


class _Morphology(Operator):
    reduction: ClassVar[Reduction]

    mask_size = PerSampleList(int, [3, 3], "The box's (width, height).", per_frame=True)
    anchor = PerSampleList(
        int,
        [-1, -1],
        "The (x, y) in the box that lies on the element. -1 is the middle.",
        per_frame=True,
    )
    border_mode = Option(
        values.one_of(*BORDERS),
        "constant",
        "What lies outside the input. 'constant' leaves it out.",
    )
    iterations = Option(values.bounded(1, _MOST_MASK), 1, "How often the box is applied.")

    def run(self, workspace: Workspace, step: Step, *inputs: Batch) -> list[Batch]:
        images, axes = expect_spatial(inputs[0])
        given = for_each_axis("mask_size", self.mask_size, 2)
        most = (_MOST_MASK - 1) // self.iterations + 1
        require((given > 0) & (given <= most), "mask_size", given, f"from 1 to {most}")
        reach = (given - 1)[:, ::-1] * self.iterations
        anchors = anchors_in(given, self.anchor)[:, ::-1] * self.iterations
        is_large = (reach + 1).prod(axis=1).max() >= _SEPARATED_AREA
        for used in np.eye(2, dtype=np.int64) if is_large else np.ones((1, 2), np.int64):
            images = rank_filter(
                workspace,
                images,
                axes,
                self.reduction,
                reach * used + 1,
                anchors * used,
                BORDERS[self.border_mode],
            )
        return [images]


@operator("experimental.dilate")
class Dilate(_Morphology):
    """Gives the largest value in the box around each element of an image."""

    reduction = Reduction.MAXIMUM


@operator("experimental.erode")
class Erode(_Morphology):
    """Gives the smallest value in the box around each element of an image."""

    reduction = Reduction.MINIMUM
