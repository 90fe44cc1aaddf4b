import numpy as np
import pytest
from box_data import blobs, labels_for, random_boxes
from comparisons import both
from helpers import assert_same, picture, samples
from scipy.stats import ks_2samp

pytestmark = pytest.mark.parity

BOXES = random_boxes()
LABELS = labels_for(BOXES)
DRAWS = 1500


def samples_of_both(dali, graph, *batches):
    sides = both(dali, lambda library, *inputs: graph(library.fn, *inputs), *batches)
    return [list(map(samples, side)) for side in sides]


def agree(dali, graph, *batches, tolerance=2e-6):
    for ours, theirs in zip(*samples_of_both(dali, graph, *batches), strict=True):
        assert_same(ours, theirs, tolerance)


def agree_in_distribution(dali, graph, *sample):
    """Compares each output's sizes, and each of its first few numbers."""
    for ours, theirs in zip(
        *samples_of_both(dali, graph, *([x] * DRAWS for x in sample)), strict=True
    ):
        assert (ours[0].dtype, ours[0].ndim) == (theirs[0].dtype, theirs[0].ndim)
        a, b = (
            np.array([[x.size, *np.append(x, [0] * 6)[:6]] for x in side]).round(4)
            for side in (ours, theirs)
        )
        assert ks_2samp(a, b, method="asymp").statistic.max() < 0.08


@pytest.mark.parametrize("ltrb", [False, True])
def test_flip_and_paste(dali, ltrb):
    def graph(fn, boxes, flags, ratios):
        return (
            fn.bb_flip(boxes, ltrb=ltrb),
            fn.bb_flip(boxes, ltrb=ltrb, horizontal=flags, vertical=1),
            fn.bbox_paste(boxes, ltrb=ltrb, ratio=ratios, paste_x=0.2),
        )

    boxes = BOXES if ltrb else [sample / 2 for sample in BOXES]
    agree(dali, graph, boxes, np.int32([1, 1, 0, 0]), np.float32([1, 2, 1.5, 4]))


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"keep_size": True, "remove_threshold": 0.7},
        {"size": [80.6, 120.0], "remove_threshold": 0.0},
        {"mode": "fixed"},
        {"mode": "halfway", "shape_layout": "WH"},
        {"bbox_layout": "xyWH"},
        {"bbox_normalized": False, "keep_size": True},
    ],
    ids=str,
)
def test_rotate(dali, arguments):
    scale = 100 if "bbox_normalized" in arguments else 1

    def graph(fn, boxes, labels, angle):
        return fn.bbox_rotate(boxes, labels, angle=angle, input_shape=[101, 200, 3], **arguments)

    for angles in ([30, 0, 90, -60], [180, 5, 0, 200]):
        boxes = [sample * scale for sample in BOXES]
        agree(dali, graph, boxes, LABELS, np.float32(angles), tolerance=2e-6 * scale)


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"criteria": 0.2},
        {"offset": True, "scale": 300.0, "means": [0.1, 0.2, 0.3, 0.4], "stds": [1, 1, 2, 2.0]},
    ],
    ids=str,
)
def test_box_encoder(dali, arguments):
    # Repeated anchors and boxes make ties.
    (anchors,) = random_boxes([700], seed=1)
    anchors = np.tile(anchors, (2, 1)).ravel().tolist()
    boxes = [*BOXES, np.tile(BOXES[0], (2, 1))]
    agree(
        dali,
        lambda fn, *x: fn.box_encoder(*x, anchors=anchors, **arguments),
        boxes,
        labels_for(boxes),
        tolerance=1e-5 if "offset" in arguments else 0,
    )


FREE = {"scaling": [0.3, 1.0], "aspect_ratio": [0.5, 2.0]}


