"""Reads a text file with a file name and its labels on each line, as people save them."""

import csv
import itertools
import os
import re

import numpy as np

from headrace import _native
from headrace._storage import access, paths
from headrace._storage.file_table import FileTable, Ragged
from headrace._storage.names import Names
from headrace._storage.text import text_chunks
from headrace.errors import ArgumentError

_NUMBER = re.compile(r"[-+]?(?:[0-9]+[.,]?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_THOUSANDS_OR_DECIMALS = re.compile(r"[-+]?[1-9][0-9]{0,2},[0-9]{3}")
_EXTENSION = re.compile(r"\.[0-9]*[^\W\d]\w*")
_HOLDS_A_LABEL = re.compile(rf"{_EXTENSION.pattern}(?:\s+{_NUMBER.pattern})+$")
_CONTENT = re.compile(r"[^\s,;]")
_SPACES = " "


class _BadLine(Exception):
    """The message says how to mend it."""


def _split_at_spaces(line: str) -> list[str]:
    if line[0] == '"' and (end := line.find('"', 1)) > 0:
        return [line[1:end], *line[end + 1 :].split()]
    name, *labels = line.rsplit(None, 1)
    # A name may have spaces and end in a number. Only an extension shows that it has ended.
    rest = name
    further = []
    while len(parts := rest.rsplit(None, 1)) == 2 and _NUMBER.fullmatch(parts[1]):
        rest = parts[0]
        further.append(parts[1])
    if further and _EXTENSION.fullmatch(os.path.splitext(rest)[1]):
        return [rest, *reversed(further), *labels]
    return [name, *labels]


def _split(line: str, separator: str) -> list[str]:
    if separator == _SPACES:
        return _split_at_spaces(line)
    if '"' in line:
        fields = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    else:
        fields = line.split(separator)
    while fields and not fields[-1].strip():  # spreadsheets pad short rows
        fields.pop()
    return [field.strip() for field in fields]


def _is_entry(fields: list[str]) -> bool:
    return len(fields) > 1 and bool(fields[0]) and all(map(_NUMBER.fullmatch, fields[1:]))


def _find_separator(line: str) -> str | None:
    for separator in ("\t", ";", ",", _SPACES):
        fields = _split(line, separator)
        # In `a.jpg 1,2` the name is not "a.jpg 1".
        name_is_clear = separator == _SPACES or line[0] == '"'
        if _is_entry(fields) and (name_is_clear or not _HOLDS_A_LABEL.search(fields[0])):
            return separator
    return None


def _label(text: str, separator: str) -> float:
    if "," in text and (separator == _SPACES or _THOUSANDS_OR_DECIMALS.fullmatch(text)):
        raise _BadLine(f"The comma in {text} is ambiguous. Write a decimal point, or leave it out.")
    number = float(text.replace(",", "."))
    if not abs(number) < 2**31:
        raise _BadLine("A label must lie within 2^31 of 0.")
    return number


def _is_blank(line: str) -> bool:
    return not _CONTENT.search(line)


def _on_this_system(name: str, root: str) -> str:
    if "\\" in name and (paths.is_url(root) or not os.path.lexists(os.path.join(root, name))):
        return name.replace("\\", "/")
    return name


class LineParser:
    """Knows every form of line. The extension takes the plain ones, once the separator is known."""

    def __init__(self, path: str, root: str) -> None:
        self._path, self._root = path, root
        self.separator: str | None = None
        self._is_first = True

    def parse(self, number: int, line: str) -> tuple[bytes, list[float], bool] | None:
        """The name, the labels and whether they are whole; None for a line without an entry."""
        if _is_blank(line):
            return None
        line = line.strip()
        is_first, self._is_first = self._is_first, False
        try:
            separator = self.separator = self.separator or _find_separator(line)
            # A first line is a header only if it has neither labels nor anything like a file name.
            if is_first and not separator and not _EXTENSION.search(line):
                return None
            fields = _split(line, separator) if separator else []
            if separator == "\t" and not _is_entry(fields):  # lists made by hand mix the two
                fields = _split(line, _SPACES)
            if separator is None or not _is_entry(fields):
                raise _BadLine(
                    "Give each line a file name and then its labels, as numbers, with the same "
                    "separator on all lines: `cats/tom.jpg 3`, for example."
                )
            labels = [_label(text, separator) for text in fields[1:]]
        except (_BadLine, csv.Error) as error:
            raise ArgumentError(
                f"Line {number} of {self._path} is {line[:200]!r}.", str(error)
            ) from None
        name = _on_this_system(fields[0], self._root).encode("utf-8", "surrogateescape")
        return name, labels, all(text.lstrip("+-").isdigit() for text in fields[1:])

    def parse_chunk(self, first: int, chunk: str) -> tuple[bytes, bytes, bytes, bytes, bool]:
        while not self.separator and chunk:
            line, _, rest = chunk.partition("\n")
            if self.parse(first, line) is None:
                first, chunk = first + 1, rest
        return _native.parse_list(
            chunk.encode("utf-8", "surrogateescape"),
            self.separator or _SPACES,
            lambda index, line: self.parse(first + index, line),
        )


def root_of(path: str, root: str | None) -> str:
    return paths.folder_of(paths.absolute(path)) if root is None else paths.absolute(root)


def read_file_list(path: str, root: str | None) -> tuple[FileTable, Ragged]:
    root = root_of(path, root)
    parser = LineParser(path, root)
    # These grow in place, so a long list is never held twice.
    text, lengths, labels, counts = columns = [bytearray() for _ in range(4)]
    are_whole = True
    for first, chunk in text_chunks(path, "file list"):
        *parts, chunk_is_whole = parser.parse_chunk(first, chunk)
        for column, part in zip(columns, parts, strict=True):
            column += part
        are_whole &= chunk_is_whole
    if not lengths:
        raise ArgumentError(f"The file list {path} names no files.")
    ends, label_counts = np.frombuffer(lengths, np.int64), np.frombuffer(counts, np.int32)
    numbers = np.frombuffer(labels).astype(np.int32 if are_whole else np.float32)
    return (
        FileTable(root, Names(text, ends.cumsum(out=ends))),
        Ragged(numbers, None if label_counts.max() == 1 else label_counts),
    )


def read_name_list(path: str, root: str | None) -> FileTable:
    """For a list that has no labels."""
    root = root_of(path, root)
    lines = (line for _, chunk in text_chunks(path, "file list") for line in chunk.split("\n"))
    cells = (line.strip().rstrip(" \t,;") for line in lines if not _is_blank(line))
    names = (
        _on_this_system(
            cell[1:-1].replace('""', '"') if cell[:1] == cell[-1:] == '"' else cell, root
        )
        for cell in cells
    )
    # The bytes in the list are those of the name, whatever the locale.
    names = (os.fsdecode(name.encode("utf-8", "surrogateescape")) for name in names)
    first = [
        name
        for name in itertools.islice(names, 1)
        if _EXTENSION.search(name) or access.exists(paths.join(root, name))
    ]
    if not (listed := Names.of(itertools.chain(first, names))):
        raise ArgumentError(f"The file list {path} names no files.")
    return FileTable(root, listed)
