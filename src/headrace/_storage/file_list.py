"""Reads a text file with a file name and its labels on each line, as people save them."""

import codecs
import csv
import io
import itertools
import os
import re
from array import array
from collections.abc import Iterator

import numpy as np

from headrace._storage.file_table import FileTable, Labels
from headrace.errors import ArgumentError

_NUMBER = re.compile(r"[-+]?(?:[0-9]+[.,]?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_THOUSANDS_OR_DECIMALS = re.compile(r"[-+]?[1-9][0-9]{0,2},[0-9]{3}")
_EXTENSION = re.compile(r"\.[0-9]*[^\W\d]\w*")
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
    return next((s for s in ("\t", ";", ",", _SPACES) if _is_entry(_split(line, s))), None)


def _label(text: str, separator: str) -> float:
    if "," in text and (separator == _SPACES or _THOUSANDS_OR_DECIMALS.fullmatch(text)):
        raise _BadLine(f"The comma in {text} is ambiguous. Write a decimal point, or leave it out.")
    number = float(text.replace(",", "."))
    if not abs(number) < 2**31:
        raise _BadLine("A label must lie within 2^31 of 0.")
    return number


def _lines(path: str) -> Iterator[tuple[int, str]]:
    """The lines that have something on them, with their numbers."""
    try:
        with open(path, "rb") as raw:
            wide = raw.peek(2)[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
            # Escapes keep the bytes of names that are not UTF-8, as the file system does.
            text = io.TextIOWrapper(raw, "utf-16" if wide else "utf-8-sig", "surrogateescape")
            for number, line in enumerate(text, 1):
                if line.strip(" \t\r\n,;"):
                    yield number, line.strip()
    except OSError as error:
        raise ArgumentError(
            f"The file list {os.path.abspath(path)} cannot be read: {error.strerror}."
        ) from None
    except UnicodeError as error:
        raise ArgumentError(f"The file list {path} is not valid text: {error}.") from None


def _without_header(lines: Iterator[tuple[int, str]]) -> Iterator[tuple[int, str]]:
    """A first line is a header only if it has neither labels nor anything like a file name."""
    first = list(itertools.islice(lines, 1))
    entries = [(n, line) for n, line in first if _find_separator(line) or _EXTENSION.search(line)]
    return itertools.chain(entries, lines)


def read_file_list(path: str, root: str | None) -> FileTable:
    root = os.path.dirname(path) if root is None else root
    names: list[bytes] = []
    labels, counts = array("d"), array("i")
    separator, are_whole = None, True
    for number, line in _without_header(_lines(path)):
        try:
            separator = separator or _find_separator(line)
            fields = _split(line, separator) if separator else []
            if separator == "\t" and not _is_entry(fields):  # lists made by hand mix the two
                fields = _split(line, _SPACES)
            if separator is None or not _is_entry(fields):
                raise _BadLine(
                    "Give each line a file name and then its labels, as numbers, with the same "
                    "separator on all lines: `cats/tom.jpg 3`, for example."
                )
            labels.extend([_label(text, separator) for text in fields[1:]])
        except (_BadLine, csv.Error) as error:
            raise ArgumentError(f"Line {number} of {path} is {line[:200]!r}.", str(error)) from None
        are_whole = are_whole and all(text.lstrip("+-").isdigit() for text in fields[1:])
        name = fields[0]
        if "\\" in name and not os.path.lexists(os.path.join(root, name)):
            name = name.replace("\\", "/")
        names.append(name.encode("utf-8", "surrogateescape"))
        counts.append(len(fields) - 1)
    if not names:
        raise ArgumentError(f"The file list {path} names no files.")
    numbers = np.asarray(labels).astype(np.int32 if are_whole else np.float32)
    return FileTable(root, names, Labels(numbers, None if max(counts) == 1 else np.asarray(counts)))
