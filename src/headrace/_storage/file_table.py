"""A data set's file names and labels, compact enough for many millions."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from headrace import _native
from headrace._batch import Array, Batch, Origins, Workspace
from headrace._enums import DALIDataType
from headrace.errors import ArgumentError, SampleError


class Labels:
    """All files' labels back to back, and how many each has, unless each has one."""

    def __init__(self, numbers: Array, counts: Array | None = None) -> None:
        self._numbers = numbers
        self._starts = None if counts is None else np.concatenate([[0], counts.cumsum()])

    def batch(self, indices: Array, origins: Origins) -> Batch:
        if self._starts is None:
            return Batch.of_dense(self._numbers[indices, None], origins=origins)
        starts = self._starts[indices]
        counts = self._starts[indices + 1] - starts
        places = np.arange(counts.sum()) + np.repeat(starts - (counts.cumsum() - counts), counts)
        joined = Batch.of_dense(self._numbers[None, places], origins=origins)
        return replace(joined, shapes=counts[:, None])


class FileTable:
    def __init__(self, root: str, names: Sequence[bytes], labels: Labels) -> None:
        # An absolute root keeps working after the program changes its directory.
        self._root = os.fsencode(os.path.join(os.getcwd(), root, ""))
        self._names = b"".join(names)
        self._ends = np.fromiter(map(len, names), np.int64, len(names)).cumsum()
        self._labels = labels
        if b"\0" in self._names or not all(names):
            index = next(i for i, name in enumerate(names) if not name or b"\0" in name)
            raise ArgumentError(
                f"File name {index} is {self.name(index)!r}, which no file can have."
            )

    def __len__(self) -> int:
        return len(self._ends)

    def name(self, index: int) -> str:
        begin = self._ends[index - 1] if index else 0
        return os.fsdecode(self._names[begin : self._ends[index]])

    def path(self, index: int) -> str:
        return os.path.join(os.fsdecode(self._root), self.name(index))

    def read(self, workspace: Workspace, indices: Array) -> tuple[Batch, Batch]:
        """The files' bytes, and their labels."""
        sizes = np.empty((len(indices), 1), np.int64)
        buffer, failures = _native.read_files(
            workspace.lane, workspace.memory, self._root, self._names, self._ends, indices, sizes
        )
        origins = FileOrigins(self, indices)
        if failures:
            error = SampleError._of(failures, "Restore the file, or take it out of the data set.")
            error._name_sources(origins.describe)
            raise error
        files = Batch(buffer, buffer.address, sizes, DALIDataType.UINT8, origins=origins)
        return files, self._labels.batch(indices, origins)


@dataclass(frozen=True)
class FileOrigins:
    table: FileTable
    indices: Array

    def source_info(self, sample: int) -> str:
        return self.table.name(self.indices[sample])

    def describe(self, sample: int) -> str:
        return self.table.path(self.indices[sample])
