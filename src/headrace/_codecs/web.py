"""WebP and GIF."""

import struct

import numpy as np

from headrace._batch import Array
from headrace._codecs.header import BadImage, Header, cut_off, exif_orientation, imagecodecs


def read_webp(data: memoryview) -> Header:
    end = 8 + int.from_bytes(data[4:8], "little")
    if len(data) < end:
        raise cut_off("WebP")
    chunks: dict[bytes, memoryview] = {}
    position = 12
    while position + 8 <= end:
        kind, size = struct.unpack_from("<4sI", data, position)
        chunks.setdefault(kind, data[position + 8 : position + 8 + size])
        position += 8 + size + size % 2
    if extended := chunks.get(b"VP8X"):
        alpha = bool(extended[0] & 0x10)
        width, height = (int.from_bytes(extended[i : i + 3], "little") + 1 for i in (4, 7))
    elif lossless := chunks.get(b"VP8L"):
        (bits,) = struct.unpack_from("<I", lossless, 1)
        width, height, alpha = (bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1, bool(bits >> 28 & 1)
    elif lossy := chunks.get(b"VP8 "):
        width, height = (size & 0x3FFF for size in struct.unpack_from("<HH", lossy, 6))
        alpha = False
    else:
        raise BadImage("the WebP file holds no image")
    return Header(
        "WebP",
        height,
        width,
        3 + alpha,
        lambda: imagecodecs().webp_decode(data[:end], index=0, hasalpha=alpha),
        exif_orientation(chunks[b"EXIF"]) if b"EXIF" in chunks else 1,
    )


def _skip_gif_blocks(data: memoryview, position: int) -> int:
    while data[position]:
        position += 1 + data[position]
    return position + 1


def _gif_palette_size(flags: int) -> int:
    return 6 << (flags & 7) if flags & 0x80 else 0


def read_gif(data: memoryview) -> Header:
    """Reads the first frame."""
    width, height, flags = struct.unpack_from("<HHB", data, 6)
    position = 13 + _gif_palette_size(flags)
    while data[position] == 0x21:
        position = _skip_gif_blocks(data, position + 2)
    kind, left, top, frame_width, frame_height, flags = struct.unpack_from("<B4HB", data, position)
    if kind != 0x2C:
        raise BadImage("the GIF file holds no image")
    width, height = max(width, left + frame_width), max(height, top + frame_height)
    end = _skip_gif_blocks(data, position + 11 + _gif_palette_size(flags))

    def decode() -> Array:
        # The codec would unpack every frame, so it is given a file with just the first.
        single = b"".join((data[:6], struct.pack("<HH", width, height), data[10:end], b";"))
        return np.asarray(imagecodecs().gif_decode(single, index=0))[..., :3]

    return Header("GIF", height, width, 3, decode)
