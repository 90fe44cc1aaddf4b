"""A table's rows as a data set."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from headrace._device.batch import Array, Batch
from headrace._device.workspace import Workspace
from headrace._formats.tables import batches
from headrace._formats.tables.cells import State
from headrace._operators.readers.dataset import SampleDigest, StampedDataset
from headrace._storage import paths
from headrace._storage.file_stamps import UNKNOWN, FileStamps, as_number
from headrace._storage.fingerprint import spread
from headrace.errors import ArgumentError, SampleError

if TYPE_CHECKING:
    from headrace._formats.tables.arrow.table import Table


@dataclass(frozen=True)
class RowOrigins:
    names: Sequence[str]
    # The number of each part's first row, and of each sample's row, in the whole table.
    starts: Array
    rows: Array

    def _place(self, sample: int) -> tuple[str, int]:
        part = self.starts.searchsorted(self.rows[sample], "right") - 1
        return self.names[part], self.rows[sample] - self.starts[part]

    def source_info(self, sample: int) -> str:
        name, row = self._place(sample)
        path, query = paths.split_query(name)
        return f"{path}:{row}{query}"  # or the row would be hidden as a part of a signature

    def describe(self, sample: int) -> str:
        return "{} (row {})".format(*self._place(sample))


class TableRows(StampedDataset):
    """The rows that `where` keeps."""

    def __init__(self, table: "Table") -> None:
        from headrace._formats.tables.arrow import stores

        self.table, self._names = table, [part.name for part in table.parts]
        self._starts, (self._rows, self.archive_sizes) = table.starts, table.all_kept()
        if not len(self._rows):
            total = sum(len(part if part.order is None else part.order) for part in table.parts)
            raise ArgumentError(
                f"`where` keeps none of the {total:,} rows of {self._names[0]}."
                if total
                else f"There are no rows in {self._names[0]}."
            )
        self._stores = [stores.open_store(table, column) for column in table.columns]
        self._held = [store for store in self._stores if isinstance(store, stores.Held)]
        # Whether reading at random would inflate a row group for each sample.
        self.needs_streaming = any(
            isinstance(store, stores.Windowed) and not store.fits_window for store in self._stores
        )
        self.is_remote = any(map(paths.is_url, (table.root, *self._names, *self._some_paths())))
        self._zipped = {s.column.name: s.files for s in self._held if isinstance(s, stores.Zipped)}
        self.is_remote |= any(files.archives.is_remote for files in self._zipped.values())

    @functools.cached_property
    def _shows_changes(self) -> bool:
        """Some web servers send neither a time nor an ETag."""
        return all(p.stamp.modified or p.stamp.version for p in self.table.parts if p.stamp)

    def _some_paths(self) -> Iterable[str]:
        for store in self._held:
            for row in self._rows[spread(len(self), 16)].tolist():
                if store.all.states[row] == State.PATH:
                    yield batches.path_in(store.all.of_row(row), 0, self.table.root)

    def __len__(self) -> int:
        return len(self._rows)

    def origins(self, indices: Array, output: int = 0) -> RowOrigins:
        return RowOrigins(self._names, self._starts, self._rows[indices])

    def first_fault(self) -> SampleError | None:
        for store in self._held:
            if not len(batches.bad_rows(store.column, store.all.states)):
                continue
            states = store.all.states[self._rows]
            bad = batches.bad_rows(store.column, states)
            if len(bad := bad[states[bad] != State.DAMAGED]):  # that has been reported
                reason, advice = batches.fault_of(store.column, states[bad[0]])
                others = f" {len(bad) - 1:,} more rows have such a fault." * (len(bad) > 1)
                return SampleError._in_file(self.origins(bad).describe(0), reason, advice + others)
        return None

    def read(
        self, workspace: Workspace, indices: Array, outputs: Sequence[int] = ()
    ) -> Sequence[Batch]:
        origins, stores = self.origins(indices), [self._stores[i] for i in outputs] or self._stores
        cells = [store.cells(workspace, origins.rows, origins) for store in stores]
        batches.refuse_bad([store.column for store in stores], cells, origins)
        return [
            store.batch(workspace.at(workspace.memory_for(i)), origins.rows, cells[i], origins)
            for i, store in enumerate(stores)
        ]

    def listing(self) -> Iterable[Any]:
        """The rows' numbers, and the columns that have one number in each row."""
        yield self._rows
        workspace = Workspace.standalone(None)
        for store in self._held:
            if not store.column.ndim:
                cells = batches.compacted(workspace, store.column, store.all.take(self._rows))
                yield from cells.owners

    def sample_digest(self, index: int) -> SampleDigest:
        """Of the first column that the listing leaves out."""
        store = next((store for store in self._stores if store.column.ndim), self._stores[0])
        return store.digest(int(self._rows[index]))

    def identity(self) -> Iterable[Any]:
        """Types and class numbers follow from all of the files, so each one's stamp counts."""
        stamps = [as_number(part.name, part.stamp) for part in self.table.parts if part.stamp]
        return self._rows, np.array(stamps, np.uint64)

    def stamps(self, workspace: Workspace, indices: Array) -> Array:
        """A row stays as it was when the table was opened, but a file that it names may change."""
        origins, stamps = self.origins(indices), np.ones(len(indices), np.uint64)
        is_known = np.full(len(indices), self._shows_changes)
        for store in (store for store in self._stores if store.column.may_name_files):
            cells = store.cells(workspace, origins.rows, origins)
            are_files = cells.states == State.PATH
            if zipped := self._zipped.get(store.column.name):
                stamps += zipped.members.checksums[origins.rows, 0]
                are_files &= ~zipped.holds_row[origins.rows]
            if len(slots := np.flatnonzero(are_files)):
                files = batches.named_files(
                    workspace, store.column, cells.take(slots), self.table.root
                )
                found = FileStamps(files).of(workspace, np.arange(len(slots)))
                stamps[slots] += found
                is_known[slots] &= found != UNKNOWN
        stamps[~is_known] = UNKNOWN
        return stamps
