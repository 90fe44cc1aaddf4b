"""Operators that make tensors from a few numbers."""

import threading
from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

import numpy as np

from headrace import _native
from headrace._batch import Array, Batch, Workspace
from headrace._enums import NUMPY_TYPES, DALIDataType
from headrace._graph import rules, values
from headrace._graph.arguments import Maybe, Option, PerSampleList
from headrace._graph.constants import in_shape
from headrace._graph.operator import Operator, Pointwise, Setup, Step, operator
from headrace._operators.axes import (
    axis_index,
    axis_letter,
    inserting_axes,
    removing_axes,
    with_axes,
)
from headrace._operators.on_host import on_host
from headrace._operators.slicing import as_fill
from headrace._primitives.conversion import cast
from headrace._primitives.expression import Expression
from headrace._primitives.strided import Border, extend
from headrace.errors import ArgumentError, _warn


@operator("constant")
class Constant(Pointwise):
    """Gives the same tensor for every sample. `types.Constant` is the shorter way to write it."""

    inputs = ()

    fdata = Maybe(values.list_of(values.real), "The elements, as floats. One fills any shape.")
    idata = Maybe(
        values.list_of(values.bounded(-(2**63), 2**63 - 1)), "The elements, as whole numbers."
    )
    shape = Maybe(values.list_of(values.bounded(0)), "The shape. Without it, the tensor is 1-D.")
    dtype = Maybe(values.data_type(), "The type to convert to. Without it, FLOAT or INT32.")
    layout = Option(values.text, "", "The names of the axes.")

    def check(self) -> None:
        self.refuse_together(["fdata"], ["idata"])
        if not self.given("fdata", "idata"):
            raise ArgumentError(
                "Either `fdata` or `idata` must give the elements.",
                "Pass one of them, or use types.Constant.",
            )
        Batch.of_dense(self._tensor()).with_layout(self.layout)

    def prepare(self, setup: Setup) -> None:
        super().prepare(setup)
        self._rows = self._tensor()

    def _tensor(self) -> Array:
        """As a batch of one."""
        is_float = self.idata is None
        elements = np.array(self.fdata, np.float32) if is_float else np.array(self.idata, np.int64)
        shape = elements.shape if self.shape is None else self.shape
        return in_shape(elements, shape)[None]

    def express_in(
        self, workspace: Workspace, step: Step, inputs: Sequence[Expression]
    ) -> Expression:
        usual = DALIDataType.FLOAT if self.idata is None else DALIDataType.INT32
        rows = Expression.of_rows(workspace, self._rows, step.size)
        return rows.cast(usual if self.dtype is None else self.dtype).with_layout(self.layout)


def _broadcast(workspace: Workspace, fill: Batch, shapes: Array) -> Batch:
    extra = fill.ndim - shapes.shape[1]
    if extra > 0:
        aligned = removing_axes(fill, range(extra))
    else:
        aligned = inserting_axes(fill, range(-extra), "")
    fits = ((aligned.shapes == shapes) | (aligned.shapes == 1)).all(axis=1)
    if not (fits := fits & (aligned.counts == fill.counts)).all():
        i = int(fits.argmin())
        raise ArgumentError(
            f"`fill_value` has the shape {tuple(fill.shapes[i].tolist())}, which does not "
            f"broadcast to {tuple(shapes[i].tolist())}.",
            "From the last axis back, each of its extents must be the same, or 1.",
            sample=i,
        )
    return extend(workspace, aligned, shapes, Border.EDGE)


def _filled(workspace: Workspace, shapes: Array, dtype: DALIDataType, value: float) -> Batch:
    # Empty samples, padded. A scalar cannot be empty, so the samples are flat.
    counts = Batch(None, 0, shapes, dtype).counts[:, None]
    _native.count_elements(shapes)  # refuses shapes whose product overflows
    nothing = Batch(None, 0, np.zeros_like(counts), dtype)
    return replace(extend(workspace, nothing, counts, Border.FILL, [value]), shapes=shapes)


class OfGivenShape(Operator):
    shape = PerSampleList(
        int,
        None,
        "Each sample's shape. Without it, a sample is one number.",
        must_be=rules.at_least(0),
    )
    layout = Maybe(values.text, "The names of the axes.")

    def shapes(self, step: Step) -> Array:
        if not self.given("shape"):
            return np.empty((step.size, 0), np.int64)
        return self.shape


class OfSameShape(Operator):
    def needs_on_own_device(self, index: int) -> bool:
        return index > 0


def _like(model: Batch, batch: Batch) -> Batch:
    return replace(batch, layout=model.layout, origins=model.origins)


@operator("full")
class Full(OfGivenShape):
    """Broadcasts the input to a shape."""

    inputs = ("fill_value",)

    def run(self, workspace: Workspace, step: Step, *inputs: Batch) -> Sequence[Batch]:
        return [_broadcast(workspace, inputs[0], self.shapes(step)).with_layout(self.layout or "")]


