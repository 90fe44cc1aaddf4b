"""The base of operators that work along some axes, the same for all samples."""

from headrace._graph import values
from headrace._graph.arguments import Argument, Maybe
from headrace._graph.operator import Operator
from headrace._operators.axes import axis_indices, named_axes


class OnAxes(Operator):
    axes = Maybe(values.list_of(values.int32), "The axes. Negative ones count from the back.")
    axis_names: Argument[str | None] = Maybe(values.text, "The axes, by their letters.")

    def check(self) -> None:
        self.refuse_together(["axes"], ["axis_names"])

    def chosen_axes(self, layout: str, ndim: int) -> list[int]:
        """All, unless an argument says otherwise."""
        if self.given("axis_names"):
            return named_axes("axis_names", self.axis_names or "", layout)
        return list(range(ndim)) if self.axes is None else axis_indices("axes", self.axes, ndim)
