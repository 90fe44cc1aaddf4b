"""Samples made of boxes of other samples and of plain colour, in one pass."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from headrace import _native
from headrace._device.batch import Array, Batch
from headrace._device.workspace import Workspace


class Regions(NamedTuple):
    """Each has a row for each region. Later regions cover earlier ones."""

    owners: Array  # the output samples, in order
    addresses: Array  # of the samples that are read
    source_shapes: Array
    source_anchors: Array
    anchors: Array
    extents: Array


def paste(
    workspace: Workspace, target: Batch, regions: Regions, background: Array | None = None
) -> None:
    """`background` has the target's type, and one element or one for each on the last axis."""
    _native.paste(
        workspace.lane,
        workspace.on_gpu,
        target,
        np.empty(0, np.uint8) if background is None else background.view(np.uint8),
        *(np.ascontiguousarray(rows, np.int64) for rows in regions),
    )


def erase(
    workspace: Workspace,
    source: Batch,
    axes: Sequence[int],
    anchors: Batch,
    sizes: Batch,
    fills: Array,
    *,
    relative_anchors: bool,
    relative_sizes: bool,
    centered: bool,
) -> Batch:
    """A sample of `anchors` and of `sizes` has a float32 for each of `axes` in each region.

    A sample's row of `fills` has the source's type, and one element or one for each channel.
    """
    target = workspace.allocate_like(source)
    _native.erase(
        workspace.lane,
        workspace.on_gpu,
        source,
        target,
        axes,
        anchors.flat(),
        sizes.flat(),
        anchors.counts,
        relative_anchors,
        relative_sizes,
        centered,
        fills.view(np.uint8),
        source.layout.index("C") if fills.shape[1] > 1 else -1,
    )
    return target
