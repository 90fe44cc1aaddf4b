"""The image decoders' `rescale`, `background` and `allow_truncated`."""

import contextlib
import io
import random

import imagecodecs
import numpy as np
import pytest
from helpers import assert_same, build, decode, decoder_device, encode, picture, pillow_decode, run
from image_files import jpeg2000, random_windows, specimens, tiff, windows_of
from mutations import MUTANTS, mutate
from PIL import Image, ImageFile, ImageOps
from png_files import chunk, every_kind, png

from headrace import fn, types
from headrace.errors import ArgumentError, SampleError

STORED = {"rescale": False, "output_type": types.ANY_DATA}
RGBA = picture(21, 30, 4)
RGBA[:5, :, 3], RGBA[5:9, :, 3] = 0, 255
COLOR = 250, 128, 3


@pytest.mark.parametrize("dtype", [np.uint16, np.int16, np.float32, np.float64, np.int32])
def test_stored_numbers_of_any_depth_share_a_batch(device, dtype):
    deep = picture(9, 14, 1).astype(np.uint16) * 15
    rgba, few = RGBA.astype(np.uint16) * 100, picture(9, 14, 1) // 64
    bands = np.dstack([deep + n for n in range(13)])
    cases = [
        (png(deep), deep),
        (png(rgba), rgba),
        (png(RGBA), RGBA),
        (png(few, depth=2), few),
        (jpeg := encode(RGBA[..., :3]), pillow_decode(jpeg)),
        (encode(RGBA, "WEBP", lossless=True, exact=True), RGBA),
        (jpeg2000(deep[..., 0], bitspersample=12), deep),
        (imagecodecs.jpeg8_encode(deep[..., 0], lossless=True, bitspersample=12), deep),
        (b"P5 14 9 20\n" + few.tobytes(), few),
        (tiff(deep[..., 0], photometric="miniswhite"), deep),
        (tiff(deep[..., 0].astype(np.float32)), deep),
        (tiff(bands, photometric="minisblack", planarconfig="contig"), bands),
    ]
    found = decode([file for file, _ in cases], device, dtype=dtype, **STORED)
    assert_same(found, [numbers.astype(dtype) for _, numbers in cases])


def test_stored_numbers_in_a_colour_space(device):
    deep, options = RGBA.astype(np.uint16) * 4, {"rescale": False, "dtype": types.FLOAT16}
    deep[..., 3] = 65535  # which float16 cannot hold, and which is dropped
    files = [png(deep), tiff(deep[..., :3]), png(deep[..., :1])]
    expected = [deep[..., 2::-1], deep[..., 2::-1], deep[..., [0, 0, 0]]]
    found = decode(files, device, output_type=types.BGR, **options)
    assert_same(found, [each.astype(np.float16) for each in expected])
    luma = (deep[..., :3] @ [0.299, 0.587, 0.114])[..., None].astype(np.float16)
    first, second, _ = decode(files, device, output_type=types.GRAY, **options)
    assert_same([first], [second])
    assert_same([first], [luma], tolerance=0.5)


def test_a_stored_number_is_never_clipped(device):
    hounsfield = np.array([[-1024, 0, 3071]], np.int16)
    found = decode([tiff(hounsfield)], device, dtype=types.FLOAT, **STORED)
    assert found[0].ravel().tolist() == [-1024, 0, 3071]
    for file, dtype, better in [
        (tiff(hounsfield), types.UINT16, "INT16"),
        (png(np.full((2, 2, 3), 256, np.uint16)), types.UINT8, "UINT16"),
        (png(np.full((2, 2, 1), 2049, np.uint16)), types.FLOAT16, "UINT16"),
        (encode(np.full((8, 8, 3), 200, np.uint8)), types.INT8, "UINT8"),
    ]:
        with pytest.raises(SampleError, match=f"Pass dtype=types.{better} "):
            decode([file], device, dtype=dtype, **STORED)


