"""Keys and counter-based draws, and what keeps their copies in worker processes apart."""

import os
import sys
import weakref
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from headrace import _native

_MASK = (1 << 64) - 1


class Stream:
    """The base of eager mode's generator, for the layers that cannot import it."""

    seed: int
    state: str


streams: weakref.WeakSet[Stream] = weakref.WeakSet()


class LoaderWorker(NamedTuple):
    # It is new for each epoch's workers, and follows from PyTorch's seed.
    shared_seed: int
    number: int


def loader_worker() -> LoaderWorker | None:
    """This process, if it is a worker of PyTorch's DataLoader."""
    find = getattr(sys.modules.get("torch.utils.data"), "get_worker_info", None)
    return LoaderWorker(info.seed - info.id, info.id) if find and (info := find()) else None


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
    given = np.asarray(indices, np.int64, "C")
    _native.permute(key, size, given, result := np.empty_like(given))
    return result
