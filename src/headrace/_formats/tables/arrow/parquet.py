"""Parquet files."""

import os
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from headrace import _native
from headrace._base.enums import DALIDataType
from headrace._base.waits import StorageWait
from headrace._device.batch import Array
from headrace._formats.archives.containers import Container, Listing, numbers_of
from headrace._formats.archives.indexing import walked
from headrace._formats.tables.arrow.nesting import PLAIN_STRINGS, Path, fields_in, unwrapped
from headrace._formats.tables.arrow.parts import SeekableFile, TableFile, arrays_in
from headrace._formats.tables.cells import Cells, Column, DamagedTable, State
from headrace._storage import paths
from headrace._storage.recycling import Recycler
from headrace._storage.remote import Stamp

_CHUNK = np.dtype(
    [(name, "i8") for name in ("offset", "size", "rows", "inflated_size", "codec", "is_readable")]
)
MARK = b"PAR1"
_VALUE, _NULL = np.uint8(State.VALUE), np.uint8(State.NULL)
# A larger chunk's sizes may be damaged ones. It is left to pyarrow, which allocates as it goes.
_MOST_BYTES, _MOST_ROWS = 1 << 30, 1 << 20
_MOST_BYTES_TO_COPY = 16 << 20
# By Parquet's type and Arrow's.
_NUMBERS = {
    ("INT32", "int32"): DALIDataType.INT32,
    ("INT64", "int64"): DALIDataType.INT64,
    ("FLOAT", "float"): DALIDataType.FLOAT,
    ("DOUBLE", "double"): DALIDataType.FLOAT64,
}


class _Leaf(NamedTuple):
    number: int
    present_level: int
    dtype: DALIDataType | None  # None for text and bytes


class _ByteArrays(Container):
    """A column's values, found by a walk through its pages. A null has the offset 0."""

    noun = "Parquet file"

    def __init__(self, leaf: int, chunks: Array, present_level: int) -> None:
        self.name = f"parquet-column-{leaf}"  # type: ignore[misc]
        self._chunks, self._present_level = chunks, present_level

    def walk(self, source: Any, size: int, start: int) -> Listing:
        offsets, sizes, problem, checksum = _native.scan_parquet(
            source, size, self._chunks, self._present_level
        )
        if problem:
            raise DamagedTable(problem)
        return Listing(numbers_of(offsets), numbers_of(sizes), checksum=checksum)


def _states(are_present: Array) -> Array:
    return np.where(are_present, _VALUE, _NULL)


def _without_slack(array: Any) -> Any:
    """pyarrow's buffers grow by doubling, and huge pages make their unused ends take memory."""
    is_wasteful = array.type in PLAIN_STRINGS and array.nbytes <= _MOST_BYTES_TO_COPY
    return pa.concat_arrays([array]) if is_wasteful else array


