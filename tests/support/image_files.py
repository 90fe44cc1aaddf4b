"""Image files of kinds that Pillow does not write."""

import functools
import io
import struct

import imagecodecs
import numpy as np
import tifffile
from helpers import decoder_device, encode, picture, run
from PIL import Image, ImageCms
from png_files import INTERLACED, chunk, png

from headrace import fn


def tiff(array, **options):
    if array.shape[2:] == (3,):
        options.setdefault("photometric", "rgb")
    tifffile.imwrite(file := io.BytesIO(), array, **options)
    return file.getvalue()


def jpeg2000(array, **options):
    return imagecodecs.jpeg2k_encode(array, level=0, **options)


def with_profile(jp2, profile):
    """Puts an ICC profile in place of the colour space's number."""
    outer, inner = jp2.index(b"jp2h") - 4, jp2.index(b"colr") - 4
    box = struct.pack(">I4sB2x", 11 + len(profile), b"colr", 2) + profile
    size = struct.pack(">I", int.from_bytes(jp2[outer : outer + 4]) + len(box) - 15)
    return jp2[:outer] + size + jp2[outer + 4 : inner] + box + jp2[inner + 15 :]


def bmp(words, masks, compression=3):
    """`words` has a number for each pixel of one row."""
    row = words.tobytes() + bytes(-words.nbytes % 4)
    size = 56 if len(masks) == 4 and compression == 3 else 40
    start, bits = 54 + 4 * len(masks), 8 * words.itemsize
    fields = b"BM", start + len(row), 0, start, size, len(words), 1, 1, bits, compression, *masks
    return struct.pack(f"<2sIIIIiiHHI20x{len(masks)}I", *fields) + row


@functools.cache
def specimens():
    """A small valid file for each way through the decoders."""
    rgba = picture(24, 20, 4)
    rgb, inks = rgba[..., :3].copy(), Image.fromarray(rgba, "CMYK")
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    colors = Image.fromarray(rgb).quantize(9)
    frames = {"save_all": True, "append_images": [Image.fromarray(rgb[::-1])]}
    return {
        "JPEG": encode(rgb),
        "progressive JPEG": encode(rgb, progressive=True),
        "12-bit JPEG": imagecodecs.jpeg8_encode(rgb * np.uint16(16), bitspersample=12),
        "lossless JPEG": imagecodecs.jpeg8_encode(rgb, lossless=True),
        "PNG with a profile": encode(rgb, "PNG", icc_profile=profile),
        "PNG with a palette": encode(colors, "PNG", transparency=2),
        "interlaced PNG": png(rgb, extra=chunk(b"iCCP", b"x\0\0no profile"), methods=INTERLACED),
        "WebP": encode(rgba, "WEBP"),
        "lossless WebP": encode(rgba, "WEBP", lossless=True),
        "animated WebP": encode(rgb, "WEBP", **frames),
        "GIF": encode(colors, "GIF", transparency=2),
        "BMP": encode(rgb, "BMP"),
        "BMP with a palette": encode(colors, "BMP"),
        "BMP with bit fields": bmp(np.arange(9, dtype="<u2") * 7000, (0xF800, 0x7E0, 0x1F)),
        "PPM": encode(rgb, "PPM"),
        "text PGM": b"P2 2 2 9\n1 2\n3 4\n",
        "JPEG 2000": encode(rgb, "JPEG2000"),
        "JPEG 2000 with a profile": with_profile(jpeg2000(rgb), profile),
        "signed JPEG 2000": jpeg2000(rgb.astype(np.int16), bitspersample=12, codecformat="j2k"),
        "TIFF with unknown tags": tiff(rgb, extratags=[(65000, "s", 0, "x", True)]),
        "TIFF with LZW": encode(rgb, "TIFF", compression="tiff_lzw"),
        "TIFF with deflate": tiff(rgb, compression="zlib", predictor=True, rowsperstrip=7),
        "TIFF with tiles": tiff(rgb / np.float32(255), compression="zlib", tile=(16, 16)),
        "TIFF with JPEG": encode(rgb, "TIFF", compression="jpeg"),
        "TIFF with a palette": encode(colors, "TIFF"),
        "TIFF with inks": encode(inks, "TIFF", compression="packbits"),
        "TIFF from a fax": encode(colors.convert("1"), "TIFF", compression="group4"),
    }


def random_windows(shape, count):
    """Their starts and ends. Many are narrow, reach an edge, or start where a block does."""
    rng = np.random.default_rng(1)
    starts = rng.integers(0, shape, (count, 2))
    starts[::4] &= ~15
    return starts, np.minimum(starts + rng.choice([1, 2, 3, 16, 40, 200], (count, 2)), shape)


def windows_of(file, starts, ends, device, then=lambda x: x, **arguments):
    def graph(x, start, end):
        window = {"start": start, "end": end, "axis_names": "HW"}
        return then(
            fn.decoders.image_slice(x, device=decoder_device(device), **window, **arguments)
        )

    return run(graph, [file] * len(starts), starts, ends)


def segment(marker, *body):
    """Of a JPEG file."""
    return bytes([0xFF, marker, 0, len(body) + 2, *body])
