"""The operators, one family to a file. Importing a file registers its operators."""

from headrace._operators import (
    archive_readers,
    coco,
    decoders,
    file_readers,
    numpy_files,
    pixels,
    python_function,
    random,
    resize,
    webdataset,
)

__all__ = [
    "archive_readers",
    "coco",
    "decoders",
    "file_readers",
    "numpy_files",
    "pixels",
    "python_function",
    "random",
    "resize",
    "webdataset",
]
