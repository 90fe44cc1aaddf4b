"""Histogram equalisation of uint8 images, with a histogram for each channel."""

import numpy as np

from headrace import _native
from headrace._batch import Batch, Workspace
from headrace._enums import DALIDataType

LEVELS = 256


def levelling_tables(workspace: Workspace, images: Batch) -> Batch:
    """[channel, level] for each HW, HWC or CHW image."""
    shapes = np.full((len(images), 2), LEVELS, np.int64)
    shapes[:, 0] = images.shapes[:, images.layout.index("C")] if images.ndim == 3 else 1
    tables = workspace.allocate(shapes, DALIDataType.UINT8)
    _native.level_histograms(
        workspace.lane,
        workspace.on_gpu,
        images.address,
        images.shapes,
        images.layout == "CHW",
        tables.address,
        *(False, 1, 1, 0, 0.0),
    )
    return tables


def level_by_tiles(
    workspace: Workspace, images: Batch, tiles: tuple[int, int], bins: int, clip_limit: float
) -> Batch:
    """CLAHE of HW or HWC images. `tiles` counts rows and columns; `bins` is a power of two."""
    target = workspace.allocate(images.shapes, images.dtype, images.layout, images.origins)
    _native.level_histograms(
        workspace.lane,
        workspace.on_gpu,
        images.address,
        images.shapes,
        False,
        target.address,
        True,
        *tiles,
        (LEVELS // bins).bit_length() - 1,
        clip_limit,
    )
    return target
