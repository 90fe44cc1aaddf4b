"""The files of a video reader, with their labels and ranges."""

import os
from typing import NamedTuple

import numpy as np

from headrace._batch import Array
from headrace._storage.file_list import LineParser, root_of
from headrace._storage.file_table import FileTable
from headrace._storage.folders import list_classes
from headrace._storage.names import Names
from headrace._storage.text import text_chunks
from headrace.errors import ArgumentError

_EXTENSIONS = """
    3g2 3gp 264 265 asf avi flv h264 h265 hevc ivf m2ts m2v m4v mkv mov mp4 mpeg mpg mts mxf ogv ts
    vob webm wmv y4m
"""


class VideoList(NamedTuple):
    table: FileTable
    labels: Array
    # A start and an end for each entry. Zeros stand for the whole file.
    ranges: Array


def _read_list(path: str) -> VideoList:
    """`read_file_list` would keep the times in single precision."""
    parser = LineParser(path, root := root_of(path, None))
    names, rows = [], []
    for first, chunk in text_chunks(path, "file list"):
        for number, line in enumerate(chunk.split("\n"), first):
            if (entry := parser.parse(number, line)) is None:
                continue
            name, numbers, _ = entry
            label, start, end = (*numbers, 0, 0)[:3]
            is_reversed = end and (start < 0) == (end < 0) and start > end
            if len(numbers) > 3 or not label.is_integer() or is_reversed:
                raise ArgumentError(
                    f"Line {number} of {path} is {line[:200]!r}.",
                    "Give a name and a whole label, and perhaps a start and then an end.",
                )
            names.append(os.fsdecode(name))
            rows.append((label, start, end))
    if not names:
        raise ArgumentError(f"The file list {path} names no files.")
    table = np.array(rows, np.float64)
    return VideoList(FileTable(root, Names.of(names)), table[:, 0].astype(np.int32), table[:, 1:])


def list_videos(
    names: list[str] | None, labels: list[int] | None, root: str | None, list_path: str | None
) -> VideoList:
    if list_path:
        return _read_list(list_path)
    if root:
        table, counts = list_classes(root, [f"*.{e}" for e in _EXTENSIONS.split()], (), False)
        numbers = np.arange(len(counts)).repeat(counts)
    else:
        table = FileTable("", Names.of(names or ()))
        numbers = np.array(labels or range(len(table)))
    return VideoList(table, numbers.astype(np.int32), np.zeros((len(table), 2)))
