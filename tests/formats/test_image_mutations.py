"""Seeded mutations of our own images.

By themselves these tests show that the devices agree and that only SampleError comes out. Run under
a sanitizer (see CONTRIBUTING.md), they show that no bytes lead out of bounds.
"""

import random
import zlib

import numpy as np
import pytest
from helpers import assert_same, picture
from image_files import specimens
from mutated_images import JPEGS, OTHERS, WEBPS, outcomes, with_mutated_chunk
from mutations import MUTANTS, mutate, mutate_fields
from png_files import every_kind, filtered, png

from headrace._formats.image import reading


def assert_same_outcomes(found, expected):
    for index, (one, other) in enumerate(zip(found, expected, strict=True)):
        assert type(one) is type(other), f"mutant {index}"
        if isinstance(one, str):
            assert one == other
        else:
            assert_same([one], [other])


@pytest.mark.parametrize("cropped", [False, True])
@pytest.mark.libjpeg
def test_mutated_jpegs(device, cropped):
    rng = random.Random(int(cropped))
    files = [mutate(JPEGS[i % len(JPEGS)], rng) for i in range(MUTANTS)]
    results = outcomes(files, device, cropped)
    refused = sum(isinstance(result, str) for result in results)
    assert 0.1 * MUTANTS < refused < 0.9 * MUTANTS
    if device == "gpu":
        assert_same_outcomes(results, outcomes(files, "cpu", cropped))


@pytest.mark.libjpeg
def test_mutated_progressive_jpegs_end_as_in_libjpeg():
    rng, seeds = random.Random(5), [file for file in JPEGS if b"\xff\xc2" in file]
    files = [mutate(seeds[i % len(seeds)][:-2], rng) for i in range(MUTANTS)]
    # A comment after the first scan leaves a file to libjpeg.
    ends = b"\xff\xd9", b"\xff\xfe\0\2\xff\xd9"
    ours, theirs = (outcomes([file + end for file in files], "cpu", False) for end in ends)
    assert [isinstance(x, str) for x in ours] == [isinstance(x, str) for x in theirs]
    assert_same(*([x for x in results if not isinstance(x, str)] for results in (ours, theirs)))


@pytest.mark.parametrize("cropped", [False, True])
def test_mutated_webp_files(device, cropped):
    rng = random.Random(6)
    files = [mutate_fields(WEBPS[i % len(WEBPS)], rng, i % 5) for i in range(MUTANTS)]
    results = outcomes(files, device, cropped)
    assert 0.1 * MUTANTS < sum(isinstance(result, str) for result in results) < 0.9 * MUTANTS
    if device == "gpu":
        assert_same_outcomes(results, outcomes(files, "cpu", cropped))
    elif not cropped:
        for file, result in zip(files, results, strict=True):
            if not isinstance(result, str):
                header = reading.read_header(memoryview(file))
                whole = reading.decode_upright(header, header.orientation, np.dtype("u1"), False)
                assert_same([result], [whole])


def test_mutated_files_of_other_formats():
    rng = random.Random(2)
    results = outcomes([mutate(OTHERS[i % len(OTHERS)], rng) for i in range(MUTANTS)], "cpu", False)
    assert {type(result).__name__ for result in results} == {"str", "ndarray"}


def test_mutated_fields_of_every_kind_of_file():
    rng, files = random.Random(3), list(specimens().values())
    mutants = [mutate_fields(files[i % len(files)], rng, True) for i in range(2 * MUTANTS)]
    results = outcomes(mutants, "cpu", False)
    assert {type(result).__name__ for result in results} == {"str", "ndarray"}


def test_mutated_png_chunks(device):
    rng = random.Random(4)
    files = [file for depth in (1, 2, 4, 8, 16) for file in every_kind(depth, [(3, 2), (9, 13)])]
    mutants = [with_mutated_chunk(rng.choice(files), rng) for _ in range(MUTANTS)]
    results = outcomes(mutants, device, False)
    assert 0.1 * MUTANTS < sum(isinstance(result, str) for result in results) < 0.9 * MUTANTS
    if device == "gpu":
        assert_same_outcomes(results, outcomes(mutants, "cpu", False))


def with_mutated_stream(image, stream, rng):
    """If it still inflates, its checksum is made to match, so that the blocks decide."""
    mutant = (
        stream[:2] + mutate(stream[2:-4], rng) if rng.random() < 0.9 else mutate(stream[:-4], rng)
    )
    try:
        checksum = zlib.adler32(zlib.decompressobj(-15).decompress(mutant[2:]))
    except zlib.error:
        checksum = 0
    return png(image, mutant + checksum.to_bytes(4), piece=65536)


@pytest.mark.gpu
@pytest.mark.parametrize(("sides", "share"), [((9, 14), 1), ((270, 350), 0.02)])
def test_mutated_deflate_streams(sides, share):
    """The large ones are cut into segments."""
    rng, image, streams = random.Random(5), picture(*sides, noise=20), []
    image[: len(image) // 8] = 9  # so that there are copies
    for strategy, level in [(0, 6), (0, 0), (zlib.Z_FIXED, 6), (zlib.Z_HUFFMAN_ONLY, 6)]:
        deflater = zlib.compressobj(level, strategy=strategy)
        rows = filtered(image // 16 if share == 1 else image)
        streams.append(deflater.compress(rows) + deflater.flush())
    count = max(int(share * MUTANTS), 8)
    mutants = [with_mutated_stream(image, streams[i % 4], rng) for i in range(count)]
    results = outcomes(mutants, "gpu", share == 1)
    assert {type(result).__name__ for result in results} == {"str", "ndarray"}
    assert_same_outcomes(results, outcomes(mutants, "cpu", share == 1))
