"""What all audio formats share: the tags, padding and stray bytes around their sound."""

import re
from collections.abc import Callable, Container, Sequence
from typing import NamedTuple

NO_SOUND = "it is cut off before its sound begins"

_ID3V2 = re.compile(rb"ID3[\2-\4].{6}", re.DOTALL)
# Padding, the two lengths of ID3v1, and Lyrics3.
_PLAIN_TRAILER = re.compile(
    rb"[\0\r\n\x1a ]+|\xff+\Z|TAG\+.{223}(?=TAG)|TAG.{125}|LYRICSBEGIN.*?LYRICS(?:END|200)",
    re.DOTALL,
)
_MP4 = re.compile(rb"....ftyp", re.DOTALL)
_MOST_TAGS = 256
_APE = re.compile(rb"APETAGEX.{24}", re.DOTALL)
_TAG_MARK = re.compile(
    rb"LIST....(?:INFO|adtl)|(?:id3|ID3) ....ID3|ID3[\2-\4]\0|APETAGEX|TAG(?=.{125}\Z)", re.DOTALL
)
_LONGEST_UNANNOUNCED_TAGS = 1 << 13
# Any more may be sound that a header has not counted, or a damaged end. Text is neither.
_MOST_STRAY_BYTES = 1024
_TEXT = re.compile(rb"[ -~\t\r\n]*")

SizeOf = Callable[[memoryview], int]


class BadAudio(Exception):
    """The message says what is wrong with the file."""


class Tail(NamedTuple):
    """What follows the declared sound, if no chunk does. Judging it takes the sound's encoding."""

    file: memoryview
    sound: memoryview
    start: int
    # 1 if the format puts a byte after a sound of an odd size. It may be any, or missing.
    padding: int = 0
    stated_file_size: int = 0


class CheckedAudio(NamedTuple):
    """A file for libsndfile, in pieces, with a header that tells its true length."""

    pieces: Sequence[bytes | memoryview]
    # If so, the first piece and the file's size tell all about the clip.
    starts_with_header: bool = False
    # The number of zeros that follow the pieces.
    spare: int = 0
    # The number of samples at the end among which libsndfile's seeks land in the wrong place.
    unseekable_end: int = 0
    # The seconds at the start that libsndfile gives, though they are no part of the clip.
    lead: float = 0
    tail: Tail | None = None


class ForFfmpeg(NamedTuple):
    """A file that libsndfile does not read, without the tags around it."""

    file: memoryview
    # The format's name for users, and FFmpeg's.
    name: str
    demuxer: str
    # MP4's edit lists state lengths only to so many seconds.
    edit_precision: float = 0


def _id3_size(data: memoryview) -> int:
    size = sum((byte & 0x7F) << 7 * i for i, byte in enumerate(data[9:5:-1]))
    return size + (20 if data[5] & 0x10 else 10)


def without_id3(file: memoryview) -> memoryview:
    while bytes(file[:3]) == b"ID3" and len(file) >= 10:
        size = _id3_size(file)
        # Padding may follow, but the zeros that an MP4 file starts with are none.
        while size < len(file) and not file[size] and not _MP4.match(file, size):
            size += 1
        if size >= len(file):
            raise BadAudio(NO_SOUND)
        file = file[size:]
    return file


def tag_size(rest: memoryview) -> int:
    """The size of the tag or padding that `rest` starts with, or 0."""
    if _ID3V2.match(rest):
        return _id3_size(rest)
    if ape := _APE.search(rest):
        # Its size counts the items and the footer. Not every tag has a header too.
        size = int.from_bytes(ape[0][12:16], "little")
        if ape.end() == size or not ape.start():
            return size + 32 * (ape.end() != size)
    return plain.end() if (plain := _PLAIN_TRAILER.match(rest)) else 0


def starts_with_tag(rest: memoryview) -> bool:
    return bool(_TAG_MARK.match(rest))


def after_tags(rest: memoryview, size_of: SizeOf = tag_size) -> memoryview:
    for _ in range(_MOST_TAGS):
        if not rest or not (size := size_of(rest)):
            break
        rest = rest[size:]
    return rest


def only_tags(rest: memoryview, size_of: SizeOf = tag_size) -> bool:
    return not after_tags(rest, size_of)


def before_tags(rest: memoryview, size_of: SizeOf = tag_size) -> memoryview:
    """For what reaches to the file's end, or to the tags there."""
    marks = _TAG_MARK.finditer(rest, max(len(rest) - _LONGEST_UNANNOUNCED_TAGS, 0))
    starts = (mark.start() for mark in marks)
    return rest[: next((at for at in starts if only_tags(rest[at:], size_of)), len(rest))]


def require_whole_frame(file: memoryview, start: int, end: int) -> None:
    """For the last one. Tags that were added to a cut-off file may fill it up."""
    if end > start + len(before_tags(file[start:])):
        raise BadAudio("it is cut off within a frame")


def is_text(rest: memoryview) -> bool:
    return bool(_TEXT.fullmatch(before_tags(rest)))


def is_frame(rest: memoryview, sizes: Container[int]) -> bool:
    """Whether what follows the last frame is the start of another, or one with a damaged header."""
    if bytes(rest := before_tags(rest)) == b"\xff":
        return True
    if only_tags(rest) or is_text(rest):
        return False
    return rest[0] == 0xFF or len(rest) in sizes


def is_stray(rest: memoryview) -> bool:
    """Whether what follows a file's sound is too little, besides tags, to be more of it."""
    rest = before_tags(after_tags(rest))
    return len(rest) <= _MOST_STRAY_BYTES or is_text(rest)


def require_end(file: memoryview, end: int) -> None:
    """For a file whose header says that it ends there. Its first bytes would start another."""
    rest = after_tags(file[end:])
    if not is_stray(rest) or bytes(file[:12]) in bytes(rest):
        raise undercounted(len(rest))


def require_bytes(declared: int, present: int) -> None:
    if present < 0:
        raise BadAudio(NO_SOUND)
    if present < declared:
        raise BadAudio(f"it is cut off after {present:,} of its {declared:,} bytes of sound")


def undercounted(extra: int) -> BadAudio:
    return BadAudio(
        f"the sound that its header declares is followed by {extra:,} bytes that are not tags, "
        "as in an unfinished recording or in joined files"
    )


def is_open_size(size: int) -> bool:
    """A writer that cannot go back to the header leaves a size just below 2 or 4 GiB."""
    return -size % 2**31 <= 1 << 16
