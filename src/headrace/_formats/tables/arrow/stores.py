"""The three ways to reach a column's rows in any order: in memory, in place, and by row groups."""

import contextlib
import functools
import hashlib
import threading
import zlib
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from headrace import _native
from headrace._base.waits import IdleWait
from headrace._device.batch import Array, Batch, cached_arange
from headrace._device.origins import Origins
from headrace._device.workspace import Workspace
from headrace._formats.archives.containers import Container, Listing
from headrace._formats.archives.reading import EXTENT, Archives
from headrace._formats.tables import batches
from headrace._formats.tables.arrow.parts import TableFile, finding_damage
from headrace._formats.tables.arrow.sources import ADVICE
from headrace._formats.tables.arrow.table import Table
from headrace._formats.tables.arrow.zipped import ZippedFiles, zipped_rows
from headrace._formats.tables.cells import Cells, Column, DamagedTable, State
from headrace._formats.tables.narrow_cells import NarrowCells
from headrace._storage import access, paths
from headrace._storage.file_table import raise_for, why_unreadable
from headrace._storage.recycling import Recycler
from headrace._storage.remote import Stamp

# A column whose rows are smaller is held in memory, as a reader of files holds their names.
SMALL_ROW_BYTES = 256
WINDOW_BYTES = 1 << 30

_Digest = tuple[int | None, str | None]


class Store:
    """A column's values, by the number of their row in the whole table."""

    def __init__(self, table: Table, column: Column) -> None:
        self.table, self.column = table, column

    def cells(self, workspace: Workspace, rows: Array, origins: Origins) -> Cells:
        raise NotImplementedError

    def batch(self, workspace: Workspace, rows: Array, cells: Cells, origins: Origins) -> Batch:
        return batches.batch_of(workspace, self.column, cells, self.table.root, origins)

    def digest(self, row: int) -> _Digest:
        raise NotImplementedError


class Held(Store):
    def __init__(self, table: Table, column: Column, cells: NarrowCells) -> None:
        super().__init__(table, column)
        self.all = cells

    def cells(self, workspace: Workspace, rows: Array, origins: Origins) -> Cells:
        return self.all.take(rows)

    def digest(self, row: int) -> _Digest:
        if (cell := self.all.of_row(row)).states[0] == State.PATH:
            return access.sample_digest(batches.path_in(cell, 0, self.table.root))
        value = batches.bytes_in(cell, 0, self.column.itemsize)
        return len(value), hashlib.sha256(value).hexdigest()[:8]


def _checksum(cells: Cells) -> int:
    places = np.where(cells.states == State.VALUE, cells.addresses, 0)
    return zlib.crc32(cells.shapes.ravel().data, zlib.crc32(places.data))


class _Relocation(Container):
    """Tells whether a file with a new stamp still has its values where they were."""

    name, noun = "table", "table"

    def __init__(self, table: Table, column: Column) -> None:
        self._table, self._column = table, column
        self._numbers = {part.name: number for number, part in enumerate(table.parts)}

    def scan(self, path: str, stamp: Stamp, start: int = 0) -> Listing:
        file = self._table.parts[number := self._numbers[path]]
        assert isinstance(file, TableFile)
        cells = None
        with contextlib.suppress(DamagedTable), finding_damage():
            cells = self._table.locate(self._column, type(file)(path, stamp), number)
        return file.as_archive(None if cells is None else _checksum(cells)).listing


class _Values(Archives):
    """It works out the extents for each batch, which saves 24 bytes a row."""

    def __init__(self, table: Table, column: Column, cells: NarrowCells) -> None:
        self._cells, self._itemsize, self._starts = cells, column.itemsize, table.starts
        opened = [
            file.as_archive(_checksum(cells.of_part(number)))
            for number, file in enumerate(table.parts)
            if isinstance(file, TableFile)
        ]
        super().__init__(_Relocation(table, column), opened, np.zeros((0, 1), EXTENT))

    def _extents(self, indices: Array) -> tuple[Array, Array]:
        cells, extents = self._cells.take(indices), np.zeros(len(indices), EXTENT)
        are_stored = cells.states == State.VALUE
        extents["archive"] = self._starts.searchsorted(indices, "right") - 1
        extents["offset"] = cells.addresses * are_stored
        extents["size"] = cells.sizes(self._itemsize) * are_stored
        return extents[:, None], cached_arange(len(indices))

    def sample_digest(self, index: int) -> _Digest:
        number, _, offset, size = self._extents(np.array([index]))[0].item()
        return access.sample_digest(self._archives[number].path, offset, size)


