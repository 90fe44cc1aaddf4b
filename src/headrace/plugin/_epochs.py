"""How many batches an iterator's epoch has, and how much of its last one counts."""

import enum
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

from headrace._enums import Suggesting
from headrace._operators.sample_order import shard_start
from headrace._operators.takeover import Takeover


class LastBatchPolicy(enum.Enum, metaclass=Suggesting):
    """What to do when an epoch does not end with a whole batch."""

    FILL = 0
    """Fill it, with padding or with samples of the next epoch."""
    DROP = 1
    """Leave it out."""
    PARTIAL = 2
    """Give a shorter batch."""


@dataclass(frozen=True)
class Epoch:
    batches: int  # that the user gets
    skipped: int  # that are then run and dropped, to bring the reader to its next epoch
    size: int  # as DALI's iterators report it


@dataclass
class Cursor:
    """Where an iterator stands. Its pipelines' checkpoints hold it."""

    # The iterator's arguments that decide what an epoch is.
    settings: dict[str, Any]
    epoch_number: int = 0
    batches_before: int = 0
    batch_index: int = 0
    # How many of the epoch's `skipped` batches have been run.
    skipped: int = 0
    ended: bool = False

    def state(self) -> dict[str, Any]:
        return asdict(self)

    def start_epoch(self) -> None:
        self.epoch_number += 1
        self.batches_before += self.batch_index
        self.batch_index, self.skipped, self.ended = 0, 0, False


def _ceil(a: int, b: int) -> int:
    return -(-a // b)


@dataclass(frozen=True)
class ReaderEpochs:
    """Epochs of a named reader. All ranks get as many batches, whichever shards they read."""

    metas: Sequence[Mapping[str, int]]  # one for each pipeline
    batch_size: int
    policy: LastBatchPolicy

    def _samples(self, first_shard: int, first_epoch: int, epochs: int) -> int:
        size, shards = self.metas[0]["epoch_size"], self.metas[0]["number_of_shards"]
        if self.metas[0]["stick_to_shard"]:
            return epochs * (
                shard_start(size, shards, first_shard + 1) - shard_start(size, shards, first_shard)
            )
        first = first_shard + first_epoch
        return shard_start(size, shards, first + epochs) - shard_start(size, shards, first)

    def epoch(self, number: int, batches_before: int) -> Epoch:
        meta, batch = self.metas[0], self.batch_size
        size, shards, padded = meta["epoch_size"], meta["number_of_shards"], meta["pad_last_batch"]
        smallest, largest = size // shards, _ceil(size, shards)
        if self.policy is LastBatchPolicy.DROP:
            return Epoch(
                smallest // batch,
                _ceil(largest if padded else smallest, batch) - smallest // batch,
                smallest,
            )
        batches = _ceil(largest, batch)
        if padded:
            return Epoch(batches, 0, largest)
        if self.policy is LastBatchPolicy.FILL:
            # What earlier epochs took from this one is not served again.
            due = max(self._samples(shard, 0, number + 1) for shard in range(shards))
            batches = max(_ceil(due, batch) - batches_before, 1)
        return Epoch(batches, 0, batches * batch)

    def shard_sizes(self, number: int) -> list[int]:
        """An epoch's samples for the reader that starts on each shard."""
        return [self._samples(s, number, 1) for s in range(self.metas[0]["number_of_shards"])]

    def borrowed(self, number: int, batches_before: int) -> list[int]:
        """Likewise, how many of them have filled the batches of earlier epochs."""
        meta = self.metas[0]
        borrows = self.policy is LastBatchPolicy.FILL and not meta["pad_last_batch"]
        return [
            max(batches_before * self.batch_size - self._samples(shard, 0, number), 0) * borrows
            for shard in range(meta["number_of_shards"])
        ]

    def real_samples(self, number: int, batch_index: int) -> list[int | None]:
        """For each pipeline, how many samples from this batch on belong to the epoch."""
        return [
            max(self._samples(meta["shard_id"], number, 1) - batch_index * self.batch_size, 0)
            for meta in self.metas
        ]


@dataclass(frozen=True)
class TakeoverEpochs(ReaderEpochs):
    """Epoch 0 is what another number of ranks left unread. The usual ones follow."""

    takeover: Takeover

    @cached_property
    def first(self) -> ReaderEpochs:
        rest = {"epoch_size": self.takeover.size, "pad_last_batch": True, "stick_to_shard": True}
        return ReaderEpochs([{**meta, **rest} for meta in self.metas], self.batch_size, self.policy)

    @cached_property
    def _usual(self) -> ReaderEpochs:
        shards = self.metas[0]["number_of_shards"]
        turns = 0 if self.metas[0]["stick_to_shard"] else self.takeover.epoch + 1
        metas = [{**meta, "shard_id": (meta["shard_id"] + turns) % shards} for meta in self.metas]
        return ReaderEpochs(metas, self.batch_size, self.policy)

    def _after_first(self, batches: int) -> int:
        first = self.first.epoch(0, 0)
        return batches - first.batches - first.skipped

    def epoch(self, number: int, batches_before: int) -> Epoch:
        if not number:
            return self.first.epoch(0, 0)
        return self._usual.epoch(number - 1, self._after_first(batches_before))

    def shard_sizes(self, number: int) -> list[int]:
        return (
            super().shard_sizes(number + self.takeover.epoch)
            if number
            else self.first.shard_sizes(0)
        )

    def borrowed(self, number: int, batches_before: int) -> list[int]:
        if not number:
            return self.first.borrowed(0, 0)
        return self._usual.borrowed(number - 1, self._after_first(batches_before))

    def real_samples(self, number: int, batch_index: int) -> list[int | None]:
        if not number:
            return self.first.real_samples(0, batch_index)
        return self._usual.real_samples(number - 1, batch_index)


@dataclass(frozen=True)
class CountedEpochs:
    """Epochs of a given number of samples, over all pipelines together."""

    size: int
    pipelines: int
    batch_size: int
    policy: LastBatchPolicy
    padded: bool

    def epoch(self, number: int, batches_before: int) -> Epoch:
        step = self.pipelines * self.batch_size
        if self.policy is LastBatchPolicy.DROP:
            return Epoch(self.size // step, int(self.size % step > 0), self.size)
        (borrowed,) = self.borrowed(number, batches_before)
        return Epoch(_ceil(self.size - borrowed, step), 0, self.size)

    def borrowed(self, number: int, batches_before: int) -> list[int]:
        """How many of an epoch's samples have filled the batches of earlier ones."""
        borrows = self.policy is LastBatchPolicy.FILL and not self.padded
        return [batches_before * self.pipelines * self.batch_size % self.size * borrows]

    def real_samples(self, number: int, batch_index: int) -> list[int | None]:
        """None for a pipeline whose whole batch lies beyond the epoch."""
        left = (
            self.size - (batch_index * self.pipelines + i) * self.batch_size
            for i in range(self.pipelines)
        )
        return [count if count > 0 else None for count in left]
