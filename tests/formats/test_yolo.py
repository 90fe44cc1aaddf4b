"""YOLO's label files, and the reader among the library's other features."""

import collections
import contextlib
import threading

import numpy as np
import pytest
from clusters import InProcess
from coco_files import write_coco
from helpers import build, encode, outputs, samples
from yolo_files import BOX, IMAGE, LINE, SETTINGS, write_files, write_yolo

from headrace import Pipeline, fn, ops
from headrace.errors import ArgumentError, Error, SampleError
from headrace.experimental import dynamic as ndd

POSE = SETTINGS + "kpt_shape: [2, 3]\n"


def as_lists(batches):
    return [[sample.tolist() for sample in samples(batch)] for batch in batches]


def reading(source, batch_size=1, options=None, **arguments):
    return build(
        lambda: fn.readers.yolo(source, **arguments)[1:], batch_size=batch_size, **options or {}
    )


@pytest.fixture
def read(tmp_path):
    def run(*texts, settings=SETTINGS, **arguments):
        source = write_yolo(tmp_path, texts, settings)
        return as_lists(reading(source, len(texts), **arguments).run())

    return run


def test_outputs(tmp_path):
    source = write_yolo(tmp_path, [None, f"{LINE}\n2 .5 .5 1 1\n", ""])
    files, boxes, labels = outputs(lambda: fn.readers.yolo(source, split="train"), batch_size=3)
    assert list(map(bytes, files)) == [IMAGE] * 3
    assert [(b.shape, b.dtype) for b in boxes] == [((n, 4), np.float32) for n in (0, 2, 0)]
    assert [(x.shape, x.dtype) for x in labels] == [((n,), np.int32) for n in (0, 2, 0)]
    assert (boxes[1].tolist(), labels[1].tolist()) == ([BOX, [0, 0, 40, 20]], [1, 2])


def test_label_files_as_people_save_them(read):
    text = f"{LINE}\n0 0.5 0.25 0.5 0.25\n"
    forms = [
        *(text.replace("\n", end) for end in ("\r\n", "\r", " \n\n", " # a note\n", "\n\ufeff")),
        *(text.replace(" ", gap) for gap in ("\t", "   ", ",", ", ", ";")),
        *(text.encode(encoding) for encoding in ("utf-8-sig", "utf-16")),
        ("\ufeff" + text).encode("utf-16-be"),
        text.replace(".", ","),
        text.replace("0.5", "+5E-1").replace("1 ", "1.0 ", 1),
        text.replace("0.", ".").strip(),
        text * 2,
    ]
    assert read(*forms) == [[[BOX, BOX]] * len(forms), [[1, 0]] * len(forms)]


def test_polygons_give_the_boxes_around_them(read):
    triangle, turned = "0 .25 .125 .75 .25 .5 .375", "2 .5 0 1 .5 .5 1 0 .5"
    assert read(f"{triangle}\n{LINE}\n{turned}") == [[[BOX, BOX, [0, 0, 40, 20]]], [[0, 1, 2]]]


def test_boxes_are_clipped_and_empty_ones_left_out(read):
    assert read("0 1 0 .5 .5\n1 .5 .5 0 .5\n2 1.5 .5 .5 .5") == [[[[30, 0, 40, 5]]], [[0]]]


def test_keypoints(read):
    lines = f"{LINE} .25 .5 2 1.005 0 1", f"{LINE} .3 .3 0 1.5 .5 2", f"{LINE} nan nan 0 -1 -1 0"
    absent = [[[0, 0, 0]] * 2]
    boxes, _, points = read(*lines, LINE, settings=POSE, keypoints=True)
    assert (boxes, points) == ([[BOX]] * 4, [[[[10, 10, 2], [40, 0, 1]]], *[absent] * 3])
    assert read(*lines, settings=POSE)[0] == [[BOX]] * 3


def test_keypoints_without_a_yaml_file_are_not_taken_for_polygons(tmp_path):
    def without_yaml(name, lines):
        write_yolo(tmp_path / name, lines).unlink()
        return tmp_path / name

    poses = without_yaml(
        "poses", [f"{LINE} .3 .2 .7 .3 0 0", None, b"\xff", f"{LINE} .5 .2 -1 -1 .6 .3"]
    )
    with pytest.raises(
        ArgumentError, match=r"(?s)boxes with 3 key points.*keypoint_shape=\[3, 2\]"
    ):
        reading(poses).run()
    assert as_lists(reading(poses, keypoint_shape=[3, 2]).run()) == [[[BOX]], [[1]]]
    corners = np.random.default_rng(0).uniform(0.1, 0.9, (16, 1, 2)) + 0.1 * np.array(
        [(-1, 0), (0, -1), (1, 0), (0, 1)]
    )
    turned = without_yaml("turned", [" ".join(map(str, [0, *each.flat])) for each in corners])
    boxes = np.concatenate([corners.min(axis=1), corners.max(axis=1)], axis=1) * [40, 20, 40, 20]
    np.testing.assert_allclose(as_lists(reading(turned, 16).run())[0], boxes[:, None], atol=1e-4)


