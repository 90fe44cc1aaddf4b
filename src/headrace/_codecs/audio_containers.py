"""Checks that an audio file is whole. libsndfile would pass what is left as a shorter clip."""

import re
import struct
import zlib
from collections.abc import Sequence
from typing import NamedTuple

# A writer that cannot go back to the header leaves a size at most this far below 2 or 4 GiB.
_OPEN_SIZE_MARGIN = 1 << 16
_OGG_PAGE = struct.Struct("<4sxB8xIIIB")
_OGG_END = 4
_REVERSED_BITS = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))
_MP3_SYNC = re.compile(rb"\xff[\xe2\xe3\xf2\xf3\xfa\xfb]")
_MARKS = {
    "WAV": rb"(RIFF|RIFX|RF64)....WAVE",
    "FLAC": rb"fLaC",
    "Ogg": rb"OggS",
    "SPHERE": rb"NIST_1A\n",
    "MP3": _MP3_SYNC.pattern,
}
_MP3_TRAILER = re.compile(rb"TAG.{125}\Z|TAG\+|APETAGEX|LYRICSBEGIN|\0*\Z", re.DOTALL)
_MPEG1_KILOBITS = (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0)
_MPEG2_KILOBITS = (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0)


class BadAudio(Exception):
    """The message says what is wrong with the file."""


class Checked(NamedTuple):
    """A file in pieces, with its header completed if it gave no length."""

    pieces: Sequence[bytes | memoryview]
    # If so, the first piece and the file's size tell all about the clip.
    starts_with_header: bool = False


def format_of(start: bytes | memoryview) -> str | None:
    """The format that a file's first bytes announce. A tag that they end in is an MP3 file's."""
    try:
        start = _without_id3(memoryview(start))
    except BadAudio:
        return "MP3"
    return next((name for name, mark in _MARKS.items() if re.match(mark, start, re.DOTALL)), None)


def check(file: memoryview) -> Checked:
    if not file:
        raise BadAudio("it is empty")
    file = _without_id3(file)
    match format_of(file):
        case "WAV":
            return _check_wav(file)
        case "FLAC":
            return Checked([file])  # its frames have checksums
        case "Ogg":
            return _check_ogg(file)
        case "SPHERE":
            return _check_sphere(file)
        case "MP3":
            return _check_mp3(file)
    start = bytes(file[:12])
    raise BadAudio(f"it is not a WAV, FLAC, Ogg, MP3 or SPHERE file, but starts with {start!r}")


def _without_id3(file: memoryview) -> memoryview:
    while bytes(file[:3]) == b"ID3" and len(file) >= 10:
        size = sum((byte & 0x7F) << 7 * i for i, byte in enumerate(file[9:5:-1]))
        size += 20 if file[5] & 0x10 else 10
        while size < len(file) and not file[size]:
            size += 1
        if size >= len(file):
            raise BadAudio("it is cut off before its sound begins")
        file = file[size:]
    return file


def _require_bytes(declared: int, present: int) -> None:
    if present < declared:
        raise BadAudio(f"it is cut off after {present:,} of its {declared:,} bytes of sound")


def _check_wav(file: memoryview) -> Checked:
    number = struct.Struct(">I" if bytes(file[:4]) == b"RIFX" else "<I")
    start, long_size = 12, None
    while True:
        if start + 8 > len(file):
            raise BadAudio("it is cut off before its sound begins")
        name, (size,) = bytes(file[start : start + 4]), number.unpack_from(file, start + 4)
        start += 8
        if name == b"data":
            break
        if name == b"ds64":
            long_size = int.from_bytes(file[start + 8 : start + 16], "little")
        start += size + size % 2
    header, present = bytearray(file[:start]), len(file) - start
    # An empty clip may have further chunks, which the size of the whole then covers.
    is_unset = size == 0 and not start < number.unpack_from(file, 4)[0] + 8 == len(file)
    is_unset |= size == 0 and not re.match(rb"[ -~]{4}", file[start : start + 4])
    is_unset |= size > present and -size % 2**31 <= _OPEN_SIZE_MARGIN
    if long_size is not None:
        _require_bytes(long_size, present)
    elif is_unset:
        if len(file) >> 32:
            raise BadAudio("its header gives no length, and it is too long for a WAV file")
        number.pack_into(header, 4, len(file) - 8)
        number.pack_into(header, start - 4, present)
    else:
        _require_bytes(size, present)
    return Checked([bytes(header), file[start:]], starts_with_header=True)


