"""The strips or tiles of a TIFF page, for the two compressions whose damage libtiff lets pass."""

import functools
import math

import numpy as np

from headrace._device.batch import Array
from headrace._formats.image.header import BadImage, imagecodecs, inflate
from headrace._formats.image.jpeg import COLOR_SPACES, read_jpeg_header
from headrace._formats.image.tiff_tags import Photometric, Tag, Tags
from headrace._formats.jpeg_scans import ends_early

_JPEG, _DEFLATE = (7,), (8, 32946)
_NO_PREDICTOR, _DIFFERENCES, _FLOAT_DIFFERENCES = 1, 2, 3
_NOT_WHOLE = "the TIFF data is cut off or damaged: a JPEG stream is not whole"


class Segments:
    """A strip counts as a tile that is as wide as the image."""

    def __init__(self, data: memoryview, tags: Tags, dtype: np.dtype[np.generic]) -> None:
        self._tags, self._dtype = tags, dtype
        self._streams = [data[start : start + size] for start, size in tags.segments()]
        self._height, self._width = tags.number(Tag.HEIGHT), tags.number(Tag.WIDTH)
        strip_height = min(tags.number(Tag.ROWS_PER_STRIP, 0) or self._height, self._height)
        rows = tags.number(Tag.TILE_HEIGHT, strip_height)
        columns, samples = tags.number(Tag.TILE_WIDTH, self._width), tags.number(Tag.SAMPLES)
        planes = samples if tags.number(Tag.PLANAR) == 2 else 1
        self._grid = planes, -(-self._height // rows), -(-self._width // columns)
        self._tile = rows, columns, samples // planes
        self._is_ycbcr = tags.number(Tag.PHOTOMETRIC) == Photometric.YCBCR

    def decode(self) -> Array | None:
        """HWC, or None for a page that is left to libtiff."""
        compression = self._tags.number(Tag.COMPRESSION)
        if compression not in _JPEG + _DEFLATE or not self._streams:
            return None
        if len(self._streams) < (count := math.prod(self._grid)):
            raise BadImage("the TIFF header is damaged: it lists too few strips or tiles")
        del self._streams[count:]
        tiles = self._from_jpeg() if compression in _JPEG else self._inflated()
        if tiles is None:
            return None
        (_, down, across), (rows, columns, _) = self._grid, self._tile
        page = tiles.reshape(*self._grid, *self._tile).transpose(1, 3, 2, 4, 0, 5)
        return page.reshape(down * rows, across * columns, -1)[: self._height, : self._width]

    def _rows_in_image(self, segment: int) -> int:
        (_, down, across), rows = self._grid, self._tile[0]
        return min(rows, self._height - segment // across % down * rows)

    def _inflated(self) -> Array | None:
        """The checksums are verified for libtiff's kinds of page too."""
        tags, dtype, (rows, columns, samples) = self._tags, self._dtype, self._tile
        bits, predictor = tags.number(Tag.BITS), tags.number(Tag.PREDICTOR)
        row_size = -(-columns * samples * bits // 8)
        inflated = np.zeros((len(self._streams), rows * row_size), np.uint8)
        is_reversed = tags.number(Tag.FILL_ORDER) == 2
        for i, stream in enumerate(self._streams):
            stored = imagecodecs().bitorder_decode(stream) if is_reversed else stream
            size = inflate(stored, inflated[i])
            if size < self._rows_in_image(i) * row_size and not self._is_ycbcr:
                raise BadImage("the TIFF data is cut off: it ends before the image does")
        if self._is_ycbcr or bits != 8 * dtype.itemsize:
            return None
        tiles = inflated.view(dtype.newbyteorder(tags.byte_order)).reshape(-1, columns, samples)
        if predictor == _FLOAT_DIFFERENCES:
            return np.asarray(imagecodecs().floatpred_decode(tiles.view(dtype), axis=-2))
        tiles = tiles.astype(dtype, copy=False)
        if predictor == _DIFFERENCES:
            words = tiles.view(f"u{dtype.itemsize}")
            imagecodecs().delta_decode(words, axis=-2, out=words)
        return tiles if predictor in (_NO_PREDICTOR, _DIFFERENCES) else None

    def _from_jpeg(self) -> Array | None:
        _, columns, samples = self._tile
        if self._is_ycbcr and samples != 3:
            return None
        space, tables = COLOR_SPACES.get(samples), self._tags.get(Tag.JPEG_TABLES)
        decode = functools.partial(
            imagecodecs().jpeg8_decode,
            tables=None if tables is None else tables.tobytes(),
            colorspace="YCbCr" if self._is_ycbcr else space,
            outcolorspace=space,
        )
        tiles = np.zeros((len(self._streams), *self._tile), self._dtype)
        for i, stream in enumerate(self._streams):
            # The codec would invent what is missing, and believe any size.
            frame, rows = read_jpeg_header(stream), self._rows_in_image(i)
            fits = rows <= frame.height <= max(self._tile[0], 1 << 12) and frame.width == columns
            if not (fits and frame.has_end_marker):
                raise BadImage(_NOT_WHOLE)
            pixels = decode(stream)
            if ends_early(stream, pixels, decode):
                raise BadImage(_NOT_WHOLE)
            np.copyto(tiles[i, :rows], pixels[:rows].reshape(rows, columns, samples), "no")
        return tiles
