"""Cuts the condition of each `fn.keep_if` out of the graph, as a plan of its own."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Protocol

from headrace._device.batch import Array, Batch
from headrace._device.workspace import Workspace
from headrace._graph.intrinsics import Given
from headrace._graph.nodes import DataNode, Node, add_node, blaming
from headrace._graph.operator import Operator, Seeded, Setup, Step, runs_users_code
from headrace._operators.readers.choosing.keep_if import KeepIf
from headrace._operators.readers.reader import Reader
from headrace._plan.planner import Edge, Plan, detached, edge_of, make_plan, needed_nodes
from headrace._runtime.executor.evaluate import evaluate
from headrace._runtime.executor.order_gate import OrderGate
from headrace._runtime.order.combinations import refuse


class Readable(Protocol):
    def read_places(
        self, workspace: Workspace, places: Array, outputs: Sequence[int]
    ) -> Sequence[Batch]: ...


def is_reader(node: Node) -> bool:
    return issubclass(node.definition, Reader)


def without_conditions(nodes: Sequence[Node], outputs: Sequence[DataNode]) -> Sequence[Node]:
    """Those that batches need. Readers stay, since checkpoints go by them."""
    if not (calls := [node for node in nodes if node.definition is KeepIf]):
        return nodes
    for call in calls:
        _check(call)
    in_conditions = set(needed_nodes(calls))
    roots = [n for n in nodes if is_reader(n) or (n.preserve and n not in in_conditions)]
    return needed_nodes([*roots, *(data._node for data in outputs)])


def _obstacle(node: Node) -> tuple[str, str] | None:
    """A verdict is kept for the sample's next time, so it must follow from the sample alone."""
    operator = node.instantiate()
    if node.device != "cpu":
        return "runs on the GPU", 'Use device="cpu" for it. fn.peek_image_shape gives a size.'
    if isinstance(operator, Reader):
        if node.variables:
            return "has arguments for each sample", "Read whole samples, and cut them after that."
        return None
    if isinstance(operator, Seeded):
        return "draws random numbers", "To draw samples by chance, give the reader `weights`."
    is_users_code = runs_users_code(operator)
    if operator.name == "bucket_size" or (operator.looks_across_samples() and not is_users_code):
        return "depends on the sample's batch", "Work out the condition before that operator."
    return None


def _check(call: Node) -> None:
    if call.branch is not None:
        refuse(
            call,
            "fn.keep_if cannot be inside a conditional.",
            "Call it after the `if`, with a condition that each branch has set.",
        )
    before = needed_nodes([call])
    for node in before:
        if obstacle := _obstacle(node):
            reason = f"The condition depends on {node.title} at {node.site}, which {obstacle[0]}."
            refuse(call, reason, obstacle[1])
    if not any(map(is_reader, before)):
        refuse(call, "The condition depends on no reader.", "Work it out from a reader's outputs.")


class Condition:
    """It can be pickled for remote workers, and makes its plan where it runs."""

    def __init__(self, call: Node, readers: Sequence[Node], setup: Setup) -> None:
        self.site, self._sizes = call.site, (setup.batch_size, setup.max_image_pixels)
        nodes = [node for node in needed_nodes([call]) if not is_reader(node)]
        read = [edge_of(data) for node in nodes for data in node.sources if is_reader(data._node)]
        stand_ins: dict[Edge, DataNode] = {edge: add_node(Given, "cpu", [], None) for edge in read}
        # By the reader's number and its output: the node that stands for that.
        self._given: dict[int, dict[int, Node]] = {}
        for (reader, output), data in stand_ins.items():
            self._given.setdefault(readers.index(reader), {})[output] = data._node
        *copies, last = detached(nodes, stand_ins).values()
        self._nodes = [
            *(d._node for d in stand_ins.values()),
            *copies,
            replace(last, output_count=1),
        ]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_running"}

    @cached_property
    def _running(self) -> tuple[Plan, OrderGate]:
        """The gate lets one batch at a time through each of the user's functions."""
        operators: dict[Node, Operator] = {node: node.instantiate() for node in self._nodes}
        for node, operator in operators.items():
            with blaming(node.title, node.site):
                operator.prepare(Setup(*self._sizes, 0, lambda error: None))
        plan = make_plan(operators, [(self._nodes[-1], 0)], [], has_gpu=False, fuse=True)
        return plan, OrderGate(steps_may_repeat=True)

    def prepare(self) -> None:
        """Before several threads use it."""
        _ = self._running

    def judge(
        self, workspace: Workspace, readers: Mapping[int, Readable], places: Array
    ) -> tuple[Array, int]:
        """Whether it holds for each sample, and the bytes that were read to find out."""
        fed: dict[Node, list[Batch]] = {}
        for number, given in self._given.items():
            batches = readers[number].read_places(workspace, places, list(given))
            fed.update((node, [batch]) for node, batch in zip(given.values(), batches, strict=True))
        plan, gate = self._running
        (holds,) = evaluate(plan, workspace, Step(0, 0, len(places)), fed, gate)
        return holds.flat(), sum(batch.nbytes for (batch,) in fed.values())
