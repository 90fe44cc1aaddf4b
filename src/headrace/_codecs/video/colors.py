"""Sets up the conversion from a stream's planes to pixels, which both devices share."""

import re
from typing import Any, NamedTuple

import numpy as np

from headrace import _native
from headrace._batch import Array
from headrace._codecs.video.containers import BadVideo, pyav
from headrace._codecs.video.index import Stream

_PLANAR = re.compile(r"yuv[aj]?4(20|22|40|44)p(?:(\d+)le)?")
_HALVES = {"20": (True, True), "22": (False, True), "40": (True, False), "44": (False, False)}
# The shares of red and blue in luma, by the matrix coefficients of ITU-T H.273.
_BT601, _BT2020 = (0.299, 0.114), (0.2627, 0.0593)
_LUMA_SHARES = {1: (0.2126, 0.0722), 4: (0.30, 0.11), 7: (0.212, 0.087), 9: _BT2020, 10: _BT2020}


class Look(NamedTuple):
    """What the user wants of the pixels."""

    as_ycbcr: bool
    upright: bool

    def size(self, stream: Stream) -> tuple[int, int]:
        size = stream.height, stream.width
        return size[::-1] if self.upright and stream.turn[2] else size


def depth_of(stream: Stream) -> int:
    match = _PLANAR.fullmatch(stream.pixel_format)
    return int(match[2] or 8) if match else 8


def _encoding(shares: tuple[float, float], is_full_range: bool, depth: int) -> Array:
    """From (R, G, B, 1) in 8 bits to (Y, Cb, Cr, 1)."""
    red, blue = shares
    unit = 2 ** (depth - 8)
    luma = np.array([red, 1 - red - blue, blue])
    rows = [luma, ([0, 0, 1] - luma) / (2 - 2 * blue), ([1, 0, 0] - luma) / (2 - 2 * red)]
    spans = np.full(3, 2**depth - 1) if is_full_range else np.array([219, 224, 224]) * unit
    matrix = np.eye(4)
    matrix[:3, :3] = np.array(rows) * spans[:, None] / 255
    matrix[:3, 3] = np.array([0 if is_full_range else 16, 128, 128]) * unit
    return matrix


def _matrix(stream: Stream, as_ycbcr: bool) -> Array:
    depth = depth_of(stream)
    if not _PLANAR.fullmatch(stream.pixel_format):
        matrix = (_encoding(_BT601, False, 8) if as_ycbcr else np.eye(4))[:, [1, 2, 0, 3]]
    elif as_ycbcr:
        matrix = np.eye(4) / 2 ** (depth - 8)
    else:
        shares = _LUMA_SHARES.get(stream.color_space, _BT601)
        matrix = np.linalg.inv(_encoding(shares, stream.is_full_range, depth))
    # Rounding hides the last bits, in which linear algebra libraries differ.
    return (matrix[:3].round(9) / [1, 16, 16, 1]).astype(np.float32).ravel()


def _placement(stream: Stream, look: Look) -> tuple[int, int, int]:
    flips_rows, flips_columns, transposes = stream.turn if look.upright else (False,) * 3
    row, column = (3, 3 * stream.height) if transposes else (3 * stream.width, 3)
    origin = flips_rows * row * (stream.height - 1) + flips_columns * column * (stream.width - 1)
    return origin, -row if flips_rows else row, -column if flips_columns else column


class Converter:
    """Formats other than planar YCbCr go through FFmpeg's planar RGB."""

    def __init__(self, stream: Stream, look: Look, from_nvdec: bool) -> None:
        match = _PLANAR.fullmatch(stream.pixel_format)
        self._expected = stream.width, stream.height, stream.pixel_format if match else "gbrp"
        self.format = _native.FrameFormat(
            (stream.height, stream.width),
            _HALVES[match[1] if match else "44"],
            depth_of(stream),
            from_nvdec,
            _placement(stream, look),
            _matrix(stream, look.as_ycbcr),
        )

    def convert(self, picture: Any, targets: list[int]) -> None:
        """A picture of another size than the stream's first is scaled to that."""
        if (picture.width, picture.height, picture.format.name) != self._expected:
            try:
                picture = picture.reformat(*self._expected)
            except pyav().FFmpegError:
                raise BadVideo(f"its {picture.format.name} pixels cannot be converted") from None
        y, u, v = picture.planes[:3]
        planes = y.buffer_ptr, u.buffer_ptr, v.buffer_ptr, y.line_size, u.line_size
        for target in targets:
            self.format.convert(planes, target)
