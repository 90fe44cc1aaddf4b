"""Reads a text file with a file name and a label on each line."""

import codecs
import io
import os
import re

import numpy as np

from headrace._storage.file_table import FileTable
from headrace.errors import ArgumentError

_LABEL = re.compile(r"[-+]?[0-9]{1,10}")


def read_file_list(path: str, root: str | None) -> FileTable:
    names: list[bytes] = []
    labels: list[int] = []
    try:
        with open(path, "rb") as raw:
            wide = raw.peek(2)[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
            # Escapes keep the bytes of names that are not UTF-8, as the file system does.
            lines = io.TextIOWrapper(raw, "utf-16" if wide else "utf-8-sig", "surrogateescape")
            for number, line in enumerate(lines, 1):
                fields = line.strip().rsplit(None, 1)
                if not fields:
                    continue
                if len(fields) < 2 or not _LABEL.fullmatch(fields[1]) or abs(int(fields[1])) >> 31:
                    raise ArgumentError(
                        f"Line {number} of {path} is {line.strip()[:200]!r}.",
                        "Give each line a file name, a space and a whole-number label, "
                        "such as `cats/tom.jpg 3`.",
                    )
                names.append(fields[0].encode("utf-8", "surrogateescape"))
                labels.append(int(fields[1]))
    except OSError as error:
        raise ArgumentError(
            f"The file list {os.path.abspath(path)} cannot be read: {error.strerror}."
        ) from None
    except UnicodeError as error:
        raise ArgumentError(f"The file list {path} is not valid text: {error}.") from None
    if not names:
        raise ArgumentError(f"The file list {path} is empty.")
    return FileTable(
        os.path.dirname(path) if root is None else root, names, np.array(labels, np.int32)
    )
