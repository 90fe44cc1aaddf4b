"""TIFF and BigTIFF. The first page is read."""

import struct

import numpy as np

from headrace._batch import Array
from headrace._codecs.header import BadImage, Header, cut_off, imagecodecs, to_full_range

_WIDTH, _HEIGHT, _BITS, _PHOTOMETRIC = 256, 257, 258, 262
_ORIENTATION, _SAMPLES, _PLANAR, _COLOR_MAP = 274, 277, 284, 320
_TILE_WIDTH, _TILE_HEIGHT, _DEPTH = 322, 323, 32997
_STRIPS, _TILES = (273, 279), (324, 325)  # offsets and byte counts
_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB, _PALETTE, _CMYK, _YCBCR = 0, 1, 2, 3, 5, 6
_INTEGER_TYPES = {1: "u1", 3: "u2", 4: "u4", 16: "u8"}


def _read_tags(data: memoryview) -> dict[int, Array]:
    """The integer tags of the first directory."""
    order = "<" if data[0] == ord("I") else ">"
    big = 43 in data[2:4]
    word, counter = (order + "Q", order + "Q") if big else (order + "I", order + "H")
    word_size = struct.calcsize(word)
    (position,) = struct.unpack_from(word, data, word_size)
    (entries,) = struct.unpack_from(counter, data, position)
    position += struct.calcsize(counter)
    tags: dict[int, Array] = {}
    for _ in range(entries):
        tag, kind, count, start = struct.unpack_from(f"{order}HH2{word[1]}", data, position)
        position += 4 + 2 * word_size
        if kind not in _INTEGER_TYPES or count == 0:
            continue
        dtype = np.dtype(order + _INTEGER_TYPES[kind])
        if count * dtype.itemsize <= word_size:
            start = position - word_size
        if start + count * dtype.itemsize > len(data):
            raise cut_off("TIFF")
        # libtiff, too, takes the first of two equal tags.
        tags.setdefault(tag, np.frombuffer(data, dtype, count, start))
    return tags


def read_tiff(data: memoryview) -> Header:
    tags = _read_tags(data)

    def number(tag: int, default: int = 0) -> int:
        return int(tags[tag][0]) if tag in tags else default

    for offsets, sizes in (_STRIPS, _TILES):
        if offsets in tags and sizes in tags:
            ends = (int(a) + int(b) for a, b in zip(tags[offsets], tags[sizes], strict=False))
            if max(ends) > len(data):
                raise cut_off("TIFF")
    height, width, samples = number(_HEIGHT), number(_WIDTH), number(_SAMPLES, 1)
    photometric, bits = number(_PHOTOMETRIC, _BLACK_IS_ZERO), number(_BITS, 1)
    if number(_DEPTH, 1) != 1:
        raise BadImage("the TIFF file holds a volume, not an image")
    if number(_TILE_WIDTH) * number(_TILE_HEIGHT) > max(4 * height * width, 1 << 24):
        raise BadImage("the TIFF header is damaged: its tiles are far larger than the image")
    if photometric not in (_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB, _PALETTE, _CMYK, _YCBCR):
        raise BadImage(f"TIFF images in colour space {photometric} are not supported")

    orientation = number(_ORIENTATION, 1)

    def decode() -> Array:
        stored = data
        if orientation != 1:
            # libtiff applies a part of the orientation to some kinds of page. Hide it.
            stored = memoryview(bytearray(data))
            _read_tags(stored)[_ORIENTATION][0] = 1
        pixels: Array = imagecodecs().tiff_decode(stored, index=0)
        if photometric in (_CMYK, _YCBCR) and pixels.shape == (height, width, 3):
            return pixels  # libtiff has made it RGB
        if number(_PLANAR) == 2 and pixels.shape == (samples, height, width):
            pixels = np.moveaxis(pixels, 0, -1)
        if photometric == _PALETTE:
            colors = tags[_COLOR_MAP].reshape(3, -1).T.astype(np.uint16)
            # Many programs store an 8-bit palette in the upper bytes.
            palette = colors if (colors % 256).any() else (colors >> 8).astype(np.uint8)
            return np.asarray(palette[pixels.astype(np.uint16)])
        white = 1 if pixels.dtype.kind == "f" else (1 << bits - (pixels.dtype.kind == "i")) - 1
        if photometric == _CMYK:
            light = 1 - np.divide(pixels, white, dtype=np.float32)
            return np.asarray(light[..., :3] * light[..., 3:4])
        if photometric == _WHITE_IS_ZERO:
            pixels = ~pixels if pixels.dtype == bool else white - pixels
        return to_full_range(pixels, white)

    channels = 3 if photometric in (_PALETTE, _CMYK) else samples
    return Header(
        "TIFF", height, width, channels, decode, orientation if 1 <= orientation <= 8 else 1
    )
