"""Histogram equalisation of uint8 images, with a histogram for each channel."""

from typing import NamedTuple

from headrace import _native
from headrace._device.batch import Batch
from headrace._device.workspace import Workspace

LEVELS = _native.LEVELS


class Tiling(NamedTuple):
    """What makes it CLAHE."""

    rows: int
    columns: int
    bins: int  # a power of two
    clip_limit: float


def equalize(workspace: Workspace, images: Batch, tiling: Tiling | None = None) -> Batch:
    """The layout is HW or HWC, or without a tiling also CHW."""
    rows, columns, bins, clip_limit = tiling or Tiling(1, 1, LEVELS, 0.0)
    target = workspace.allocate_like(images)
    _native.level_histograms(
        workspace.lane,
        workspace.on_gpu,
        images,
        target,
        images.layout == "CHW",
        tiling is not None,
        rows,
        columns,
        (LEVELS // bins).bit_length() - 1,
        clip_limit,
    )
    return target
