"""JPEG decoding is bit-exact with libjpeg-turbo, here through Pillow, on both devices."""

import io

import imagecodecs
import numpy as np
import pytest
from helpers import (
    assert_same,
    build,
    decode,
    decoder_device,
    encode,
    picture,
    pillow_decode,
    python,
    run,
    samples,
)
from image_files import random_windows, segment, windows_of
from PIL import Image

from headrace import fn, types
from headrace.errors import SampleError

SAMPLINGS = ["444", "422", "420", "440", "gray"]


def jpeg(height, width, sampling, seed=0, noise=12, quality=85):
    image = picture(height, width, 1 if sampling == "gray" else 3, seed, noise)
    if sampling == "gray":
        return encode(image, quality=quality)
    return imagecodecs.jpeg8_encode(image, quality, subsampling=sampling, optimize=bool(seed % 2))


def assert_exact_and_native(files, device):
    pipe = build(lambda x: fn.decoders.image(x, device=decoder_device(device)), files)
    assert_same(samples(pipe.run()[0]), [pillow_decode(file) for file in files])
    assert pipe.stats()["decoded"][device] == len(files)


@pytest.mark.parametrize("sampling", SAMPLINGS)
def test_all_small_sizes(device, sampling):
    sizes = [
        (1, 1),
        (1, 40),
        (40, 1),
        (2, 3),
        (3, 4),
        (4, 5),
        (5, 6),
        (8, 8),
        (9, 17),
        (16, 16),
        (17, 33),
        (70, 47),
    ]
    assert_exact_and_native(
        [jpeg(*size, sampling, seed) for seed, size in enumerate(sizes)], device
    )


@pytest.mark.parametrize("sampling", SAMPLINGS)
def test_sparse_and_dense_scans(device, sampling):
    settings = [(1, 12), (30, 0), (75, 5), (95, 30), (100, 90)]
    assert_exact_and_native(
        [jpeg(200, 230, sampling, seed, n, q) for seed, (q, n) in enumerate(settings)], device
    )


def test_flat_images_whose_scans_never_resynchronise(device):
    files = [
        encode(np.full((600, 700, 3), level, np.uint8), subsampling=s)
        for level in (0, 255)
        for s in (0, 2)
    ]
    assert_exact_and_native(files, device)


@pytest.mark.parametrize("subsampling", [0, 1, 2])
def test_restart_markers(device, subsampling):
    image = picture(150, 210)
    intervals = [{"restart_marker_blocks": n} for n in (1, 2, 7, 100, 5000)] + [
        {"restart_marker_rows": 1}
    ]
    files = [
        encode(image, subsampling=subsampling, quality=92, **interval) for interval in intervals
    ]
    assert all(b"\xff\xdd" in file for file in files)
    assert_exact_and_native([*files, encode(image[..., :1], restart_marker_blocks=3)], device)


@pytest.mark.parametrize("options", [{}, {"restart_marker_blocks": 2}, {"restart_marker_rows": 9}])
def test_scans_that_span_many_thread_blocks(device, options):
    files = [
        encode(picture(300, 340, noise=60), quality=98, subsampling=s, **options) for s in (0, 2)
    ]
    assert min(map(len, files)) > 100_000
    # What follows a marker is no part of the scan, however long it is.
    comment = b"\xff\xfe\xff\xff" + b"\xff\xd3\xff\x00x" * 13106 + b"end"
    assert_exact_and_native([*files, files[0][:-2] + comment + b"\xff\xd9"], device)


@pytest.mark.libjpeg
@pytest.mark.parametrize("options", [{}, {"restart_marker_blocks": 3}])
def test_progressive_files(device, options):
    shapes = [(1, 1, 85, 9), (9, 23, 100, 90), (40, 17, 30, 0), (67, 90, 95, 40), (70, 75, 100, 5)]
    images = [(picture(h, w, noise=noise), quality) for h, w, quality, noise in shapes]
    files = [
        encode(image[..., :channels], quality=q, subsampling=s, progressive=True, **options)
        for image, q in images
        for channels, s in [(3, 0), (3, 1), (3, 2), (1, 0), (1, 2)]
    ]
    pipe = build(lambda x: fn.decoders.image(x, device=decoder_device(device)), files)
    assert_same(samples(pipe.run()[0]), [pillow_decode(file) for file in files])
    if device == "gpu":  # none was irregular, and so left to libjpeg
        assert pipe.stats()["cpu_fallbacks"] == {"progressive JPEG": len(files)}
    gray = {"output_type": types.GRAY}
    assert_same(decode(files, device, **gray), decode(files, "cpu", **gray))


