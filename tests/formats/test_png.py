import functools
import struct
import zlib

import imagecodecs
import numpy as np
import pytest
from helpers import (
    assert_same,
    build,
    calls_of_busiest_function,
    decode,
    decoder_device,
    encode,
    outputs,
    picture,
    pillow_decode,
    python,
    run,
    samples,
)
from png_files import COLOR_TYPES, chunk, every_kind, filtered, png

from headrace import _native, fn, types
from headrace.errors import SampleError

IMAGE = picture(10, 7)


@pytest.mark.parametrize("channels", COLOR_TYPES)
@pytest.mark.parametrize(("dtype", "name"), [(np.uint8, types.UINT8), (np.uint16, types.UINT16)])
def test_each_filter(device, channels, dtype, name):
    rng = np.random.default_rng(channels)
    images = [
        rng.integers(0, values, (11, width, channels)).astype(dtype)
        for width in (1, 2, 3, 4, 90)
        for values in (4, np.iinfo(dtype).max + 1)  # few values make Paeth's distances equal
    ]
    files = [png(image) for image in images]
    assert_same([np.atleast_3d(imagecodecs.png_decode(file)) for file in files], images)
    assert_same(decode(files, device, output_type=types.ANY_DATA, dtype=name), images)


@pytest.mark.parametrize("depth", [1, 2, 4, 8, 16])
def test_every_kind_equals_libpng(device, depth):
    files = list(every_kind(depth, [(1, 1), (1, 9), (9, 1), (2, 3), (5, 4), (17, 43)]))
    dtype = types.UINT16 if depth == 16 else types.UINT8
    assert_same(
        decode(files, device, output_type=types.ANY_DATA, dtype=dtype),
        [np.atleast_3d(imagecodecs.png_decode(file)) for file in files],
    )


def test_checksums_of_every_length():
    files = [png(picture(16, 16), piece=piece) for piece in range(1, 300)]
    assert_same(decode(files, "cpu"), [picture(16, 16)] * len(files))


def test_filters_without_avx2():
    code = "from test_png import *; print(decode([png(IMAGE)], 'cpu')[0].tolist())"
    assert python(code, HEADRACE_SIMD="portable").strip() == str(IMAGE.tolist())


def test_optional_chunks_leave_the_pixels_alone(device):
    extras = [
        chunk(b"gAMA", struct.pack(">I", 100_000)),
        chunk(b"sBIT", bytes([5, 6, 5])),
        chunk(b"bKGD", bytes(6)),
        chunk(b"PLTE", bytes(6)),
        chunk(b"tRNS", IMAGE[0, 0].astype(">u2").tobytes()),
        chunk(b"prIv", b"anything"),
    ]
    assert_same(decode([png(IMAGE, extra=extra) for extra in extras], device), [IMAGE] * 6)


def test_a_transparent_colour_becomes_alpha():
    file = png(IMAGE, extra=chunk(b"tRNS", IMAGE[0, 0].astype(">u2").tobytes()))
    (image,) = decode([file], "cpu", output_type=types.ANY_DATA)
    assert_same([image[..., 3] == 0], [(IMAGE[0, 0] == IMAGE).all(axis=2)])


def test_interlacing():
    """A column's passes have as many bytes as its rows, in another order."""
    column = np.arange(8, dtype=np.uint8).reshape(8, 1, 1)
    passes = bytes(byte for y in (0, 4, 2, 6, 1, 3, 5, 7) for byte in (0, y))
    file = png(column, zlib.compress(passes), methods=b"\0\0\1")
    assert_same(decode([file], "cpu"), [column.repeat(3, axis=2)])


def test_surplus_data_is_ignored(device):
    rows = filtered(IMAGE)
    files = [png(IMAGE, zlib.compress(rows + bytes(9))), png(IMAGE, zlib.compress(rows) + b"more")]
    assert_same(decode(files, device), [pillow_decode(file) for file in files])


def flipped(data, position):
    return data[:position] + bytes([data[position] ^ 1]) + data[position + 1 :]


DAMAGED = {
    "a row too few": png(IMAGE, zlib.compress(filtered(IMAGE[:-1]))),
    "no such filter": png(IMAGE, zlib.compress(b"\5" + filtered(IMAGE)[1:])),
    "no such method": png(IMAGE, methods=b"\1\0\0"),
    "an unknown chunk that is needed": png(IMAGE, extra=chunk(b"NeEd")),
    "no palette": png(IMAGE[..., :1], color_type=3),
    "no such depth": png(IMAGE, b"any", depth=4),
    "the stream's checksum": png(IMAGE, zlib.compress(filtered(IMAGE))[:-1] + b"?"),
    "that checksum, after surplus": png(IMAGE, zlib.compress(filtered(IMAGE) + b"!")[:-1] + b"?"),
    "the header's checksum": flipped(png(IMAGE), 30),
    "a pixel": flipped(png(IMAGE, zlib.compress(filtered(IMAGE), 0)), 60),
}


