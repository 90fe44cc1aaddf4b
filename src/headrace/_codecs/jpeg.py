"""JPEG files that the native decoder does not take, and all of them if libjpeg-turbo is missing."""

import functools
import os

import numpy as np

from headrace import _native
from headrace._batch import Array
from headrace._codecs.header import BadImage, imagecodecs, to_full_range


@functools.cache
def libjpeg_problem() -> str:
    """Loads the region decoder. Gives why that failed, or nothing."""
    path = os.path.join(os.path.dirname(_native.__file__), "libheadrace_jpeg.so")
    if not os.path.exists(path):
        return "Headrace was built without libjpeg-turbo's headers"
    return _native.load_libjpeg(path)


def decode_jpeg(data: memoryview, header: _native.ImageHeader, gray: bool) -> Array:
    """Decodes a whole file. With `gray`, a colour file gives its luma."""
    components, precision = header.channels, header.precision
    space = "CMYK" if components == 4 else "GRAYSCALE" if gray or components == 1 else "RGB"
    options = {"outcolorspace": space} if precision == 8 else {}
    decode = functools.partial(imagecodecs().jpeg8_decode, **options)
    pixels: Array = decode(data)
    # The codec invents what is missing. A whole file decodes the same whatever follows it.
    if not header.has_end_marker:
        cut = bytes(data).rstrip(b"\0\xff")
        cut += bytes(data[len(cut) :][:16]).rstrip(b"\xff")
        if not np.array_equal(pixels, decode(cut + b"\x55" * 4096 + b"\xff\xd9")):
            raise BadImage("the JPEG file is cut off: its data ends before the image does")
    if components == 4 and precision == 8:
        light = pixels.astype(np.uint16)
        pixels = (light[..., :3] * light[..., 3:] // 255).astype(np.uint8)
    return to_full_range(pixels, (1 << precision) - 1)
