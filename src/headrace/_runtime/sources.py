"""Draws on all of a pipeline's external sources together, so that they stay in step."""

import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

from headrace._batch import Batch, Workspace
from headrace._graph.nodes import Node
from headrace._operators.external_source import ExternalSource
from headrace._operators.video_input import VideoInput
from headrace._plan.planner import Plan
from headrace._runtime.callbacks import Place, SourceError
from headrace._runtime.cluster.link import Link, RemoteFeed
from headrace._runtime.feeds import PullFeed, PushFeed
from headrace._runtime.stalls import SourceWatch
from headrace._runtime.timing import SourceCall
from headrace._runtime.video_feed import VideoFeed
from headrace._runtime.workers.feed import ParallelFeed
from headrace._runtime.workers.pool import Crew
from headrace.errors import ArgumentError, Error

_T = TypeVar("_T")


@dataclass
class Draw:
    """One step's data. A step that failed still takes its place in the stream."""

    batches: dict[Node, list[Batch]] = field(default_factory=dict)
    failures: list[Exception] = field(default_factory=list)
    size: int | None = None
    calls: list[SourceCall] = field(default_factory=list)


@dataclass(frozen=True)
class SourcesState:
    """Between two draws. Without places, every source is at its start."""

    places: tuple[Place, ...] = ()
    # The number of the source that has ended the epoch.
    ended: int | None = None


class IterSetup:
    """A pipeline's `iter_setup`. It has a place among the sources, and fills the pushed ones."""

    def __init__(self, call: Callable[[], None], place: Place) -> None:
        self.call, self.place = call, place

    def start_epoch(self) -> None:
        self.place = Place(self.place.epoch + 1)


class Sources:
    def __init__(
        self,
        plan: Plan,
        new_workspace: Callable[[], Workspace],
        crews: Mapping[Node, Crew],
        state: SourcesState,
        iter_setup: Callable[[], None] | None,
        watch: SourceWatch,
        link: Link | None = None,
    ) -> None:
        self.pushed: list[PushFeed] = []
        self.pulled: list[PullFeed | IterSetup] = []
        places = iter(state.places)
        for stage in plan.stages:
            if isinstance(source := plan.operators[node := stage.nodes[0]], ExternalSource):
                arguments = node, source, new_workspace(), stage.memory
                if isinstance(source, VideoInput):
                    self.pushed.append(VideoFeed(node, source, arguments[2]))
                elif source.source is None:
                    self.pushed.append(PushFeed(*arguments))
                elif link and stage.is_remote:
                    self.pulled.append(RemoteFeed(*arguments, next(places, Place()), link))
                elif node in crews:
                    self.pulled.append(ParallelFeed(*arguments, next(places, Place()), crews[node]))
                else:
                    self.pulled.append(PullFeed(*arguments, next(places, Place())))
        if iter_setup:
            self.pulled.append(IterSetup(iter_setup, next(places, Place())))
        self._feeds_itself = iter_setup is not None
        self.state = state
        self.ended = None if state.ended is None else self.pulled[state.ended]
        # Set once a source cannot go on.
        self.broken = False
        # After a Ctrl-C in a source, the draw goes on where it stopped.
        self._draw, self._feeds_drawn = Draw(), 0
        self._ending: PullFeed | IterSetup | None = None
        self._watch = watch
        if self.pulled or any(feed.source.blocking for feed in self.pushed):
            watch.start()

    @staticmethod
    def any_is_pulled(plan: Plan) -> bool:
        operators = plan.operators.values()
        return any(isinstance(o, ExternalSource) and o.source is not None for o in operators)

    def _watched(self, node: Node | None, call: Callable[[], _T]) -> _T:
        start = time.monotonic()
        self._watch.call = node, threading.get_ident(), start
        try:
            return call()
        finally:
            self._watch.call = None
            self._draw.calls.append(SourceCall(node, start, time.monotonic()))

    def require_data(self) -> None:
        """Waits for the inputs that must have data before a draw, or raises."""
        self._draw.calls.clear()  # those of attempts that found none
        for feed in self.fed_from_outside:
            self._watched(feed.node, feed.require_data)

    @property
    def fed_from_outside(self) -> list[PushFeed]:
        """The inputs that must have data before a draw."""
        return [] if self._feeds_itself else self.pushed

    @property
    def restarts_unasked(self) -> bool:
        return isinstance(self.ended, PullFeed) and self.ended.source.cycle == "raise"

    def _settle(self, ended: PullFeed | IterSetup | None) -> None:
        places = tuple(feed.place for feed in self.pulled)
        self.state = SourcesState(places, self.pulled.index(ended) if ended else None)
        self.ended = ended

    def start_epoch(self) -> None:
        for feed in self.pulled:
            feed.start_epoch()
        self._settle(None)

    def can_draw(self) -> bool:
        """Whether a draw would neither wait nor go past the epoch's end."""
        if self.ended or self.broken:
            return False
        return not self.pushed or all(feed.has_new_data() for feed in self.fed_from_outside)

    def draw(self) -> Draw | None:
        """Gives None at the end of an epoch."""
        if not (self.pulled or self.pushed):
            return Draw()
        draw = self._draw
        for feed in self.pulled[self._feeds_drawn :]:
            try:
                if isinstance(feed, PullFeed):
                    draw.batches[feed.node] = self._watched(feed.node, feed.take)
                elif not self._ending:
                    self._watched(None, feed.call)
            except StopIteration:
                self._ending = self._ending or feed
            except SourceError as failure:
                self.broken = True
                return Draw(failures=[failure])
            except Exception as failure:
                draw.failures.append(failure)
            self._feeds_drawn += 1
        self._settle(self._ending)
        self._draw, self._feeds_drawn, self._ending = Draw(), 0, None
        if self.ended:
            return draw if draw.failures else None
        for pushed in self.pushed:
            # What a failed `iter_setup` did feed goes with its step, so that inputs stay aligned.
            if draw.failures and not pushed.has_new_data():
                continue
            try:
                pushed.require_data()
            except Error as failure:
                draw.failures.append(failure)
            else:
                draw.batches[pushed.node] = pushed.take()
        sizes = {len(batch): node for node, batches in draw.batches.items() for batch in batches}
        draw.size = max(sizes, default=None)
        if len(sizes) > 1:
            counts = " and ".join(f"{n} samples from {node.site}" for n, node in sizes.items())
            draw.failures.append(
                ArgumentError(f"The external sources disagree on the batch size: {counts}.")
            )
        return draw

    def close(self) -> None:
        self._watch.close()
        for feed in self.pushed:
            feed.close()
        self.pushed, self.pulled, self._draw, self.ended = [], [], Draw(), None
