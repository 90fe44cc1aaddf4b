"""Our entropy decoder reads sequential JPEG scans as libjpeg does, or leaves them to it."""

import numpy as np
import pytest
from helpers import assert_same, encode, picture, pillow_decode, run
from image_files import segment

from headrace import _native, fn

pytestmark = pytest.mark.libjpeg

ROWS, COLUMNS = 6, 20
END_OF_BLOCK, SIXTEEN_ZEROS = 0x00, 0xF0
# Codes of 2 to 16 bits, for symbols that are a run of zeros and the size of a value.
CODE_LENGTHS = [2, 3, 3, 4, 4, 5, 6, 9, 10, 11, 16, 16]


def random_scan(seed, largest_size, last_place):
    """A grey file whose blocks have random symbols, up to that place in the zigzag order."""
    rng = np.random.default_rng(seed)
    others = [0x01, 0x02, 0x04, 0x11, 0x13, 0x21, 0x52, 0xF1, 0x07, largest_size]
    symbols = rng.permutation([END_OF_BLOCK, SIXTEEN_ZEROS, *others]).tolist()
    codes, share = {}, 0
    for symbol, length in zip(symbols, CODE_LENGTHS, strict=True):
        codes[symbol] = f"{share >> (16 - length):0{length}b}"
        share += 1 << (16 - length)
    bits = ""
    for _ in range(ROWS * COLUMNS):
        bits, place = bits + "0", 0
        while place < 63:
            symbol = symbols[rng.integers(len(symbols))]
            if place + 1 + (symbol >> 4) <= last_place:
                bits += codes[symbol] + "".join(rng.choice(["0", "1"], symbol & 15))
                place = 63 if symbol == END_OF_BLOCK else place + 1 + (symbol >> 4)
    bits += "1" * (-len(bits) % 8)
    return b"".join(
        [
            b"\xff\xd8" + segment(0xDB, 0, *[1] * 64),
            segment(0xC0, 8, 0, 8 * ROWS, 0, 8 * COLUMNS, 1, 1, 0x11, 0),
            segment(0xC4, 0x00, 1, *[0] * 15, 0),
            segment(0xC4, 0x10, *np.bincount(CODE_LENGTHS)[1:], *symbols),
            segment(0xDA, 1, 1, 0, 0, 63, 0),
            int(bits, 2).to_bytes(len(bits) // 8).replace(b"\xff", b"\xff\x00") + b"\xff\xd9",
        ]
    )


@pytest.mark.parametrize(
    ("largest_size", "last_place"),
    [(10, 63), (11, 63), (10, 78)],
    ids=["valid", "values of 11 bits", "runs past the end of a block"],
)
def test_any_order_of_symbols(largest_size, last_place):
    files = [random_scan(seed, largest_size, last_place) for seed in range(8)]
    images = [pillow_decode(file) for file in files]
    assert_same(run(fn.decoders.image, files), images)
    crops = run(
        lambda x: fn.decoders.image_slice(x, start=[17, 50], end=[40, 99], axis_names="HW"), files
    )
    assert_same(crops, [image[17:40, 50:99] for image in images])
    is_valid = (largest_size, last_place) == (10, 63)
    assert [_native.uses_jpeg_scan_reader(file) for file in files] == [is_valid] * len(files)


@pytest.mark.parametrize("restarts", [{}, {"restart_marker_blocks": 3}, {"restart_marker_rows": 7}])
@pytest.mark.parametrize("subsampling", ["4:4:4", "4:2:2", "4:2:0"])
def test_long_scans_are_read_in_pieces(subsampling, restarts):
    photos = [picture(300, 501, seed=noise, noise=noise) for noise in (3, 12, 200)]
    files = [encode(photo, quality=100, subsampling=subsampling, **restarts) for photo in photos]
    images = [pillow_decode(file) for file in files]
    assert_same(run(fn.decoders.image, files), images)
    crops = run(
        lambda x: fn.decoders.image_slice(x, start=[150, 50], end=[200, 99], axis_names="HW"), files
    )
    assert_same(crops, [image[150:200, 50:99] for image in images])
    assert all(_native.uses_jpeg_scan_reader(file) for file in files)
