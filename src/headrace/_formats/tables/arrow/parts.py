"""The parts of a table: each is one of its files, or the whole of a table in memory."""

import contextlib
import io
import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from headrace._device.batch import Array
from headrace._formats.archives.containers import Listing
from headrace._formats.archives.indexing import Archive
from headrace._formats.tables.arrow.nesting import Path, plain, selected
from headrace._formats.tables.cells import Cells, Column, DamagedTable
from headrace._storage import access, paths, stamps
from headrace._storage.recycling import Recycler
from headrace._storage.remote import Stamp
from headrace.errors import Error

_CHANGED = "the file has changed since the pipeline was built"


class Part:
    """Rows in groups, each of which can be read without the others. It serves many threads."""

    # What messages call it. For a file, that is its path.
    name: str
    schema: Any
    group_sizes: Array
    # The folder that its relative paths start from.
    folder = ""
    stamp: Stamp | None = None
    # The rows that it stands for, if those are not all of them in their order.
    order: Array | None = None

    def __len__(self) -> int:
        return int(self.group_sizes.sum())

    def read(self, path: Path, group: int | None = None) -> list[Any]:
        """A column's arrays, for one group or for all."""
        raise NotImplementedError


class InMemory(Part):
    def __init__(self, name: str, table: Any, stamp: Stamp | None = None) -> None:
        self.name, self.schema, self.table, self.stamp = name, table.schema, table, stamp
        self.group_sizes = np.array([len(table)])

    def read(self, path: Path, group: int | None = None) -> list[Any]:
        return arrays_in(self.table, path)


def arrays_in(table: Any, path: Sequence[str]) -> list[Any]:
    if path[0] not in table.column_names:
        return [pa.nulls(len(table))]
    return [plain(selected(chunk, path[1:])) for chunk in table[path[0]].chunks]


class TableFile(Part):
    """A file whose columns can be read without the others."""

    stamp: Stamp

    def __init__(self, path: str, stamp: Stamp) -> None:
        self.name, self.stamp, self.ends = path, stamp, stamps.digest_of_ends(path, stamp)

    def stored_bytes(self, path: Path) -> int:
        """About how much memory a column takes."""
        raise NotImplementedError

    def locate(self, path: Path, column: Column) -> Cells | None:
        """Cells whose addresses are offsets in the file, if the values lie there as they are."""
        raise NotImplementedError

    def unpack(self, path: Path, column: Column, group: int, memory: Recycler) -> Cells | None:
        """A group's cells, if there is a shorter way to them than `read`."""
        return None

    def as_archive(self, checksum: int | None = None) -> Archive:
        nothing = np.empty(0, np.int64)
        listing = Listing(nothing, nothing, checksum=checksum)
        return Archive(self.name, self.name, self.stamp, listing, ends=self.ends)

    def read_range(self, offset: int, size: int) -> bytes:
        if not 0 <= offset <= offset + size <= self.stamp.size:
            raise DamagedTable("the file is cut off")
        try:
            data = access.read_range(self.name, self.stamp, offset, size)
        except OSError as error:
            if not stamps.tells_of_change(error):
                raise
            self._restamp()
            data = access.read_range(self.name, self.stamp, offset, size)
        if len(data) != size:
            raise DamagedTable(_CHANGED)
        return data

    def _restamp(self) -> None:
        """`touch`, a copy or a mirror gives the same file another stamp."""
        now = stamps.steady(self.name)
        if now.size != self.stamp.size or stamps.digest_of_ends(self.name, now) != self.ends:
            raise DamagedTable(_CHANGED)
        self.stamp = now

    def check_unchanged(self) -> None:
        """After reading. Each request to a server has checked that already."""
        if not paths.is_url(self.name) and access.stamp(self.name) != self.stamp:
            self._restamp()


class SeekableFile(io.RawIOBase):
    """What pyarrow reads a file through."""

    def __init__(self, file: TableFile) -> None:
        self._file, self._position = file, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._file.stamp.size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        data = self._file.read_range(self._position, size)
        self._position += size
        return data


@contextlib.contextmanager
def finding_damage() -> Iterator[None]:
    """pyarrow raises several kinds of error for bad bytes. Failures of storage pass through."""
    try:
        yield
    except (Error, MemoryError):
        raise
    except (OSError, pa.ArrowException, UnicodeError) as error:
        if getattr(error, "errno", None):
            raise
        may_be_sound = isinstance(error, pa.ArrowNotImplementedError)
        what = (
            "it has something that pyarrow cannot read" if may_be_sound else "the file is damaged"
        )
        raise DamagedTable(f"{what}: {' '.join(str(error).split())}") from None
