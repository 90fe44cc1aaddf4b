import json

import numpy as np
import pytest
from audio_files import clip, encode_audio
from helpers import build, npy, put
from listing_data import numbers, ppm, y4m

import headrace.experimental.dynamic as ndd
from headrace import fn
from headrace.errors import ArgumentError, HeadraceWarning
from headrace.plugin.pytorch import image_loader

HIDDEN = [".ipynb_checkpoints", "__MACOSX", "__pycache__", "@eaDir", "lost+found", "a/@eaDir"]


def found(root, consumer=lambda files: files, **arguments):
    """Each sample's name and label."""

    def graph():
        files, labels = fn.readers.file(file_root=root, name="Reader", **arguments)
        return files, labels, consumer(files)

    pipe = build(graph, batch_size=1)
    batches = (pipe.run() for _ in range(pipe.epoch_size("Reader")))
    return [(files[0].source_info(), labels.at(0).item()) for files, labels, _ in batches]


def loaded(root, **arguments):
    loader = image_loader(root, 64, train=False, size=2, device="cpu", num_threads=1, **arguments)
    return next(iter(loader))[1].tolist(), loader.classes


def images(root, *names):
    return put(root, dict.fromkeys(names, ppm(0)))


def test_all_readers_list_alike(tmp_path):
    places = ["a/1", "a/deep/er/2", "b/3", "b/.4", *(f"{name}/5" for name in HIDDEN)]
    for n, place in enumerate(places):
        array = npy(np.uint8([n]))
        put(tmp_path, {f"{place}.ppm": ppm(n), f"{place}.NPY": array, f"{place}.y4m": y4m(n)})
    for link, target in [("0", tmp_path), ("a/deep/up", "../../.."), ("b/round", "round")]:
        (tmp_path / link).symlink_to(target)
    assert found(tmp_path) == [("a/1.ppm", 0), ("a/deep/er/2.ppm", 0), ("b/3.ppm", 1)]
    assert loaded(tmp_path) == ([0, 0, 1], ["a", "b"])

    def others():
        return (
            fn.readers.numpy(file_root=tmp_path),
            fn.readers.sequence(file_root=tmp_path, sequence_length=1)[0, 0, 0, 0],
            fn.readers.video(file_root=tmp_path, sequence_length=3)[1],
        )

    assert numbers(build(others, batch_size=4)) == [[0, 1, 2, 0], [0, 1, 2, 0], [0, 0, 1, 0]]


def test_many_folders_keep_their_order(tmp_path):
    names = [f"{c:02}/{place}x.ppm" for c in range(40) for place in ("", "p/", "p/q/", "r/")]
    assert found(images(tmp_path, *names)) == [(name, int(name[:2])) for name in names]


def test_the_decoder_chooses_the_files(tmp_path):
    sound = encode_audio(clip(160))
    put(tmp_path, {"a.jfif": ppm(0), "a.opus": sound, "a.npy": npy([1]), "a.y4m": y4m(0)})

    for consumer, names in [
        (fn.decoders.image, ["a.jfif"]),
        (fn.peek_image_shape, ["a.jfif"]),
        (lambda files: fn.decoders.audio(files)[0], ["a.opus"]),
        (fn.decoders.numpy, ["a.npy"]),
        (fn.decoders.video, ["a.y4m"]),
        (fn.copy, ["a.jfif", "a.opus"]),
    ]:
        assert [name for name, _ in found(tmp_path, consumer)] == names


@pytest.mark.parametrize(
    ("counts", "size"),
    [({"gif": 3, "npy": 6, "mp4": 1}, 3), ({"npy": 2}, 2), ({"jpg": 1, "mp4": 12}, 12)],
)
def test_without_a_decoder_side_files_and_strays_are_left_out(tmp_path, counts, size):
    images(tmp_path, *(f"{n}.{ending}" for ending in counts for n in range(counts[ending])))
    assert ndd.readers.File(file_root=tmp_path).get_metadata()["epoch_size"] == size


def test_frames_follow_their_numbers_and_stay_in_their_folder(tmp_path):
    put(tmp_path, {f"v/{'x/' * (n > 10)}f{n}.ppm": ppm(n) for n in (2, 9, 10, 11, 12)})
    pipe = build(
        lambda: fn.readers.sequence(file_root=tmp_path, sequence_length=2)[:, 0, 0, 0], batch_size=3
    )
    assert numbers(pipe) == [[2, 9, 9, 10, 11, 12]]


def test_files_beside_the_classes_are_named(tmp_path):
    images(tmp_path, "a/1.ppm", "b/2.ppm", "overview.ppm")
    with pytest.warns(HeadraceWarning, match="1 of 3, such as overview.ppm"):
        assert found(tmp_path) == [("a/1.ppm", 0), ("b/2.ppm", 1)]
    with pytest.warns(HeadraceWarning, match="overview.ppm"):
        assert loaded(tmp_path)[0] == [0, 1]
    with pytest.raises(ArgumentError, match="2 lie outside"):
        found(images(tmp_path, "z.ppm"))
    assert found(tmp_path, dir_filters="*") == [("a/1.ppm", 0), ("b/2.ppm", 1)]