class InPlace(Held):
    """Only the values' offsets are held. One native call reads a batch from the files."""

    def __init__(self, table: Table, column: Column, cells: NarrowCells) -> None:
        super().__init__(table, column, cells)
        self._files = _Values(table, column, cells)

    def batch(self, workspace: Workspace, rows: Array, cells: Cells, origins: Origins) -> Batch:
        outputs = [(self.column.dtype, origins)]
        (read,) = self._files.read(workspace, _native.read_members, rows, outputs)
        shapes = cells.shapes * (cells.states == State.VALUE)[:, None]
        values = replace(read, shapes=shapes)
        return batches.batch_of(workspace, self.column, cells, self.table.root, origins, values)

    def digest(self, row: int) -> _Digest:
        is_stored = self.all.states[row] == State.VALUE
        return self._files.sample_digest(row) if is_stored else super().digest(row)


class Zipped(Held):
    """Some of the paths lead into ZIP archives."""

    def __init__(
        self, table: Table, column: Column, cells: NarrowCells, files: ZippedFiles
    ) -> None:
        super().__init__(table, column, cells)
        self.files = files

    def batch(self, workspace: Workspace, rows: Array, cells: Cells, origins: Origins) -> Batch:
        # The archives give nothing for the other rows.
        outputs, are_zipped = [(self.column.dtype, origins)], self.files.holds_row[rows]
        (read,) = self.files.archives.read(workspace, self.files.members.reader, rows, outputs)
        if are_zipped.all():
            return read
        slots, others = np.flatnonzero(are_zipped), np.flatnonzero(~are_zipped)
        rest = batches.piece_of(workspace, self.column, cells, others, self.table.root, origins)
        return workspace.join([(read, slots, slots), rest], "", origins)

    def digest(self, row: int) -> _Digest:
        is_zipped = self.files.holds_row[row]
        return self.files.archives.sample_digest(row) if is_zipped else super().digest(row)


@dataclass
class _Group:
    loading: threading.Lock = field(default_factory=threading.Lock)
    cells: Cells | None = None
    nbytes: int = 0


