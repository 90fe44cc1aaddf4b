"""Random tensors and crop windows. Sample i of a batch draws at stream position `first + i`."""

import enum

import numpy as np

from headrace import _native
from headrace._batch import Array, Batch, Workspace


class Distribution(enum.IntEnum):
    """As in random.cuh, which also says what `a` and `b` mean for each."""

    UNIFORM = 0
    NORMAL = 1
    BERNOULLI = 2
    CHOICE = 3


def fill_random(
    workspace: Workspace,
    target: Batch,
    key: int,
    first: int,
    distribution: Distribution,
    a: Array,
    b: Array,
    choices: Array | None = None,
) -> None:
    draws = np.empty(len(target), _native.DRAW)
    draws["target"], draws["count"], draws["a"], draws["b"] = target.addresses, target.counts, a, b
    table = np.array(() if choices is None else choices, np.float64)
    _native.fill_random(
        workspace.lane, workspace.on_gpu, key, first, distribution, target.dtype, draws, table
    )


def random_crops(
    key: int,
    first: int,
    heights: Array,
    widths: Array,
    area: tuple[float, float],
    aspect_ratio: tuple[float, float],
    attempts: int,
) -> Array:
    """Four rows: top, left, height and width."""
    windows = np.empty((4, len(heights)), np.int64)
    _native.random_crops(
        key, first, area, aspect_ratio, attempts, heights.copy(), widths.copy(), windows
    )
    return windows