def _check_sphere(file: memoryview) -> Checked:
    header = bytes(file[:1024])
    declared = 1
    for name in (b"sample_count", b"channel_count", b"sample_n_bytes"):
        if not (field := re.search(name + rb" -(?:i|s1) (\d{1,18})", header)):
            raise BadAudio(f"its header has no {name.decode()}")
        declared *= int(field[1])
    if b"embedded-" in header:
        raise BadAudio("it is a compressed SPHERE file, which sph2pipe can turn into WAV")
    size = int(header[8:16]) if header[8:16].strip().isdigit() else len(header)
    _require_bytes(declared, max(len(file) - size, 0))
    return Checked([file[: size + declared]])


def _check_ogg(file: memoryview) -> Checked:
    # Ogg's checksum is zlib's with the bits in the other order.
    mirrored = memoryview(bytes(file).translate(_REVERSED_BITS))
    start, flags = 0, 0
    expected: tuple[int, int] | None = None
    while not flags & _OGG_END:
        table = start + _OGG_PAGE.size
        if table > len(file):
            raise BadAudio("it is cut off before its last page")
        _, flags, stream, page, _, segments = _OGG_PAGE.unpack_from(file, start)
        end = table + segments + sum(file[table : table + segments])
        if end > len(file):
            raise BadAudio("it is cut off within a page")
        crc = 0xFFFFFFFF
        for part in (mirrored[start : start + 22], bytes(4), mirrored[start + 26 : end]):
            crc = zlib.crc32(part, crc)
        if crc ^ 0xFFFFFFFF != int.from_bytes(mirrored[start + 22 : start + 26], "big"):
            raise BadAudio(f"its page at byte {start:,} is broken")
        if expected and expected != (stream, page):
            raise BadAudio("it lacks a page" if stream == expected[0] else "it has several streams")
        start, expected = end, (stream, page + 1)
    if bytes(file[start : start + 4]) == b"OggS":
        raise BadAudio("it has several streams")
    return Checked([file])


def _mp3_frame(header: bytes | memoryview) -> tuple[int, tuple[int, bool]]:
    """Its size, or 0 if there is none, and what all frames must share."""
    if len(header) < 4 or not _MP3_SYNC.match(header):
        return 0, (0, False)
    version = header[1] >> 3 & 3
    rate = (44100, 48000, 32000, 0)[header[2] >> 2 & 3] >> (2, 0, 1, 0)[version]
    kilobits = (_MPEG1_KILOBITS if version == 3 else _MPEG2_KILOBITS)[header[2] >> 4]
    size = rate and (144_000 if version == 3 else 72_000) * kilobits // rate
    return size and size + (header[2] >> 1 & 1), (rate, header[3] >> 6 == 3)


def _check_mp3(file: memoryview) -> Checked:
    _, kind = _mp3_frame(file[:4])
    end = frames = 0
    while (frame := _mp3_frame(file[end : end + 4]))[0]:
        if frame[1] != kind:
            raise BadAudio(f"its rate or its channels change at byte {end:,}")
        end, frames = end + frame[0], frames + 1
    if end > len(file):
        raise BadAudio("it is cut off within a frame")
    if not frames or not _MP3_TRAILER.match(file, end):
        raise BadAudio(f"it is broken at byte {end:,}")
    rate, is_mono = kind
    tag = 4 + ((32, 17) if rate >= 32000 else (17, 9))[is_mono]
    if bytes(file[tag : tag + 4]) in (b"Xing", b"Info"):
        declared = int.from_bytes(file[tag + 8 : tag + 12], "big")
        if declared and file[tag + 7] & 1:
            # Encoders differ on whether the frame with the tag counts.
            if frames not in (declared, declared + 1):
                raise BadAudio(
                    f"it has {frames - 1:,} frames, but its header declares {declared:,}"
                )
            return Checked([file[:end]])
    # Without a count, libsndfile guesses the length from the first frame, and stops there.
    header = bytes([0xFF, file[1] | 1, 0x90 | file[2] & 0x0C, file[3]])
    count = header.ljust(tag, b"\0") + b"Xing" + struct.pack(">II", 1, frames)
    return Checked([count.ljust(_mp3_frame(header)[0], b"\0"), file[:end]])
