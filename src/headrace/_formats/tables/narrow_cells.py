"""A whole column's cells in few bytes, since a table's start mostly waits for fresh memory."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from headrace._device.batch import Array
from headrace._formats.tables.cells import Cells


def narrowed(numbers: Array, least: int = 0) -> Array:
    """How far each lies above `least`, in a signed type, since uint64 plus int64 is a float."""
    result = np.empty(
        numbers.shape, np.min_scalar_type(least - int(numbers.max(initial=least)) - 1)
    )
    np.subtract(numbers, least, out=result, casting="unsafe")
    return result


@dataclass(frozen=True)
class NarrowCells:
    """Addresses count from the lowest of their part, and numbers take as few bytes as they can."""

    counts: Array  # int64 [part]
    bases: Array  # int64 [part]
    offsets: Array  # [row]
    shapes: Array  # [row, axis]
    states: Array  # uint8 [row]
    owners: tuple[Any, ...]

    @classmethod
    def of(cls, cells: Cells) -> Self:
        base = int(cells.addresses.min()) if len(cells) else 0
        numbers = narrowed(cells.addresses, base), narrowed(cells.shapes), cells.states
        return cls(np.array([len(cells)]), np.array([base]), *numbers, cells.owners)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]
        return cls(
            np.concatenate([part.counts for part in parts]),
            np.concatenate([part.bases for part in parts]),
            np.concatenate([part.offsets for part in parts]),
            np.concatenate([part.shapes for part in parts]),
            np.concatenate([part.states for part in parts]),
            tuple(owner for part in parts for owner in part.owners),
        )

    def __len__(self) -> int:
        return len(self.states)

    @cached_property
    def _ends(self) -> Array:
        return self.counts.cumsum()

    def take(self, rows: Array) -> Cells:
        return self._widened(rows, self.bases[self._ends.searchsorted(rows, "right")])

    def of_row(self, row: int) -> Cells:
        return self.take(np.array([row]))

    def of_part(self, part: int) -> Cells:
        end = self._ends[part]
        return self._widened(slice(end - self.counts[part], end), self.bases[part])

    def _widened(self, rows: Array | slice, bases: Array) -> Cells:
        addresses = np.add(self.offsets[rows], bases, dtype=np.int64)
        return Cells(addresses, self.shapes[rows].astype(np.int64), self.states[rows], self.owners)
