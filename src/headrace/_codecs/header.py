"""What the format readers share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from headrace import _native
from headrace._batch import Array


class BadImage(Exception):
    """The message says what is wrong with the file, without naming it."""


@dataclass(frozen=True)
class Header:
    """An image as it is stored. Reading a header allocates nothing that depends on its size."""

    format: str
    height: int
    width: int
    channels: int
    # Gives HW or HWC pixels: uint8 or uint16 over their full range, or float32 from 0 to 1.
    decode: Callable[[], Array]
    orientation: int = 1


def imagecodecs() -> Any:
    """Imported late, since most pipelines never need it."""
    import imagecodecs

    return imagecodecs


def exif_orientation(exif: memoryview) -> int:
    return _native.exif_orientation(exif[6:] if bytes(exif[:4]) == b"Exif" else exif)


def to_full_range(pixels: Array, white: float) -> Array:
    if (pixels.dtype.name, white) in (("uint8", 255), ("uint16", 65535)):
        return pixels
    return np.divide(pixels, white, dtype=np.float32)


def cut_off(format: str) -> BadImage:
    return BadImage(f"the {format} file is cut off")
