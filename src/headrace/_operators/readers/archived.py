"""What the readers of archives share."""

import functools
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from headrace._device.batch import Array, Batch
from headrace._device.workspace import Workspace
from headrace._formats.archives.containers import Container
from headrace._formats.archives.held import HeldArchive, HeldArchives
from headrace._formats.archives.indexing import Archive, open_archives
from headrace._formats.archives.reading import ADVICE, Archives
from headrace._graph import values
from headrace._operators.readers.dataset import SampleDigest, StampedDataset
from headrace._operators.readers.streaming.archive_reader import StreamingArchiveReader
from headrace._operators.readers.streaming.shards import HeldSamples, Picked
from headrace._storage.file_stamps import UNKNOWN, FileStamps, as_number
from headrace._storage.file_table import FileTable
from headrace._storage.names import Names
from headrace.errors import ArgumentError, SampleError

PATTERNS = "Each may be a URL, and have wildcards or braces, as in `train-{000..127}`."


def some_paths(value: Any) -> list[str]:
    if not (paths := values.list_of(values.path)(value)):
        raise values.WrongValue("at least one path")
    return paths


class ArchiveReader(StreamingArchiveReader):
    def open(self, paths: Sequence[str], index_paths: Sequence[str] | None) -> list[Archive]:
        archives = open_archives(self.container, paths, index_paths)
        for archive in archives:
            if problem := archive.listing.problem:
                self.setup.report_damage(SampleError._in_file(archive.path, problem, ADVICE))
        return archives


class ArchivedSamples(StampedDataset):
    def __init__(
        self, container: Container, archives: Sequence[Archive], tables: Sequence[Array]
    ) -> None:
        """Takes each archive's extents."""
        for number, part in enumerate(tables):
            part["archive"] = number
        if not len(table := np.concatenate(tables)):
            others = f" and the other {len(archives) - 1:,}" * (len(archives) > 1)
            raise ArgumentError(f"No samples were found in {archives[0].path}{others}.")
        kind = HeldArchives if isinstance(archives[0], HeldArchive) else Archives
        self.archives = kind(container, archives, table)
        self.is_remote = self.archives.is_remote
        self.archive_sizes = np.array(list(map(len, tables)))
        self._as_opened = [(archive.path, archive.stamp) for archive in archives]

    def __len__(self) -> int:
        return len(self.archives.table)

    def listing(self) -> Iterable[Any]:
        return [self.archives.table["size"]]

    def identity(self) -> Iterable[Any]:
        """A sample's stamp tells which archive it is in, and this tells where."""
        return self.archives.table["offset"], self.archives.table["size"]

    def sample_digest(self, index: int) -> SampleDigest:
        return self.archives.sample_digest(index)

    @functools.cached_property
    def _stamps(self) -> tuple[FileStamps, Array]:
        paths, stamps = zip(*self._as_opened, strict=True)
        table = FileTable("", Names.of(paths), for_one_batch=True)
        return FileStamps(table), np.fromiter(map(as_number, paths, stamps), np.uint64)

    def stamps(self, workspace: Workspace, indices: Array) -> Array:
        """An archive that was replaced may still be open, so its stamp from then counts too."""
        present, as_opened = self._stamps
        numbers, places = np.unique(self.archives.table["archive"][indices, 0], return_inverse=True)
        stamps = present.of(workspace, numbers.astype(np.int64))
        return np.where(stamps == UNKNOWN, stamps, stamps + as_opened[numbers])[places]


class StreamableSamples(ArchivedSamples):
    """They may lie in the pieces that a stream holds."""

    @abstractmethod
    def read(
        self, workspace: Workspace, indices: Array, outputs: Sequence[int] = ()
    ) -> Sequence[Batch]:
        """All outputs, unless some are named."""

    def compacted(self, indices: Array) -> HeldSamples:
        assert isinstance(self.archives, HeldArchives)
        return Picked(self, indices, self.archives.move(indices))