@pytest.mark.parametrize(
    ("axes", "arguments"),
    [
        (2, {**FREE, "thresholds": [0.0, 0.1, 0.3], "num_attempts": 20}),
        (2, {"scaling": [0.1, 1.0], "aspect_ratio": [1.0, 1.5]}),
        (2, {**FREE, "thresholds": [0.3], "all_boxes_above_threshold": False}),
        (2, {**FREE, "thresholds": [0.6], "threshold_type": "overlap", "allow_no_crop": False}),
        (2, {**FREE, "bbox_prune_threshold": 0.8, "output_bbox_indices": True}),
        (2, {**FREE, "bbox_prune_threshold": 0.0, "bbox_layout": "yxYX"}),
        (2, {**FREE, "thresholds": [1.0], "total_num_attempts": 5, "quiet": True}),
        (2, {"scaling": [0.3, 0.8], "input_shape": [100, 200], "ltrb": False}),
        (2, {"crop_shape": [50, 300], "input_shape": [100, 200], "shape_layout": "HW"}),
        (3, {**FREE, "allow_no_crop": False}),
        (3, {"scaling": [0.5, 1.0], "aspect_ratio": [2.0, 2.0, 1.0, 1.0, 0.5, 0.5]}),
        (3, {"crop_shape": [20, 30, 40], "input_shape": [50, 50, 50], "bbox_layout": "xyzWHD"}),
    ],
    ids=str,
)
def test_random_bbox_crop(dali, axes, arguments):
    boxes = np.float32([[0.1, 0.2, 0.1, 0.5, 0.55, 0.6], [0.3, 0.25, 0.2, 0.65, 0.7, 0.75]])
    boxes = boxes.reshape(2, 2, 3)[..., :axes].reshape(2, -1)
    agree_in_distribution(
        dali, lambda fn, *x: fn.random_bbox_crop(*x, **arguments), boxes, np.int32([[4], [9]])
    )


@pytest.mark.parametrize("attempts", [1, 10])
def test_ssd_random_crop(dali, attempts):
    boxes = np.float32([[0.1, 0.2, 0.5, 0.6], [0.3, 0.3, 0.9, 0.8]])
    agree_in_distribution(
        dali,
        lambda fn, *x: fn.ssd_random_crop(*x, num_attempts=attempts),
        picture(12, 16),
        boxes,
        np.int32([4, 9]),
    )


@pytest.mark.parametrize("is_bounded", [False, True])
def test_roi_random_crop(dali, is_bounded):
    region = {"roi_start": [1, 2, 0], "roi_shape": [2, 9, 5], "crop_shape": [6, 4, 5]}
    agree_in_distribution(
        dali,
        lambda fn, x: fn.roi_random_crop(*[x] * is_bounded, **region),
        np.zeros((7, 12, 5), "u1"),
    )


@pytest.mark.parametrize(
    "arguments",
    [
        {"output_class": True, "foreground_prob": 0.6},
        {"ignore_class": True, "format": "box"},
        {"ignore_class": True, "k_largest": 2, "format": "start_end", "cache_objects": True},
        {"classes": [5, 2, 7], "class_weights": [1.0, 3.0, 9.0], "output_class": True},
        {"classes": [0, 1], "foreground_prob": 0.5, "output_class": True},
        {"class_weights": [1.0, 2.0], "background": 1, "output_class": True},
        {"threshold": [1, 3], "k_largest": 1},
        {"threshold": [5, 5], "output_class": True},
    ],
    ids=str,
)
def test_random_object_bbox(dali, arguments):
    agree_in_distribution(
        dali, lambda fn, x: fn.segmentation.random_object_bbox(x, **arguments), blobs()
    )


@pytest.mark.parametrize(
    "arguments", [{}, *({"foreground": 1, **x} for x in ({}, {"value": 2}, {"threshold": 1.5}))]
)
def test_random_mask_pixel(dali, arguments):
    agree_in_distribution(
        dali, lambda fn, x: fn.segmentation.random_mask_pixel(x, **arguments), blobs()
    )


@pytest.mark.parametrize("reindex", [False, True])
def test_select_masks(dali, reindex):
    agree(
        dali,
        lambda fn, *x: fn.segmentation.select_masks(*x, reindex_masks=reindex),
        [np.int32(ids) for ids in ([2, 0], [], [1])],
        [np.int32([[0, 0, 3], [1, 3, 7], [2, 7, 10]])] * 3,
        [np.arange(20, dtype=np.float32).reshape(10, 2)] * 3,
    )
