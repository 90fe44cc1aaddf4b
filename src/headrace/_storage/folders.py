"""Lists a folder that holds one subfolder for each class."""

import fnmatch
import os
import re
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from headrace._storage.file_table import FileTable, Labels
from headrace.errors import ArgumentError


def _matcher(patterns: Sequence[str], case_sensitive: bool) -> Callable[[str], object]:
    # The shell's spellings of a negated set and of a literal character, which fnmatch lacks.
    plain = (re.sub(r"\\(.)", r"[\1]", pattern.replace("[^", "[!")) for pattern in patterns)
    either = "|".join(map(fnmatch.translate, plain))
    return re.compile(either, 0 if case_sensitive else re.IGNORECASE).match


def _entries(folder: str) -> tuple[list[str], list[str]]:
    """The subfolders and the files, in byte order."""
    folders: list[str] = []
    files: list[str] = []
    try:
        with os.scandir(folder) as entries:
            for entry in entries:
                if entry.is_dir():
                    folders.append(entry.name)
                elif not entry.name.startswith("._"):  # macOS keeps metadata in these
                    files.append(entry.name)
    except OSError as error:
        raise ArgumentError(
            f"The folder {os.path.abspath(folder)} cannot be listed: {error.strerror}."
        ) from None
    return sorted(folders, key=os.fsencode), sorted(files, key=os.fsencode)


def list_classes(
    root: str, file_filters: Sequence[str], dir_filters: Sequence[str], case_sensitive: bool
) -> FileTable:
    """If no subfolder has a matching file, the root's own files form a single class."""
    wanted_file = _matcher(file_filters, case_sensitive)
    folders, loose_files = _entries(root)
    classes = list(filter(_matcher(dir_filters, case_sensitive), folders))
    names: list[bytes] = []
    counts = []
    for folder in classes:
        files = list(filter(wanted_file, _entries(os.path.join(root, folder))[1]))
        names += (os.fsencode(f"{folder}/{name}") for name in files)
        counts.append(len(files))
    if not names and not dir_filters:
        names = [os.fsencode(name) for name in filter(wanted_file, loose_files)]
        counts = [len(names)]
    if not names:
        raise _nothing_found(root, folders, classes, file_filters)
    return FileTable(root, names, Labels(np.repeat(np.arange(len(counts), dtype=np.int32), counts)))


def _nothing_found(
    root: str, folders: list[str], classes: list[str], file_filters: Sequence[str]
) -> ArgumentError:
    root = os.path.abspath(root)
    if folders and not classes:
        return ArgumentError(f"No subfolder of {root} matches dir_filters. It has {folders[:5]}.")
    listings = [_entries(os.path.join(root, folder)) for folder in ("", *classes[:100])]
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
            f"{reason} The extensions there are {found}.", "Name the wanted ones in file_filters."
        )
    return ArgumentError(f"The folder {root} holds no files.")
