"""Embeds a folder of images with Ray Data: `python embed_with_ray.py IMAGES OUTPUT`."""

import os
import sys

os.environ["RAY_USAGE_STATS_ENABLED"] = "0"

import numpy as np
import ray.data

from headrace import fn, pipeline_def
from headrace.plugin.ray import BatchMapper, connect


@pipeline_def(batch_size=64, num_threads=1, on_error="drop")
def preprocess():
    x = fn.resize(fn.decoders.image(fn.external_source(name="bytes")), resize_shorter=256)
    return fn.crop_mirror_normalize(x, crop=[224, 224], mean=[124, 116, 104], std=[58, 57, 57])


class Embed:
    """The model is a stand-in: the mean colour of each of 4x4 patches."""

    def __init__(self):
        self.preprocess = BatchMapper(preprocess, ["image"], name_column="path")

    def __call__(self, batch):
        batch = self.preprocess(batch)
        patches = batch["image"].reshape(-1, 3, 4, 56, 4, 56).mean(axis=(3, 5), dtype=np.float32)
        return {"path": batch["path"], "embedding": patches.reshape(-1, 48)}


if __name__ == "__main__":
    connect()
    files = ray.data.read_binary_files(sys.argv[1], include_paths=True)
    actors = ray.data.ActorPoolStrategy(min_size=1, max_size=8)
    files.map_batches(Embed, batch_size=64, compute=actors).write_parquet(sys.argv[2])
