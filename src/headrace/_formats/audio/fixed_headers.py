"""Finds the sound in formats that have a header and then only samples.

Each function gives where the sound starts, and its size in bytes if the header states one.
"""

import re
import struct
from collections.abc import Callable

from headrace._formats.audio.framing import (
    NO_SOUND,
    BadAudio,
    CheckedAudio,
    Tail,
    before_tags,
    require_bytes,
    require_end,
)

Extent = tuple[int, int | None]

# The bytes of a value, by the tens of a matrix's type.
_MAT4_SIZES = {0: 8, 1: 4, 2: 4, 3: 2}
_SDS_PACKET, _SDS_PAYLOAD = 127, 120
_VOC_END, _VOC_SOUND, _VOC_MORE_SOUND, _VOC_SILENCE, _VOC_NEW_SOUND = 0, 1, 2, 3, 9


def checked_by(find: Callable[[memoryview], Extent]) -> Callable[[memoryview], CheckedAudio]:
    def check(file: memoryview) -> CheckedAudio:
        try:
            start, size = find(file)
        except struct.error:
            raise BadAudio(NO_SOUND) from None
        if size is None:
            size = len(before_tags(file[start:]))
        require_bytes(size, len(file) - start)
        require_end(file, end := start + size)
        return CheckedAudio([file[:end]], tail=Tail(file, file[start:end], end))

    return check


def au(file: memoryview) -> Extent:
    start, size = struct.unpack_from(">II" if file[0] == ord(".") else "<II", file, 4)
    return start, None if size == 2**32 - 1 else size


def sphere(file: memoryview) -> Extent:
    header = bytes(file[:1024])

    def number(name: bytes) -> int:
        if not (field := re.search(name + rb" -(?:i|s1) (\d{1,18})", header)):
            raise BadAudio(f"its header has no {name.decode()}")
        return int(field[1])

    each = number(b"channel_count") * number(b"sample_n_bytes")
    if b"embedded-" in header:
        raise BadAudio("it is a compressed SPHERE file, which sph2pipe can turn into WAV")
    start = int(header[8:16]) if header[8:16].strip().isdigit() else 1024
    # SoX leaves the count out if it cannot go back to the header.
    return start, each * number(b"sample_count") if b"sample_count" in header else None


def avr(file: memoryview) -> Extent:
    stereo, bits, length = struct.unpack_from(">HH10xI", file, 12)
    return 128, length * (1 + stereo % 2) * (bits // 8)


def htk(file: memoryview) -> Extent:
    return 12, 2 * struct.unpack_from(">I", file)[0]


def ircam(file: memoryview) -> Extent:
    return 1024, None


def paf(file: memoryview) -> Extent:
    return 2048, None


def pvf(file: memoryview) -> Extent:
    return bytes(file[:64]).find(b"\n", 5) + 1 or len(file) + 1, None


def mpc2000(file: memoryview) -> Extent:
    is_stereo, length = struct.unpack_from("<?8xI", file, 21)
    return 42, 2 * length * (1 + is_stereo)


def wve(file: memoryview) -> Extent:
    return 32, struct.unpack_from(">I", file, 18)[0] or None


def xi(file: memoryview) -> Extent:
    count, size = struct.unpack_from("<HI", file, 296)
    if any(struct.unpack_from("<I", file, 298 + 40 * i)[0] for i in range(1, count)):
        raise BadAudio("it is an XI instrument with several sounds, which is not supported")
    return 298 + 40 * count, size or None


def sds(file: memoryview) -> Extent:
    bits, *digits = struct.unpack_from("B3x3B", file, 6)
    if not 8 <= bits <= 28:
        raise BadAudio(f"its header declares samples of {bits} bits")
    length = sum(digit << 7 * i for i, digit in enumerate(digits))
    return 21, -(-length // (_SDS_PAYLOAD // -(-bits // 7))) * _SDS_PACKET


def mat4(file: memoryview) -> Extent:
    """A matrix with the rate, and one with the sound."""
    order = ">" if file[2] else "<"
    second = 28 + struct.unpack_from(f"{order}I", file, 16)[0]
    kind, rows, columns, name = struct.unpack_from(f"{order}III4xI", file, second)
    if not (size := _MAT4_SIZES.get(kind // 10 % 10)):
        raise BadAudio("it is a MATLAB file with a type of number that is not supported")
    return second + 20 + name, rows * columns * size


def mat5(file: memoryview) -> Extent:
    """Likewise. A matrix is a header, its flags, its shape, its name and its values."""
    pair = struct.Struct(">II" if bytes(file[126:128]) == b"MI" else "<II")

    def element(at: int) -> tuple[int, int]:
        kind, size = pair.unpack_from(file, at)
        return (at + 4, kind >> 16) if kind >> 16 else (at + 8, size)

    def values_of(matrix: int) -> tuple[int, int]:
        name_end = sum(element(matrix + 40))
        return element(name_end + -name_end % 8)

    if pair.unpack_from(file, 128)[0] != 14 or pair.unpack_from(file, 160) != (1, 1):
        raise BadAudio("it is a MATLAB file that is compressed, or does not start with a rate")
    rate_end = sum(values_of(128))
    return values_of(rate_end + -rate_end % 8)


def check_voc(file: memoryview) -> CheckedAudio:
    """libsndfile reads one block of sound, and would take the headers of further ones for sound."""
    at, first = 26, 0
    sound: list[memoryview] = []
    while at < len(file) and (kind := file[at]) != _VOC_END:
        size, at = int.from_bytes(file[at + 1 : at + 4], "little"), at + 4
        # SoX states too small a size for its one block, in either of two ways.
        if kind == _VOC_NEW_SOUND and len(file) - at - 1 in (size + 8, 2 * size + 8):
            size = len(file) - at - 1
        require_bytes(size, len(file) - at)
        if kind == _VOC_SILENCE or (sound and kind in (_VOC_SOUND, _VOC_NEW_SOUND)):
            raise BadAudio("it is a VOC file with several sounds or pauses, which is not supported")
        if kind in (_VOC_SOUND, _VOC_NEW_SOUND) or (sound and kind == _VOC_MORE_SOUND):
            first = first or at
            sound.append(file[at : at + size])
        at += size
    if not sound:
        raise BadAudio(NO_SOUND)
    if at == len(file) and len(sound) > 1:
        raise BadAudio("it is cut off before its last block")
    require_end(file, at + 1)
    joined_size = min(sum(map(len, sound)), 2**24 - 1).to_bytes(3, "little")
    return CheckedAudio([file[: first - 3], joined_size, *sound, bytes([_VOC_END])])
