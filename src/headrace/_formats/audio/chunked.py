"""Finds the sound in AIFF, 8SVX, CAF and Wave64 files, which are all made of chunks."""

import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

from headrace._formats.audio.framing import (
    NO_SOUND,
    BadAudio,
    CheckedAudio,
    ForFfmpeg,
    Tail,
    before_tags,
    is_open_size,
    require_bytes,
    require_end,
    tag_size,
)

_NAME = re.compile(rb"(?!FORM|caff|riff)[ -~]{4}")
_MOST_CHUNKS = 1024
# SoX leaves about this size in an AIFF file if it cannot go back to the header.
_OPEN_SIZES_OF_SOX = range(0x7EFFF000, 0x7F001000)


class _Chunk(NamedTuple):
    name: bytes
    start: int
    end: int


class Chunks(NamedTuple):
    """How a format lays out its chunks."""

    first: int
    # A name and a size.
    header: struct.Struct
    alignment: int
    # The name of the chunk with the sound, and the bytes that it has before that.
    sound: bytes
    prefix: int = 0
    sizes_count_header: bool = False
    # If so, libsndfile would take later chunks for sound.
    ends_with_sound: bool = False

    def _from(self, file: memoryview, at: int) -> Iterator[_Chunk]:
        for _ in range(_MOST_CHUNKS):
            if (start := at + self.header.size) > len(file):
                return
            name, size = self.header.unpack_from(file, at)
            end = max((at if self.sizes_count_header else start) + size, start)
            yield _Chunk(name[:4], start, end)
            at = self._padded(end)

    def _padded(self, end: int) -> int:
        return end + -end % self.alignment

    def _find_sound(self, file: memoryview) -> _Chunk:
        sound = next((c for c in self._from(file, self.first) if c.name == self.sound), None)
        if not sound:
            raise BadAudio(NO_SOUND)
        size, rest = sound.end - sound.start, file[sound.start :]
        is_open = size > len(rest) and (is_open_size(size) or size in _OPEN_SIZES_OF_SOX)
        if is_open or (size <= self.prefix and not _NAME.match(rest[size:])):
            size = len(before_tags(rest))
        require_bytes(size - self.prefix, len(rest) - self.prefix)
        return sound._replace(end=sound.start + size)

    def _end_of_chunks(self, file: memoryview, end: int) -> int:
        first = self._padded(end)
        # CAF has no padding, but libsndfile fills an odd size with a zero all the same.
        first += first % 2 and bytes(file[first : first + 1]) == b"\0"
        for chunk in self._from(file, first):
            at = chunk.start - self.header.size
            if not _NAME.match(chunk.name) or chunk.end > len(file):
                break
            if chunk.name != b"ID3 " and tag_size(file[at:]):
                break
            end = chunk.end
        return end

    def _tail(self, file: memoryview, sound: _Chunk) -> Tail:
        # Except in CAF, the whole file is a chunk too.
        whole = next(self._from(file, 0)).end if self.first > self.header.size else 0
        values = file[sound.start + self.prefix : sound.end]
        return Tail(file, values, sound.end, (self._padded(sound.end) - sound.end) % 2, whole)

    def has(self, file: memoryview, name: bytes) -> bool:
        return any(c.name == name and c.end <= len(file) for c in self._from(file, self.first))

    def check(self, file: memoryview) -> CheckedAudio:
        sound = self._find_sound(file)
        end = self._end_of_chunks(file, sound.end)
        # Padding may be any bytes, or missing.
        require_end(file, end if tag_size(file[end:]) else self._padded(end))
        at = sound.start - self.header.size
        name, _ = self.header.unpack_from(file, at)
        size = sound.end - (at if self.sizes_count_header else sound.start)
        if size >> 32 and self.header.size == 8:
            raise BadAudio("it is too long for its format")
        rest = file[sound.start : sound.end if self.ends_with_sound else end]
        tail = self._tail(file, sound) if end == sound.end else None
        return CheckedAudio([file[:at], self.header.pack(name, size), rest], tail=tail)


AIFF_CHUNKS = Chunks(12, struct.Struct(">4sI"), 2, b"SSND", prefix=8)
SVX_CHUNKS = Chunks(12, struct.Struct(">4sI"), 2, b"BODY", ends_with_sound=True)
W64_CHUNKS = Chunks(
    40, struct.Struct("<16sQ"), 8, b"data", sizes_count_header=True, ends_with_sound=True
)
_CAF_CHUNKS = Chunks(8, struct.Struct(">4sQ"), 1, b"data", prefix=4)


def check_caf(file: memoryview) -> CheckedAudio | ForFfmpeg:
    checked, encoding = _CAF_CHUNKS.check(file), bytes(file[28:32])
    if encoding not in (b"lpcm", b"alaw", b"ulaw", b"alac"):
        raise BadAudio(f"it is a CAF file with the codec {encoding!r}, which is not supported")
    if encoding == b"alac" and not _CAF_CHUNKS.has(file, b"pakt"):
        raise BadAudio("it lacks its table of packets, as a cut-off file does")
    # libsndfile needs the depth in the format's flags, which FFmpeg leaves empty.
    if encoding == b"alac" and not any(file[32:36]):
        return ForFfmpeg(memoryview(b"".join(checked.pieces)), "CAF", "caf")
    return checked
