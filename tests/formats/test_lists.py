import random

import numpy as np
import pytest
from helpers import put, run

from headrace import fn
from headrace._formats.tables.file_list import read_file_list, read_name_list
from headrace._formats.tables.list_lines import LineParser
from headrace._formats.tables.video_list import read_video_list
from headrace.errors import ArgumentError


@pytest.fixture
def listed(tmp_path):
    return lambda text: str(put(tmp_path, {"list": text}) / "list")


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("file\tcat\tdog\na.png\t1\t\nb.png\t\t1", 2),
        ("a.png\t1\t\nb.png\t\t1", 2),
        ("a.png\t\t1\nb.png\t1\t", 1),
        ("a.png 1 2\nb.png\t\t2", 2),
        ("file,age,score\na.png,30,7\nb.png,41,", 3),
        ("file,age,score\na.png,30,7\nb.png,41", 3),
        ("file age score\na.png 30 7\nb.png  41", 3),
        ("file,age,score\n" + "a.png,30,7\n" * 600 + "b.png,41\n", 602),
        ("file,,score\na.png,,7\nb.png,1,2", 3),
        ("a.png\t3\t0,5\nb.png\t11\t1 250,25", 2),
        ("a.png\t1\xa0250", 1),
        ("list,\nb,1", 1),
    ],
)
def test_a_label_never_moves_to_another_column(listed, text, line):
    with pytest.raises(ArgumentError, match=f"Line {line} of"):
        read_file_list(listed(text), None)


@pytest.mark.parametrize(
    "text",
    [
        ",path,x,y\n0,a.png,1,2\n1,b.png,3,4",
        "path;x;;y\na.png;1;;2\nb.png;3;;4",
        "file name labels here\na.png 1 2\nb.png 3 4",
        '"a.png","1","2"\n"","",""\n"b.png","3","4"',
    ],
)
def test_columns_without_labels_are_passed_over(listed, text):
    table, labels = read_file_list(listed(text), None)
    assert (list(table.names), labels.rows.tolist()) == (["a.png", "b.png"], [1, 2, 3, 4])


@pytest.mark.parametrize(
    ("labels", "dtype"),
    [
        ([3, -(2**31)], np.int32),
        ([16777216, 0.5], np.float32),
        ([16777217, 0.5], np.float64),
        ([2**31, 1], np.int64),
        ([2**62 + 1, 1], np.int64),
    ],
)
def test_whole_numbers_keep_their_value(listed, labels, dtype):
    path = listed("".join(f"list,{label}\n" * 300 for label in labels))
    for arguments, step in [
        ({"file_list": path}, 300),
        ({"files": [path] * 2, "labels": labels}, 1),
    ]:
        found = run(lambda a=arguments: fn.readers.file(**a)[1], batch_size=2 * step)[::step]
        assert [(each.item(), each.dtype) for each in found] == [(n, dtype) for n in labels]


def test_a_whole_number_that_no_float_holds_is_refused(listed):
    with pytest.raises(ArgumentError, match=f"{2**53 + 1} is too large for a float"):
        read_file_list(listed("a.png,0.5\n" * 300 + f"b.png,{2**53 + 1},0.5"), None)


def test_a_blank_start_or_end_of_a_video_is_its_own(listed):
    videos = read_video_list(listed(f"path\tid\tstart\tend\na.mp4\t{2**40}\t\t2.5\nb.mp4\t4\t1\t"))
    assert (videos.labels.tolist(), videos.ranges.tolist()) == ([2**40, 4], [[0, 2.5], [1, 0]])
    with pytest.raises(ArgumentError, match="label is blank"):
        read_video_list(listed("a.mp4\t\t1\t2"))


def test_a_list_of_names(listed):
    table = read_name_list(listed('path,\n"a ""1"", 2.npy",\n,\nb, 3.npy\nc.npy;checked'), None)
    assert list(table.names) == ['a "1", 2.npy', "b, 3.npy", "c.npy"]


@pytest.mark.parametrize("characters_at_once", [1, 1000])
def test_a_line_means_the_same_in_a_block_as_alone(listed, monkeypatch, characters_at_once):
    class OneByOne(LineParser):
        is_plain = False

    def outcome(path, parser):
        try:
            table, labels = read_file_list(path, None, parser)
        except ArgumentError as error:
            return error.reason
        return list(table.names), labels.rows.dtype, labels.rows.tolist()

    monkeypatch.setattr("headrace._formats.tables.file_list._BLOCK", 1)
    monkeypatch.setattr("headrace._storage.text._CHUNK", characters_at_once)
    rng, accepted = random.Random(0), 0
    pieces = ["a", "b.jpg", ".x", *'/7-. ,;\t"é\u3000\xa0']
    numbers = ["1", "-0", "2.50", ".5", "3.", "+4", "1e2", "2147483649", "1e999", "1-", "", "070"]
    for _ in range(4000):
        separator, name = rng.choice(" ,;\t"), "".join(rng.choices(pieces, k=rng.randint(1, 4)))
        cells = [rng.choice([name, name, f'"{name}"']), *rng.choices(numbers, k=rng.randint(1, 2))]
        path = listed(f"first.jpg{separator}0\n{separator.join(cells)}")
        found = outcome(path, LineParser)
        assert found == outcome(path, OneByOne), cells
        accepted += not isinstance(found, str)
    assert accepted > 1000


@pytest.mark.parametrize("separator", " ,;\t")
def test_a_long_list_of_names_and_classes(listed, monkeypatch, separator):
    monkeypatch.setattr("headrace._storage.text._CHUNK", 200)
    names, classes = [f"{i}é/{i}.jpg" for i in range(300)], [i**3 for i in range(300)]
    lines = [f"{name}{separator}{label}" for name, label in zip(names, classes, strict=True)]
    table, labels = read_file_list(listed("\n".join(lines)), None)
    assert (list(table.names), labels.rows.tolist()) == (names, classes)
    lines[200:202] = names[200], f"{lines[201]}{separator}1"
    with pytest.raises(ArgumentError, match="Line 201 "):
        read_file_list(listed("\n".join(lines)), None)


@pytest.mark.parametrize("format", ["parquet", "feather"])
def test_a_table_that_is_given_as_a_list_is_named(tmp_path, format):
    writers = pytest.importorskip(f"pyarrow.{format}")
    write = writers.write_table if format == "parquet" else writers.write_feather
    write(pytest.importorskip("pyarrow").table({"name": ["a.png"]}), path := tmp_path / "list")
    with pytest.raises(ArgumentError, match=r"a Parquet or Arrow file[\s\S]*fn\.readers\.table"):
        run(lambda: fn.readers.file(file_list=path), batch_size=1)
