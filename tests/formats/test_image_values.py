"""A file's numbers come out right, or are refused with advice that works."""

import io
import itertools
import re
import struct

import imagecodecs
import numpy as np
import pytest
import tifffile
from helpers import assert_same, decode, decoder_device, encode, picture, pillow_decode, run
from image_files import bmp, jpeg2000, specimens, tiff, with_profile
from PIL import Image, ImageCms

from headrace import fn, types
from headrace._base.enums import DATA_TYPES
from headrace._formats.image import jpeg, reading
from headrace.errors import ArgumentError, SampleError

TYPES = [
    np.dtype(name) for name in ("u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8", "f2", "f4", "f8")
]
RGBA = picture(21, 37, 4)
RGB, GRAY = RGBA[..., :3].copy(), RGBA[..., 0].copy()


def as_stored(file, dtype=np.uint8, device="cpu"):
    return decode([file], device, output_type=types.ANY_DATA, dtype=DATA_TYPES[np.dtype(dtype)])[0]


def extremes(dtype):
    if dtype.kind == "f":
        return np.array([[-1024.5, 0, 1 / 3, np.nan, np.finfo(dtype).max]], dtype)[..., None]
    limits = np.iinfo(dtype)
    return np.array([[limits.min, 0, 1, limits.max - 1, limits.max]], dtype)[..., None]


@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_a_tiff_keeps_its_numbers_in_its_own_type(device, dtype):
    values = extremes(dtype)
    file = tiff(values[..., 0], byteorder=">")
    assert_same([as_stored(file, dtype, device)], [values])

    def flipped(x):
        images = fn.decoders.image(x, device=decoder_device(device), dtype=DATA_TYPES[dtype])
        return fn.crop(fn.flip(images), crop=[1, 4], crop_pos_x=0)

    assert_same(run(flipped, [file]), [values[:, :0:-1].repeat(3, axis=2)])


@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_wide_integers_are_not_scaled(device, dtype):
    labels = GRAY[..., None] // 2
    files = [tiff(labels[..., 0].astype(wide)) for wide in ("i4", "u4", "i8", "u8")]
    files.append(jpeg2000(labels[..., 0].astype("u4"), bitspersample=20))
    for space in (types.ANY_DATA, types.GRAY):
        decoded = decode(files, device, output_type=space, dtype=DATA_TYPES[dtype])
        assert_same(decoded, [labels.astype(dtype)] * 5)


def test_a_wide_type_gives_the_numbers_of_narrow_files_too(device):
    files = [encode(RGB), encode(RGB, "PNG"), tiff(RGB.astype("i2")), b"P5 1 1 9\n\x07"]
    expected = [pillow_decode(files[0]), RGB, RGB, np.full((1, 1, 3), 7)]
    assert_same(decode(files, device, dtype=types.INT32), [e.astype(np.int32) for e in expected])
    with pytest.raises(ArgumentError, match="YCbCr needs"):
        decode(files, device, dtype=types.INT32, output_type=types.YCbCr)


@pytest.mark.parametrize(
    ("values", "asked"),
    [
        (np.int32([0, 300]), "u1"),
        (np.int32([-1, 3]), "u4"),
        (np.int32([2**24 + 1, 0]), "f4"),
        (np.int64([2**53 + 1, 0]), "f8"),
        (np.uint64([2**63, 0]), "i8"),
        (np.int16([-1024, 3000]), "u2"),
        (np.int8([-1, 3]), "u1"),
        (np.float32([0, 255]), "u1"),
        (np.float32([-0.1, 1]), "u2"),
        (np.float32([np.nan, 1]), "u1"),
        (np.float32([0.5, 1]), "i4"),
        (np.float32([1e6, 1]), "f2"),
        (np.float64([-1e300, 1]), "f4"),
    ],
    ids=str,
)
def test_numbers_that_do_not_fit_are_refused_with_advice_that_works(values, asked):
    file = tiff(values[None])
    with pytest.raises(SampleError, match="would be lost") as caught:
        as_stored(file, asked)
    advised = getattr(types, re.search(r"dtype=types\.(\w+)", caught.value.advice)[1])
    (image,) = decode([file], "cpu", output_type=types.ANY_DATA, dtype=advised)
    assert_same([image.ravel()], [values])


def test_each_bad_file_of_a_batch_has_its_own_advice():
    with pytest.raises(SampleError) as caught:
        decode([tiff(np.int32([[300]])), b"P5 1 1 9\n\xff"], "cpu")
    assert "dtype=types.INT32" in caught.value.advice
    assert "Replace the file" in caught.value.others[0].advice


