"""Feeds a 3D U-Net from .npy volumes, with patches that often hold an object."""

import argparse
from pathlib import Path

from headrace import fn, pipeline_def


def read(folder, kind):
    """Readers with one seed shuffle alike, which keeps the pairs together."""
    files = sorted(Path(folder).glob(f"*_{kind}.npy"))
    return fn.reshape(fn.readers.numpy(files=files, random_shuffle=True, seed=7), layout="CDHW")


@pipeline_def(batch_size=2, num_threads=4, seed=1)
def training_input(folder, size=128, device="cpu"):
    patch = [size] * 3
    volumes, masks = read(folder, "images"), read(folder, "labels")
    start, extent = fn.segmentation.random_object_bbox(masks, foreground_prob=0.4)
    corner = fn.roi_random_crop(masks, roi_start=start, roi_shape=extent, crop_shape=[1, *patch])
    # Nothing else looks at the volumes, so only this window is read from their files.
    volumes, masks = fn.slice([volumes, masks], start=corner[1:], shape=patch, axis_names="DHW")
    if device == "gpu":
        volumes, masks = volumes.gpu(), masks.gpu()
    volumes, masks = fn.flip([volumes, masks], horizontal=fn.random.coin_flip())
    return fn.noise.gaussian(volumes, stddev=0.1), masks


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "folder", type=Path, help="has CDHW arrays NAME_images.npy and NAME_labels.npy"
    )
    parser.add_argument("--patch", type=int, default=128)
    parser.add_argument("--device", choices=["cpu", "gpu"], default="cpu")
    options = parser.parse_args()
    pipe = training_input(options.folder, options.patch, options.device)
    volumes, masks = (batch.as_cpu().as_array() for batch in pipe.run())
    print(f"volumes {volumes.shape}, masks {masks.shape}, foreground {(masks > 0).mean():.1%}")
