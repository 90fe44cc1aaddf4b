"""A table's row groups as shards. Each is one piece, since it can only be unpacked whole."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from headrace._device.batch import Array, Batch, starts_of
from headrace._device.workspace import Workspace
from headrace._formats.tables import batches
from headrace._formats.tables.cells import Cells, DamagedTable
from headrace._operators.readers.dataset import SampleDigest
from headrace._operators.readers.streaming.shards import Picked, Piece, Place, Shards
from headrace._operators.readers.table_rows import RowOrigins
from headrace._storage import access, paths
from headrace._storage.file_table import why_unreadable
from headrace._storage.names import Names
from headrace._storage.recycling import Recycler

if TYPE_CHECKING:
    from headrace._formats.tables.arrow.table import Table

# What `Cells` takes for a row, besides its value.
_CELL_BYTES = 17
_ADVICE = "Restore the file from a good copy."


class _Rows(NamedTuple):
    table: "Table"
    # Of all rows of the table, as `RowOrigins` takes them.
    names: Sequence[str]
    starts: Array
    numbers: Array
    cells: Sequence[Cells]  # for each column

    def read(
        self, workspace: Workspace, indices: Array, outputs: Sequence[int] = ()
    ) -> Sequence[Batch]:
        table, origins = self.table, RowOrigins(self.names, self.starts, self.numbers[indices])
        outputs = outputs or range(len(self.cells))
        columns = [table.columns[output] for output in outputs]
        cells = [self.cells[output].take(indices) for output in outputs]
        batches.refuse_bad(columns, cells, origins)
        return [
            batches.batch_of(
                workspace.at(workspace.memory_for(i)), column, cells[i], table.root, origins
            )
            for i, column in enumerate(columns)
        ]

    def content(self, indices: Array) -> tuple[Array, list[Cells]]:
        """That of a piece with these rows."""
        return self.numbers[indices], [cells.take(indices) for cells in self.cells]

    def compacted(self, indices: Array) -> "_Rows":
        workspace, pairs = (
            Workspace.standalone(None),
            zip(self.table.columns, self.cells, strict=True),
        )
        cells = [batches.compacted(workspace, column, own.take(indices)) for column, own in pairs]
        return self._replace(numbers=self.numbers[indices], cells=cells)


def can_stream(table: "Table") -> bool:
    """Any other table is in memory already, or has an order of its own."""
    from headrace._formats.tables.arrow.parts import TableFile

    return all(isinstance(part, TableFile) and part.order is None for part in table.parts)


class TableShards(Shards):
    counts: Array
    has_outlines = True

    def __init__(self, table: "Table") -> None:
        self._table, parts = table, table.parts
        self._names = [part.name for part in parts]
        self._starts, self._memory = table.starts, Recycler()
        self._places = [
            (p, g) for p, part in enumerate(parts) for g in range(len(part.group_sizes))
        ]
        rows = np.concatenate([part.group_sizes for part in parts])
        self._firsts = starts_of(rows)
        groups = [len(part.group_sizes) for part in parts]
        row_bytes = np.repeat(table.for_each_part(self._row_bytes, lambda _: 0.0), groups)
        self.sizes = np.ceil(np.minimum(rows * row_bytes, 2**60)).astype(np.int64)
        # Without `where` it takes no memory for each row.
        self._kept, self.counts = None, rows
        if table.is_filtered:
            self._kept, _ = table.all_kept()
            self.counts = np.diff(self._kept.searchsorted(self._firsts), append=len(self._kept))
        self.is_remote = any(map(paths.is_url, (table.root, *self._names)))

    def _row_bytes(self, number: int) -> float:
        part: Any = self._table.parts[number]
        stored = [max(part.stored_bytes(column.path), 0) for column in self._table.columns]
        return float(sum(stored) / max(len(part), 1) + _CELL_BYTES * len(stored))

    def name(self, shard: int) -> str:
        part, group = self._places[shard]
        return f"{self._names[part]} (row group {group})"

    def start(self, shard: int, key: int | None = None, is_shared: bool = False) -> Place:
        return Place(least_bytes=int(self.sizes[shard]))

    def outline(self, shard: int) -> Piece:
        return Piece(int(self.counts[shard]), None, nbytes=int(self.sizes[shard]))

    def read(self, shard: int, place: Place, size: int, most: int, kept: dict[int, Any]) -> Piece:
        table, first, piece = self._table, self._firsts[shard], self.outline(shard)
        try:
            cells = [table.load(c, *self._places[shard], self._memory) for c in table.columns]
        except DamagedTable as damage:
            return replace(piece, count=0, problem=(str(damage), _ADVICE))
        except OSError as error:
            return replace(piece, count=0, problem=(why_unreadable(error), _ADVICE))
        numbers, unwanted = np.arange(first, first + piece.count), len(cells[0]) - piece.count
        if self._kept is not None:
            numbers = self._kept[self._kept.searchsorted(first) :][: piece.count]
            cells = [each.take(numbers - first) for each in cells]
        return replace(piece, content=(numbers, cells), unwanted=unwanted)

    def samples(self, contents: Sequence[Any]) -> _Rows:
        numbers, cells = zip(*contents, strict=True)
        columns = list(map(Cells.joined, zip(*cells, strict=True)))
        return _Rows(self._table, self._names, self._starts, np.concatenate(numbers), columns)

    def joined(self, parts: Sequence[Picked]) -> _Rows:
        return self.samples([cast(_Rows, part.samples).content(part.rows) for part in parts])

    def listing(self) -> Iterable[Any]:
        classes = repr([column.classes for column in self._table.columns]).encode()
        rows = self.counts if self._kept is None else self._kept
        return Names.of(self._names).digest(), rows, classes

    def digest(self, shard: int) -> SampleDigest:
        return access.sample_digest(self._names[self._places[shard][0]])