@pytest.mark.parametrize("dtype", ["u1", "u2", "i1", "i2", "f2", "f4", "f8"])
@pytest.mark.parametrize("space", [types.RGB, types.BGR, types.GRAY, types.YCbCr])
def test_brightness_is_scaled_alike_from_every_depth(device, dtype, space):
    """The shares are fifteenths, which most depths hold exactly."""
    steps, dtype = RGB // 17, np.dtype(dtype)
    files = [
        encode(steps * 17, "PNG"),
        tiff(steps, bitspersample=4, photometric="rgb"),
        tiff(steps * np.uint16(273), bitspersample=12),
        tiff(steps * np.uint16(4369)),
        tiff(steps / 15),
        tiff(np.float32(steps / 15)),
        jpeg2000(steps, bitspersample=4),
        jpeg2000(steps * np.uint16(273), bitspersample=12),
        imagecodecs.jpeg8_encode(steps * 17, lossless=True),
        imagecodecs.jpeg8_encode(steps * np.uint16(273), lossless=True, bitspersample=12),
        b"P6 37 21 15\n" + steps.tobytes(),
    ]
    first, *others = decode(files, device, output_type=space, dtype=DATA_TYPES[dtype])
    step = max(np.finfo(dtype).eps, 2e-7) if dtype.kind == "f" else 1
    assert_same(others, [first] * len(others), tolerance=step)
    if space == types.RGB:
        white = 1 if dtype.kind == "f" else np.iinfo(dtype).max
        np.testing.assert_allclose(first, steps / 15 * white, rtol=0, atol=step / 2)


@pytest.mark.parametrize(("dtype", "bits"), [("i1", 8), ("i2", 12), ("i2", 16), ("i4", 20)])
def test_signed_jpeg_2000_keeps_its_numbers(device, dtype, bits):
    values = np.tile(np.array([-(2 ** (bits - 1)), -1, 0, 40, 2 ** (bits - 1) - 1], dtype), (8, 2))
    file = jpeg2000(values, bitspersample=bits)
    assert_same([as_stored(file, dtype, device)], [values[..., None]])


def test_the_profile_of_a_jpeg_2000_is_ignored():
    profile = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    red, blue = profile.index(b"rXYZ"), profile.index(b"bXYZ")
    profile[red], profile[blue] = profile[blue], profile[red]
    assert_same(decode([with_profile(jpeg2000(RGB), profile)], "cpu"), [RGB])


@pytest.mark.parametrize("compression", ["zlib", "lzw"])
@pytest.mark.parametrize("dtype", ["u1", "i2", "u4", "f2", "f4", "f8"])
def test_every_tiff_layout(dtype, compression):
    values = np.random.default_rng(0).uniform(0, 250, (21, 37, 5)).astype(dtype)
    pieces = [{}, {"rowsperstrip": 4}, {"tile": (16, 32)}]
    files = [
        tiff(
            values if planar == "contig" else values.transpose(2, 0, 1),
            photometric="minisblack",
            planarconfig=planar,
            byteorder=order,
            predictor=predictor,
            compression=compression,
            **piece,
        )
        for planar, order, predictor, piece in itertools.product(
            ["contig", "separate"], "<>", [False, True], pieces
        )
    ]
    decoded = decode(files, "cpu", output_type=types.ANY_DATA, dtype=DATA_TYPES[values.dtype])
    assert_same(decoded, [values] * len(files))


@pytest.mark.parametrize(
    ("image", "options"),
    [
        (RGB, {}),
        (RGB, {"rowsperstrip": 16}),
        (RGB, {"tile": (16, 16)}),
        (GRAY, {"rowsperstrip": 8}),
        (RGBA, {"photometric": "separated"}),
        (RGB.transpose(2, 0, 1), {"photometric": "rgb", "planarconfig": "separate"}),
    ],
)
def test_jpeg_inside_tiff(image, options):
    file = tiff(image, compression="jpeg", **options)
    expected = np.atleast_3d(tifffile.imread(io.BytesIO(file)))
    assert_same([as_stored(file)], [expected.transpose(1, 2, 0) if len(image) == 3 else expected])


def test_no_flipped_bit_of_a_deflated_tiff_changes_its_pixels():
    file = tiff(picture(64, 64), compression="zlib")
    start = tifffile.TiffFile(io.BytesIO(file)).pages[0].dataoffsets[0]
    for at in range(start + 200, len(file), 37):
        damaged = memoryview(file[:at] + bytes([file[at] ^ 4]) + file[at + 1 :])
        with pytest.raises(reading.BadImage):
            reading.decode_upright(reading.read_header(damaged), 1, np.dtype("u1"), False)