class Windowed(Store):
    """Whole row groups are inflated, and the latest of them are kept."""

    def __init__(self, table: Table, column: Column, stored_bytes: int) -> None:
        super().__init__(table, column)
        self.fits_window = stored_bytes <= WINDOW_BYTES
        self._places = [
            (p, g) for p, part in enumerate(table.parts) for g in range(len(part.group_sizes))
        ]
        self._ends = np.concatenate([part.group_sizes for part in table.parts]).cumsum()
        self._starts = np.append(0, self._ends[:-1])
        self._window: OrderedDict[int, _Group] = OrderedDict()
        self._held_bytes, self._lock = 0, threading.Lock()
        self._memory = None if self.fits_window else Recycler()
        self._is_remote = any(paths.is_url(part.name) for part in table.parts)
        # Until a group is dropped: all rows, so that a batch need not go through its groups.
        # Those that are not loaded count as damaged, and the one owner is a list of the others'.
        self._all: Cells | None = None
        if self.fits_window:
            blank = Cells.without_values(self._ends[-1], column.ndim, State.DAMAGED)
            self._all = replace(blank, owners=([],))

    def _add_to_all(self, number: int, cells: Cells) -> None:
        if self._all is not None:
            own = self._all.take(slice(self._starts[number], self._ends[number]))
            own.addresses[:], own.shapes[:] = cells.addresses, cells.shapes
            own.states[:] = cells.states
            own.owners[0].append(cells.owners)

    def _group(self, number: int) -> Cells:
        with self._lock:
            group = self._window.setdefault(number, _Group())
            self._window.move_to_end(number)
        with group.loading:
            if group.cells is None:
                group.cells = self.table.load(self.column, *self._places[number], self._memory)
                with self._lock:
                    if self._window.get(number) is group:
                        group.nbytes = group.cells.nbytes
                        self._held_bytes += group.nbytes
                        self._add_to_all(number, group.cells)
                    while self._held_bytes > WINDOW_BYTES + group.nbytes:
                        self._held_bytes -= self._window.popitem(last=False)[1].nbytes
                        self._all = None
            return group.cells

    def _load_side_by_side(self, workspace: Workspace, numbers: list[int]) -> None:
        """A shuffled table's first batch needs most of its groups. Damage shows again later."""

        def load(number: int) -> None:
            # It may wait for another thread, which needs a place to go on after its read.
            with IdleWait(), contextlib.suppress(DamagedTable, OSError):
                self._group(number)

        threads = workspace.network_threads if self._is_remote else workspace.python_threads
        with self._lock:
            unclaimed = {number: _Group() for number in numbers if number not in self._window}
            self._window.update(unclaimed)
        if threads and len(unclaimed) > 1:
            for task in [threads.submit(load, number) for number in unclaimed]:
                task.result()

    def cells(self, workspace: Workspace, rows: Array, origins: Origins) -> Cells:
        with self._lock:
            found = None if self._all is None else self._all.take(rows)
        if found is not None and State.DAMAGED not in found.states.tobytes():
            return found
        numbers = self._ends.searchsorted(rows, "right")
        by_group = numbers.argsort(kind="stable")
        groups, firsts = np.unique(numbers[by_group], return_index=True)
        # Coded values can outgrow the window, whatever their stored size.
        if keeps_all := found is not None:
            self._load_side_by_side(workspace, groups.tolist())
        pieces, failures = [], list[tuple[int, str]]()
        for number, slots in zip(groups.tolist(), np.split(by_group, firsts[1:]), strict=True):
            try:
                piece = self._group(number).take(rows[slots] - self._starts[number])
            except (DamagedTable, OSError) as error:
                reason = why_unreadable(error) if isinstance(error, OSError) else str(error)
                failures += ((slot, reason) for slot in slots.tolist())
                continue
            # Or a batch with rows from all over the table would keep all of their groups.
            is_kept_anyway = keeps_all or len(groups) <= 2
            pieces.append(
                piece if is_kept_anyway else batches.compacted(workspace, self.column, piece)
            )
        raise_for(failures, origins, ADVICE)
        return Cells.joined(pieces).take(by_group.argsort())

    def digest(self, row: int) -> _Digest:
        """That of its file, since a checkpoint must not wait for a row group."""
        part, _ = self._places[self._ends.searchsorted(row, "right")]
        return access.sample_digest(self.table.parts[part].name)


def _all_cells(
    table: Table, column: Column, of_part: Callable[[int], Cells | None]
) -> NarrowCells | None:
    """None if a part gives none. Each part's are narrowed in turn, to spare memory."""

    def narrow(number: int) -> NarrowCells | None:
        return None if (cells := of_part(number)) is None else NarrowCells.of(cells)

    def damaged(number: int) -> NarrowCells:
        count = len(table.parts[number])
        return NarrowCells.of(Cells.without_values(count, column.ndim, State.DAMAGED))

    found = [cells for cells in table.for_each_part(narrow, damaged) if cells is not None]
    return NarrowCells.joined(found) if len(found) == len(table.parts) else None


def open_store(table: Table, column: Column) -> Store:
    files = [part for part in table.parts if isinstance(part, TableFile)]
    if len(files) == len(table.parts) and column.ndim and not column.holds_paths:
        path = column.value_path
        size = sum(table.for_each_part(lambda i: files[i].stored_bytes(path), lambda _: 0))
        if size >= SMALL_ROW_BYTES * sum(map(len, files)):
            cells = _all_cells(table, column, lambda i: table.locate(column, files[i], i))
            return Windowed(table, column, size) if cells is None else InPlace(table, column, cells)
    cells = _all_cells(table, column, functools.partial(table.load, column))
    assert cells is not None
    if zipped := zipped_rows(table, column, cells.states):
        return Zipped(table, column, cells, ZippedFiles(table, len(cells), zipped))
    return Held(table, column, cells)
