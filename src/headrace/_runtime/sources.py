"""Draws on all of a pipeline's external sources together, so that they stay in step."""

from collections.abc import Callable
from dataclasses import dataclass, field

from headrace._batch import Batch, Workspace
from headrace._graph.nodes import Node
from headrace._operators.external_source import ExternalSource
from headrace._plan.planner import Plan
from headrace._runtime.feeds import PullFeed, PushFeed
from headrace.errors import ArgumentError


@dataclass
class Draw:
    """One step's data. A step that failed still takes its place in the stream."""

    batches: dict[Node, list[Batch]] = field(default_factory=dict)
    failures: list[Exception] = field(default_factory=list)
    size: int | None = None


class Sources:
    def __init__(self, plan: Plan, new_workspace: Callable[[], Workspace]) -> None:
        self.pushed: list[PushFeed] = []
        self.pulled: list[PullFeed] = []
        for stage in plan.stages:
            if isinstance(source := plan.operators[stage.nodes[0]], ExternalSource):
                arguments = stage.nodes[0], source, new_workspace(), stage.memory
                if source.source is None:
                    self.pushed.append(PushFeed(*arguments))
                else:
                    self.pulled.append(PullFeed(*arguments))
        self.ended: PullFeed | None = None
        # After a Ctrl-C in a source, the draw goes on where it stopped.
        self._draw, self._feeds_drawn = Draw(), 0

    def start_epoch(self) -> None:
        self.ended = None
        for feed in self.pulled:
            feed.start_epoch()

    def draw(self) -> Draw | None:
        """Gives None at the end of an epoch."""
        draw, ended = self._draw, None
        for feed in self.pulled[self._feeds_drawn :]:
            try:
                draw.batches[feed.node] = feed.take()
            except StopIteration:
                ended = ended or feed
            except Exception as failure:
                draw.failures.append(failure)
            self._feeds_drawn += 1
        self._draw, self._feeds_drawn, self.ended = Draw(), 0, ended
        if ended:
            return draw if draw.failures else None
        draw.batches.update((feed.node, feed.take()) for feed in self.pushed)
        sizes = {len(batch): node for node, batches in draw.batches.items() for batch in batches}
        draw.size = max(sizes, default=None)
        if len(sizes) > 1:
            counts = " and ".join(f"{n} samples from {node.site}" for n, node in sizes.items())
            draw.failures.append(
                ArgumentError(f"The external sources disagree on the batch size: {counts}.")
            )
        return draw

    def close(self) -> None:
        for feed in self.pushed:
            feed.close()
        self.pushed, self.pulled, self._draw = [], [], Draw()
