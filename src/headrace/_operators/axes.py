"""Axes that arguments name, by number or by letter."""

from collections.abc import Sequence

import numpy as np

from headrace._batch import Array, Batch
from headrace._graph.arguments import PerSampleList, require
from headrace.errors import ArgumentError


def axis_index(name: str, axis: int, ndim: int) -> int:
    """`axis` may count from the back."""
    if not -ndim <= axis < ndim:
        allowed = f"it must be from {-ndim} to {ndim - 1}" if ndim else "a scalar has no axes"
        raise ArgumentError(f"`{name}` has the axis {axis}, but {allowed}.")
    return axis % ndim


def axis_indices(name: str, axes: Sequence[int], ndim: int) -> list[int]:
    indices = [axis_index(name, axis, ndim) for axis in axes]
    if len(set(indices)) < len(indices):
        raise ArgumentError(f"`{name}` has an axis twice: {list(axes)}.")
    return indices


def named_axes(name: str, letters: str, layout: str) -> list[int]:
    for letter in letters:
        if letter not in layout:
            has = f"the input's layout is {layout!r}" if layout else "the input has no layout"
            raise ArgumentError(
                f"`{name}` has the axis {letter!r}, but {has}.",
                "Give the axes by number, or name them with fn.reshape(x, layout=...).",
            )
    if len(set(letters)) < len(letters):
        raise ArgumentError(f"`{name}` has an axis twice: {letters!r}.")
    return [layout.index(letter) for letter in letters]


def per_sample_axes(axes: Array, ndim: int) -> Array:
    """Checks a row of `axes` for each sample, and counts them from the front."""
    valid = (axes >= -ndim) & (axes < ndim)
    indices: Array = axes % max(ndim, 1)
    valid[:, 1:] &= np.diff(np.sort(indices), axis=1) != 0
    require(valid, "axes", axes, f"distinct axes from {-ndim} to {ndim - 1}")
    return indices


def common_row(name: str, rows: Array) -> list[int]:
    """For an argument that decides the layout, which a batch has only one of."""
    first: list[int] = rows[0].tolist()
    if rows.tobytes() != rows[:1].tobytes() * len(rows):
        require(rows == rows[0], name, rows, f"the same for all samples ({first})")
    return first


def input_rows(name: str, kind: type[int] | type[float], batch: Batch) -> Array:
    """An input that has a number for each axis, read as such an argument would be."""
    argument = PerSampleList(kind, None, "")
    argument.name = name
    return argument.of_batch(batch)


def for_each_axis(name: str, numbers: Array, axes: int | str) -> Array:
    """Checks that the rows broadcast to one number for each axis. `axes` is a count, or letters."""
    if numbers.shape[1] not in (1, len(axes) if isinstance(axes, str) else axes):
        each = (
            f"({', '.join(axes)})" if isinstance(axes, str) else f"one for each of the {axes} axes"
        )
        raise ArgumentError(
            f"`{name}` must be one number or {each}, but has length {numbers.shape[1]}."
        )
    return numbers


def without_axes(layout: str, axes: Sequence[int]) -> str:
    return "".join(letter for axis, letter in enumerate(layout) if axis not in axes)


def with_axes(layout: str, ndim: int, axes: Sequence[int], letters: str) -> str:
    """The layout after axes are inserted, at these places of the result. Unnamed ones clear it."""
    if not letters:
        return "" if axes else layout
    if len(layout) < ndim:
        raise ArgumentError(
            f"A new axis is named {letters[0]!r}, but the input's own axes have no names.",
            "Name them with fn.reshape(x, layout=...), or leave the new one unnamed.",
        )
    for axis, letter in sorted(zip(axes, letters, strict=True)):
        layout = layout[:axis] + letter + layout[axis:]
    return layout