def on_background(file):
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(file))).convert("RGBA")
    (canvas := Image.new("RGB", image.size, COLOR)).paste(image, mask=image)
    return np.asarray(canvas)


def transparent_files():
    image, formats = Image.fromarray(RGBA), ("PNG", "TIFF", "JPEG2000")
    colors = image.convert("RGB").quantize(9)
    return [
        *(encode(image.convert(mode), format) for mode in ("RGBA", "LA") for format in formats),
        *(encode(colors, format, transparency=2) for format in ("PNG", "GIF")),
        encode(image.quantize(30), "PNG"),
        encode(image.convert("L"), "PNG", transparency=int(image.convert("L").getpixel((0, 0)))),
        encode(image, "PNG", orientation=6),
        encode(image, "WEBP"),
        encode(image, "WEBP", save_all=True, append_images=[image.rotate(180)], lossless=True),
        *(encode(image.convert("RGB"), format) for format in ("JPEG", "PNG", "BMP")),
    ]


def test_a_background_gives_pillows_pixels(device):
    files = transparent_files()
    expected = list(map(on_background, files))
    assert_same(decode(files, device, background=COLOR), expected)

    def small(x):
        return fn.resize(fn.crop(x, crop=[15, 17]), size=[8, 8])

    def graph(x):
        options = {"background": "#fa8003", "output_type": types.BGR}
        return small(fn.decoders.image(x, device=decoder_device(device), **options))

    assert_same(
        run(graph, files), run(small, [e[..., ::-1].copy() for e in expected], layout="HWC")
    )


def test_every_level_on_every_alpha():
    levels = np.dstack(
        [*[np.indices((256, 256), np.uint8)[0]] * 3, np.indices((256, 256), np.uint8)[1]]
    )
    files = [encode(levels, "PNG"), encode(levels, "TIFF")]
    assert_same(decode(files, "cpu", background=COLOR), [on_background(files[0])] * 2)


def test_a_background_behind_deep_pixels(device):
    files = [*every_kind(16, [(5, 7)]), *every_kind(2, [(5, 7)])]
    files += [tiff(deep := RGBA.astype(np.uint16) * 257, photometric="rgb", extrasamples=[2])]
    files += [tiff(deep / np.float32(65535), photometric="rgb", extrasamples=[2])]
    files += [
        imagecodecs.jpegxl_encode(RGBA, lossless=True),
        imagecodecs.avif_encode(RGBA, speed=10),
    ]
    own = decode(files, "cpu", output_type=types.ANY_DATA, dtype=types.FLOAT)
    for pixels, found in zip(
        own, decode(files, device, background=COLOR, dtype=types.FLOAT), strict=True
    ):
        channels = pixels.shape[2]
        alpha, colors = (
            1 if channels % 2 else pixels[..., -1:],
            pixels[..., : 1 if channels < 3 else 3],
        )
        expected = colors * alpha + np.divide(COLOR, 255) * (1 - alpha)
        np.testing.assert_allclose(found, expected, atol=0.51 / 255)


def test_only_alpha_is_blended():
    premultiplied = np.asarray(Image.fromarray(RGBA).convert("RGBa"))
    associated = tiff(premultiplied, photometric="rgb", extrasamples=[1])
    expected = on_background(encode(RGBA, "PNG"))
    assert_same(decode([associated], "cpu", background=COLOR), [expected], tolerance=1)
    inks = Image.fromarray(RGBA, "CMYK")
    others = [tiff(RGBA, photometric="rgb", extrasamples=[0]), encode(inks), encode(inks, "TIFF")]
    assert_same(decode(others, "cpu", background=COLOR), decode(others, "cpu"))