def test_white_is_zero_in_the_grey_channel_only():
    pair = RGBA[..., :2]
    file = tiff(pair, photometric="miniswhite", extrasamples=["unassalpha"])
    assert_same([as_stored(file)], [np.dstack([255 - pair[..., 0], pair[..., 1]])])
    for image, options in ((GRAY, {"compression": "jpeg"}), (GRAY > 128, {"compression": "zlib"})):
        file = tiff(image, photometric="miniswhite", **options)
        assert_same(decode([file], "cpu"), [pillow_decode(file)])


def test_tiff_palettes():
    colors = np.random.default_rng(0).integers(0, 256, (3, 256), np.uint16)
    files = [tiff(GRAY, colormap=colors * factor) for factor in (1, 256, 257)]
    assert_same(decode(files, "cpu"), [colors.T[GRAY].astype(np.uint8)] * 3)
    with_alpha = Image.fromarray(RGB).quantize(50).convert("PA")
    with_alpha.putalpha(Image.fromarray(GRAY))
    assert_same([as_stored(encode(with_alpha, "TIFF"))], [np.asarray(with_alpha.convert("RGBA"))])


def test_inks_become_light_unless_the_channels_are_kept(device):
    inks = Image.fromarray(RGBA, "CMYK")
    files = [encode(inks, "TIFF"), encode(inks, "JPEG2000")]
    files.append(tiff(RGBA * np.uint16(257), photometric="separated"))
    assert_same(decode(files, device, output_type=types.ANY_DATA), [RGBA] * 3)
    assert_same(decode(files, device), [np.asarray(inks.convert("RGB"))] * 3, tolerance=1)


@pytest.mark.libjpeg
def test_cmyk_jpeg_is_the_same_without_libjpeg():
    adobe = encode(Image.fromarray(RGBA, "CMYK"))
    for file in (adobe, adobe.replace(b"Adobe", b"Other")):
        header = jpeg.whole_jpeg(memoryview(file), jpeg.read_jpeg_header(memoryview(file)), False)
        for space in (types.RGB, types.ANY_DATA):
            whole = reading.decode_upright(header, 1, np.dtype("u1"), space == types.ANY_DATA)
            assert_same([whole], decode([file], "cpu", output_type=space))


def test_a_missing_scan_is_noticed_without_libjpeg():
    def decode_whole(file):
        return jpeg.whole_jpeg(file, jpeg.read_jpeg_header(file), False).decode()

    file = encode(RGB, progressive=True)
    assert_same([decode_whole(memoryview(file)[:-2])], [pillow_decode(file)])
    with pytest.raises(reading.BadImage, match="cut off"):
        decode_whole(memoryview(file)[: file.rindex(b"\xff\xc4")])


def cut_and_ended(file, size):
    return file[:size] + b"\xff\xd9"


@pytest.mark.parametrize(
    "options", [{}, {"progressive": True}, {"restart_marker_blocks": 1}, {"comment": b"\xff\xd9"}]
)
def test_a_cut_before_an_end_marker_is_noticed_without_libjpeg(options):
    def decode_whole(file, **rules):
        data = memoryview(file)
        return jpeg.whole_jpeg(data, jpeg.read_jpeg_header(data), False, **rules).decode()

    file = encode(RGB, **options)
    for whole in (file, file + file, file[:-2] + b"\xff\xff\xd9\0"):
        assert_same([decode_whole(whole)], [pillow_decode(file)])
    restarts = [file.rindex(b"\xff\xd2")] if "restart_marker_blocks" in options else []
    for size in (len(file) - 40, len(file) - 12, *restarts):
        with pytest.raises(reading.BadImage, match="cut off"):
            decode_whole(cut_and_ended(file, size))
        assert decode_whole(cut_and_ended(file, size), allow_truncated=True).shape == RGB.shape


@pytest.mark.parametrize("options", [{"lossless": True}, {"bitspersample": 12}])
def test_a_cut_before_an_end_marker_is_noticed_in_rare_kinds_of_jpeg(options):
    pixels = RGB * np.uint16(16) if "bitspersample" in options else RGB
    file = bytes(imagecodecs.jpeg8_encode(pixels, **options))
    assert decode([file], "cpu")[0].shape == RGB.shape
    with pytest.raises(SampleError, match="cut off"):
        decode([cut_and_ended(file, len(file) - 100)], "cpu")


def test_a_jpeg_stream_that_ends_early_in_a_tiff_file_is_noticed():
    grey = encode(np.full_like(RGB, 128), "TIFF", compression="jpeg")
    assert (decode([grey], "cpu")[0] == 128).all()
    file = bytearray(encode(RGB, "TIFF", compression="jpeg"))
    scan = file.index(b"\xff\xda")
    file[scan + 60 : scan + 62] = b"\xff\xd9"
    with pytest.raises(SampleError, match="not whole"):
        decode([bytes(file)], "cpu")