@pytest.mark.parametrize(
    ("line", "shape"),
    [
        (f"{LINE} .3 .2 2 .7 .3 1", [2, 3]),
        (f"{LINE} .3 .2 2 .7 .3 2 .9 .9 0 .1 .9 0", [4, 3]),
        (f"{LINE} 0.3 0.2 0.7 0.3".replace(".", ","), [2, 2]),
    ],
)
def test_other_keypoints_that_would_pass_for_polygons(tmp_path, line, shape):
    write_yolo(tmp_path, [line]).unlink()
    with pytest.raises(ArgumentError) as refusal:
        reading(tmp_path).run()
    assert f"keypoint_shape={shape}" in str(refusal.value)
    assert as_lists(reading(tmp_path, keypoint_shape=shape).run()) == [[[BOX]], [[1]]]


def test_keypoints_without_visibility(read, tmp_path):
    points = read(f"{LINE} .25 .5 0 0 -1 -1", keypoint_shape=[3, 2], keypoints=True)[2]
    assert points == [[[[10, 10, 2], [0, 0, 0], [0, 0, 0]]]]
    with pytest.raises(ArgumentError, match="has no kpt_shape"):
        read(LINE, keypoints=True)
    source = write_yolo(tmp_path, [""], POSE)
    assert samples(reading(source, keypoints=True).run()[2])[0].shape == (0, 2, 3)


@pytest.mark.parametrize(
    ("settings", "line", "message"),
    [
        (SETTINGS, "cat .5 .5 .5 .5", "has 'cat', which is no number"),
        (SETTINGS, "\0\0\0", r"has '\?\?\?'"),
        (SETTINGS, "0 .5 .5 .5", "has 4 numbers"),
        (SETTINGS, f"{LINE} .9", "has 6 numbers, as a prediction"),
        (SETTINGS, f"{LINE} .5 .5 2", "has 8 numbers, .* need a kpt_shape"),
        (SETTINGS, "3 .5 .5 .5 .5", "has the class 3, but the classes are 0 to 2"),
        (SETTINGS, "0.5 .5 .5 .5 1", "starts with 0.5"),
        (SETTINGS, "-1 .5 .5 .5 1", "starts with -1"),
        (SETTINGS, "0 20 10 5 5", "has 20, but coordinates are shares"),
        (SETTINGS, "0 .5 nan .5 .5", "has nan"),
        (SETTINGS, "0 .5 .5 -0.5 .5", "has the width -0.5"),
        (POSE, f"{LINE} .5 .5 .5 .5", "has 9 numbers, but .* 2 key points are 11"),
        (POSE, f"{LINE} .5 .5 2 .5 .5 7", "has the visibility 7"),
        (POSE, f"{LINE} .5 .5 2 12 5 2", "has 12, but"),
    ],
)
def test_a_bad_line_is_named(read, settings, line, message):
    with pytest.raises(SampleError, match=rf"labels/train/002\.txt: line 2 {message}") as caught:
        read(None, LINE, f"{LINE}\r\n{line}", settings=settings)
    assert caught.value.sample == 2


def test_class_numbers_with_gaps(read):
    settings = "train: images/train\nnames: {1: cat, 3: dog}"
    assert read(LINE, "3 .5 .5 1 1", settings=settings)[1] == [[1], [3]]
    with pytest.raises(SampleError, match=r"001\.txt: it has the class 0, which is not among"):
        read(LINE, "0 .5 .5 1 1", settings=settings)


def test_bad_samples_can_be_dropped(tmp_path):
    source = write_yolo(tmp_path, [None, "x", LINE, LINE, "2 .5 .5 1 1", LINE])
    write_files(tmp_path, {"images/train/002.jpg": "<html>"})
    pipe = reading(source, 6, {"on_error": "drop"})
    (gone := tmp_path / "labels/train/003.txt").unlink()
    gone.symlink_to("nothing")
    assert as_lists(pipe.run())[1] == [[], [2], [1]]