@pytest.mark.parametrize("damage", DAMAGED)
def test_damage_is_an_error(device, damage):
    with pytest.raises(SampleError, match=r"the PNG .*(cut off|damaged|unsupported)"):
        decode([DAMAGED[damage]], device)


@pytest.mark.parametrize("name", ["IHDR", "PLTE", "tRNS", "eXIf", "tEXt", "IDAT"])
def test_every_chunk_is_held_to_its_checksum(device, name):
    extra = b"".join(chunk(kind, bytes(range(9))) for kind in (b"PLTE", b"tRNS", b"eXIf", b"tEXt"))
    file = png(IMAGE[..., :1] % 3, extra=extra, color_type=3)
    assert decode([file], "cpu")[0].shape == IMAGE.shape
    with pytest.raises(SampleError, match=f"{name} chunk does not match its checksum"):
        decode([flipped(file, file.index(name.encode()) + 7)], device)


def test_a_file_without_its_last_chunk_is_whole():
    assert_same(decode([png(IMAGE)[:-12], png(IMAGE)[:-3]], "cpu"), [IMAGE] * 2)


def on_the_gpu(files, **arguments):
    """The images, and why the GPU has left any to the CPU."""
    pipe = build(lambda x: fn.decoders.image(x, device="mixed", **arguments), files)
    return samples(pipe.run()[0]), pipe.stats()["cpu_fallbacks"]


def compressed(rows, strategy=zlib.Z_DEFAULT_STRATEGY, level=6, memory=8, flush_each=None):
    deflater, step = (
        zlib.compressobj(level, memLevel=memory, strategy=strategy),
        flush_each or len(rows),
    )
    flush = zlib.Z_SYNC_FLUSH if flush_each else zlib.Z_NO_FLUSH
    parts = (
        deflater.compress(rows[i : i + step]) + deflater.flush(flush)
        for i in range(0, len(rows), step)
    )
    return b"".join(parts) + deflater.flush()


ENCODERS = {
    "usual": compressed,
    "stored": functools.partial(compressed, level=0),
    "fixed codes": functools.partial(compressed, strategy=zlib.Z_FIXED),
    "no copies": functools.partial(compressed, strategy=zlib.Z_HUFFMAN_ONLY),
    "one distance": functools.partial(compressed, strategy=zlib.Z_RLE),
    "short blocks": functools.partial(compressed, memory=4),
    "flushed": functools.partial(compressed, flush_each=5000),
    "libdeflate": lambda rows: imagecodecs.deflate_encode(rows, level=12),
    "zopfli": lambda rows: imagecodecs.zopfli_encode(rows, level=1),
}


@pytest.mark.gpu
@pytest.mark.parametrize("encoder", ENCODERS)
def test_the_gpu_inflates_what_encoders_write(encoder):
    mask = np.zeros((530, 70, 3), np.uint8)
    mask[100:400, 20:50] = 7
    # The rows come again at the longest distance that zlib uses.
    noise = np.random.default_rng(0).integers(0, 256, (25, 430, 3), np.uint8)
    images = [picture(90, 130), mask, np.concatenate([noise, noise[:10]]), picture(1, 1)]
    files = [png(image, ENCODERS[encoder](filtered(image)), piece=8192) for image in images]
    decoded, left = on_the_gpu(files)
    assert_same(decoded, images)
    assert not left


