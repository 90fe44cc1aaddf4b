"""Filters over the neighbourhood of each element.

Sizes and anchors are int64 [sample, spatial axis]. An anchor is the tap that lies on the element.
"""

from collections.abc import Callable

import numpy as np

from headrace import _native
from headrace._base.enums import DALIDataType
from headrace._device.batch import Array, Batch
from headrace._device.workspace import Workspace
from headrace._primitives.conversion import cast
from headrace._primitives.grid import SpatialAxes, kernel_types, sum_type
from headrace._primitives.strided import Border

Reduction = _native.BoxReduction


def correlate(
    workspace: Workspace,
    data: Batch,
    axes: SpatialAxes,
    weights: Batch,
    anchors: Array | None,
    border: Border,
    fills: Batch | None,
    dtype: DALIDataType,
) -> Batch:
    """Without anchors, it gives only the places where all weights lie inside the sample."""
    read, written = kernel_types(data.dtype, dtype)
    source, weights = cast(workspace, data, read), cast(workspace, weights, sum_type(read))
    if fills is not None:
        fills = cast(workspace, cast(workspace, fills, data.dtype), read)
    shapes = data.shapes
    if anchors is None:
        shapes, anchors = shapes.copy(), np.zeros_like(weights.shapes)
        shapes[:, axes.span] -= weights.shapes - 1
    target = workspace.allocate(shapes, written, data.layout, data.origins)
    _native.apply_box_filters(
        workspace.lane,
        workspace.on_gpu,
        source,
        target,
        axes,
        weights.shapes,
        np.ascontiguousarray(anchors),
        Reduction.SUM,
        border,
        weights,
        fills,
    )
    return cast(workspace, target, dtype)


def convolve_separably(
    workspace: Workspace,
    data: Batch,
    axes: SpatialAxes,
    dtype: DALIDataType,
    native: Callable[..., None],
    *settings: Array | bool,
) -> Batch:
    """`native` is the extension's function that makes its windows from the settings."""
    read, written = kernel_types(data.dtype, dtype)
    source = cast(workspace, data, read)
    target = workspace.allocate(data.shapes, written, data.layout, data.origins)
    native(workspace.lane, workspace.on_gpu, source, target, axes, *settings)
    return cast(workspace, target, dtype)


def rank_filter(
    workspace: Workspace,
    data: Batch,
    axes: SpatialAxes,
    reduction: Reduction,
    sizes: Array,
    anchors: Array,
    border: Border,
) -> Batch:
    """Picks one value of each box, exactly. An extreme leaves a constant border out."""
    target = workspace.allocate_like(data)
    _native.apply_box_filters(
        workspace.lane,
        workspace.on_gpu,
        data,
        target,
        axes,
        np.ascontiguousarray(sizes),
        np.ascontiguousarray(anchors),
        reduction,
        border,
        None,
        None,
    )
    return target
