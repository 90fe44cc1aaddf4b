"""Finds the sound in a WAV file, whose header may give no length or a stale one."""

import functools
import re
import struct
from typing import Literal

from headrace._formats.audio.framing import (
    NO_SOUND,
    BadAudio,
    CheckedAudio,
    Tail,
    after_tags,
    before_tags,
    is_open_size,
    is_stray,
    only_tags,
    require_bytes,
    tag_size,
    undercounted,
)
from headrace._formats.audio.mpeg import MpegAudio, check_mpeg

_PCM, _FLOAT, _MP3, _EXTENSIBLE = 1, 3, 0x55, 0xFFFE
_CHUNK = re.compile(rb"(?!RIF[FX]|RF64|data)[ -~]{4}.{4}", re.DOTALL)
_NOTES = re.compile(
    rb"list|id3 |cue |plst|smpl|inst|acid|bext|cart|[ia]xml|_pmx|chna|peak|disp|fact|junk|pad ",
    re.IGNORECASE,
)
_ANOTHER_FILE = re.compile(rb"WAVE(?:fmt |ds64|JUNK|bext)")

_Order = Literal["little", "big"]


def _chunk_size(order: _Order, rest: memoryview) -> int:
    """Without its padding. It is 0 if `rest` starts with no chunk."""
    size = 8 + int.from_bytes(rest[4:8], order)
    # Notes that are cut off cost no sound.
    return size if _NOTES.match(rest) or (_CHUNK.match(rest) and size <= len(rest)) else 0


def _chunk_or_tag_size(order: _Order, rest: memoryview) -> int:
    if not (size := _chunk_size(order, rest)):
        return tag_size(rest)
    # The byte that pads an odd size may be any, or missing.
    is_padded = size % 2 and not (_chunk_size(order, rest[size:]) or tag_size(rest[size:]))
    return size + is_padded


def _holds_no_sound(rest: memoryview, order: _Order) -> bool:
    return only_tags(rest, functools.partial(_chunk_or_tag_size, order))


def _unstated_size(rest: memoryview, order: _Order) -> int:
    """The sound reaches to the file's end, or to the tags there."""
    if _ANOTHER_FILE.search(rest):
        raise BadAudio("it is several files, joined end to end")
    return len(before_tags(rest, functools.partial(_chunk_or_tag_size, order)))


def _require_end(rest: memoryview, size: int, beyond: int, order: _Order) -> None:
    """Only the last bytes, which lie `beyond` the size of the whole file, may be stray ones."""
    size_of = functools.partial(_chunk_or_tag_size, order)
    extra = min((after_tags(rest[end:], size_of) for end in {size, size + size % 2}), key=len)
    if 0 <= beyond < len(extra) or not is_stray(extra) or _ANOTHER_FILE.search(extra):
        raise undercounted(len(extra))


def _encoding(format: memoryview, order: _Order) -> int:
    """Refuses samples that lie in wider cells, since nothing says at which end."""
    encoding, channels, block, bits = (
        int.from_bytes(format[at : at + 2], order) for at in (0, 2, 12, 14)
    )
    cell = block // max(channels, 1)
    if encoding in (_PCM, _FLOAT, _EXTENSIBLE) and 16 < bits <= 24 and cell == 4:
        raise BadAudio(f"its header does not say where its {bits} bits lie in their {cell} bytes")
    return encoding


def check_wav(file: memoryview) -> CheckedAudio | MpegAudio:
    order: _Order = "big" if bytes(file[:4]) == b"RIFX" else "little"
    start, encoding, long_sizes = 12, 0, 0
    while True:
        if start + 8 > len(file):
            raise BadAudio(NO_SOUND)
        name, size = (
            bytes(file[start : start + 4]),
            int.from_bytes(file[start + 4 : start + 8], order),
        )
        start += 8
        if name == b"data":
            break
        if name == b"fmt ":
            encoding = _encoding(file[start : start + 16], order)
        if name == b"ds64" and size >= 16 and bytes(file[:4]) == b"RF64":
            long_sizes = start
        start += size + size % 2
    header, rest = bytearray(file[:start]), file[start:]
    whole = int.from_bytes(file[4:8], order)
    if long_sizes:
        whole, size = struct.unpack_from("<qq", file, long_sizes)
        is_open = size < 0
    else:
        is_open = size > len(rest) and is_open_size(size)
    if is_open or (size == 0 and not (any(rest[:4]) and _holds_no_sound(rest, order))):
        size = _unstated_size(rest, order)
    elif start < size <= len(file) and size in (whole, whole + 8):
        # The sound cannot be as long as its file, so one of the two sizes is wrong.
        end = whole if whole == len(file) else whole + 8
        if not before_tags(file[end:]) or not _holds_no_sound(rest[size:], order):
            size = end - start
    require_bytes(size, len(rest))
    _require_end(rest, size, len(file) - whole - 8, order)
    if encoding == _MP3:
        return check_mpeg(rest[:size])
    if long_sizes:
        struct.pack_into("<QQ", header, long_sizes, start + size - 8, size)
    elif (start + size - 8) >> 32:
        raise BadAudio("it is too long for a WAV file")
    else:
        header[4:8], header[-4:] = (start + size - 8).to_bytes(4, order), size.to_bytes(4, order)
    tail = Tail(file, rest[:size], start + size, size % 2, whole + 8)
    has_more_chunks = any(_chunk_size(order, rest[end:]) for end in (size, size + size % 2))
    return CheckedAudio(
        [bytes(header), rest[:size]],
        starts_with_header=True,
        tail=None if has_more_chunks else tail,
    )
