"""The reader of a folder of classes that lies in a ZIP archive."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, cast

import numpy as np

from headrace._base.enums import DALIDataType
from headrace._base.warning import warn
from headrace._device.batch import Array, Batch
from headrace._device.workspace import Workspace
from headrace._formats.archives import zip as zips
from headrace._formats.archives.indexing import Archive, open_archives
from headrace._formats.archives.reading import ADVICE, MemberOrigins, extents_of
from headrace._formats.folders.classes import Classes, classify
from headrace._formats.folders.listing import (
    Filter,
    Folder,
    Tree,
    is_hidden,
    matching,
    of_kinds,
    without_originals,
)
from headrace._formats.registry import FileKind
from headrace._graph import values
from headrace._graph.arguments import Maybe, Required
from headrace._graph.data_kinds import DataKind
from headrace._graph.operator import operator
from headrace._operators.readers.archived import ArchivedSamples
from headrace._operators.readers.dataset import Dataset
from headrace._operators.readers.reader import Reader
from headrace._storage import paths
from headrace._storage.file_table import FileTable
from headrace.errors import ArgumentError, SampleError

_ARCHIVE_AND_FOLDER = re.compile(r"(?is)(.*?\.zip)/(.*?)/*")
_UNPACK = "If its subfolders are not the classes, unpack it and use fn.readers.file or table."


class _ZippedFiles(ArchivedSamples):
    def __init__(self, archive: Archive, members: Array, classes: Classes) -> None:
        super().__init__(zips.Zip(), [archive], [extents_of(archive, members)])
        self._archive, self._members, self._classes = archive, members, classes
        self._reader = zips.Members([archive.listing], self.archives.table, members[:, None]).reader

    def origins(self, indices: Array, output: int) -> MemberOrigins:
        return MemberOrigins(self._archive, self._members[indices])

    def listing(self) -> Iterable[Any]:
        return self._classes.table.names.digest(), self._classes.labels

    def identity(self) -> Iterable[Any]:
        return *super().identity(), self._classes.labels

    def read(self, workspace: Workspace, indices: Array) -> Sequence[Batch]:
        origins = self.origins(indices, 0)
        outputs = [(DALIDataType.UINT8, origins)]
        (files,) = self.archives.read(workspace, self._reader, indices, outputs)
        return files, Batch.of_dense(self._classes.labels[indices, None], origins=origins)


def _folders(names: Iterable[str]) -> list[Folder]:
    """As a walk through the unpacked archive would give them. A folder's name ends in a slash."""
    files = defaultdict[str, list[str]](list)
    for name in sorted(names, key=os.fsencode):
        folder, _, file = name.rpartition("/")
        files[folder] += [file] * (file[:1] not in ("", "."))
    # A class takes a number even if it has only hidden folders.
    folders = {"", *files, *(folder.partition("/")[0] for folder in files)}
    ordered = sorted(folders, key=lambda folder: os.fsencode(folder).split(b"/"))
    return [Folder(f, files[f]) for f in ordered if not any(map(is_hidden, f.split("/")))]


@operator("readers.zip")
class ZipFolder(Reader):
    """Reads the files in a ZIP archive, and gives their bytes and their labels.

    Subfolders are numbered as classes in byte order, as by `fn.readers.file`. For samples of
    several parts, `fn.readers.webdataset` reads ZIP archives too.
    """

    first_argument = "path"
    output_kinds = DataKind.FILES, DataKind.LABELS

    path = Required(
        values.path, 'The archive, or a folder in it, as in "data.zip/train". It may be a URL.'
    )
    file_filters = Maybe(
        values.list_of(values.text),
        "Glob patterns for the files to take. Without them, all that the files' decoder reads.",
    )

    def output_count(self) -> int:
        return 2

    def _classify(self, tree: Tree) -> Classes:
        if 1 in self.usage.unused_outputs:
            return Classes(FileTable(tree.root, tree.names), np.zeros(len(tree.names), "i4"), [])
        if tree.metadata:
            raise ArgumentError(f"{tree.root} may have its labels in {tree.metadata[0]}.", _UNPACK)
        if sum(map(bool, tree.counts.values())) < 2:
            raise ArgumentError(f"{tree.root} has all of its files in one folder.", _UNPACK)
        return classify(tree, _UNPACK)

    def _open(self) -> tuple[Archive, str]:
        """The archive, and the folder in it."""
        path, query = paths.split_query(self.path)
        found = _ARCHIVE_AND_FOLDER.fullmatch(path)
        path, folder = found.groups() if found else (path, "")
        archive, *others = open_archives(zips.Zip(), [path + query], None)
        if others:
            raise ArgumentError(
                f"{self.path} names several archives.", "Read them with fn.readers.webdataset."
            )
        if problem := archive.listing.problem:
            raise SampleError._in_file(archive.path, problem, ADVICE)
        return archive, folder

    def _kinds(self) -> set[FileKind]:
        kinds = {decoding.kind for decoding in self.usage.decodings}
        return kinds or set(FileKind) - {FileKind.ARCHIVE}

    def find_samples(self) -> Dataset:
        if self.file_filters:
            return self._find(matching(self.file_filters, False))
        if self._kinds() == {FileKind.AUDIO}:
            return self._find(of_kinds(self._kinds()), without_originals)
        return self._find(of_kinds(self._kinds()))

    def _find(
        self, wanted: Filter, choose: Callable[[Iterable[Folder]], Iterable[Folder]] = iter
    ) -> Dataset:
        archive, folder = self._open()
        prefix, names = os.path.join(folder, ""), archive.listing.names
        entries = *names, *cast(zips.ZipListing, archive.listing).folders
        plain = (name.removeprefix("./").lstrip("/") for name in entries)
        members = {n[len(prefix) :]: i for i, n in enumerate(plain) if n.startswith(prefix)}
        root = os.path.join(paths.split_query(archive.path)[0], folder).rstrip("/")
        if not (tree := Tree.of(root, choose(_folders(members)), wanted)).names:
            some = [names[i] for i in range(min(len(names), 3))]
            raise ArgumentError(
                f"No file to read was found in {root}. The archive's first members are {some}.",
                "Check the folder's name, or pass `file_filters`.",
            )
        if (classes := self._classify(tree)).warning:
            warn(classes.warning)
        self.class_names = {1: classes.names}
        chosen = np.fromiter(map(members.__getitem__, classes.table.names), np.int64)
        return _ZippedFiles(archive, chosen, classes)
