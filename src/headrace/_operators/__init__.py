"""The operators, one family to a file. Importing a file registers its operators."""

from headrace._operators import decoders, pixels, random, readers, resize

__all__ = ["decoders", "pixels", "random", "readers", "resize"]