@pytest.mark.parametrize("lost", [1, 2, 4])
def test_so_is_one_that_ends_in_its_last_block(lost):
    noise = np.random.default_rng(0).integers(0, 256, (16, 16), np.uint8)
    file = bytearray(encode(noise, "TIFF", compression="jpeg", quality=95))
    end = file.index(b"\xff\xd9", file.index(b"\xff\xda"))
    file[end - lost - 1 : end + 2] = b"\xff\xd9".ljust(lost + 3, b"\0")
    with pytest.raises(SampleError, match="not whole"):
        decode([bytes(file)], "cpu")


def test_a_gif_is_as_transparent_as_a_png(device):
    colors = Image.fromarray(RGB).quantize(20)
    files = [encode(colors, format, transparency=3, optimize=False) for format in ("GIF", "PNG")]
    for space, mode in ((types.RGB, "RGB"), (types.ANY_DATA, "RGBA")):
        assert_same(decode(files, device, output_type=space), [pillow_decode(files[0], mode)] * 2)


@pytest.mark.parametrize("options", [{}, {"transparency": 3}])
def test_a_gif_frame_lies_on_its_canvas(options):
    file = bytearray(encode(Image.fromarray(RGB).quantize(20), "GIF", optimize=False, **options))
    frame = file.index(struct.pack("<B4H", 0x2C, 0, 0, 37, 21))
    file[6:10], file[frame + 1 : frame + 5] = struct.pack("<HH", 45, 30), struct.pack("<HH", 5, 2)
    assert_same([as_stored(bytes(file))], [pillow_decode(file, "RGBA" if options else "RGB")])


@pytest.mark.parametrize(
    ("word", "masks", "compression"),
    [
        ("<u2", (0xF800, 0x7E0, 0x1F), 3),
        ("<u2", (0xF00, 0xF0, 0xF, 0xF000), 3),
        ("<u2", (0x7C00, 0x3E0, 0x1F, 0x8000), 6),
        ("<u4", (0xFF000000, 0xFF0000, 0xFF00, 0xFF), 3),
        ("<u4", (0x3FF00000, 0xFFC00, 0x3FF, 0xC0000000), 3),
        ("<u4", (0xFFE00000, 0x1FFC00, 0x3FF), 3),
    ],
)
def test_bmp_bit_fields(word, masks, compression):
    words = np.frombuffer(np.random.default_rng(0).bytes(4 * 99), word)[:99]
    dtype = np.uint8 if masks[0].bit_count() <= 8 else np.uint16
    expected = np.dstack([(words & mask) / mask * np.iinfo(dtype).max for mask in masks])
    decoded = as_stored(bmp(words, masks, compression), dtype)
    assert_same([decoded], [np.rint(expected).astype(dtype)])


def test_the_fourth_byte_of_a_plain_bmp_is_alpha_unless_it_is_unused():
    assert_same([as_stored(encode(RGBA, "BMP"))], [RGBA])
    assert as_stored(bmp(np.uint32([0x010203]), (), 0)).tolist() == [[[1, 2, 3, 255]]]


def test_what_may_end_a_pnm_header():
    files = [b"P5 2 1 255" + end + b"\n\x07" for end in (b"\n", b"\r", b"\r\n", b"# why\n")]
    assert [as_stored(file).ravel().tolist() for file in files] == [[10, 7]] * 4


REFUSED = {
    "bit field 0x5": bmp(np.uint32([1]), (5, 0xF0, 0xF00)),
    "compression 5": bmp(np.uint32([1]), (), 5),
    "value 200, but its header allows 100": b"P5 1 1 100\n\xc8",
    "-3": b"P2 2 1 9\n1 -3\n",
    "1.5": b"P2 2 1 9\n1.5 2\n",
    "PFM": b"Pf\n1 1\n-1.0\n\0\0\0\0",
    "in format 6": tiff(np.ones((2, 2), np.complex64)),
    "colour space 8": tiff(RGB, photometric="cielab"),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_what_cannot_come_out_right_is_refused(reason):
    with pytest.raises(SampleError, match=reason):
        decode([REFUSED[reason]], "cpu")


@pytest.mark.parametrize("space", [types.RGB, types.GRAY, types.ANY_DATA])
def test_valid_files_decode_in_silence(device, space, capfd, caplog, recwarn):
    files = list(specimens().values())
    capfd.readouterr(), caplog.clear(), recwarn.clear()
    shapes = run(lambda x: fn.peek_image_shape(x, image_type=space), files)
    decoded = decode(files, device, output_type=space)
    assert [image.shape for image in decoded] == [tuple(shape) for shape in shapes]
    warnings = [each for each in recwarn if "libjpeg-turbo" not in str(each.message)]
    assert (*capfd.readouterr(), caplog.text, warnings) == ("", "", "", [])
