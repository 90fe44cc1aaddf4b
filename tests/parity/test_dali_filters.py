import numpy as np
import pytest
from test_dali_arithmetic import compare
from test_dali_warps import clips, images, rng

pytestmark = pytest.mark.parity


def weights(shapes=((3, 3), (1, 1), (2, 5), (6, 3))):
    return [rng().uniform(-0.1, 0.3, shape).astype("f4") for shape in shapes]


def level(dtype):
    return 1e-3 if dtype == "f4" else 1


@pytest.mark.parametrize("dtype", ["u1", "i2", "u2", "f4"])
def test_filter(dali, dtype):
    def graph(lib, x, w, fill):
        borders = ("reflect_101", "reflect_1001", "wrap", "clamp", "constant")
        return [
            *(lib.fn.filter(x, w, border=border) for border in borders),
            lib.fn.filter(x, w, fill, border="constant", anchor=(0, -1)),
            lib.fn.filter(x, w, mode="valid"),
        ]

    fills = np.array([1, 50, 100, 200], dtype)
    compare(dali, graph, images(dtype), weights(), fills, layout="HWC", tolerance=level(dtype))


def test_filter_on_planes_and_frames(dali):
    def graph(lib, x, w, each):
        return [
            lib.fn.filter(x, w, dtype=lib.types.FLOAT),
            lib.fn.filter(x, lib.fn.per_frame(each), dtype=lib.types.FLOAT),
        ]

    each = weights([(n, 3, 2) for n in (1, 2, 3, 4)])
    for layout in ("FHWC", "FCHW"):
        data = [clip.transpose(["FHWC".index(axis) for axis in layout]).copy() for clip in clips()]
        compare(dali, graph, data, weights(), each, layout=layout, tolerance=1e-3)
