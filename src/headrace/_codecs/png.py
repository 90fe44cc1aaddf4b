"""PNG. The usual kinds are inflated by libdeflate, which is faster than libpng's zlib."""

import struct
import zlib

import numpy as np

from headrace import _native
from headrace._batch import Array
from headrace._codecs.header import BadImage, Header, cut_off, exif_orientation, imagecodecs

_CHANNELS = {0: 1, 2: 3, 3: 3, 4: 2, 6: 4}
_PALETTE = 3
_FIRST_CHUNK, _SECOND_CHUNK = 8, 33


def _has_plain_header(data: memoryview) -> bool:
    """Whether the header is intact, and tells of whole bytes without a palette or interlacing."""
    size, depth, color_type, methods, checksum = struct.unpack_from(
        ">I12xBB3sI", data, _FIRST_CHUNK
    )
    return (
        size == 13
        and depth in (8, 16)
        and color_type != _PALETTE
        and not any(methods)
        and checksum == zlib.crc32(data[_FIRST_CHUNK + 4 : _SECOND_CHUNK - 4])
    )


def _decode_plain(stream: bytes, shape: tuple[int, int, int], depth: int) -> Array | None:
    """None if anything is amiss. The stream's own checksum covers every pixel."""
    height, width, channels = shape
    pixel_size = channels * depth // 8
    size = height * (1 + width * pixel_size)
    padded = np.empty(size + _native.PNG_PADDING, np.uint8)
    try:
        inflated = len(imagecodecs().deflate_decode(stream, out=padded[:size]))
    except imagecodecs().DeflateError:
        return None
    if inflated != size or not _native.unfilter_png(padded, height, width * pixel_size, pixel_size):
        return None
    rows = padded[:size].reshape(height, -1)[:, 1:]
    return (rows if depth == 8 else rows.view(">u2").astype(np.uint16)).reshape(shape)


def read_png(data: memoryview) -> Header:
    first, width, height, depth, color_type = struct.unpack_from(">4sIIBB", data, _FIRST_CHUNK + 4)
    if first != b"IHDR" or color_type not in _CHANNELS:
        raise BadImage("the PNG header is damaged")
    channels, orientation, position = _CHANNELS[color_type], 1, _FIRST_CHUNK
    pieces: list[memoryview] = []
    has_plain_chunks = True
    while position + 8 <= len(data):
        size, kind = struct.unpack_from(">I4s", data, position)
        body = data[position + 8 : position + 8 + size]
        if len(body) < size and (kind == b"IDAT" or not pieces):
            raise cut_off("PNG")
        if kind == b"IDAT":
            pieces.append(body)
        elif kind == b"IEND":
            break
        elif kind == b"tRNS" and channels in (1, 3):
            channels, has_plain_chunks = channels + 1, False
        elif kind == b"eXIf":
            orientation = exif_orientation(body)
        elif position > _FIRST_CHUNK and not kind[:1].islower():  # a decoder must not skip it
            has_plain_chunks = False
        position += 12 + size
    if not pieces:
        raise cut_off("PNG")

    def decode() -> Array:
        pixels = None
        if has_plain_chunks and _has_plain_header(data):
            pixels = _decode_plain(b"".join(pieces), (height, width, channels), depth)
        # libpng takes the other kinds, and judges every file that is irregular.
        return imagecodecs().png_decode(data) if pixels is None else pixels

    return Header("PNG", height, width, channels, decode, orientation)
