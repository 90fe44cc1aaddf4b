"""The training examples' command line, and a small data set for when it names none."""

import argparse
import atexit
import shutil
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

DIRECTIONS = {"across": (1, 0), "diagonal": (0.7, 0.7), "upright": (0, 1)}


def make_stripes(count=96, size=64):
    """A temporary folder of noisy stripes, with a subfolder for each direction."""
    root = Path(tempfile.mkdtemp(prefix="stripes"))
    atexit.register(shutil.rmtree, root)
    rng = np.random.default_rng(0)
    y, x = np.mgrid[:size, :size][..., None]
    for name, (down, right) in DIRECTIONS.items():
        (root / name).mkdir()
        for number in range(count):
            wave = np.sin(rng.uniform(0.4, 0.8) * (down * y + right * x) + rng.uniform(0, 6))
            pixels = 128 + wave * rng.uniform(40, 100, 3) + rng.normal(0, 10, (size, size, 3))
            image = Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
            image.save(root / name / f"{number}.jpg")
    return root


def parse_options(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("folder", nargs="?", type=Path, help="has a subfolder for each class")
    parser.add_argument("--epochs", type=int, default=5)
    options = parser.parse_args()
    options.folder = options.folder or make_stripes()
    options.class_count = sum(entry.is_dir() for entry in options.folder.iterdir())
    return options
