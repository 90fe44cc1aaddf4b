import os

import numpy as np
import pytest
from helpers import build, put, python, run

from headrace import fn
from headrace._formats.tables import file_list
from headrace.errors import ArgumentError, SampleError


def reader(batch_size=4, seed=1, **arguments):
    return build(
        lambda: fn.readers.file(name="Reader", **arguments), batch_size=batch_size, seed=seed
    )


def read(count, **arguments):
    """The names and labels of the first samples."""
    pipe, found = reader(**arguments), []
    while len(found) < count:
        files, labels = pipe.run()
        found += zip(
            [file.source_info() for file in files], labels.as_array()[:, 0].tolist(), strict=True
        )
    return found[:count]


def numbers(count, photos, **arguments):
    return [int(name[2]) for name, _ in read(count, file_root=photos, **arguments)]


def make(root, *names):
    return put(root, {name: os.fsencode(name) for name in names})


def test_a_list_longer_than_a_chunk(tmp_path):
    lines = [f"folder/{i}.jpg {i}" for i in range(100_000)]
    (tmp_path / "list").write_text("\r\n".join(lines))
    table, labels = file_list.read_file_list(str(tmp_path / "list"), None)
    assert [f"{n} {label}" for n, label in zip(table.names, labels.rows, strict=True)] == lines
    (tmp_path / "list").write_text("\n".join([*lines, "no label"]))
    with pytest.raises(ArgumentError, match="Line 100001 of"):
        file_list.read_file_list(str(tmp_path / "list"), None)


def test_io_file_read(tmp_path):
    (tmp_path / "猫").write_bytes(b"cat")
    (tmp_path / "empty").touch()
    paths = [bytes(tmp_path / "猫") + b"\0\0", bytes(tmp_path / "empty"), bytes(tmp_path / "no")]
    assert [data.tobytes() for data in run(fn.io.file.read, paths[:2])] == [b"cat", b""]
    assert [data.tobytes() for data in run(fn.io.file.read, paths[::2], on_error="skip")] == [
        b"cat"
    ] * 2
    with pytest.raises(SampleError, match=f"{tmp_path}/no: the file does not exist"):
        run(fn.io.file.read, paths)
    with pytest.raises(TypeError, match="1-D uint8"):
        run(fn.io.file.read, [np.zeros(3)])


def test_folders_are_classes_in_byte_order(tmp_path):
    make(
        tmp_path,
        "b/2.jpg",
        "b/10.JPG",
        "b/._2.jpg",
        "a/notes.txt",
        "Z/é 猫.png",
    )
    assert read(3, file_root=tmp_path) == [("Z/é 猫.png", 0), ("b/10.JPG", 2), ("b/2.jpg", 2)]
    files, labels = reader(file_root=tmp_path).run()
    assert files.at(0).tobytes().decode() == "Z/é 猫.png"
    assert (labels.as_array().shape, labels.as_array().dtype) == ((4, 1), np.int32)
    assert read(1, file_root=tmp_path, file_filters="*.txt") == [("a/notes.txt", 1)]
    assert read(2, file_root=tmp_path, dir_filters=["B"]) == [("b/10.JPG", 0), ("b/2.jpg", 0)]
    assert (
        read(2, file_root=tmp_path, file_filters="*.jpg", case_sensitive_filter=True)
        == [("b/2.jpg", 2)] * 2
    )


def test_filters_are_the_shells(tmp_path):
    make(tmp_path, "a/1.jpg", "a/2.jpg", "a/[x].png")
    assert read(2, file_root=tmp_path, file_filters="[^1].jpg") == [("a/2.jpg", 0)] * 2
    assert read(1, file_root=tmp_path, file_filters=r"\[x\].png") == [("a/[x].png", 0)]


def test_float_labels_stay_floats(tmp_path):
    assert read(1, files=["x"], labels=[0.5], file_root=make(tmp_path, "x")) == [("x", 0.5)]


def test_a_flat_folder_is_one_class(tmp_path):
    make(tmp_path, "b.jpg", "a.jpg", ".git/config")
    assert read(2, file_root=tmp_path) == [("a.jpg", 0), ("b.jpg", 0)]


