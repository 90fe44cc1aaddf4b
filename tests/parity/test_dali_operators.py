"""The same graph, on the same inputs, in both libraries."""

import numpy as np
import pytest
from helpers import assert_same, build, encode, picture, run, samples
from PIL import Image
from scipy import stats

import headrace

pytestmark = pytest.mark.parity

IMAGES = [
    picture(37, 53),
    picture(64, 20, seed=1),
    picture(90, 101, seed=2),
    picture(16, 16, seed=3),
]
SHAPES = {
    "HWC": (20, 30, 3),
    "CHW": (3, 20, 30),
    "FHWC": (4, 20, 30, 3),
    "CFHW": (2, 4, 20, 30),
    "DHWC": (7, 20, 30, 2),
    "CDHW": (2, 7, 20, 30),
    "FDHWC": (2, 7, 20, 30, 1),
}


@pytest.fixture
def compare(dali):
    """Strings in capitals name members of `types`, and arrays become per-sample arguments."""

    def check(operator, batch, *inputs, layout=None, tolerance=0, **arguments):
        variables = {
            name: value for name, value in arguments.items() if isinstance(value, np.ndarray)
        }
        results = []
        for library in (headrace, dali):

            def graph(*nodes, library=library):
                function = library.fn
                for part in operator.split("."):
                    function = getattr(function, part)
                given = {
                    n: getattr(library.types, v, v) if isinstance(v, str) else v
                    for n, v in arguments.items()
                }
                given.update(zip(variables, nodes[1 + len(inputs) :], strict=True))
                return function(*nodes[: 1 + len(inputs)], **given)

            results.append(
                build(
                    graph, batch, *inputs, *variables.values(), layout=layout, library=library
                ).run()[0]
            )
        assert results[0].layout() == results[1].layout()
        assert_same(*map(samples, results), tolerance)

    return check


def tensors(layout, dtype="uint8"):
    rng = np.random.default_rng(0)
    return [
        rng.integers(
            0, 256, [n + i * (a != "C") for n, a in zip(SHAPES[layout], layout, strict=True)]
        ).astype(dtype)
        for i in range(2)
    ]


@pytest.mark.parametrize(
    "arguments",
    [
        {"size": 40},
        {"size": [0, 20]},
        {"size": [10.4, 33.5]},
        {"size": [10.4, -33.5], "subpixel_scale": False},
        {"size": [0.6, 1]},
        {"resize_x": -20},
        {"resize_y": 50, "mode": "stretch"},
        {"resize_y": 100, "max_size": 120},
        {"resize_shorter": 25},
        {"resize_shorter": 40, "max_size": [70, 50]},
        {"resize_longer": 33},
        {"size": [30, 70], "mode": "not_larger"},
        {"size": [30, 0], "mode": "not_smaller"},
        {"size": [100, 100], "max_size": [20, 70]},
        {"size": 24, "roi_start": [2.5, 12], "roi_end": [15, 3]},
        {"resize_x": 24, "roi_start": [0.1, 0.2], "roi_end": [0.9, 0.7], "roi_relative": True},
        {"size": [20, 120], "min_filter": "INTERP_CUBIC", "mag_filter": "INTERP_LANCZOS3"},
        {"size": [20, 120], "interp_type": "INTERP_CUBIC", "min_filter": "INTERP_LINEAR"},
        {"size": np.array([[5, 6], [70, 8], [30, 30], [9, 1]], np.float32)},
    ],
    ids=str,
)
def test_resize_sizes(compare, arguments):
    compare("resize", IMAGES, layout="HWC", tolerance=1, **arguments)


@pytest.mark.parametrize("interp", ["LINEAR", "CUBIC", "LANCZOS3", "TRIANGULAR"])
@pytest.mark.parametrize("antialias", [True, False])
@pytest.mark.parametrize("size", [[13, 11], [128, 150]])
def test_resize_filters(compare, interp, antialias, size):
    batch = [*IMAGES, picture(1, 1)]
    compare(
        "resize",
        batch,
        layout="HWC",
        tolerance=1,
        size=size,
        interp_type=f"INTERP_{interp}",
        antialias=antialias,
    )


@pytest.mark.parametrize("size", [[16, 8], [128, 256]])
def test_resize_nearest(compare, size):
    compare("resize", IMAGES, layout="HWC", size=size, interp_type="INTERP_NN")


def test_resize_gaussian_when_shrinking(compare):
    compare(
        "resize", IMAGES[:3], layout="HWC", tolerance=1, size=[9, 5], interp_type="INTERP_GAUSSIAN"
    )


@pytest.mark.parametrize("layout", SHAPES)
@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32"])
def test_layouts_and_types(compare, layout, dtype):
    batch, crop = tensors(layout, dtype), [5, 11, 14] if "D" in layout else [11, 14]
    compare(
        "resize", batch, layout=layout, tolerance=1e-3 if dtype == "float32" else 1, resize_x=17
    )
    if layout != "FDHWC":  # more axes than DALI's crop takes
        compare("crop", batch, layout=layout, crop=crop, crop_pos_x=0.3, crop_pos_z=0.8)
    compare(
        "crop_mirror_normalize",
        batch,
        layout=layout,
        tolerance=1e-5,
        crop=crop,
        mirror=1,
        mean=99.0,
        std=30.0,
        output_layout=layout.replace("C", "") + "C",
    )
    if layout != "CFHW":
        compare("flip", batch, layout=layout, vertical=np.array([0, 1], np.int32), depthwise=1)


