"""JPEG 2000, as a JP2 file or a bare codestream."""

import struct

import numpy as np

from headrace._batch import Array
from headrace._codecs.header import BadImage, Header, cut_off, imagecodecs, to_full_range

CODESTREAM = b"\xff\x4f\xff\x51"


def _boxes(data: memoryview) -> dict[bytes, memoryview]:
    """The boxes up to the codestream."""
    boxes: dict[bytes, memoryview] = {}
    while len(data) >= 8 and b"jp2c" not in boxes:
        size, kind = struct.unpack_from(">I4s", data)
        start = 8
        if size == 1:
            (size,), start = struct.unpack_from(">Q", data, 8), 16
        if size > len(data):
            raise cut_off("JPEG 2000")
        size = max(size or len(data), start)
        boxes[kind], data = data[start:size], data[size:]
    return boxes


def read_jpeg2000(data: memoryview) -> Header:
    boxes = {b"jp2c": data} if data[:4] == CODESTREAM else _boxes(data)
    if b"jp2c" not in boxes:
        raise cut_off("JPEG 2000")
    start, right, bottom, left, top, channels, depth = struct.unpack_from(
        ">4s4x4I16xHB", boxes[b"jp2c"]
    )
    if start != CODESTREAM:
        raise BadImage("the JPEG 2000 header is damaged")
    if palette := _boxes(boxes.get(b"jp2h", data[:0])).get(b"pclr"):
        channels, depth = palette[2], palette[3]
    bits, signed = (depth & 127) + 1, depth >> 7

    def decode() -> Array:
        pixels = imagecodecs().jpeg2k_decode(data, planar=False)
        if signed:
            pixels = pixels.astype(np.int64) + (1 << bits - 1)
        return to_full_range(pixels, (1 << bits) - 1)

    return Header("JPEG 2000", bottom - top, right - left, channels, decode)