@pytest.mark.parametrize(
    ("names", "complaint"),
    [
        ("train/cat/1.ppm val/cat/2.ppm", "splits, not classes"),
        ("seg_pred/1.ppm seg_test/sea/2.ppm seg_train/sea/3.ppm", "splits, not classes"),
        ("train2017/1.ppm val2017/2.ppm", "splits, not classes"),
        ("Pets/Cat/1.ppm Pets/Dog/2.ppm", "one class 'Pets'.* Pets/Cat and Pets/Dog"),
        ("images/1.ppm val_annotations.txt", "one class 'images'.*val_annotations.txt"),
    ],
)
def test_a_wrong_root_gives_no_labels(tmp_path, names, complaint):
    images(tmp_path, *names.split())
    for read in (found, loaded):
        with pytest.raises(ArgumentError, match=complaint):
            read(tmp_path)
    folders = [name.partition("/")[0] for name in names.split() if "/" in name]
    classes = sorted(set(folders))
    assert [label for _, label in found(tmp_path, dir_filters="*")] == [
        *map(classes.index, folders)
    ]
    assert loaded(tmp_path, classes=classes[::-1])[0] == [*map(classes[::-1].index, folders)]
    unlabelled = build(lambda: fn.readers.file(file_root=tmp_path, name="R")[0], batch_size=1)
    assert unlabelled.epoch_size("R") == len(folders)


@pytest.mark.parametrize(
    "folders", ["bullet_train freight_train", "car/x train/x", "a b test_tube train", "faces/x"]
)
def test_classes_that_only_look_like_a_wrong_root(tmp_path, folders):
    names = [f"{folder}/1.ppm" for folder in folders.split()]
    assert found(images(tmp_path, *names)) == [(name, n) for n, name in enumerate(names)]


def jsonl(*labels, key="label"):
    rows = [{"file_name": f"{n}.ppm", key: label} for n, label in enumerate(labels)]
    return "\n".join(map(json.dumps, reversed(rows)))


@pytest.mark.parametrize(
    ("table", "text", "classes"),
    [
        ("metadata.csv", "File_Name; Label\n0.ppm;2\n;\n \n1.ppm;0\n2.ppm;1", list("012")),
        ("metadata.jsonl", jsonl(2, 0, 1), ["0", "1", "2"]),
        ("metadata.jsonl", jsonl("owl", "cat", "dog"), ["cat", "dog", "owl"]),
        (
            "metadata.csv",
            "\ufefflabel,file_name\r\n2,./0.ppm\r\n0,1.ppm\r\n1,2.ppm\r\n",
            list("012"),
        ),
    ],
)
def test_a_table_gives_the_labels(tmp_path, table, text, classes):
    put(images(tmp_path / "train", "0.ppm", "1.ppm", "2.ppm"), {table: text})
    for root in (tmp_path, tmp_path / "train"):
        assert [label for _, label in found(root)] == [2, 0, 1]
        assert loaded(root) == ([2, 0, 1], classes)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (jsonl("a cat", "a dog", key="text"), "lacks the columns"),
        (jsonl(1), "1.ppm has no row"),
        (jsonl(1, None), "1.ppm is neither"),
        (jsonl(10, "NA"), "1.ppm is neither"),
        (jsonl("cat", "N/A"), "1.ppm is neither"),
        (jsonl(10, "unknown"), "'unknown' among class numbers"),
        (jsonl(1, 0.5), "1.ppm is neither"),
        (jsonl(1, 2) + "\n" + jsonl(3), "0.ppm has several"),
        (jsonl("cat", "Cat"), "one class or two"),
        ("{", "malformed"),
    ],
)
def test_a_table_without_labels_makes_no_single_class(tmp_path, text, complaint):
    put(images(tmp_path / "train", "0.ppm", "1.ppm"), {"metadata.jsonl": text})
    for read in (found, loaded):
        with pytest.raises(ArgumentError, match=complaint):
            read(tmp_path)
    unlabelled = build(lambda: fn.readers.file(file_root=tmp_path, name="R")[0], batch_size=1)
    assert unlabelled.epoch_size("R") == 2


def test_a_class_without_files_keeps_its_number(tmp_path):
    flat = images(tmp_path / "flat", "0.ppm", "2.ppm")
    put(flat, {"metadata.jsonl": jsonl("cat", "dog", "fox", None)})
    nested = images(tmp_path / "nested", "cat/0.ppm", "dog/.keep", "fox/2.ppm")
    put(nested, {"metadata.csv": "file_name,label\ncat/0.ppm,cat\nfox/2.ppm,fox\n"})
    for root in (flat, nested):
        assert [label for _, label in found(root)] == [0, 2]
        assert loaded(root) == ([0, 2], ["cat", "dog", "fox"])


@pytest.mark.parametrize(
    ("table", "name"), [("metadata.csv", "a/1.ppm"), ("a/metadata.csv", "1.ppm")]
)
def test_dir_filters_outrank_a_table(tmp_path, table, name):
    put(images(tmp_path, "a/1.ppm"), {table: f"file_name,label\n{name},7\n"})
    assert found(tmp_path) == [("a/1.ppm", 7)]
    assert found(tmp_path, dir_filters="*") == [("a/1.ppm", 0)]


def test_class_folders_outrank_a_table_of_other_things(tmp_path):
    put(images(tmp_path, "a/1.ppm", "b/2.ppm"), {"metadata.csv": "id,camera\n1,left\n"})
    assert found(tmp_path) == [("a/1.ppm", 0), ("b/2.ppm", 1)]
