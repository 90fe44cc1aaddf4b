"""Lists a folder that holds one subfolder for each class."""

import fnmatch
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from headrace._storage import paths
from headrace._storage.access import list_folder, map_concurrently
from headrace._storage.file_table import FileTable
from headrace._storage.names import Names
from headrace.errors import ArgumentError

_GROUP = 32


def _matcher(patterns: Sequence[str], case_sensitive: bool) -> Callable[[str], object]:
    # The shell's spellings of a negated set and of a literal character, which fnmatch lacks.
    plain = (re.sub(r"\\(.)", r"[\1]", pattern.replace("[^", "[!")) for pattern in patterns)
    either = "|".join(map(fnmatch.translate, plain))
    return re.compile(either, 0 if case_sensitive else re.IGNORECASE).match


def _list_each(
    root: str, folders: Sequence[str], wanted: Callable[[str], object]
) -> Iterator[list[str]]:
    def list_one(folder: str) -> list[str]:
        files = list_folder(paths.join(root, folder))[1]
        return [f"{folder}/{name}" if folder else name for name in filter(wanted, files)]

    # A group at a time, so that few names are ever Python strings.
    for first in range(0, len(folders), _GROUP):
        group = folders[first : first + _GROUP]
        yield from map_concurrently(list_one, group, _GROUP if paths.is_url(root) else 4)


def list_classes(
    root: str,
    file_filters: Sequence[str],
    dir_filters: Sequence[str],
    case_sensitive: bool,
    *,
    always_loose_files: bool = False,
) -> tuple[FileTable, list[int]]:
    """The files, and how many each class has.

    If no subfolder has a matching file, the root's own files form a single class.
    """
    root = paths.absolute(root)
    wanted = _matcher(file_filters, case_sensitive)
    folders, _ = list_folder(root)
    classes = list(filter(_matcher(dir_filters, case_sensitive), folders))

    def list_all(chosen: Sequence[str]) -> tuple[Names, list[int]]:
        counts: list[int] = []

        def names() -> Iterator[str]:
            for files in _list_each(root, chosen, wanted):
                counts.append(len(files))
                yield from files

        return Names.of(names()), counts

    names, counts = list_all([""] * always_loose_files + classes)
    if not names and not dir_filters:
        names, counts = list_all([""])
    if not names:
        raise _nothing_found(root, folders, classes, file_filters)
    return FileTable(root, names), counts


def _nothing_found(
    root: str, folders: list[str], classes: list[str], file_filters: Sequence[str]
) -> ArgumentError:
    root = root if paths.is_url(root) else os.path.abspath(root)
    if folders and not classes:
        return ArgumentError(f"No subfolder of {root} matches dir_filters. It has {folders[:5]}.")
    listings = [list_folder(paths.join(root, folder)) for folder in ("", *classes[:100])]
    endings = Counter(
        os.path.splitext(name)[1] or "none" for _, files in listings for name in files
    )
    reason = f"No file in {root} or its subfolders matches {', '.join(file_filters)}."
    if any(deeper for deeper, _ in listings[1:]):
        return ArgumentError(
            reason,
            "Only one level of folders is read. Set file_root to the folder that holds the "
            "classes.",
        )
    if endings:
        found = ", ".join(f"{ending} ({count})" for ending, count in endings.most_common(5))
        return ArgumentError(
            f"{reason} The extensions there are {found}.",
            "Name the wanted ones in the file filter.",
        )
    return ArgumentError(f"The folder {root} holds no files.")