@pytest.mark.gpu
def test_a_large_file_is_cut_where_blocks_begin_and_not_where_they_only_seem_to():
    image = picture(300, 400, noise=20)
    usual = compressed(filtered(image))
    # Unfiltered and stored, these pixels are the blocks of another stream.
    seeming = np.frombuffer(usual[: len(usual) // 1000 * 1000], np.uint8).reshape(-1, 1000, 1)
    rows = np.pad(seeming[..., 0], ((0, 0), (1, 0))).tobytes()
    files = [png(image, usual, piece=65536), png(seeming, compressed(rows, level=0), piece=65536)]
    assert min(map(len, files)) > 3 * 65536
    decoded, left = on_the_gpu(files, output_type=types.ANY_DATA)
    assert_same(decoded, [image, seeming])
    assert not left


@pytest.mark.gpu
def test_copies_lead_through_all_parts_of_a_large_image():
    rows = np.tile(np.random.default_rng(0).integers(0, 256, (32, 1000), np.uint8), (25, 1))
    for period in range(1, 7):
        rows[131 * period] = np.arange(1000) % period
    rows[:, 0] = 0
    image, stream = rows[:, 1:, None], zlib.compress(rows.tobytes())
    decoded, left = on_the_gpu([png(image, stream, piece=65536)], output_type=types.ANY_DATA)
    assert_same(decoded, [image])
    assert not left
    with pytest.raises(SampleError, match="checksum"):
        on_the_gpu([png(image, flipped(stream, len(stream) - 3), piece=65536)])


@pytest.mark.gpu
@pytest.mark.parametrize("space", types.DALIImageType)
@pytest.mark.parametrize("dtype", [types.UINT8, types.INT16, types.FLOAT16])
def test_both_devices_give_the_same_colours(space, dtype):
    files = [file for depth in (2, 8, 16) for file in every_kind(depth, [(3, 5)])]
    decoded, left = on_the_gpu(files, output_type=space, dtype=dtype)
    assert_same(decoded, decode(files, "cpu", output_type=space, dtype=dtype))
    assert left == {"interlaced PNG": len(files) // 2}


@pytest.mark.parametrize("is_resized", [False, True])
def test_a_crop_has_the_whole_images_pixels(device, is_resized):
    files = [file for depth in (1, 4, 8, 16) for file in every_kind(depth, [(19, 27)])]
    files += [encode(picture(19, 27), "PNG", orientation=turn) for turn in range(1, 9)]

    def graph(x):
        x = fn.decoders.image(x, device=decoder_device(device))
        place = {name: fn.random.uniform(range=[0, 1]) for name in ("crop_pos_x", "crop_pos_y")}
        x = fn.crop(x, crop=[5, 7], **place)
        return fn.resize(x, size=[4, 9]) if is_resized else x

    assert_same(outputs(graph, files, seed=1)[0], outputs(graph, files, seed=1, fuse=False)[0])


@pytest.mark.parametrize("damage", ["no such filter", "the stream's checksum"])
def test_damage_below_the_crop_is_an_error_too(device, damage):
    rows = filtered(IMAGE)
    last = len(rows) - len(rows) // len(IMAGE)
    low = png(IMAGE, zlib.compress(rows[:last] + b"\5" + rows[last + 1 :]))
    with pytest.raises(SampleError, match="the PNG data"):
        outputs(
            lambda x: fn.decoders.image_crop(
                x, crop=[2, 2], crop_pos_y=0, device=decoder_device(device)
            ),
            [low if damage == "no such filter" else DAMAGED[damage]],
        )


@pytest.mark.parametrize("row", [5, 200, 399])
def test_an_unknown_filter_is_found_in_any_band_of_rows(device, row):
    image = picture(400, 3)
    rows = bytearray(filtered(image))
    rows[row * 10] = 5
    crop = functools.partial(fn.decoders.image_crop, crop=[260, 2], crop_pos_y=0)
    with pytest.raises(SampleError, match="unknown filter"):
        outputs(lambda x: crop(x, device=decoder_device(device)), [png(image, zlib.compress(rows))])


@pytest.mark.gpu
def test_what_would_keep_the_gpu_for_long_goes_to_the_cpu():
    rows, tall = filtered(IMAGE), np.zeros((2**16 + 1, 1, 1), np.uint8)
    files = [png(IMAGE, compressed(rows, flush_each=1)), png(tall, piece=8192)]
    decoded, left = on_the_gpu(files, output_type=types.ANY_DATA)
    assert_same(decoded, [IMAGE, tall])
    assert left == {"irregular PNG": 1, "very large PNG": 1}


def test_no_python_runs_for_each_file(device, tmp_path):
    graph = functools.partial(fn.decoders.image, device=decoder_device(device))
    assert calls_of_busiest_function(graph, [png(IMAGE)], tmp_path, 300) < 300


def test_a_few_bytes_do_not_get_the_memory_that_their_header_asks_for(device):
    file = png(np.broadcast_to(np.uint16(0), (3000, 3000, 4)), zlib.compress(bytes(100)))
    held = _native.bytes_held(_native.Memory.DEVICE)
    pipe = build(
        lambda x: fn.decoders.image_crop(x, crop=[8, 8], device=decoder_device(device)), [file]
    )
    with pytest.raises(SampleError, match="it ends before the image does"):
        pipe.run()
    assert _native.bytes_held(_native.Memory.DEVICE) - held < 64 << 20


@pytest.mark.parametrize("rows", [0, 1, 127, 128, 129, 257])
def test_a_crop_may_end_at_any_row_of_a_band(device, rows):
    image, place = picture(260, 23), "mixed" if device == "gpu" else "cpu"

    def graph(file):
        whole = fn.decoders.image(file, device=place)
        return fn.slice(whole, start=[0, 5], shape=[rows, 11], axes=[0, 1])

    assert_same(run(graph, [png(image)]), [image[:rows, 5:16]])
