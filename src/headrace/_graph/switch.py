"""Builds the graph for a choice that each sample makes for itself."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from headrace._graph.branches import Merge, Partition
from headrace._graph.nodes import DataNode, add_node, as_data_node, call, current_branch, inside


class Switch:
    """Operators that are called inside `case(k)` run only on the samples whose selector is k.

    What they read from outside is cut down to those samples, and they draw the random numbers that
    those samples would get in the whole batch. With `by_truth`, case 1 is any value but 0.
    """

    def __init__(self, selector: DataNode, cases: int = 2, *, by_truth: bool = False) -> None:
        self._outside = current_branch.get()
        self._branches = call(Partition, [selector.cpu()], {"cases": cases, "by_truth": by_truth})

    @contextlib.contextmanager
    def case(self, number: int) -> Iterator[None]:
        with inside(self._branches[number]):
            yield

    def merge(self, results: Sequence[Any]) -> DataNode:
        """Takes a DataNode or a constant for each case. If any is on the GPU, so is the result."""
        with inside(self._outside):
            nodes = [as_data_node(value, "A branch's result") for value in results]
            device = "gpu" if any(node.device == "gpu" for node in nodes) else "cpu"
            placed = [
                (node if node._node.branch is branch else node._within(self._outside))._on(device)
                for node, branch in zip(nodes, self._branches, strict=True)
            ]
            return add_node(Merge, device, [*self._branches, *placed], self._outside)
