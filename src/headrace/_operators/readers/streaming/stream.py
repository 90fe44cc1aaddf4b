"""A rank's stream as a data set, whose indices count its samples since the run began."""

import contextlib
import weakref
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from headrace._base import rng
from headrace._base.threads import Threads
from headrace._device.batch import Array, Batch, cached_arange
from headrace._device.workspace import Workspace
from headrace._graph.branches import MergedOrigins
from headrace._operators.readers.dataset import SampleDigest
from headrace._operators.readers.sample_order import SampleOrder, shard_start
from headrace._operators.readers.streaming.rounds import Mark, Round, Rounds
from headrace._operators.readers.streaming.sequential import SequentialSamples
from headrace._operators.readers.streaming.shards import Picked, Shards
from headrace._operators.readers.streaming.sifting import StreamSieve
from headrace._operators.readers.streaming.window import Marks, Window
from headrace._operators.readers.takeover import Takeover
from headrace.errors import SampleError


@contextlib.contextmanager
def _renumbering(slots: Array) -> Iterator[None]:
    """For work on only these slots of a batch."""
    try:
        yield
    except SampleError as error:
        error._renumber(slots)
        raise


def _refuse_damage(held: Round, rows: Array) -> None:
    errors = []
    for slot in np.flatnonzero(rows < 0).tolist():
        errors.append(SampleError._in_file(*held.damage[~rows[slot]]))
        errors[-1].sample = slot
    if errors:
        errors[0].others = errors[1:]
        raise errors[0]


def _joined(workspace: Workspace, batches: Sequence[Batch], places: Sequence[Array]) -> Batch:
    pairs = list(zip(batches, places, strict=True))
    origins = MergedOrigins([(b.origins, slots, False) for b, slots in pairs if b.origins])
    parts = [(batch, cached_arange(len(slots)), slots) for batch, slots in pairs]
    return workspace.join(parts, batches[0].layout, origins)


def _judge_again(workspace: Workspace, held: Round, sieve: StreamSieve, indices: Array) -> None:
    """Raises for the samples whose condition has failed, now that it is their turn."""
    if len(held.unjudged) and len(slots := np.flatnonzero(np.isin(indices, held.unjudged))):
        assert held.samples is not None
        with _renumbering(slots):
            sieve.confirm(workspace, held.samples.read, held.rows[indices[slots] - held.first])


class Stream(SequentialSamples):
    """Its length is that of an epoch of all ranks together, before any samples are chosen."""

    takeover: Takeover | None = None

    def __init__(self, shards: Shards, epoch_size: int) -> None:
        self.shards, self._epoch_size, self.is_remote = shards, epoch_size, shards.is_remote

    def __len__(self) -> int:
        return self._epoch_size

    def listing(self) -> Iterable[Any]:
        return self.shards.listing()

    def sample_digest(self, index: int) -> SampleDigest:
        """No sample can be reached yet, so it is of a shard that lies as far into the data set."""
        return self.shards.digest(index * len(self.shards.sizes) // len(self))

    def begin(self, rounds: Rounds, epochs: SampleOrder, takeover: Takeover | None) -> None:
        """`epochs` has no padding. After a takeover, the indices count from its first sample."""
        first_epoch = shift = 0
        if takeover:
            ranks, rank, first_epoch = epochs.shards, epochs.first_shard, takeover.epoch
            low, high = (shard_start(takeover.size, ranks, each) for each in (rank, rank + 1))
            shift = epochs.start_of(first_epoch + 1) - (high - low)

        # Only then is it known where each pass begins.
        is_regular = rounds.deal.is_counted and not rounds.sieve and epochs.size >= epochs.shards

        def start_of(epoch: int) -> int:
            return epochs.start_of(epoch) - shift if epoch > first_epoch else 0

        def start_before(index: int) -> Mark:
            number = first_epoch
            if is_regular and index >= start_of(first_epoch + 1):
                number = epochs.epoch_at(index + shift)
            return rounds.start_of_pass(number, start_of(number))

        self.rounds, self.takeover = rounds, takeover
        self.start_of, self.marks = start_of, Marks(start_before)
        # A window's connections end with its executor's threads, so each executor has its own.
        self._windows: weakref.WeakKeyDictionary[Threads, Window] = weakref.WeakKeyDictionary()

    def window(self, threads: Threads) -> Window:
        return self._windows.get(threads) or self._windows.setdefault(
            threads, Window(self.rounds, self.marks)
        )

    def move_on(self, threads: Threads, index: int) -> None:
        self.window(threads).due = index

    def held_before(self, workspace: Workspace, end: int, most: int) -> int:
        return min(end - self.round_at(workspace, end - 1).first, most)

    def round_at(self, workspace: Workspace, index: int) -> Round:
        assert workspace.network_threads
        return self.window(workspace.network_threads).round_at(index, workspace.network_threads)

    def replacement(self, workspace: Workspace, index: int, position: int, attempt: int) -> int:
        """Another sample of those that are in memory anyway."""
        held = self.round_at(workspace, index)
        # A pass's end or a condition may leave a round only bad samples. The next is loading.
        while len(held.sound) < attempt:
            attempt, held = attempt - max(len(held.sound), 1), self.round_at(workspace, held.end)
        if not len(held.sound):
            return index
        return int(held.sound[(rng.derive(0, position) + attempt) % len(held.sound)])

    def _in_rounds(self, workspace: Workspace, indices: Array) -> Iterator[tuple[Picked, Array]]:
        """The samples that each round has of them, and their slots."""
        left = cached_arange(len(indices))
        while len(left):
            held = self.round_at(workspace, int(indices[left].min()))
            is_held = indices[left] < held.end
            slots, left = left[is_held], left[~is_held]
            rows = held.rows[indices[slots] - held.first]
            with _renumbering(slots):
                _refuse_damage(held, rows)
                if self.rounds.sieve:
                    _judge_again(workspace, held, self.rounds.sieve, indices[slots])
            assert held.samples is not None
            yield Picked(held.samples, rows, held.owners), slots

    def read(
        self, workspace: Workspace, indices: Array, outputs: Sequence[int] = ()
    ) -> Sequence[Batch]:
        found = list(self._in_rounds(workspace, indices))
        parts, places = [part for part, _ in found], [slots for _, slots in found]
        if len(parts) == 1:
            return parts[0].samples.read(workspace, parts[0].rows, outputs)
        if whole := self.rounds.shards.joined(parts):
            return whole.read(workspace, np.concatenate(places).argsort(), outputs)
        batches = []
        for part, slots in found:
            with _renumbering(slots):
                batches.append(part.samples.read(workspace, part.rows, outputs))
        return [
            _joined(workspace.at(workspace.memory_for(output)), own, places)
            for output, own in enumerate(zip(*batches, strict=True))
        ]
