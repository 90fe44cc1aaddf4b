"""BMP, and the PNM family: PBM, PGM and PPM."""

import re
import struct

import numpy as np

from headrace._batch import Array
from headrace._codecs.header import BadImage, Header, cut_off, imagecodecs, to_full_range

_RUN_LENGTH_8, _RUN_LENGTH_4 = 1, 2


def read_bmp(data: memoryview) -> Header:
    start, header_size = struct.unpack_from("<II", data, 10)
    if header_size == 12:
        width, height, _, bits = struct.unpack_from("<4H", data, 18)
        compression, colors, entry_size = 0, 0, 3
    elif header_size in (40, 52, 56, 64, 108, 124):
        width, height, _, bits, compression, colors = struct.unpack_from("<iiHHI12xI", data, 18)
        entry_size = 4
    else:
        raise BadImage("it starts like a BMP file, but has no BMP header")
    row_size = (width * bits + 31) // 32 * 4
    run_length = compression in (_RUN_LENGTH_8, _RUN_LENGTH_4)
    if not run_length and len(data) < start + row_size * abs(height):
        raise cut_off("BMP")
    if bits not in (1, 2, 4, 8):
        masked = header_size >= 56 and compression and struct.unpack_from("<I", data, 66)[0]
        channels = 4 if masked or (bits == 32 and not compression) else 3
        return Header("BMP", abs(height), width, channels, lambda: imagecodecs().bmp_decode(data))

    colors = min(colors or 256, 1 << bits)
    entries = data[14 + header_size :][: colors * entry_size]
    if len(entries) < colors * entry_size:
        raise cut_off("BMP")
    palette = np.zeros((256, 3), np.uint8)
    palette[:colors] = np.frombuffer(entries, np.uint8).reshape(-1, entry_size)[:, 2::-1]
    if (palette == palette[:, :1]).all():
        palette = palette[:, :1]

    def decode() -> Array:
        if run_length:
            indices = _expand_runs(data[start:], abs(height), width, bits)
        else:
            rows = np.frombuffer(data, np.uint8, row_size * abs(height), start)
            indices = _unpack(rows.reshape(-1, row_size), bits)[:, :width]
        return np.take(palette, indices[::-1] if height > 0 else indices, axis=0)

    return Header("BMP", abs(height), width, palette.shape[1], decode)


def _unpack(packed: Array, bits: int) -> Array:
    """Splits each byte along the last axis into numbers of `bits` bits."""
    shifts = np.arange(8 - bits, -1, -bits, dtype=np.uint8)
    numbers: Array = packed[..., None] >> shifts & (1 << bits) - 1
    return numbers.reshape(*packed.shape[:-1], -1)


def _expand_runs(data: memoryview, height: int, width: int, bits: int) -> Array:
    indices = np.zeros((height, width), np.uint8)
    position = x = y = 0
    while y < height:
        count, code = data[position], data[position + 1]
        position += 2
        if count:
            run = np.resize(_unpack(np.array([code], np.uint8), bits), count)
        elif code > 2:
            size = (code * bits + 7) // 8
            run = _unpack(np.frombuffer(data, np.uint8, size, position), bits)[:code]
            position += size + size % 2
        elif code == 2:
            x, y, position = x + data[position], y + data[position + 1], position + 2
            continue
        else:
            x, y = 0, height if code else y + 1
            continue
        visible = indices[y, x : x + len(run)]
        visible[:] = run[: len(visible)]
        x += len(run)
    return indices


_PNM_NUMBER = re.compile(rb"(?:\s|#[^\r\n]*+)++(\d{1,10})(?=[\s#])")


def read_pnm(data: memoryview) -> Header:
    variant = data[1] - ord("0")
    bilevel, is_text = variant % 3 == 1, variant <= 3
    numbers, position = [], 2
    for _ in range(2 if bilevel else 3):
        if not (match := _PNM_NUMBER.match(data, position)):
            raise BadImage("the PNM header is cut off or damaged")
        numbers.append(int(match[1]))
        position = match.end()
    width, height, white = (*numbers, 1)[:3]
    if not 0 < white < 65536:
        raise BadImage(f"the PNM header gives {white} as the largest value")
    channels = 3 if variant % 3 == 0 else 1
    body, count = data[position + 1 :], height * width * channels
    stored = np.dtype(">u2" if white > 255 else "u1")

    def values() -> Array:
        if is_text:
            text = re.sub(rb"#[^\r\n]*", b"", data[position:])
            return np.array(re.findall(rb"\d" if bilevel else rb"\d+", text)[:count], np.uint16)
        if bilevel:
            row_size = (width + 7) // 8
            rows = np.frombuffer(body, np.uint8, min(height, len(body) // row_size) * row_size)
            return np.unpackbits(rows.reshape(-1, row_size), axis=1)[:, :width]
        return np.frombuffer(body, stored, min(count, len(body) // stored.itemsize))

    def decode() -> Array:
        pixels = values()
        if pixels.size < count:
            raise cut_off("PNM")
        pixels = (
            np.minimum(pixels, white).astype(stored.newbyteorder("=")).reshape(height, width, -1)
        )
        return (1 - pixels) * np.uint8(255) if bilevel else to_full_range(pixels, white)

    return Header("PNM", height, width, channels, decode)
