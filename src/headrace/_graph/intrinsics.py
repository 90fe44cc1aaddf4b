"""The operators that the graph inserts by itself."""

from collections.abc import Sequence

import numpy as np

from headrace._batch import Array, Batch, Workspace
from headrace._graph import values
from headrace._graph.arguments import Option, Required
from headrace._graph.operator import Operator, Step


class Transfer(Operator):
    """Behind `.gpu()` and `.cpu()`."""

    name = "transfer"

    def reads_on_host(self, index: int) -> bool:
        return True

    def run(self, workspace: Workspace, step: Step, *inputs: Batch) -> Sequence[Batch]:
        return [workspace.bring(inputs[0])]


class Constant(Operator):
    name = "constant"
    inputs = ()

    value: Required[Array] = Required(values.anything, "What every sample is.")
    layout = Option(values.text, "", "The names of its axes.")

    def run(self, workspace: Workspace, step: Step, *inputs: Batch) -> Sequence[Batch]:
        return [
            workspace.bring(Batch.of_dense(np.repeat(self.value[None], step.size, 0), self.layout))
        ]
