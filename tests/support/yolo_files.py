"""YOLO data sets that the tests make."""

import numpy as np
from helpers import encode, put

IMAGE = encode(np.zeros((20, 40, 3), np.uint8))
# In pixels of that image, its box is BOX.
LINE, BOX = "1 0.5 0.25 0.5 0.25", [10, 2.5, 30, 7.5]
SETTINGS = "train: images/train\nval: images/val\nnames: [cat, dog, fox]\n"


def write_files(folder, files):
    """A file whose content is None gets the image."""
    return put(folder, {name: IMAGE if data is None else data for name, data in files.items()})


def write_yolo(folder, texts, settings=SETTINGS):
    """A training image for each label file's text. With None it has no such file."""
    files = {"data.yaml": settings, "images/val/v.jpg": None, "labels/val/v.txt": LINE}
    for number, text in enumerate(texts):
        files[f"images/train/{number:03}.jpg"] = None
        if text is not None:
            files[f"labels/train/{number:03}.txt"] = text
    return write_files(folder, files) / "data.yaml"
