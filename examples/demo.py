"""Runs the training recipe on a folder of images, reports its speed and saves a batch."""

import argparse
import importlib.resources
import itertools
import sys
import time
from pathlib import Path

import numpy as np
from PIL import Image
from tqdm import tqdm

from headrace import Error, fn, pipeline_def, types

MEAN, STD = [124, 116, 104], [58, 57, 57]


@pipeline_def(batch_size=256)
def train(root):
    jpegs, labels = fn.readers.file(file_root=root, random_shuffle=True, name="Reader")
    x = fn.decoders.image_random_crop(jpegs, device="mixed", random_area=[0.08, 1.0])
    x = fn.resize(x, size=[224, 224])
    x = fn.crop_mirror_normalize(
        x, dtype=types.FLOAT16, mean=MEAN, std=STD, mirror=fn.random.coin_flip()
    )
    return x, labels


def make_photos(root):
    """A class for each of some photos that scikit-image ships, at several sizes and qualities."""
    for name in ("astronaut.png", "chelsea.png", "coffee.png", "motorcycle_left.png", "rocket.jpg"):
        folder = root / Path(name).stem
        folder.mkdir(parents=True, exist_ok=True)
        with (importlib.resources.files("skimage") / "data" / name).open("rb") as file:
            photo = Image.open(file).convert("RGB")
        for width, quality, subsampling in itertools.product((400, 500, 640), (80, 95), (0, 2)):
            resized = photo.resize((width, photo.height * width // photo.width))
            resized.save(
                folder / f"{width}-{quality}-{subsampling}.jpg",
                quality=quality,
                subsampling=subsampling,
            )
    return root


def save_picture(images, path):
    pixels = images.as_cpu().as_array().transpose(0, 2, 3, 1) * np.float32(STD) + MEAN
    halved = np.clip(pixels[:, ::2, ::2].round(), 0, 255).astype(np.uint8)
    Image.fromarray(np.vstack([np.hstack(row) for row in np.split(halved, 16)])).save(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", help="images, or a folder of them for each class")
    parser.add_argument("--seconds", type=float, default=5)
    parser.add_argument("--output", type=Path, default=Path("demo-output"))
    options = parser.parse_args()
    options.output.mkdir(parents=True, exist_ok=True)

    pipe = train(options.folder or make_photos(options.output / "photos"))
    print(f"{pipe.explain()}\n")
    pipe.run()
    start, count, elapsed = time.perf_counter(), 0, 0
    with tqdm(total=options.seconds, bar_format="{percentage:3.0f}%|{bar:40}| {desc}") as progress:
        while elapsed < options.seconds:
            images, _ = pipe.run()
            count += len(images)
            elapsed = time.perf_counter() - start
            progress.set_description_str(f"{count:,} images", refresh=False)
            progress.update(min(elapsed, options.seconds) - progress.n)
    files = pipe.epoch_size("Reader")
    print(f"{count / elapsed:,.0f} images/s on {pipe.stats()['device']}, from {files:,} files")
    save_picture(images, options.output / "batch.png")
    print(f"One batch is in {options.output / 'batch.png'}")


if __name__ == "__main__":
    try:
        main()
    except Error as error:
        sys.exit(str(error))
