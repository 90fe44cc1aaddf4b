"""The bases of operators that work along some axes."""

import numpy as np

from headrace._graph import values
from headrace._graph.arguments import Argument, Maybe
from headrace._graph.contents import Content
from headrace._graph.operator import Operator
from headrace._operators.axes import axis_indices, for_each_axis, named_axes, refuse_repeats


class TakesAxes(Operator):
    """Any operator whose `axes` or `axis_names` are those of its input."""

    def _constant_axes(self) -> list[int]:
        return list(vars(self)["axes"]) if self.known("axes") else []

    def check(self) -> None:
        super().check()
        refuse_repeats("axes", self._constant_axes())
        refuse_repeats("axis_names", vars(self).get("axis_names", ""))

    def needs(self) -> Content | None:
        by_name = getattr(self, "axis_names", None) and not self.given("axes")
        is_flat = not by_name and set(self._constant_axes()) <= {-1, 0}
        return self.takes or (None if is_flat else Content.TENSORS)

    def axis_count(self) -> int | None:
        """How many axes the constants name, if they name any."""
        if self.given("axes"):
            return np.size(vars(self)["axes"]) or None if self.known("axes") else None
        return len(vars(self).get("axis_names", "")) or None

    def check_lengths(self, *names: str) -> None:
        """For `check_values`: each has one number, or one for each of the axes."""
        for name in self.known(*names) if (count := self.axis_count()) else ():
            if (rows := getattr(self, name)).size:
                for_each_axis(name, rows, count or 0)


class OnAxes(TakesAxes):
    """The axes are the same for all samples."""

    axes = Maybe(values.list_of(values.int32), "The axes. Negative ones count from the back.")
    axis_names: Argument[str | None] = Maybe(values.text, "The axes, by their letters.")

    def check(self) -> None:
        super().check()
        self.refuse_together(["axes"], ["axis_names"])

    def chosen_axes(self, layout: str, ndim: int) -> list[int]:
        """All, unless an argument says otherwise."""
        if self.given("axis_names"):
            return named_axes("axis_names", self.axis_names or "", layout)
        return list(range(ndim)) if self.axes is None else axis_indices("axes", self.axes, ndim)
