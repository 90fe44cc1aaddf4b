"""An external source whose data comes from worker processes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from headrace._operators.external_source import Kind
from headrace._runtime.feeds import PullFeed
from headrace._runtime.workers.pool import Crew
from headrace._runtime.workers.worker import Result


@dataclass(eq=False)
class ParallelFeed(PullFeed):
    """Each batch has a ticket. Tasks for the next few are with the workers already."""

    _crew: Crew
    _wanted = _unsent = 1

    def start_epoch(self) -> None:
        super().start_epoch()
        # A callable was asked ahead for the old epoch. An iterable's items know no epoch.
        if self.source.kind is Kind.INDEXED:
            self._wanted = self._unsent

    def _produce(self) -> Sequence[Any]:
        while (ahead := self._unsent - self._wanted) < self.source.batches_in_workers:
            self._crew.send(
                self._unsent, replace(self.place, iteration=self.place.iteration + ahead)
            )
            self._unsent += 1
        items: list[list[Any]] = []
        for mailbox in self._crew.collect(self._wanted):
            result: Result = mailbox.description()
            self._callback.calls, self._callback.failed_calls = result.calls, result.failed_calls
            if result.failure:
                raise result.failure.rebuild()
            items += map(mailbox.get, result.items)
        return items[0] if self.source.gives_batches else list(zip(*items, strict=True))

    def _advance(self) -> None:
        super()._advance()
        self._wanted += 1
