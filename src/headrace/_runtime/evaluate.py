"""Computes one batch of a plan."""

import contextlib
from collections.abc import Mapping, Sequence

from headrace import _native
from headrace._batch import Batch, Workspace
from headrace._graph.nodes import Node
from headrace._graph.operator import Fusable, Step
from headrace._plan.planner import Edge, Plan, Stage, edge_of
from headrace._runtime.turns import Turns
from headrace.errors import ArgumentError, DeviceError, Error

NATIVE_FAILURES = (_native.BadSample, _native.CudaError, MemoryError)


def translate(failure: Exception) -> Error:
    if isinstance(failure, _native.BadSample):
        return ArgumentError(failure.args[0], sample=failure.args[1])
    if isinstance(failure, MemoryError):
        return DeviceError(
            f"Out of memory: {failure}.",
            "Lower batch_size, prefetch_queue_depth or the output size, or keep fewer batches.",
        )
    return DeviceError(f"{failure}.")


def evaluate(
    plan: Plan, workspace: Workspace, step: Step, fed: Mapping[Node, Sequence[Batch]], turns: Turns
) -> list[Batch]:
    """`fed` has the outputs of the external sources."""
    batches: dict[Edge, Batch] = {}
    for stage in plan.stages:
        node = stage.nodes[0]
        in_order = node.definition.has_side_effects
        with turns.turn(node, step.index) if in_order else contextlib.nullcontext():
            results = fed.get(node) or _run_stage(
                plan, stage, workspace.at(stage.memory, stage.fetched_outputs), step, batches
            )
        batches.update(zip(stage.writes, results, strict=True))
        del results
        for edge in stage.releases:
            del batches[edge]
    return _separate(workspace, [batches[edge] for edge in plan.outputs])


def _separate(workspace: Workspace, outputs: list[Batch]) -> list[Batch]:
    """An operator with nothing to do passes its input on, but the user may write to each output."""
    for index, batch in enumerate(outputs):
        if any(batch.owner is earlier.owner for earlier in outputs[:index]):
            outputs[index] = workspace.beside(batch).clone(batch)
    return outputs


def _run_stage(
    plan: Plan, stage: Stage, workspace: Workspace, step: Step, batches: Mapping[Edge, Batch]
) -> Sequence[Batch]:
    node, view = stage.nodes[0], None
    try:
        for node in stage.nodes:
            variables = {name: batches[edge_of(data)] for name, data in node.variables.items()}
            operator = plan.operators[node].bind(variables, step.size)
            inputs = [batches[edge_of(data)] for data in node.inputs[0 if view is None else 1 :]]
            if not isinstance(operator, Fusable):
                return operator.run(workspace, step, *inputs)
            if view is None:
                view = operator.open(workspace, inputs.pop(0))
            further = operator.lower(view, step, *inputs) or ()
        assert view is not None
        node = stage.nodes[0]  # what fails from here on is the source's data
        return [view.compute(), *map(workspace.bring, further)]
    except (Error, *NATIVE_FAILURES) as failure:
        error = failure if isinstance(failure, Error) else translate(failure)
        error._blame(node.title, node.site)
        if origins := next(
            (batches[edge].origins for edge in stage.reads if batches[edge].origins), None
        ):
            error._name_sources(origins.describe)
        raise error from None
    except Exception as failure:
        failure.add_note(f"  operator: {node.title}, at {node.site}")
        raise
