"""Damaged volumes, arrays, masks and animations leave nothing behind either."""

import contextlib
import gzip
import random
import warnings

import numpy as np
import pytest
from helpers import apart, encode, npy, picture
from leaks import assert_no_leak, needs_heap_counts
from mutations import MUTANTS, mutate_fields
from PIL import Image
from volume_files import plain_dicom, plain_nifti

from headrace import Pipeline, fn
from headrace.errors import SampleError

VOLUME = np.arange(120, dtype=np.uint8).reshape(4, 5, 6)


def animations():
    first, *others = (Image.fromarray(picture(12, 16, seed=seed)) for seed in range(3))
    return [encode(first, kind, save_all=True, append_images=others) for kind in ("GIF", "WEBP")]


SEEDS = {
    "nifti": lambda: [gzip.decompress(plain_nifti(VOLUME)), plain_nifti(VOLUME)],
    "dicom": lambda: [plain_dicom(VOLUME[0])],
    "numpy": lambda: [npy(VOLUME)],
    "inflate": lambda: [gzip.compress(VOLUME.tobytes(), mtime=0)],
    "mask": lambda: [encode(picture(12, 16, 1), kind) for kind in ("PNG", "TIFF")],
    "animation": animations,
}
ARGUMENTS = {"inflate": {"shape": VOLUME.nbytes, "algorithm": "gzip"}}


def soak(decoder):
    warnings.simplefilter("ignore")  # Python would remember each different one of pydicom's
    rng, seeds = random.Random(decoder), SEEDS[decoder]()
    files = [mutate_fields(seeds[i % len(seeds)], rng) for i in range(MUTANTS // 2)] + seeds

    def decode_all():
        """With a pipeline of its own, since one keeps the timings of its latest batches."""
        pipe = Pipeline(1, 1, prefetch_queue_depth=1, max_image_pixels=10**5)
        decode = getattr(fn.decoders, decoder)
        outputs = decode(fn.external_source(name="file"), **ARGUMENTS.get(decoder, {}))
        pipe.set_outputs(outputs[0] if decoder in ("nifti", "dicom") else outputs)
        good = 0
        for file in files:
            with contextlib.suppress(SampleError):
                good += len(pipe.run(file=[np.frombuffer(file, np.uint8)]))
        pipe.close()
        assert len(seeds) <= good < len(files) * 0.9

    assert_no_leak(decode_all)


@needs_heap_counts
@pytest.mark.parametrize("decoder", SEEDS)
def test_damaged_files_leave_nothing_behind(decoder):
    apart(soak, decoder)