def test_files_and_labels(tmp_path, monkeypatch):
    make(tmp_path, "x", "y")
    assert read(2, files=["y", tmp_path / "x"], file_root=tmp_path) == [
        ("y", 0),
        (str(tmp_path / "x"), 1),
    ]
    monkeypatch.chdir(tmp_path)
    assert read(2, files=np.array(["x", "y"]), labels=np.array([7, -1])) == [("x", 7), ("y", -1)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_file_list(tmp_path, encoding):
    make(tmp_path, "a cat.jpg", "sub/é.jpg")
    (tmp_path / "list.txt").write_text("a cat.jpg 3\r\n\r\nsub/é.jpg\t 12 ", encoding)
    assert read(2, file_list=tmp_path / "list.txt") == [("a cat.jpg", 3), ("sub/é.jpg", 12)]


def listed(folder, text):
    (folder / "list.csv").write_text(text)
    pipe = reader(2, file_list=folder / "list.csv")
    files, labels = pipe.run()
    assert pipe.epoch_size("Reader") == 2
    return [
        (file.source_info(), np.array(label).tolist())
        for file, label in zip(files, labels, strict=True)
    ]


@pytest.mark.parametrize(
    "text",
    [
        "my cats/a, 2.jpg 3\nb 7.jpg\t12",
        "file name\tlabel\nmy cats/a, 2.jpg\t3\nb 7.jpg 12",
        'path,label,\n"my cats/a, 2.jpg",3,\n,,\nb 7.jpg, 12,',
        '"path";"label"\nmy cats\\a, 2.jpg;"3"\nb 7.jpg;+12',
        '"my cats/a, 2.jpg"  3\n"b 7.jpg" 12',
    ],
)
def test_file_lists_as_editors_and_spreadsheets_save_them(tmp_path, text):
    make(tmp_path, "my cats/a, 2.jpg", "b 7.jpg")
    assert repr(listed(tmp_path, text)) == repr([("my cats/a, 2.jpg", [3]), ("b 7.jpg", [12])])


@pytest.mark.parametrize(
    "text", ["a.jpg 0.5 2 -1e1\nb.jpg 4", "a.jpg;0,5;2;-10\nb.jpg;4;;", "a.jpg,.5,2,-10\nb.jpg,4.0"]
)
def test_float_labels_and_several_on_a_line(tmp_path, text):
    make(tmp_path, "a.jpg", "b.jpg")
    assert listed(tmp_path, text) == [("a.jpg", [0.5, 2, -10]), ("b.jpg", [4])]


def test_names_that_end_in_a_number_or_have_a_real_backslash(tmp_path):
    make(tmp_path, "scan 1", "a\\b.jpg")
    assert listed(tmp_path, "scan 1 5\na\\b.jpg 6") == [("scan 1", [5]), ("a\\b.jpg", [6])]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("a.jpg cat\nb.jpg 1", "Line 1"),
        ("My photos\npath,label\na.jpg,1", "Line 2"),
        ("a.jpg;1\nb.jpg;1,234", "(?s)Line 2.*comma in 1,234 is ambiguous"),
        ("a.jpg,1,2\nb.jpg,,2", "Line 2"),
        ("path,label", "names no files"),
        ("a.jpg 1,5", "(?s)Line 1.*comma in 1,5 is ambiguous"),
        ("a.jpg 1,2,3", "Line 1"),
        ("a.jpg\t1 2;3", "Line 1"),
    ],
)
def test_nothing_in_a_list_is_guessed(tmp_path, text, complaint):
    with pytest.raises(ArgumentError, match=complaint):
        listed(tmp_path, text)


def test_lists_that_were_joined_keep_no_byte_order_mark(tmp_path):
    (make(tmp_path, "a.jpg", "b.jpg") / "list.txt").write_text(
        "\ufeffa.jpg 3\n\ufeffb.jpg 4\n", "utf-8"
    )
    assert [label for _, label in read(2, file_list=tmp_path / "list.txt")] == [3, 4]


@pytest.mark.parametrize("argument", ["file_root", "file_list"])
def test_an_unknown_kind_of_url_is_named(argument):
    with pytest.raises(ArgumentError, match=r"(?s)^gcs://data/x is a kind of URL.*gs://"):
        reader(**{argument: "gcs://data/x"}).build()


def test_a_file_list_does_not_depend_on_the_locale(tmp_path):
    (make(tmp_path, "é.jpg") / "list.txt").write_text("é.jpg 4", "utf-8")
    path = str(tmp_path / "list.txt")
    code = f"from test_readers import read; print(read(1, file_list={path!r})[0][1])"
    assert python(code, LC_ALL="C", PYTHONUTF8=0, PYTHONCOERCECLOCALE=0).strip() == "4"


@pytest.mark.parametrize(
    "line", ["b.jpg", "b.jpg cat", "b.jpg,1", "b.jpg 0,5", "b.jpg 99999999999999999999"]
)
def test_a_bad_line_is_named(tmp_path, line):
    (tmp_path / "list.txt").write_text(f"a.jpg 0\n{line}\n")
    with pytest.raises(ArgumentError, match=f"Line 2 of .*list.txt is '{line}'"):
        reader(file_list=tmp_path / "list.txt").build()


