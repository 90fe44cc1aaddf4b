"""The pipelines that are measured. One definition serves both libraries."""

import functools
import importlib
from pathlib import Path


def find_jpegs(folder):
    files = sorted(str(p) for p in Path(folder).rglob("*") if p.suffix.lower() in (".jpg", ".jpeg"))
    if not files:
        raise SystemExit(f"There are no JPEG files under {folder}.")
    return files


def make_pipeline(package, files, device, *, recipe="train", decoder=None, **pipeline_arguments):
    """`package` is "headrace" or "nvidia.dali". `decoder` has extra arguments for the decoder.

    `files` is a list of them, or a function that calls a reader with the arguments it is given.
    """
    library = importlib.import_module(package)
    fn, types = library.fn, library.types
    decoder = {"device": "mixed" if device == "gpu" else "cpu", **(decoder or {})}
    normalize = {"dtype": types.FLOAT16, "mean": [124, 116, 104], "std": [58, 57, 57]}

    @library.pipeline_def(device_id=0 if device == "gpu" else None, seed=1, **pipeline_arguments)
    def graph():
        read = files if callable(files) else functools.partial(fn.readers.file, files=files)
        jpegs, labels = read(random_shuffle=True, name="Reader")
        if recipe == "train":
            x = fn.decoders.image_random_crop(jpegs, random_area=[0.08, 1.0], **decoder)
            x = fn.resize(x, size=[224, 224])
            return fn.crop_mirror_normalize(x, mirror=fn.random.coin_flip(), **normalize), labels
        x = fn.resize(fn.decoders.image(jpegs, **decoder), resize_shorter=256)
        return fn.crop_mirror_normalize(x, crop=[224, 224], **normalize), labels

    return graph()


def make_iterator(package, files, device, **arguments):
    """The pipeline, and a PyTorch iterator over it."""
    plugin = importlib.import_module(f"{package}.plugin.pytorch")
    pipeline = make_pipeline(package, files, device, **arguments)
    return pipeline, plugin.DALIGenericIterator(pipeline, ["data", "label"], reader_name="Reader")
