"""Calls the `source` of an external source. The same code runs here and in a worker process."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from headrace._operators.external_source import ExternalSource, Kind
from headrace.errors import ArgumentError, Error


class SourceError(Error):
    """A source cannot go on. The pipeline stays at the batch that it owed."""


@dataclass(frozen=True)
class SampleInfo:
    """Tells a per-sample callable which sample is wanted."""

    idx_in_epoch: int
    idx_in_batch: int
    iteration: int
    epoch_idx: int


@dataclass(frozen=True)
class BatchInfo:
    """Tells a batch callable which batch is wanted."""

    iteration: int
    epoch_idx: int


@dataclass(frozen=True)
class Place:
    """How far a source has come."""

    epoch: int = 0
    iteration: int = 0
    # The calls of `next` on an iterable's current iterator, and how many of them raised.
    calls: int = 0
    failed_calls: int = 0


class Callback:
    """Each call gives a list with the data of each output."""

    def __init__(self, source: ExternalSource, batch_size: int) -> None:
        self.function: Any = source.source
        self.kind, self.gives_batches = source.kind, source.gives_batches
        self.batch_size, self._batch_info = batch_size, source.batch_info
        self._cycle, self._num_outputs = source.cycle, source.num_outputs
        self._iterator: Iterator[Any] | None = None
        self.calls = self.failed_calls = 0
        self._resumed = False

    def batch(self, epoch: int, iteration: int) -> list[Any]:
        return self._next(BatchInfo(iteration, epoch) if self._batch_info else iteration)

    def sample(self, epoch: int, iteration: int, slot: int) -> list[Any]:
        return self._next(SampleInfo(iteration * self.batch_size + slot, slot, iteration, epoch))

    def resume(self, place: Place) -> None:
        """Replays an iterable up to where a checkpoint left it, unless that has been done."""
        while not self._resumed and self.calls < place.calls:
            try:
                self._draw()
            except Exception as failure:
                if self._iterator is None or self.failed_calls > place.failed_calls:
                    self._iterator, self.calls, self.failed_calls = None, 0, 0
                    raise SourceError(
                        f"The checkpoint was taken {place.calls:,} items into the source, but "
                        f"replaying them ended early, with {failure!r}.",
                        "Restore it with a source that gives the same items from its start.",
                    ) from failure
        self._resumed = True

    def _next(self, argument: object) -> list[Any]:
        if self.kind is Kind.ITERABLE:
            item = self._next_item()
        else:
            item = self.function(argument) if self.kind is Kind.INDEXED else self.function()
        count = self._num_outputs
        if count is None:
            return [item]
        has_parts = isinstance(item, list | tuple) or (
            isinstance(item, np.ndarray) and item.ndim > 0
        )
        length = len(item) if has_parts else None
        if length != count:
            found = f"a {type(item).__name__}" if length is None else f"{length} items"
            raise ArgumentError(
                f"With num_outputs={count} the source must give a tuple of {count}, but gave "
                f"{found}."
            )
        return list(item)

    def _draw(self) -> Any:
        if self._iterator is None:
            source = self.function
            self._iterator = source() if ExternalSource.makes_generator(source) else iter(source)
        try:
            item = next(self._iterator)
        except Exception:
            self.calls, self.failed_calls = self.calls + 1, self.failed_calls + 1
            raise
        self.calls += 1
        return item

    def _next_item(self) -> Any:
        fresh = self._iterator is None
        try:
            return self._draw()
        except StopIteration:
            if self._cycle != "no":
                self._iterator, self.calls, self.failed_calls = None, 0, 0
            if self._cycle != "quiet" or fresh:
                raise
        return self._next_item()
