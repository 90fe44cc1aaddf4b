"""From what the user names to the sources that it holds."""

import os
import posixpath
from collections import Counter
from collections.abc import Sequence

from headrace._batch import Array
from headrace._cli.output import counted, progress
from headrace._cli.survey import sources
from headrace._cli.survey.findings import Findings
from headrace._cli.survey.kinds import MEDIA, Kind, extension_of, kind_by_content, kind_by_name
from headrace._operators.file_readers import File
from headrace._storage import access, paths
from headrace._storage.containers import Container
from headrace._storage.file_list import read_file_list, read_name_list
from headrace._storage.file_table import FileOrigins, FileTable
from headrace._storage.indexing import Archive
from headrace._storage.names import Names
from headrace._storage.nemo_manifest import read_manifest
from headrace._storage.recognition import container_by_name, walk_any
from headrace._storage.records import RecordIo, TfRecord
from headrace._storage.tar import Tar
from headrace.errors import ArgumentError

_LISTS = ("txt", "csv", "tsv", "lst", "list")
_MANIFESTS = ("json", "jsonl")
_LISTED_BY_DEFAULT = {pattern.removeprefix("*.") for pattern in File.file_filters}


def _is_folder(path: str) -> bool:
    if not paths.is_url(path):
        return os.path.isdir(path)
    if paths.is_web(path) or kind_by_name(path) or container_by_name(path):
        return False
    return any(access.list_folder(path.rstrip("/")))


class Search:
    def __init__(
        self, findings: Findings, kind: Kind | None, features: Sequence[str], file_root: str | None
    ) -> None:
        self._findings, self._kind = findings, kind
        self._features, self._file_root = features, file_root
        self._sources: list[sources.Source] = []
        self._archives: list[str] = []
        self._files: list[str] = []

    def run(self, patterns: Sequence[str]) -> list[sources.Source]:
        named = dict.fromkeys(map(paths.absolute, access.expand(patterns, "file")))
        for path in named:
            # A shard that is missing among others is a finding. Alone, it is a slip of the pen.
            if len(named) == 1 and not _is_folder(path):
                with access.reporting("path", path):
                    access.stamp(path)
            self._add(path)
        if self._files:
            self._add_files("", self._files, with_classes=False)
        self._add_archives()
        if self._file_root and not any(extension_of(path) in _LISTS for path in named):
            self._findings.notes.append("--file-root had no effect, since no PATH is a file list.")
        return self._sources

    def _add(self, path: str) -> None:
        extension = extension_of(path)
        if _is_folder(path):
            self._add_folder(path.rstrip("/") or "/")
        elif path.endswith(access.INDEX_ENDINGS):  # `train-*` matches them too
            pass
        elif kind_by_name(path) in MEDIA:
            self._files.append(path)
        elif extension in _LISTS:
            self._add_list(path)
        elif extension in _MANIFESTS:
            names = dict.fromkeys(entry.audio_filepath for entry in read_manifest(path))
            table = FileTable("", Names.of(names))
            self._sources += sources.of_files(table, self._kind or Kind.AUDIO, lambda _: ())
        elif not container_by_name(path) and (
            self._kind or kind_by_content(sources.start_of(path))
        ):
            self._files.append(path)
        else:
            self._archives.append(path)

    def _add_files(self, root: str, names: Sequence[str], with_classes: bool) -> None:
        table = FileTable(root, Names.of(names))

        def folders(indices: Array) -> list[str]:
            found = (posixpath.dirname(table.names[i]) for i in indices if with_classes)
            return list(filter(None, found))

        self._sources += sources.of_files(table, self._kind, folders)

    def _add_list(self, path: str) -> None:
        try:
            table, labels = read_file_list(path, self._file_root)
        except ArgumentError:
            table = read_name_list(path, self._file_root)
            if not access.exists(table.path(0)):  # then it is a list with labels, and a bad line
                raise
            self._sources += sources.of_files(table, self._kind, lambda _: ())
            return
        self._sources += sources.of_list(
            table, self._kind, lambda i: labels.batch(i, FileOrigins(table, i))
        )

    def _list_tree(self, root: str) -> dict[str, list[str]]:
        """The files in each folder, by its path from the root."""

        def list_one(folder: str) -> tuple[list[str], list[str]]:
            place = paths.join(root, folder) if folder else root
            try:
                folders, files = access.list_folder(place)
            except ArgumentError as error:
                if not folder:
                    raise
                self._findings.bad.append((place, error.reason))
                return [], []
            return [f for f in folders if not _leads_back(place, f)], files

        tree: dict[str, list[str]] = {}
        level = [""]
        while level:
            listings = access.map_concurrently(list_one, level, 32 if paths.is_url(root) else 4)
            tree.update(zip(level, (files for _, files in listings), strict=True))
            level = [
                posixpath.join(folder, name)
                for folder, (folders, _) in zip(level, listings, strict=True)
                for name in folders
            ]
        return dict(sorted(tree.items(), key=lambda entry: os.fsencode(entry[0])))

    def _add_folder(self, root: str) -> None:
        tree, names, others = self._list_tree(root), [], Counter[str]()
        for name in (posixpath.join(folder, file) for folder in tree for file in tree[folder]):
            if kind_by_name(name) in MEDIA:
                names.append(name)
            elif container_by_name(name):
                self._archives.append(paths.join(root, name))
            elif self._kind and not extension_of(name):
                names.append(name)
            elif not name.endswith(access.INDEX_ENDINGS):
                others[f".{extension}" if (extension := extension_of(name)) else "none"] += 1
        if others:
            listed = ", ".join(f"{name} ({count:,})" for name, count in others.most_common(6))
            self._findings.notes.append(
                f"{root} has {counted(others.total(), 'other file')}, not checked. By extension: "
                f"{listed}."
            )
        if names:
            self._add_files(root, names, with_classes=True)
            self._findings.notes += _differences_from_reader(root, tree, names)

    def _add_archives(self) -> None:
        walked: list[tuple[Container, Archive]] = []
        with progress("Indexing", len(self._archives)) as advance:
            results = access.each_concurrently(_walk, self._archives, 16)
            for path, result in zip(self._archives, results, strict=True):
                advance(1)
                if problem := result if isinstance(result, str) else result[1].listing.problem:
                    self._findings.bad.append((path, problem))
                if not isinstance(result, str) and len(result[1].listing):
                    walked.append(result)
        if examples := [
            archive for container, archive in walked if isinstance(container, TfRecord)
        ]:
            schema = sources.Schema.of(examples, self._features, self._kind)
            self._findings.notes.append(
                f"The TFRecord features that were decoded: {', '.join(schema.media)}."
                if schema.media
                else "No TFRecord feature holds encoded files, so only the records were checked."
            )
            self._sources += (sources.of_tfrecord(archive, schema) for archive in examples)
        elif self._features:
            self._findings.notes.append("--feature had no effect, since there is no TFRecord file.")
        for container, archive in walked:
            if isinstance(container, Tar):
                self._sources.append(sources.of_tar(archive, self._kind, self._findings))
            elif isinstance(container, RecordIo):
                self._sources.append(sources.of_recordio(archive, self._kind))


