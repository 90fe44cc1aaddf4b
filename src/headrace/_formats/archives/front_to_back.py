"""An archive's bytes from one request, unpacked if they are compressed."""

import functools
import io
import itertools
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError

import numpy as np

from headrace._base.threads import is_stopping
from headrace._device.batch import Array
from headrace._storage.remote import Stamp
from headrace._storage.streams import open_stream

# Fixed, since they decide how much is unpacked before damage shows.
_CHUNK, MOST_UNPACKED = 1 << 17, 1 << 19
_GZIP_OR_ZLIB = zlib.MAX_WBITS + 32


class _DamageError(Exception):
    pass


def _unpacked(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """A file may have several gzip streams, and zeros after each."""
    unpacker = None
    for chunk in chunks:
        has_more = False
        while (chunk := chunk if unpacker else chunk.lstrip(b"\0")) or has_more:
            unpacker = unpacker or zlib.decompressobj(_GZIP_OR_ZLIB)
            try:
                data = unpacker.decompress(chunk, MOST_UNPACKED)
            except zlib.error as error:
                detail = str(error).rpartition(": ")[2]
                raise _DamageError(f"its compressed data is damaged ({detail})") from None
            yield data
            chunk, has_more = unpacker.unconsumed_tail, len(data) == MOST_UNPACKED
            if unpacker.eof:
                chunk, has_more, unpacker = unpacker.unused_data, False, None
    if unpacker:
        raise _DamageError("its compressed data is cut off")


def _chunks(file: io.BufferedReader) -> Iterator[bytes]:
    with file:
        yield from iter(functools.partial(file.read, _CHUNK), b"")


class FrontToBack:
    """Offsets count unpacked bytes. Dropping it closes the file.

    Attributes:
        position: The offset of the next byte that it gives.
        problem: Why the bytes have ended early, once they have.
    """

    def __init__(self, path: str, stamp: Stamp, is_compressed: Callable[[bytes], bool]) -> None:
        """`is_compressed` is given the first bytes."""
        chunks = _chunks(open_stream(path, 0, stamp))
        head = next(chunks, b"")
        self.is_compressed, self.position, self.problem = is_compressed(head), 0, ""
        self._source: Iterator[bytes] = itertools.chain([head], chunks)
        if self.is_compressed:
            self._source = _unpacked(self._source)
        self._ready: deque[memoryview] = deque()

    @property
    def held_bytes(self) -> int:
        return sum(map(len, self._ready.copy()))  # another thread may be reading

    def has_more(self) -> bool:
        while not self._ready:
            if is_stopping():
                raise CancelledError
            try:
                if chunk := next(self._source):
                    self._ready.append(memoryview(chunk))
            except StopIteration:
                return False
            except _DamageError as damage:
                self.problem = str(damage)
        return True

    def _take(self, count: int) -> Iterator[memoryview]:
        while count and self.has_more():
            if len(chunk := self._ready.popleft()) > count:
                self._ready.appendleft(chunk[count:])
                chunk = chunk[:count]
            count, self.position = count - len(chunk), self.position + len(chunk)
            yield chunk

    def read(self, offset: int, size: int) -> Array:
        """Gives fewer bytes at the end. The offset must not lie before the position."""
        deque(self._take(offset - self.position), maxlen=0)
        data, count = np.empty(size, np.uint8), 0
        for chunk in self._take(size):
            data[count : count + len(chunk)] = chunk
            count += len(chunk)
        data.resize(count, refcheck=False)
        return data

    def put_back(self, latest: Array) -> None:
        """The next read may begin with these bytes again."""
        if len(latest):
            self._ready.appendleft(memoryview(latest.tobytes()))
            self.position -= len(latest)
