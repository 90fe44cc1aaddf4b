"""Feeds a 3D U-Net from .npy volumes, with patches that often hold an object."""

import argparse
from pathlib import Path

from headrace import fn, pipeline_def

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path, help="has CDHW arrays NAME_images.npy and NAME_labels.npy")
parser.add_argument("--patch", type=int, default=128)
parser.add_argument("--device", choices=["cpu", "gpu"], default="cpu")
options = parser.parse_args()


def read(kind):
    """Readers with one seed shuffle alike, which keeps the pairs together."""
    files = sorted(options.folder.glob(f"*_{kind}.npy"))
    return fn.reshape(fn.readers.numpy(files=files, random_shuffle=True, seed=7), layout="CDHW")


@pipeline_def(batch_size=2, num_threads=4, seed=1)
def training_input(patch):
    volumes, masks = read("images"), read("labels")
    start, size = fn.segmentation.random_object_bbox(masks, foreground_prob=0.4)
    corner = fn.roi_random_crop(masks, roi_start=start, roi_shape=size, crop_shape=[1, *patch])
    # Nothing else looks at the volumes, so only this window is read from their files.
    volumes, masks = fn.slice([volumes, masks], start=corner[1:], shape=patch, axis_names="DHW")
    if options.device == "gpu":
        volumes, masks = volumes.gpu(), masks.gpu()
    volumes, masks = fn.flip([volumes, masks], horizontal=fn.random.coin_flip())
    return fn.noise.gaussian(volumes, stddev=0.1), masks


volumes, masks = (batch.as_cpu().as_array() for batch in training_input([options.patch] * 3).run())
print(f"volumes {volumes.shape}, masks {masks.shape}, foreground {(masks > 0).mean():.1%}")
