"""Seeded mutations of our own images.

By themselves these tests show that the devices agree and that only SampleError comes out. Run under
a sanitizer (see docs/development.md), they show that no bytes lead out of bounds.
"""

import random

import imagecodecs
import pytest
from helpers import assert_same, decoder_device, encode, picture, samples
from mutations import MUTANTS, mutate
from PIL import Image

from headrace import Pipeline, fn
from headrace.errors import SampleError

IMAGE = picture(45, 61)
JPEGS = [
    *(encode(IMAGE, subsampling=s, quality=q, optimize=q > 80) for s, q in enumerate((98, 60, 85))),
    encode(IMAGE[..., :1]),
    encode(IMAGE, restart_marker_blocks=1),
    encode(IMAGE, restart_marker_rows=1, subsampling=0, quality=95),
    encode(IMAGE, orientation=6),
    encode(IMAGE, progressive=True),
    encode(IMAGE, progressive=True, restart_marker_blocks=5, subsampling=0, quality=95),
    encode(Image.fromarray(picture(20, 20, 4), "CMYK")),
    imagecodecs.jpeg8_encode(IMAGE, subsampling="440"),
]
OTHERS = [
    encode(IMAGE[:12, :14], f) for f in ("PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "JPEG2000")
]


def outcomes(files, device, cropped):
    """Each file's pixels, or the reason why it was refused."""
    pipe = Pipeline(batch_size=8, num_threads=2, seed=0, max_image_pixels=300_000)
    x = fn.decoders.image(fn.external_source(name="files"), device=decoder_device(device))
    if cropped:
        x = fn.crop(
            x, crop=[19, 23], crop_pos_x=0.8, crop_pos_y=0.4, out_of_bounds_policy="trim_to_shape"
        )
        x = fn.resize(x, size=[9, 30])
    pipe.set_outputs(x)
    results, waiting = {}, list(range(len(files)))
    while batch := waiting[:8]:
        try:
            results.update(
                zip(batch, samples(pipe.run(files=[files[i] for i in batch])[0]), strict=True)
            )
        except SampleError as error:
            results.update((batch[bad.sample], bad.reason) for bad in (error, *error.others))
        waiting = [i for i in batch if i not in results] + waiting[8:]
    return [results[i] for i in range(len(files))]


@pytest.mark.parametrize("cropped", [False, True])
@pytest.mark.libjpeg
def test_mutated_jpegs(device, cropped):
    rng = random.Random(int(cropped))
    files = [mutate(JPEGS[i % len(JPEGS)], rng) for i in range(MUTANTS)]
    results = outcomes(files, device, cropped)
    refused = sum(isinstance(result, str) for result in results)
    assert 0.1 * MUTANTS < refused < 0.9 * MUTANTS
    if device == "gpu":
        for index, (on_gpu, on_cpu) in enumerate(
            zip(results, outcomes(files, "cpu", cropped), strict=True)
        ):
            assert type(on_gpu) is type(on_cpu), f"mutant {index}"
            if isinstance(on_cpu, str):
                assert on_gpu == on_cpu
            else:
                assert_same([on_gpu], [on_cpu])


def test_mutated_files_of_other_formats():
    rng = random.Random(2)
    results = outcomes([mutate(OTHERS[i % len(OTHERS)], rng) for i in range(MUTANTS)], "cpu", False)
    assert {type(result).__name__ for result in results} == {"str", "ndarray"}
