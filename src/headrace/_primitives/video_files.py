"""A reader's video files. Their indexes are kept on disk, and the latest ones in memory."""

import functools
import hashlib
import json
import os

from headrace._codecs.video.containers import Source
from headrace._codecs.video.index import Index
from headrace._codecs.video.packets import Video
from headrace._codecs.video.scan import limit_pixels, scan
from headrace._disk import cache_folder, load_cached, store_cached
from headrace._storage import access, paths
from headrace._storage.file_table import FileTable
from headrace._storage.indexing import has_settled
from headrace._storage.remote import Stamp

# An entry is the file's stamp as a line of JSON, and then the index.
_VERSION = 1
_INDEXES_IN_MEMORY = 4096


def _scan_file(path: str, stamp: Stamp, max_pixels: int) -> Index:
    if paths.is_url(path):
        return scan(Source.in_memory(access.client().read(path)), max_pixels)
    with open(path, "rb", buffering=0) as file:
        source = Source(stamp.size, lambda offset, size: os.pread(file.fileno(), size, offset))
        return scan(source, max_pixels)


def _load_index(path: str, stamp: Stamp, max_pixels: int, unstored: set[str]) -> Index:
    name = hashlib.sha256(os.fsencode(path)).hexdigest()[:32]
    place = cache_folder() / "videos" / f"v{_VERSION}" / name[:2] / name[2:]
    heading = json.dumps(stamp).encode() + b"\n"
    if (entry := load_cached(place)) and entry.startswith(heading):
        index = Index.from_bytes(entry[len(heading) :])
        limit_pixels(index.stream.height, index.stream.width, max_pixels)
        return index
    may_cache = has_settled(path, stamp)
    index = _scan_file(path, stamp, max_pixels)
    if may_cache and not store_cached(place, heading + index.to_bytes()):
        unstored.add(path)
    return index


class VideoFiles:
    def __init__(self, table: FileTable, max_pixels: int) -> None:
        self._table, self._max_pixels = table, max_pixels
        # The files whose indexes the cache did not take.
        self.unstored: set[str] = set()
        load = functools.partial(_load_index, max_pixels=max_pixels, unstored=self.unstored)
        self._index = functools.lru_cache(_INDEXES_IN_MEMORY)(load)

    def open(self, number: int) -> Video:
        stamp = access.stamp(path := self._table.path(number))
        source = Source(stamp.size, functools.partial(access.read_range, path, stamp))
        return Video(source, self._index(path, stamp), self._max_pixels)