def test_shards_rotate_unless_they_stick(photos):
    assert numbers(13, photos, num_shards=3, shard_id=1) == [3, 4, 5, 6, 7, 8, 9, 0, 1, 2, 3, 4, 5]
    assert numbers(7, photos, num_shards=3, shard_id=1, stick_to_shard=True) == [
        3,
        4,
        5,
        3,
        4,
        5,
        3,
    ]
    padded = numbers(12, photos, batch_size=3, num_shards=3, shard_id=1, pad_last_batch=True)
    assert padded == [3, 4, 5, 5, 5, 5, 6, 7, 8, 9, 9, 9]


def test_a_shuffle_covers_each_epoch_and_follows_the_seed(photos):
    order = numbers(20, photos, random_shuffle=True)
    assert sorted(order[:10]) == sorted(order[10:]) == list(range(10))
    assert order[:10] != order[10:]
    assert order == numbers(20, photos, random_shuffle=True, batch_size=7)
    assert order != numbers(20, photos, random_shuffle=True, seed=2)


@pytest.mark.parametrize("shuffle", ["random_shuffle", "shuffle_after_epoch"])
def test_ranks_with_their_own_seeds_still_share_out_each_epoch(photos, shuffle):
    a, b = (
        numbers(15, photos, seed=rank, shard_id=rank, num_shards=2, **{shuffle: True})
        for rank in range(2)
    )
    for epoch in range(3):
        assert sorted(a[5 * epoch :][:5] + b[5 * epoch :][:5]) == list(range(10))
    assert set(a[:5]) != set(range(5))
    assert (set(a[:5]) == set(a[10:])) == (shuffle == "random_shuffle")


def test_meta(photos):
    pipe = reader(file_root=photos, num_shards=3, pad_last_batch=True)
    assert (
        pipe.epoch_size("Reader"),
        pipe.epoch_size(),
        pipe.reader_meta("Reader")["epoch_size"],
    ) == (12, {"Reader": 12}, 10)
    with pytest.raises(
        ArgumentError, match=r"no reader named 'reader'. Its readers are \['Reader'\]"
    ):
        pipe.reader_meta("reader")


def test_files_are_read_anew(tmp_path):
    pipe = reader(batch_size=1, files=[make(tmp_path, "x") / "x"])
    assert pipe.run()[0].at(0).tobytes() == b"x"
    (make(tmp_path, "new") / "new").replace(tmp_path / "x")
    contents = []
    for _ in range(4):
        try:
            contents.append(pipe.run()[0].at(0).tobytes())
        except SampleError as error:
            contents.append(error.reason)
    assert contents[-1] == b"new"
    assert set(contents) <= {b"x", b"new", "the file changed while it was being read"}


@pytest.mark.gpu
@pytest.mark.parametrize("simd", ["widest", "portable"])
def test_files_for_the_gpu_arrive_whole_wherever_they_start_in_a_cache_line(tmp_path, simd):
    sizes = [*range(1, 260), 300_001]
    assert len(set(np.cumsum(sizes) % 64)) == 64
    for i, size in enumerate(sizes):
        (tmp_path / f"{i:03}").write_bytes(np.random.default_rng(i).bytes(size))
    code = f"""
from pathlib import Path
from helpers import run
from headrace import fn
paths = sorted(Path({str(tmp_path)!r}).iterdir())
read = run(lambda: fn.readers.file(files=paths)[0].gpu(), batch_size=len(paths), device_id=0)
print(sum(got.tobytes() == path.read_bytes() for got, path in zip(read, paths)))
"""
    assert python(code, HEADRACE_SIMD=simd).split() == [str(len(sizes))]


def test_things_that_are_not_files(tmp_path):
    (tmp_path / "link").symlink_to("gone")
    (tmp_path / "folder").mkdir()
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(SampleError, match=r"(?s)link to nothing.*a folder.*not a regular file"):
        reader(file_root=tmp_path, files=["link", "folder", "pipe"]).run()


@pytest.mark.parametrize(
    ("names", "arguments", "complaint"),
    [
        ([], {"file_root": "absent"}, "absent cannot be listed: No such file"),
        ([], {"file_root": "."}, "holds no files"),
        (["a/x.psd"], {"file_root": "."}, r"extensions there are .psd \(1\)"),
        (["train/a/x.jpg"], {"file_root": "."}, "splits, not classes"),
        (["a/x.jpg"], {"file_root": ".", "dir_filters": "b"}, "matches dir_filters"),
        (["a/x.jpg"], {"file_root": ".", "num_shards": 2}, "too few"),
        ([], {"file_list": "absent"}, "cannot be read"),
        ([], {}, "No files are named"),
        ([], {"files": ["a", ""]}, "File name 1"),
        ([], {"files": ["a"], "labels": [1, 2]}, "2 `labels` for 1 `files`"),
        ([], {"files": ["a"], "shard_id": 1}, "below num_shards"),
    ],
)
def test_bad_arguments(tmp_path, monkeypatch, names, arguments, complaint):
    monkeypatch.chdir(make(tmp_path, *names))
    with pytest.raises(ArgumentError, match=complaint):
        reader(**arguments).build()