@pytest.mark.parametrize("policy", ["pad", "trim_to_shape"])
@pytest.mark.parametrize("rounding", ["round", "truncate"])
def test_windows_that_reach_outside(compare, policy, rounding):
    rng = np.random.default_rng(0)
    x, y = rng.choice([0, 0.1, 0.25, 0.5, 0.7, 1], (2, 40)).astype(np.float32)
    window = {
        "crop": rng.uniform(1, 80, (40, 2)).astype(np.float32),
        "crop_pos_x": x,
        "crop_pos_y": y,
    }
    window.update(out_of_bounds_policy=policy, rounding=rounding, layout="HWC")
    compare("crop", IMAGES * 10, fill_values=[1, 2, 3], **window)
    compare(
        "crop_mirror_normalize",
        IMAGES * 10,
        tolerance=1e-5,
        mirror=(x > 0.3).astype(np.int32),
        mean=[1.0, 2, 3],
        fill_values=7.0,
        **window,
    )


@pytest.mark.parametrize("policy", ["pad", "error"])
@pytest.mark.parametrize(
    ("dtype", "tolerance"), [("FLOAT", 1e-5), ("FLOAT16", 2**-4), ("INT8", 1), ("UINT8", 1)]
)
def test_normalization(compare, policy, dtype, tolerance):
    arguments = {
        "mean": [124.0, 116, 104],
        "std": [58.0, 57, 57],
        "scale": 30.0,
        "shift": 5.0,
        "fill_values": 9.0,
    }
    compare(
        "crop_mirror_normalize",
        IMAGES,
        layout="HWC",
        tolerance=2 * tolerance if dtype == "FLOAT" else tolerance,
        dtype=dtype,
        pad_output=True,
        out_of_bounds_policy=policy,
        **arguments,
    )


@pytest.mark.parametrize("dtype", ["UINT8", "INT8", "UINT16", "INT32", "INT64", "FLOAT64", "BOOL"])
def test_cast(compare, dtype):
    compare(
        "cast",
        [np.array([-1e10, -300, -2.5, -0.5, 0, 0.4, 0.5, 2.5, 300, 1e10], np.float32)],
        dtype=dtype,
    )
    compare("cast", [np.array([-(2**40), -129, -1, 0, 200, 70000, 2**40])], dtype=dtype)


FILES = [
    *(encode(IMAGES[2], subsampling=subsampling) for subsampling in range(3)),
    encode(IMAGES[0], orientation=6),
    encode(IMAGES[0], progressive=True),
    encode(IMAGES[0][..., :1]),
    *(encode(IMAGES[0], format) for format in ("PNG", "BMP", "TIFF", "PPM", "WEBP")),
    encode(picture(40, 40, 4), "PNG"),
]


@pytest.mark.parametrize(
    ("space", "tolerance"), [("RGB", 0), ("BGR", 0), ("GRAY", 1), ("YCbCr", 1)]
)
def test_decoding(compare, space, tolerance):
    compare("decoders.image", FILES, output_type=space, tolerance=tolerance)
    compare(
        "decoders.image",
        [encode(Image.fromarray(picture(20, 20, 4), "CMYK"))],
        output_type=space,
        tolerance=1,
    )
    compare("peek_image_shape", FILES, image_type=space)


@pytest.mark.parametrize(("dtype", "tolerance"), [("UINT16", 0), ("INT16", 1), ("FLOAT", 1e-6)])
def test_decoding_to_other_types(compare, dtype, tolerance):
    compare("decoders.image", FILES, dtype=dtype, tolerance=tolerance, adjust_orientation=False)


def test_lenient_arguments(compare):
    compare("crop", IMAGES, crop=[-1, 30], out_of_bounds_policy="pad", fill_values=[])
    padded = {"mean": [1.0, 2, 3, 0], "std": [2.0, 4, 8, 1], "pad_output": True}
    compare("crop_mirror_normalize", IMAGES, **padded)


def test_decoder_windows(compare):
    files = [FILES[0], FILES[6]] * 30
    rng = np.random.default_rng(0)
    start, shape = (rng.integers(5, 50, (2, 60, 2)) / 100).astype(np.float32)
    pixels = rng.integers(1, 15, (60, 2), np.int32)
    compare("decoders.image_crop", files, crop=[20, 31], crop_pos_x=start[:, 0], crop_pos_y=1.0)
    compare("decoders.image_slice", files, start, shape)
    compare("decoders.image_slice", files, pixels, pixels, axis_names="HW")
    compare("decoders.image_slice", files, start * 20, shape, normalized_anchor=False)
    compare("decoders.image_slice", files, rel_start=start, rel_shape=shape)
    compare("decoders.image_slice", files, rel_start=start, rel_end=start + shape)
    compare("decoders.image_slice", files, start=pixels, rel_shape=shape)
    compare("decoders.image_slice", files, rel_start=start, shape=pixels)
    compare("decoders.image_slice", files, start=[3], axes=[0])
    compare("decoders.image_slice", files, end=pixels)


@pytest.mark.parametrize(
    ("size", "arguments"),
    [
        ((60, 80), {}),
        ((20, 120), {}),
        (
            (64, 64),
            {"random_area": [0.5, 0.9], "random_aspect_ratio": [0.4, 1.1], "num_attempts": 2},
        ),
    ],
)
def test_random_windows_have_the_same_distribution(dali, size, arguments):
    coordinates = np.stack([*np.mgrid[: size[0], : size[1]], np.zeros(size)], axis=2).astype(
        np.uint8
    )
    files = [encode(coordinates, "PPM")] * 2000

    def windows(library):
        crops = run(
            lambda x: library.fn.decoders.image_random_crop(x, **arguments), files, library=library
        )
        return np.array([(*crop[0, 0, :2], *crop.shape[:2]) for crop in crops]).T

    for ours, theirs in zip(windows(headrace), windows(dali), strict=True):
        assert stats.ks_2samp(ours, theirs).pvalue > 0.001
