"""The layouts and arguments that warps and filters take."""

import re

import numpy as np

from headrace._batch import Array, Batch, Workspace
from headrace._graph.arguments import require
from headrace._native import Memory
from headrace._operators.axes import for_each_axis
from headrace._operators.layouts import NAME_THE_AXES, refuse_encoded
from headrace._primitives.grid import SpatialAxes
from headrace._primitives.strided import Border
from headrace.errors import ArgumentError, _OutOfRangeError

BORDERS = {
    "constant": Border.FILL,
    "clamp": Border.EDGE,
    "replicate": Border.EDGE,
    "reflect": Border.REFLECT,
    "reflect_1001": Border.REFLECT,
    "reflect_101": Border.REFLECT_101,
    "wrap": Border.WRAP,
}


def spatial_axes_of(data: Batch) -> SpatialAxes:
    """All axes but frames and channels."""
    if not (parts := re.fullmatch("([FC]*)([^FC]+)C?", data.layout or "*" * data.ndim)):
        raise ArgumentError(
            f"The input is {data.ndim}-D with the layout {data.layout!r}, but the operator needs "
            "spatial axes, with frames before them and channels before or after them.",
            NAME_THE_AXES,
        )
    return SpatialAxes(len(parts[1]), len(parts[2]))


def expect_spatial(
    data: Batch, ranks: tuple[int, ...] = (2,), is_volume: bool = False
) -> tuple[Batch, SpatialAxes]:
    """Gives images or volumes, which get the usual layout if they have none."""
    refuse_encoded(data.ndim, data.dtype)
    if not data.layout.strip("*"):
        usual = {2: "HW", 3: "HWC", 4: "DHWC" if is_volume else "FHWC", 5: "FDHWC"}
        data = data.with_layout(usual.get(data.ndim, ""))
    axes = spatial_axes_of(data)
    if axes.rank not in ranks:
        raise ArgumentError(
            f"The operator needs {' or '.join(map(str, ranks))} spatial axes, but the input is "
            f"{data.ndim}-D with the layout {data.layout!r}.",
            NAME_THE_AXES,
        )
    return data, axes


def anchors_in(sizes: Array, anchors: Array) -> Array:
    """-1 stands for the middle."""
    anchors = for_each_axis("anchor", anchors, sizes.shape[1])
    is_middle = anchors == -1
    if (outside := ~is_middle & ((anchors < 0) | (anchors >= sizes))).any():
        sample, axis = np.argwhere(outside)[0].tolist()
        anchors, sizes = np.broadcast_arrays(anchors, sizes)
        raise _OutOfRangeError(
            f"`anchor` must be -1 or within the window, but is {anchors[sample, axis]} on axis "
            f"{axis}, whose size is {sizes[sample, axis]}.",
            "Correct `anchor`, or leave it out for the middle.",
            sample=sample,
        )
    return np.where(is_middle, sizes // 2, anchors)


def rows_of(name: str, batch: Batch) -> Array:
    """A host batch's samples, flattened. They must be of one size."""
    if batch.first_odd_sample() is not None:
        require(
            batch.counts == batch.counts[0],
            f"{name}.shape",
            batch.shapes,
            "the same for all samples",
        )
    return batch.flat().reshape(len(batch), int(batch.shapes[0].prod()))


def matrices_of(name: str, batch: Batch, rows: int, columns: int) -> Array:
    """Each sample is a matrix, or its rows one after another."""
    expected = (rows, columns) if batch.ndim == 2 else (rows * columns,)
    fits = batch.shapes == expected if batch.ndim in (1, 2) else np.zeros(len(batch), bool)
    require(fits, f"{name}.shape", batch.shapes, f"[{rows}, {columns}] or [{rows * columns}]")
    return batch.flat().reshape(-1, rows, columns).astype(np.float32, copy=False)


def homogeneous(matrices: Array) -> Array:
    """Makes affine matrices square, in double precision."""
    samples, rows, columns = matrices.shape
    square = np.zeros((samples, columns, columns))
    square[:, -1, -1], square[:, :rows] = 1, matrices
    return square


def on_host(workspace: Workspace, batch: Batch) -> Batch:
    return workspace.at(Memory.HOST).bring(batch)
