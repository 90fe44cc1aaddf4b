"""Which sample of a data set comes at which position of a reader's stream."""

from dataclasses import dataclass

import numpy as np

from headrace import _rng
from headrace._batch import Array

_DRAW_RANGE = 2**52


def shard_start(size: int, shards: int, shard: int) -> int:
    return size * shard // shards


@dataclass(frozen=True, eq=False)
class SampleOrder:
    """A pure function of the position, so it needs no state and can start anywhere."""

    size: int
    shards: int
    first_shard: int
    stick_to_shard: bool
    # If given, every epoch is filled to this length with its last sample.
    padded_length: int | None = None
    # Orders the whole data set before it is cut into shards, so all ranks must agree on it.
    global_key: int | None = None
    reshuffle_globally: bool = False
    # Orders a shard, anew in each epoch.
    shard_key: int | None = None
    # The running sum of the weights. With it, each position is a draw of its own from `shard_key`.
    weight_sums: Array | None = None

    def _start(self, shard: int) -> int:
        return shard_start(self.size, self.shards, shard)

    def _locate(self, position: int) -> tuple[int, int]:
        """The epoch, and the offset in it."""
        if self.padded_length is not None:
            return divmod(position, self.padded_length)
        if self.stick_to_shard:
            return divmod(position, self._length(self.first_shard))
        # Rotating through the shards is walking round the whole data set.
        start = self._start(self.first_shard)
        shard = ((start + position + 1) * self.shards - 1) // self.size
        return shard - self.first_shard, start + position - self._start(shard)

    def _shard(self, epoch: int) -> int:
        return (self.first_shard + (0 if self.stick_to_shard else epoch)) % self.shards

    def _length(self, shard: int) -> int:
        return self._start(shard + 1) - self._start(shard)

    def replacement(self, position: int, attempt: int) -> int:
        """Another position in the same epoch, never in its padding.

        It does not depend on a seed, so that readers which run side by side stay aligned.
        """
        epoch, offset = self._locate(position)
        length = self._length(self._shard(epoch))
        # Walking on from a random start tries every sample before it tries one twice.
        return position - offset + (_rng.derive(0, position) + attempt) % length

    def first_epoch(self) -> Array:
        return self.indices(0, self._length(self.first_shard))

    def _arrange(self, epoch: int, offsets: Array) -> Array:
        shard = self._shard(epoch)
        if self.shard_key is not None:
            key = _rng.derive(self.shard_key, epoch, shard)
            offsets = _rng.permute(key, self._length(shard), offsets)
        offsets = offsets + self._start(shard)
        if self.global_key is None:
            return offsets
        key = _rng.derive(self.global_key, epoch if self.reshuffle_globally else 0)
        return _rng.permute(key, self.size, offsets)

    def _draw(self, epoch: int, offsets: Array, weight_sums: Array) -> Array:
        """From all samples, so that the shards' shares of the weight do not matter."""
        key = _rng.derive(self.shard_key or 0, epoch, self._shard(epoch))
        fractions = _rng.permute(key, _DRAW_RANGE, offsets) / _DRAW_RANGE
        return np.searchsorted(weight_sums, fractions * float(weight_sums[-1]), "right")

    def indices(self, position: int, count: int) -> Array:
        parts = []
        while count:
            epoch, offset = self._locate(position)
            length = self._length(self._shard(epoch))
            taken = min(count, (self.padded_length or length) - offset)
            part = np.arange(offset, offset + taken)
            if offset + taken > length:
                part = np.minimum(part, length - 1)
            if self.weight_sums is None:
                parts.append(self._arrange(epoch, part))
            else:
                parts.append(self._draw(epoch, part, self.weight_sums))
            position, count = position + taken, count - taken
        return np.concatenate(parts)