@operator("full_like")
class FullLike(OfSameShape):
    """Broadcasts the second input to the shape, layout and type of the first."""

    inputs = ("data_like", "fill_value")

    def run(self, workspace: Workspace, step: Step, *inputs: Batch) -> Sequence[Batch]:
        model, fill = inputs
        fill = cast(workspace, fill, model.dtype)
        return [_like(model, _broadcast(workspace, fill, model.shapes))]


@operator("zeros")
class Zeros(OfGivenShape):
    """Gives zeros of a given shape."""

    inputs = ()
    value: ClassVar[float] = 0

    dtype = Option(values.data_type(), DALIDataType.INT32, "The output's type.")

    def run(self, workspace: Workspace, step: Step, *inputs: Batch) -> Sequence[Batch]:
        filled = _filled(workspace, self.shapes(step), self.dtype, self.value)
        return [filled.with_layout(self.layout or "")]


@operator("ones")
class Ones(Zeros):
    """Gives ones of a given shape."""

    value = 1


@operator("zeros_like")
class ZerosLike(OfSameShape):
    """Gives zeros with the input's shape and layout."""

    inputs = ("data_like",)
    value: ClassVar[float] = 0

    dtype = Maybe(values.data_type(), "The output's type, if it is not the input's.")

    def run(self, workspace: Workspace, step: Step, *inputs: Batch) -> Sequence[Batch]:
        (model,) = inputs
        dtype = model.dtype if self.dtype is None else self.dtype
        return [_like(model, _filled(workspace, model.shapes, dtype, self.value))]


@operator("ones_like")
class OnesLike(ZerosLike):
    """Gives ones with the input's shape and layout."""

    value = 1


@operator("one_hot")
class OneHot(Operator):
    """Adds an axis of classes, which is on at each element's class and off elsewhere.

    Floats are truncated, and a class outside the range leaves all off. Unless `axis` is given,
    samples that all have one element count as scalars. A scalar of `num_classes` or more gives one
    warning.
    """

    num_classes = Option(values.bounded(0, 2**28), 0, "The extent of the new axis.")
    axis = Option(values.int32, -1, "Where the new axis is in the output.")
    axis_name = Maybe(axis_letter, "The new axis's letter. Without it the output has no layout.")
    dtype = Option(values.data_type(), DALIDataType.FLOAT, "The output's type.")
    on_value = Option(values.real, 1.0, "The value at the element's class.")
    off_value = Option(values.real, 0.0, "The value at the other classes.")

    def prepare(self, setup: Setup) -> None:
        super().prepare(setup)
        self._first_warning = threading.Lock()  # whoever takes it warns, and keeps it

    def _warn_of_lost_class(self, workspace: Workspace, labels: Batch) -> None:
        """Negative labels, and high ones in a map, are the usual marks of what to ignore."""
        if labels.ndim or self._first_warning.locked():
            return
        numbers = on_host(workspace, labels).flat()
        is_lost = numbers >= np.float64(self.num_classes)
        if is_lost.any() and self._first_warning.acquire(blocking=False):
            sample = int(is_lost.argmax())
            _warn(
                f"fn.one_hot has num_classes={self.num_classes}, but the label of "
                f"{labels.describe(sample)} is {numbers[sample]}, so none of its classes is on. "
                "Raise `num_classes`, or make labels that are to be ignored negative."
            )

    def run(self, workspace: Workspace, step: Step, *inputs: Batch) -> Sequence[Batch]:
        (batch,) = inputs
        if batch.ndim and not self.given("axis") and (batch.counts == 1).all():
            batch = removing_axes(batch, range(batch.ndim))
        self._warn_of_lost_class(workspace, batch)
        axis = axis_index("axis", self.axis, batch.ndim + 1)
        layout = with_axes(batch.layout, batch.ndim, [axis], self.axis_name or "")
        labels = Expression.of(workspace, inserting_axes(batch, [axis], ""))
        if NUMPY_TYPES[batch.dtype].kind == "f":
            labels = labels.cast(DALIDataType.FLOAT64).apply("trunc")
            is_number = labels.apply("equal", labels)
            labels = labels.apply("select", labels.number(-1, np.float64), is_number)
        classes = np.arange(self.num_classes, dtype=np.int32)
        classes = classes.reshape(1, self.num_classes, *[1] * (batch.ndim - axis))
        is_on = labels.cast(DALIDataType.INT32).apply("equal", labels.per_sample(classes))
        on, off = (
            labels.per_sample(
                as_fill(name, np.array([getattr(self, name)], np.float32), self.dtype)
            )
            for name in ("on_value", "off_value")
        )
        encoded = on.apply("select", off, is_on).compute()
        return [replace(encoded, layout=layout, origins=batch.origins)]