def test_progressive_files_without_vector_instructions():
    code = (
        "from helpers import *\n"
        "files = [encode(picture(40, 50), progressive=True, quality=q) for q in (40, 100)]\n"
        "assert_same(decode(files, 'cpu'), [pillow_decode(file) for file in files])"
    )
    python(code, HEADRACE_SIMD="portable")


def scan(first, last, approximation, bits, component=1):
    bits += "1" * (-len(bits) % 8)
    data = int(bits, 2).to_bytes(len(bits) // 8).replace(b"\xff", b"\xff\x00")
    return segment(0xDA, 1, component, 0, first, last, approximation) + data


def progressive_with_longest_codes(rows):
    """Grey. In block n of a row, a code is followed by n correction bits and then another code."""
    rng = np.random.default_rng(0)
    one, end_of_block = f"{1:016b}", f"{3:016b}"

    def noise(count):
        return "".join(rng.choice(["0", "1"], count))

    runs = list(range(62)) * rows
    coarse = "".join("".join(one + sign for sign in noise(n)) + end_of_block for n in runs)
    fine = "".join(one + noise(1 + n) + one + noise(1) + end_of_block * (n < 61) for n in runs)
    return b"".join(
        [
            b"\xff\xd8" + segment(0xDB, 0, *[4] * 64),
            segment(0xC2, 8, *(8 * rows).to_bytes(2), *(8 * 62).to_bytes(2), 1, 1, 0x11, 0),
            segment(0xC4, 0x00, *[0] * 15, 1, 0),
            segment(0xC4, 0x10, *[0] * 15, 4, 0x11, 0x01, 0x21, 0x00),
            scan(0, 0, 0x00, "0" * 16 * len(runs)),
            scan(1, 63, 0x01, coarse),
            scan(1, 63, 0x10, fine) + b"\xff\xd9",
        ]
    )


@pytest.mark.libjpeg
def test_the_longest_codes_around_any_number_of_correction_bits(device):
    file = progressive_with_longest_codes(rows=24)
    whole = pillow_decode(file)
    assert whole[:, -8:].std() > 2 * whole[:, :8].std() > 0  # the coefficients show

    def graph(x):
        return fn.decoders.image_slice(
            x, start=[64, 0], end=[192, 496], axis_names="HW", device=decoder_device(device)
        )

    pipe = build(graph, [file])
    assert_same(samples(pipe.run()[0]), [whole[64:]])
    if device == "gpu":
        assert pipe.stats()["cpu_fallbacks"] == {"progressive JPEG": 1}


def test_sixteen_bit_quantization_tables(device):
    assert_exact_and_native([encode(picture(50, 60), qtables=[[8] + [300] * 63] * 2)], device)


def progressive_with_a_scan_for_each_component(height, width, across, down):
    """Its blocks are flat, and each has a random level."""
    rng, scans = np.random.default_rng(0), []
    for component, (x, y) in enumerate([(8, 8), *[(8 * across, 8 * down)] * 2], 1):
        blocks = -(-height // y) * -(-width // x)
        levels = "".join(rng.choice(["000", "001", "010", "011"], blocks))
        scans.append(scan(0, 0, 0x01, levels, component))
        scans.append(scan(1, 63, 0x00, "0" * blocks, component))
        scans.append(scan(0, 0, 0x10, "".join(rng.choice(["0", "1"], blocks)), component))
    components = 3, 1, across << 4 | down, 0, 2, 0x11, 0, 3, 0x11, 0
    return b"".join(
        [
            b"\xff\xd8" + segment(0xDB, 0, *[8] * 64),
            segment(0xC2, 8, *height.to_bytes(2), *width.to_bytes(2), *components),
            segment(0xC4, 0x00, 1, *[0] * 15, 2),
            segment(0xC4, 0x10, 1, *[0] * 15, 0),
            *scans,
            b"\xff\xd9",
        ]
    )


# The last MCUs of these have only a few pixels, and blocks without any.
PHOTO = picture(83, 98)
TO_CROP = {
    **{sampling: jpeg(83, 101, sampling) for sampling in [*SAMPLINGS, "411"]},
    "restarts": encode(PHOTO, restart_marker_blocks=3),
    **{f"progressive {s}": encode(PHOTO, progressive=True, subsampling=s) for s in range(3)},
    "progressive gray": encode(PHOTO[..., :1], progressive=True, subsampling=2),
    "progressive restarts": encode(PHOTO, progressive=True, restart_marker_blocks=3),
    "progressive turned": encode(PHOTO, orientation=7, progressive=True),
    "progressive wide tables": encode(PHOTO, progressive=True, qtables=[[8] + [300] * 63] * 2),
    "separate scans 420": progressive_with_a_scan_for_each_component(83, 98, 2, 2),
    "separate scans 440": progressive_with_a_scan_for_each_component(83, 98, 1, 2),
}


@pytest.mark.parametrize("kind", TO_CROP)
def test_a_region_equals_that_part_of_the_whole(device, kind):
    file, whole = TO_CROP[kind], pillow_decode(TO_CROP[kind])
    starts, ends = random_windows(whole.shape[:2], 40)
    starts[-1], ends[-1] = np.subtract(whole.shape[:2], 1), whole.shape[:2]
    expected = [whole[a[0] : b[0], a[1] : b[1]] for a, b in zip(starts, ends, strict=True)]
    assert_same(windows_of(file, starts, ends, device), expected)
    mirrored = windows_of(file, starts, ends, device, fn.flip)
    assert_same(mirrored, [image[:, ::-1] for image in expected])


@pytest.mark.libjpeg
@pytest.mark.parametrize("kind", ["progressive 2", "progressive gray", "separate scans 420"])
def test_progressive_scans_are_left_below_the_region(device, kind):
    file, top = TO_CROP[kind], ([[0, 0]], [[9, 50]])
    damaged = file[:-4] + file[-2:]
    assert_same(windows_of(damaged, *top, device), [pillow_decode(file)[:9, :50]])
    with pytest.raises(SampleError, match="damaged"):
        decode([damaged], device)
    with pytest.raises(SampleError, match="cut off"):
        windows_of(file[:-4], *top, device)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_orientation(device, format):
    files = [encode(picture(37, 52), format, orientation) for orientation in range(1, 9)]
    upright = [pillow_decode(file) for file in files]
    assert upright[5].shape == (52, 37, 3)
    assert_same(decode(files, device), upright)
    assert_same(decode(files, device, adjust_orientation=False), [upright[0]] * 8)
    assert [tuple(s) for s in run(fn.peek_image_shape, files)] == [image.shape for image in upright]

    def window(x):
        return fn.decoders.image_slice(
            x, start=[3, 17], shape=[20, 11], device=decoder_device(device)
        )

    assert_same(run(window, files), [image[17:28, 3:23] for image in upright])


def test_other_kinds_join_the_batch_and_are_counted(device):
    image = picture(40, 50)
    files = [
        encode(image),
        encode(image, progressive=True),
        encode(Image.fromarray(picture(40, 50, 4), "CMYK")),
        jpeg(40, 50, "411"),
        encode(image, keep_rgb=True),
        encode(image, "PNG"),
        encode(image, "BMP"),
        encode(image, "BMP"),
        encode(image, subsampling=2),
    ]
    pipe = build(lambda x: fn.decoders.image(x, device=decoder_device(device)), files)
    decoded, expected = samples(pipe.run()[0]), [pillow_decode(file) for file in files]
    # From CMYK we round down, as DALI does, and Pillow to the nearest.
    assert_same([decoded.pop(2)], [expected.pop(2)], tolerance=1)
    assert_same(decoded, expected)
    stats = pipe.stats()
    if device == "gpu":
        assert stats["decoded"] == {"gpu": 3, "cpu": 6}
        assert stats["cpu_fallbacks"] == {
            "progressive JPEG": 1,
            "CMYK JPEG": 1,
            "JPEG with odd sampling": 1,
            "RGB JPEG": 1,
            "BMP": 2,
        }
    else:
        assert (stats["decoded"], stats["cpu_fallbacks"]) == ({"gpu": 0, "cpu": 9}, {})


def test_a_progressive_file_with_only_its_first_scans():
    whole = encode(picture(90, 101), progressive=True)
    scans = [i for i in range(len(whole)) if whole[i : i + 2] == b"\xff\xda"]
    files = [whole[: scans[count]] + b"\xff\xd9" for count in (1, 4)]
    window = run(lambda x: fn.decoders.image_slice(x, start=[40, 40], end=[60, 70]), files)
    assert_same(window, [image[40:70, 40:60] for image in run(fn.decoders.image, files)])


def test_twelve_bit_and_lossless(device):
    deep = picture(24, 32).astype(np.uint16) * 16
    twelve = imagecodecs.jpeg8_encode(deep, 95, bitspersample=12)
    lossless = imagecodecs.jpeg8_encode(deep[..., 0].copy(), lossless=True, bitspersample=16)
    decoded = decode([twelve, lossless], device, dtype=types.UINT16, output_type=types.ANY_DATA)
    expected = np.rint(imagecodecs.jpeg8_decode(twelve) * (65535 / 4095)).astype(np.uint16)
    assert_same(decoded[:1], [expected], tolerance=1)
    assert_same(decoded[1:], [deep[..., :1]])


def test_color_spaces_and_types(device):
    color, gray = jpeg(30, 41, "420"), jpeg(30, 41, "gray")
    rgb, level = pillow_decode(color), pillow_decode(gray, "L")[..., None]
    luma = Image.open(io.BytesIO(color))
    luma.draft("L", luma.size)
    files = [color, gray]
    assert_same(decode(files, device, output_type=types.BGR), [rgb[..., ::-1], level.repeat(3, 2)])
    assert_same(decode(files, device, output_type=types.GRAY), [np.asarray(luma)[..., None], level])
    assert_same(decode(files, device, output_type=types.ANY_DATA), [rgb, level])
    assert_same(decode([color], device, dtype=types.UINT16), [rgb.astype(np.uint16) * 257])
    assert_same(
        decode([color], device, dtype=types.FLOAT), [rgb.astype(np.float32) / 255], tolerance=1e-7
    )
    white_and_black = [encode(np.full((8, 8, 3), value, np.uint8)) for value in (255, 0)]
    studio = decode(white_and_black, device, output_type=types.YCbCr)
    assert [image[0, 0].tolist() for image in studio] == [[235, 128, 128], [16, 128, 128]]


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_blocks": 4}])
def test_a_missing_end_marker_or_stray_bytes_do_no_harm(device, options):
    whole = encode(picture(60, 70), **options)
    table = whole.index(b"\xff\xdb")
    files = [
        whole[:-2],
        whole[:-1],
        whole[:-2] + bytes(500),
        whole + b"trailing bytes\xff\xd8\xff",
        whole + whole,
        whole[:-2] + b"stray" + whole[-2:],
        whole[:-2] + b"\xff\xff" + whole[-2:],
        whole[:table] + b"stray\xff\xff" + whole[table:],
        whole.replace(b"\xff\xd1", b"stray\xff\xff\xd1"),
    ]
    assert_same(decode(files, device), [pillow_decode(whole)] * len(files))


@pytest.mark.real_gpu
def test_large_photos_are_decoded_in_groups():
    files = [
        encode(np.tile(picture(500, 500, seed=i), (6, 8, 1)), quality=90, subsampling=2 * i)
        for i in range(2)
    ]

    def graph(device):
        return lambda x: fn.resize(fn.decoders.image(x, device=device), size=[224, 224])

    assert_same(run(graph("mixed"), files * 12), run(graph("cpu"), files * 12))
    assert_exact_and_native(files, "gpu")
