"""Keys and counter-based draws. Nothing here has state."""

import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace import _native

_MASK = (1 << 64) - 1


def fresh_seed() -> int:
    return int.from_bytes(os.urandom(8)) >> 1


def derive(key: int, *path: int) -> int:
    """A key that is independent of `key`'s own draws and of every other path's."""
    for step in path:
        words = _native.philox(key & _MASK, _MASK, step & _MASK)
        key = words[0] << 32 | words[1]
    return key


def permute(key: int, size: int, indices: NDArray[Any]) -> NDArray[np.int64]:
    """Maps indices through the permutation of range(size) that `key` selects."""
    result = np.array(indices, np.int64)
    _native.permute(key, size, result)
    return result