@pytest.mark.parametrize("adjusts", [True, False])
def test_shares_are_of_the_decoded_image(tmp_path, adjusts):
    cases = [(format, turn) for format in ("JPEG", "PNG", "WEBP", "TIFF") for turn in (1, 3, 6)]
    source = write_yolo(tmp_path, ["0 .5 .5 1 1"] * len(cases))
    for number, case in enumerate(cases):
        image = encode(np.zeros((20, 30 + number, 3), np.uint8), *case)
        write_files(tmp_path, {f"images/train/{number:03}.jpg": image})

    def graph():
        files, boxes, _ = fn.readers.yolo(source)
        return fn.decoders.image(files, adjust_orientation=adjusts), boxes

    images, boxes = outputs(graph, batch_size=len(cases))
    assert [box.tolist() for (box,) in boxes] == [[0, 0, *x.shape[1::-1]] for x in images]
    assert any(x.shape[0] > x.shape[1] for x in images) == adjusts


@pytest.fixture
def numbered(tmp_path):
    """Each sample's label is its index."""
    return write_yolo(tmp_path, [f"{n} .5 .5 1 1" for n in range(8)], "train: images/train\nnc: 9")


def numbers(pipe):
    return np.concatenate(samples(pipe.run()[-1])).tolist()


def test_shards_subsets_and_other_ways_to_run(numbered):
    assert numbers(reading(numbered, 4, num_shards=2, shard_id=1)) == [4, 5, 6, 7]
    assert numbers(reading(numbered, 2, subset=[6, 1])) in ([6, 1], [1, 6])
    assert numbers(reading(numbered, 3, {"remote": InProcess()})) == [0, 1, 2]
    assert numbers(Pipeline.deserialize(reading(numbered, 3).serialize())) == [0, 1, 2]
    assert numbers(build(ops.readers.YOLO(numbered), batch_size=2)) == [0, 1]
    epoch = ndd.readers.YOLO(numbered).next_epoch()
    assert [np.asarray(labels).item() for _, _, labels in epoch] == list(range(8))


def test_checkpoints(numbered, tmp_path):
    (pipe := reading(numbered, 3, random_shuffle=True)).run()
    options = {"checkpoint": pipe.checkpoint()}
    expected = numbers(pipe)
    moved = tmp_path.rename(tmp_path.with_name(f"{tmp_path.name}-moved"))
    assert numbers(reading(moved, 3, options, random_shuffle=True)) == expected
    write_files(moved, {f"labels/train/{n:03}.txt": f"{n + 1} .5 .5 1 1" for n in range(8)})
    with pytest.raises(Error, match="other bytes"):
        reading(moved, 3, options, random_shuffle=True).run()


def test_a_cache_sees_a_corrected_label_file(numbered, tmp_path):
    def labels():
        def graph():
            files, _, labels = fn.readers.yolo(numbered)
            return fn.cache(
                fn.decoders.image(files), limit=1e6, location=tmp_path / "cache"
            ), labels

        with contextlib.closing(build(graph, batch_size=8)) as pipe:
            return numbers(pipe)

    assert labels() == list(range(8))
    write_files(tmp_path, {"labels/train/003.txt": "8 0.5 0.5 1 1"})
    assert labels() == [0, 1, 2, 8, 4, 5, 6, 7]


def test_a_mix_agrees_on_the_classes(tmp_path):
    first = write_yolo(tmp_path / "a", [LINE])
    second = write_yolo(tmp_path / "b", ["0 .5 .5 1 1"], "train: images/train\nnames: [dog]")
    content = {
        "images": [{"id": 1, "file_name": "a.jpg"}],
        "categories": [{"id": 9, "name": "fox"}, {"id": 4, "name": "dog"}],
        "annotations": [{"image_id": 1, "category_id": 4, "bbox": [0, 0, 1, 1]}],
    }
    coco = write_coco(tmp_path, content)

    def mixed(*others):
        return fn.readers.mix([fn.readers.yolo(first), fn.readers.yolo(second), *others])

    assert numbers(build(mixed, batch_size=2)) == [1, 1]
    assert (
        numbers(build(lambda: mixed(fn.readers.coco(**coco, ltrb=True)), batch_size=3)) == [2] * 3
    )
    with pytest.raises(Error, match="boxes are x, y, width and height in pixels"):
        build(lambda: mixed(fn.readers.coco(**coco)), batch_size=3).run()


def test_no_python_runs_for_each_sample(tmp_path):
    source = write_yolo(tmp_path, [LINE, None] * 50)
    calls = collections.Counter()
    threading.setprofile(lambda frame, *_: calls.update([(frame.f_code, frame.f_lineno)]))
    try:
        with contextlib.closing(reading(source, 1000)) as pipe:
            pipe.run()
    finally:
        threading.setprofile(None)
    assert 0 < max(calls.values()) < 1000