def test_black_is_a_background_too():
    file = png(np.full((1, 1, 3), 9, np.uint8), extra=chunk(b"tRNS", b"\0\x09" * 3))
    assert [decode([file], "cpu", **o)[0].max() for o in ({}, {"background": 0})] == [9, 0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"background": (1, 2)}, "a colour, such as"),
        ({"background": "white"}, "a colour, such as"),
        ({"background": 0.5}, "whole numbers from 0 to 255"),
        ({"background": 0, "output_type": types.ANY_DATA}, "uses up the alpha channel"),
        ({"background": 0, "rescale": False}, "unscaled"),
        ({"background": 0, "dtype": types.INT32}, "unscaled"),
        ({"rescale": False, "output_type": types.YCbCr}, "needs a value for white"),
    ],
)
def test_arguments_that_make_no_sense(arguments, message):
    with pytest.raises((ArgumentError, TypeError), match=message):
        decode([encode(RGBA, "PNG")], "cpu", **arguments)


PHOTO = picture(64, 80)
KINDS = [{}, {"subsampling": 0}, {"restart_marker_blocks": 3}, {"progressive": True}]


@pytest.fixture
def lenient_pillow(monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)


@pytest.mark.parametrize("options", KINDS, ids=str)
def test_a_truncated_jpeg_gives_pillows_pixels(device, options, lenient_pillow):
    whole = encode(PHOTO, quality=95, **options)
    files = [whole, whole[:-9] + whole[-2:], whole[:-40], whole[: len(whole) * 4 // 5]]
    found = decode(files, device, allow_truncated=True)
    assert_same(found, list(map(pillow_decode, files)))
    starts, ends = random_windows(PHOTO.shape[:2], 8)
    windows = windows_of(files[3], starts, ends, device, allow_truncated=True)
    assert_same(windows, [found[3][a:c, b:d] for (a, b), (c, d) in zip(starts, ends, strict=True)])
    with pytest.raises(SampleError, match="cut off"):
        decode(files[3:], device)


@pytest.mark.parametrize("options", KINDS, ids=str)
def test_a_jpeg_may_end_anywhere_after_its_header(options):
    whole = encode(PHOTO[:24, :32], **options)
    scan = whole.index(b"\xff\xda")
    first = scan + 2 + int.from_bytes(whole[scan + 2 : scan + 4])
    images = decode([whole[:n] for n in range(first, len(whole))], "cpu", allow_truncated=True)
    assert_same(images[-1:], [pillow_decode(whole)])
    errors = [np.abs(image.astype(int) - images[-1]).mean() for image in images]
    assert errors[0] > errors[len(errors) // 2] > errors[-20]
    with pytest.raises(SampleError, match="cut off before its image data"):
        decode([whole[: first - 1]], "cpu", allow_truncated=True)


def test_other_damage_is_still_an_error():
    whole = encode(PHOTO, restart_marker_blocks=3)
    marker = whole.index(b"\xff\xd2")
    for file in whole[: marker - 30] + whole[marker:], encode(PHOTO, "PNG")[:-99]:
        with pytest.raises(SampleError):
            decode([file], "cpu", allow_truncated=True)


@pytest.mark.parametrize(
    "decoder",
    [
        lambda x: fn.decoders.image(x, background=COLOR, allow_truncated=True),
        lambda x: fn.decoders.image(x, dtype=types.INT16, **STORED),
        fn.decoders.mask,
        lambda x: fn.decoders.mask(x, colors=[0, 255]),
    ],
    ids=["web", "stored", "mask", "colors"],
)
def test_mutants_decode_or_are_refused(decoder):
    pipe = build(lambda: decoder(fn.external_source(name="x")), batch_size=1, max_image_pixels=9999)
    rng, files = random.Random(0), list(specimens().values())
    for file in files + [mutate(rng.choice(files), rng) or b"?" for _ in range(MUTANTS // 3)]:
        with contextlib.suppress(SampleError):
            assert pipe.run(x=[np.frombuffer(file, np.uint8)])[0].layout() == "HWC"


def test_a_truncated_jpeg_of_12_bits():
    whole = imagecodecs.jpeg8_encode(PHOTO * np.uint16(16), bitspersample=12)
    found, expected = decode([whole[:-300], whole], "cpu", allow_truncated=True)
    assert_same([found[:16]], [expected[:16]])
