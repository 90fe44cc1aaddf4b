"""PNG files are written here, since no encoder lets a test choose the filters."""

import struct
import zlib

import imagecodecs
import numpy as np
import pytest
from helpers import assert_same, decode, picture, pillow_decode, python

from headrace import types
from headrace.errors import SampleError

COLOR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}
IMAGE = picture(10, 7)


def chunk(kind, body=b""):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def filtered(image):
    """The rows take the five filters in turn, starting with one that depends on the width."""
    height, width, channels = image.shape
    step = channels * image.itemsize
    rows = image.astype(image.dtype.newbyteorder(">")).reshape(height, -1).view(np.uint8)
    padded = np.pad(rows.astype(int), ((1, 0), (step, 0)))
    left, up, corner = near = np.stack(
        [padded[1:, :-step], padded[:-1, step:], padded[:-1, :-step]]
    )
    paeth = np.choose(abs(left + up - corner - near).argmin(axis=0), near)
    predictions = np.stack([0 * left, left, up, (left + up) // 2, paeth])
    filters = (np.arange(height) + width) % 5
    differences = rows - predictions[filters, np.arange(height)]
    return np.column_stack([filters, differences]).astype(np.uint8).tobytes()


def png(image, stream=None, extra=b"", methods=bytes(3)):
    height, width, channels = image.shape
    stream = zlib.compress(filtered(image)) if stream is None else stream
    header = struct.pack(">IIBB", width, height, 8 * image.itemsize, COLOR_TYPES[channels])
    pieces = (chunk(b"IDAT", stream[i : i + 100]) for i in range(0, len(stream), 100))
    start = b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header + methods)
    return b"".join([start, extra, *pieces, chunk(b"IEND")])


@pytest.mark.parametrize("channels", COLOR_TYPES)
@pytest.mark.parametrize(("dtype", "name"), [(np.uint8, types.UINT8), (np.uint16, types.UINT16)])
def test_each_filter_without_libpng(monkeypatch, channels, dtype, name):
    rng = np.random.default_rng(channels)
    images = [
        rng.integers(0, values, (11, width, channels)).astype(dtype)
        for width in (1, 2, 3, 4, 90)
        for values in (4, np.iinfo(dtype).max + 1)  # few values make Paeth's distances equal
    ]
    files = [png(image) for image in images]
    assert_same([np.atleast_3d(imagecodecs.png_decode(file)) for file in files], images)
    monkeypatch.setattr(imagecodecs, "png_decode", None)
    assert_same(decode(files, "cpu", output_type=types.ANY_DATA, dtype=name), images)


def test_filters_without_avx2():
    code = "from test_png import *; print(decode([png(IMAGE)], 'cpu')[0].tolist())"
    assert python(code, HEADRACE_SIMD="portable").strip() == str(IMAGE.tolist())


def test_optional_chunks_leave_the_pixels_alone(device):
    extras = [
        chunk(b"gAMA", struct.pack(">I", 100_000)),
        chunk(b"sBIT", bytes([5, 6, 5])),
        chunk(b"bKGD", bytes(6)),
        chunk(b"PLTE", bytes(6)),
        chunk(b"tRNS", IMAGE[0, 0].astype(">u2").tobytes()),
        chunk(b"prIv", b"anything"),
    ]
    assert_same(decode([png(IMAGE, extra=extra) for extra in extras], device), [IMAGE] * 6)


def test_a_transparent_colour_becomes_alpha():
    file = png(IMAGE, extra=chunk(b"tRNS", IMAGE[0, 0].astype(">u2").tobytes()))
    (image,) = decode([file], "cpu", output_type=types.ANY_DATA)
    assert_same([image[..., 3] == 0], [(IMAGE[0, 0] == IMAGE).all(axis=2)])


def test_interlacing():
    """A column's passes have as many bytes as its rows, in another order."""
    column = np.arange(8, dtype=np.uint8).reshape(8, 1, 1)
    passes = bytes(byte for y in (0, 4, 2, 6, 1, 3, 5, 7) for byte in (0, y))
    file = png(column, zlib.compress(passes), methods=b"\0\0\1")
    assert_same(decode([file], "cpu"), [column.repeat(3, axis=2)])


def test_surplus_data_is_ignored():
    rows = filtered(IMAGE)
    files = [png(IMAGE, zlib.compress(rows + bytes(9))), png(IMAGE, zlib.compress(rows) + b"more")]
    assert_same(decode(files, "cpu"), [pillow_decode(file) for file in files])


def flipped(data, position):
    return data[:position] + bytes([data[position] ^ 1]) + data[position + 1 :]


DAMAGED = {
    "a row too few": png(IMAGE, zlib.compress(filtered(IMAGE[:-1]))),
    "no such filter": png(IMAGE, zlib.compress(b"\5" + filtered(IMAGE)[1:])),
    "no such method": png(IMAGE, methods=b"\1\0\0"),
    "an unknown chunk that is needed": png(IMAGE, extra=chunk(b"NeEd")),
    "the header's checksum": flipped(png(IMAGE), 30),
    "a pixel": flipped(png(IMAGE, zlib.compress(filtered(IMAGE), 0)), 60),
}


@pytest.mark.parametrize("damage", DAMAGED)
def test_damage_is_an_error(damage):
    with pytest.raises(SampleError, match="the PNG data is cut off, damaged"):
        decode([DAMAGED[damage]], "cpu")