def _walk(path: str) -> tuple[Container, Archive] | str:
    try:
        container, archive = walk_any(path)
    except ArgumentError as error:
        return " ".join(filter(None, [error.reason, error.advice]))
    if not archive.stamp.size:
        return "the file is empty"
    if (problem := archive.listing.problem) and not len(archive.listing):
        return f"it is not a tar archive, a TFRecord file or a RecordIO file ({problem})"
    return container, archive


def _leads_back(folder: str, name: str) -> bool:
    """Whether it is a link to a folder on the way here, so that a walk would never end."""
    if paths.is_url(folder) or not os.path.islink(link := os.path.join(folder, name)):
        return False
    parts = os.path.abspath(folder).split(os.sep)
    above = (os.sep.join(parts[:end]) or os.sep for end in range(1, len(parts) + 1))
    return any(os.path.samefile(link, place) for place in above)


def _differences_from_reader(root: str, tree: dict[str, list[str]], names: list[str]) -> list[str]:
    """What fn.readers.file(file_root=root) would pass over, or count though it is empty."""
    depth = int(any(name.count("/") == 1 for name in names))
    notes = []
    if misplaced := [name for name in names if name.count("/") != depth]:
        notes.append(
            f"With {root} as file_root, a reader passes over {counted(len(misplaced), 'file')} "
            f"outside the first level of folders, such as {misplaced[0]}."
        )
    extensions = set(map(extension_of, names)) - _LISTED_BY_DEFAULT
    if unlisted := [e for e in extensions if kind_by_name(f".{e}") in (Kind.IMAGE, Kind.AUDIO)]:
        patterns = ", ".join(f"*.{extension}" for extension in sorted(unlisted))
        notes.append(f"fn.readers.file lists {patterns} only if file_filters names them.")
    used = {name.partition("/")[0] for name in names}
    if depth and (empty := [f for f in tree if f and "/" not in f and f not in used]):
        notes.append(
            f"{root} has {counted(len(empty), 'folder')} without samples, such as {empty[0]}. "
            "Each still takes a label."
        )
    return notes