class Parquet(TableFile):
    def __init__(self, path: str, stamp: Stamp) -> None:
        super().__init__(path, stamp)
        tail = self.read_range(stamp.size - 8, 8)
        if tail[4:] != MARK:
            raise DamagedTable("the file is cut off: it has no footer")
        size = int.from_bytes(tail[:4], "little")
        footer = self.read_range(stamp.size - 8 - size, size)
        file = pq.ParquetFile(pa.BufferReader(MARK + footer + tail))
        self._metadata, self.schema = file.metadata, file.schema_arrow
        self._leaves = [tuple(leaf) for leaf in file.reader.column_paths]
        self._found_leaves: dict[Path, _Leaf | None] = {}
        try:
            chunks = np.frombuffer(_native.list_column_chunks(footer, len(self._leaves)), _CHUNK)
        except _native.BadData:
            raise DamagedTable("the file is damaged: its footer cannot be read") from None
        self._chunks = chunks.reshape(-1, len(self._leaves) or 1)
        self.group_sizes = self._chunks["rows"][:, 0]
        if self.group_sizes.min(initial=0) < 0 or len(self) != file.metadata.num_rows:
            raise DamagedTable("the file is damaged: its row groups do not add up")

    def _outside_lists(self, path: Path) -> Path:
        """Inside a list, Parquet has names of its own."""
        kind, count = pa.struct(self.schema), 0
        while count < len(path) and pa.types.is_struct(kind) and path[count] in kind.names:
            kind, count = unwrapped(kind[kind.names.index(path[count])].type), count + 1
        return path[: max(count, 1)]

    def stored_bytes(self, path: Path) -> int:
        path = self._outside_lists(path)
        leaves = [i for i, leaf in enumerate(self._leaves) if leaf[: len(path)] == path]
        return max(int(self._chunks["inflated_size"][:, leaves].sum()), 0)

    def read(self, path: Path, group: int | None = None) -> list[Any]:
        groups = range(len(self.group_sizes)) if group is None else [group]
        # Without threads of its own, pyarrow reads on this one, which storage expects.
        file = pq.ParquetFile(
            SeekableFile(self),
            metadata=self._metadata,
            pre_buffer=False,
            page_checksum_verification=True,
        )
        columns = [".".join(self._outside_lists(path))]
        table = file.read_row_groups(groups, columns, use_threads=False)
        if len(table) != self.group_sizes[groups].sum():
            raise DamagedTable("the file is damaged: a column lacks some of its rows")
        arrays = arrays_in(table, path)
        return list(map(_without_slack, arrays)) if group is None else arrays

    def _find_leaf(self, path: Path) -> _Leaf | None:
        """If it lies outside all lists, and its pages hold the very bytes that a tensor does."""
        if path not in self._leaves:
            return None
        described = self._metadata.schema.column(number := self._leaves.index(path))
        if described.max_repetition_level:
            return None
        if described.physical_type == "BYTE_ARRAY":
            return _Leaf(number, described.max_definition_level, None)
        kind, _ = fields_in(self.schema).get(path, (None, 0))
        dtype = _NUMBERS.get((described.physical_type, str(kind)))
        return None if dtype is None else _Leaf(number, described.max_definition_level, dtype)

    def _leaf(self, path: Path, column: Column) -> _Leaf | None:
        if path not in self._found_leaves:
            self._found_leaves[path] = self._find_leaf(path)
        leaf, dtype = self._found_leaves[path], None if column.is_string else column.dtype
        return leaf if leaf and leaf.dtype is dtype else None

    def unpack(self, path: Path, column: Column, group: int, memory: Recycler) -> Cells | None:
        """The values stay where their pages are unpacked. pyarrow would copy them again."""
        if not (leaf := self._leaf(path, column)):
            return None
        chunk = self._chunks[group, leaf.number : leaf.number + 1]
        offset, size, rows, inflated_size, codec, is_readable = chunk.item()
        if not (is_readable and 0 < rows <= _MOST_ROWS and 0 < inflated_size <= _MOST_BYTES):
            return None
        if not 0 <= offset <= offset + size <= self.stamp.size:
            return None
        if paths.is_url(self.name):
            stored, local = np.frombuffer(self.read_range(offset, size), np.uint8), b""
        else:
            stored, local = memory.empty(size), os.fsencode(self.name)
        target = memory.empty(inflated_size if codec else 0)
        value_bytes = 0 if column.is_string else column.itemsize
        with StorageWait(self.name):
            *listed, problem = _native.unpack_parquet(
                stored, chunk, leaf.present_level, value_bytes, target, local
            )
        if problem:  # `read` names the cause, and pyarrow knows the quirks of old writers
            return None
        (offsets, sizes), pages = map(numbers_of, listed), target if codec else stored
        shapes, states = sizes[:, None][:, : column.ndim], _states(offsets | sizes)
        return Cells(offsets + pages.ctypes.data, shapes, states, (pages,))

    def locate(self, path: Path, column: Column) -> Cells | None:
        if not (column.is_string and (leaf := self._leaf(path, column))):
            return None
        chunks = self._chunks[:, leaf.number].copy()
        if chunks["codec"].any() or not chunks["is_readable"].all():
            return None
        container = _ByteArrays(leaf.number, chunks, leaf.present_level)
        listing = walked(container, self.as_archive()).listing
        if len(listing) != len(self):
            raise DamagedTable("the cached index does not fit the file")
        return Cells(listing.offsets, listing.sizes[:, None], _states(listing.offsets))
