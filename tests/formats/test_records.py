import struct
import time

import numpy as np
import pytest
from archives import RECORDIO_MAGIC, index, reading, take, write_recordio, write_tar, write_tfrecord
from helpers import assert_same, decoder_device, encode, picture, pillow_decode, python, samples
from tfrecord import TFRecordWriter

from headrace import Pipeline, fn, pipeline_def
from headrace.errors import ArgumentError, ArgumentTypeError, HeadraceWarning, SampleError
from headrace.tfrecord import FixedLenFeature, VarLenFeature, float32, int64, string

SKIP = {"on_error": "skip"}
DATA = {"data": FixedLenFeature((), string, "")}


def tfrecord(path, features=DATA, **arguments):
    return reading(fn.readers.tfrecord, 3, path=path, features=features, **arguments)


def mxnet(path, **arguments):
    return reading(fn.readers.mxnet, 3, path=path, **arguments)


class Format:
    """One face for both formats."""

    def __init__(self, name, folder):
        self.path, self.read = folder / f"a.{name}", tfrecord if name == "tfrecord" else mxnet

    def write(self, contents):
        if self.read is mxnet:
            return write_recordio(self.path, [(data, 0) for data in contents])
        return write_tfrecord(self.path, [{"data": data} for data in contents])

    def take(self, **arguments):
        return [row[0] for row in take(self.read(self.path, **arguments))]


@pytest.fixture(params=["tfrecord", "rec"])
def records(request, tmp_path):
    return Format(request.param, tmp_path)


def test_records_of_any_size_with_and_without_an_index(records):
    rng = np.random.default_rng(0)
    contents = [rng.bytes(size) for size in (*range(9), 2040, 3060, 3072, 9999, 300_001, 5 << 20)]
    index_path = index(records.write(contents))
    assert records.take() == records.take(index_path=index_path) == contents


def test_checksums_without_the_processor_s_instruction(tmp_path):
    examples = [{"data": np.random.default_rng(n).bytes(n)} for n in range(3000, 3020)]
    path = write_tfrecord(tmp_path / "a", examples)
    code = f"""
from archives import reading, take
from headrace import fn, tfrecord
features = {{"data": tfrecord.FixedLenFeature((), tfrecord.string, "")}}
print(len(take(reading(fn.readers.tfrecord, path={str(path)!r}, features=features))))
"""
    assert python(code, HEADRACE_SIMD="portable").split() == ["20"]


@pytest.mark.parametrize("has_index", [False, True])
@pytest.mark.parametrize("cut", [1, 50, 125])
def test_a_cut_off_file_is_named(records, has_index, cut):
    path = records.write([bytes([i]) * 100 for i in range(4)])
    given = {"index_path": index(path)} if has_index else {}
    path.write_bytes(path.read_bytes()[:-cut])
    with pytest.raises(SampleError, match=f"{path}: the file is cut off inside the record at"):
        records.take(**given)
    assert records.take(options=SKIP, **given) == [bytes([i]) * 100 for i in range(3)]


@pytest.mark.parametrize("sizes", [(8, 16), (8, 16, 24, 32), (9, 99, 999), (16, 8, 24)])
def test_a_stale_index_is_named_and_never_served_from(records, sizes):
    index_path = index(records.write([b"x" * size for size in (8, 16, 24)]))
    records.write([b"x" * size for size in sizes])
    with pytest.raises(ArgumentError, match=r"a\.idx is stale"):
        records.take(index_path=index_path, options=SKIP)


@pytest.mark.parametrize(
    "text", ["0 1 2\n", "0\n", "0 -5\n", "0 1.5\n", "v1.2 3\n", f"0 {2**63}\n"]
)
def test_an_index_that_is_none(records, tmp_path, text):
    records.write([b"x"])
    (tmp_path / "index").write_text("\n" + text)
    with pytest.raises(ArgumentError, match="Line 2 of the index"):
        records.take(index_path=tmp_path / "index")


def test_a_file_that_changes_under_a_pipeline_is_not_served(records):
    pipe = records.read(records.write([b"a", b"b"]))
    pipe.build()
    time.sleep(0.02)
    records.write([b"b", b"a"])
    with pytest.raises(SampleError, match="has changed since the pipeline was built"):
        pipe.run()


def test_no_damage_gives_wrong_bytes_or_a_crash(records):
    contents = [bytes([i]) * (20 + i) for i in range(3)]
    index_path = index(records.write(contents))
    sound, refused = records.path.read_bytes(), 0
    for position in range(len(sound)):
        damaged = bytearray(sound)
        damaged[position] ^= 1 << position % 8
        records.path.write_bytes(damaged)
        try:
            found = records.take(**({"index_path": index_path} if position % 2 else {}))
        except (SampleError, ArgumentError):
            refused += 1
        else:
            assert len(found) == 3
    # RecordIO has no checksums, so only its framing can be checked.
    assert refused == len(sound) if records.read is tfrecord else refused > 24


def test_images_decode(records, device):
    files = [encode(picture(30 + 90 * i, 240, seed=i)) for i in range(4)]
    path = records.write(files)

    @pipeline_def(batch_size=4)
    def graph():
        if records.read is mxnet:
            jpegs, other = fn.readers.mxnet(path=path)
        else:
            features = {"other": VarLenFeature(int64, 0), **DATA}
            other, jpegs = fn.readers.tfrecord(path=path, features=features).values()
        return fn.decoders.image(jpegs, device=decoder_device(device)), other

    pipe = graph()
    if records.read is tfrecord:
        with pytest.warns(HeadraceWarning, match="has the feature 'other'"):
            pipe.build()
    images = pipe.run()[0]
    assert_same(samples(images), [pillow_decode(data) for data in files])
    assert images[0].source_info() == f"{path} at index 0"


FEATURES = {
    "name": FixedLenFeature([], string, "nameless"),
    "label": FixedLenFeature([], int64, -1),
    "pair": FixedLenFeature([1, 2], float32, [0.5, 2]),
    "ids": VarLenFeature(int64, 0),
    "boxes": VarLenFeature([2], float32, 0.0),
}
FULL = {
    "name": b"cat",
    "label": [-(2**63)],
    "pair": [1.0, 2.0],
    "ids": [1, 2**40, -3],
    "boxes": [0.5, 1.5, 2.5, 3.5],
    "other": b"unwanted",
}


def test_features_and_their_defaults(tmp_path):
    path = write_tfrecord(tmp_path / "a", [FULL, {}, {"name": b"", "label": [], "ids": []}])
    assert take(tfrecord(path, FEATURES)) == [
        (b"cat", -(2**63), [[1, 2]], [1, 2**40, -3], [[0.5, 1.5], [2.5, 3.5]]),
        (b"nameless", -1, [[0.5, 2]], [], []),
        (b"", -1, [[0.5, 2]], [], []),
    ]
    assert tfrecord(path, FEATURES).run()[4].shape() == [(2, 2), (0, 2), (0, 2)]
    restored = Pipeline.deserialize(tfrecord(path, FEATURES).serialize())
    assert take(restored) == take(tfrecord(path, FEATURES))


@pytest.mark.parametrize(
    ("features", "complaint"),
    [
        ({"ids": FixedLenFeature([2], int64, 0)}, r"'ids' has 3 values, which do not make \(2,\)"),
        ({"ids": VarLenFeature([2], int64, 0)}, r"do not make \(-1, 2\)"),
        ({"ids": VarLenFeature(float32, 0.0)}, "'ids' is int64, not float32"),
        ({"label": FixedLenFeature([], int64, None)}, "it has no feature 'label'"),
    ],
)
def test_features_that_do_not_fit(tmp_path, features, complaint):
    with pytest.raises(SampleError, match=rf"a \(the record at byte \d+\): .*{complaint}"):
        tfrecord(write_tfrecord(tmp_path / "a", [FULL, {}]), features).run()


@pytest.mark.parametrize("name", ["image/lable", "image/labels", "Image_Label", "image/labl"])
def test_a_default_does_not_hide_a_misspelt_name(tmp_path, name):
    path = write_tfrecord(tmp_path / "a", [{"image/label": [1]}])
    with pytest.raises(ArgumentError, match="Did you mean `image/label`"):
        tfrecord(path, {name: FixedLenFeature([], int64, 0)}).build()


def test_a_feature_may_be_rare_or_absent(tmp_path):
    examples = [{"label": [1], "x1": [5]} | ({"labels": [7]} if i == 1 else {}) for i in range(99)]
    path = write_tfrecord(tmp_path / "a", examples)
    assert take(tfrecord(path, {"labels": FixedLenFeature([], int64, 0)}), 2) == [(0,), (7,)]
    with pytest.warns(HeadraceWarning, match="has the feature 'x2'"):
        assert take(tfrecord(path, {"x2": FixedLenFeature([], int64, -1)}), 1) == [(-1,)]


def test_no_string_is_lost(tmp_path):
    path = write_tfrecord(tmp_path / "a", [{"data": b"alone"}, {"data": [b"one", b"two"]}])
    with pytest.raises(SampleError, match=r"(?s)'data' has several strings.*in `features`"):
        tfrecord(path).run()
    assert take(tfrecord(path, options={"on_error": "drop"}), 2) == [(b"alone",)] * 2


def test_a_sequence_example(tmp_path):
    writer = TFRecordWriter(str(path := tmp_path / "a"))
    lists = {
        "steps": ([[1], [2, 300]], "int"),
        "boxes": ([[0.5, 1.0], [], [2.0, 3.0]], "float"),
        "frames": ([[b"abc"], [b"def"]], "byte"),
    }
    writer.write({"label": (3, "int")}, lists)
    writer.write({"label": (4, "int")}, {"steps": ([[5, 6, 7]], "int")})
    writer.close()
    features = {
        "label": FixedLenFeature([], int64, 0),
        "steps": VarLenFeature(int64),
        "boxes": VarLenFeature([2], float32),
        "frames": VarLenFeature([3], string),
    }
    assert take(tfrecord(path, features)) == [
        (3, [1, 2, 300], [[0.5, 1], [2, 3]], b"abcdef"),
        (4, [5, 6, 7], [], b""),
    ]
    assert tfrecord(path, features).run()[3].at(0).shape == (2, 3)
    assert take(tfrecord(path, {"steps": FixedLenFeature([3], int64)}), 1) == [([1, 2, 300],)]
    for name, feature, reason in (
        ("steps", VarLenFeature([3], int64), "no whole number of rows of 3"),
        ("frames", VarLenFeature([2], string), "no whole number of rows of 2"),
        ("frames", FixedLenFeature([], string, ""), "several strings"),
        ("boxes", VarLenFeature(int64), "is float32, not int64"),
    ):
        with pytest.raises(SampleError, match=reason):
            tfrecord(path, {name: feature}).run()


@pytest.mark.parametrize(
    ("describe", "complaint"),
    [
        (lambda: FixedLenFeature([2], string, ""), "several strings"),
        (lambda: VarLenFeature(string, ""), "several strings"),
        (lambda: FixedLenFeature([-1], int64, 0), "at least 1"),
        (lambda: FixedLenFeature([3], int64, [1, 2]), "does not fit"),
        (lambda: FixedLenFeature([], int64, 0.5), "a whole number"),
        (lambda: FixedLenFeature([], 7, 0), "tfrecord.string, int64 or float32"),
        (lambda: VarLenFeature(), "partial_shape"),
        (lambda: fn.readers.tfrecord(path="a", features={"a": int64}), "FixedLenFeature"),
    ],
)
def test_descriptions_that_cannot_be(describe, complaint):
    with pytest.raises((ArgumentError, ArgumentTypeError), match=complaint):
        describe()


def test_a_failed_checksum_is_a_bad_sample(tmp_path):
    path = write_tfrecord(tmp_path / "a", [{"data": data} for data in (b"one", b"two", b"six")])
    path.write_bytes(path.read_bytes().replace(b"two", b"twp"))
    with pytest.raises(SampleError, match=r"record at byte 35\): .* does not match its checksum"):
        tfrecord(path).run()
    assert take(tfrecord(path, options={"on_error": "drop"}), 2) == [(b"one",), (b"six",)]


@pytest.mark.gpu
def test_checksums_of_what_is_read_for_the_gpu(tmp_path):
    rng = np.random.default_rng(0)
    contents = [rng.bytes(size) for size in (*range(6100, 6400), 300_001)]
    path = write_tfrecord(tmp_path / "a", [{"data": data} for data in contents])
    archive = bytearray(path.read_bytes())
    for number, data in enumerate(contents[1::2]):
        archive[archive.index(data) + (number * 41 - 1) % len(data)] ^= 1
    path.write_bytes(archive)

    @pipeline_def(batch_size=len(contents), on_error="drop", max_error_rate=1)
    def graph():
        return fn.readers.tfrecord(path=path, features=DATA)["data"].gpu()

    assert [bytes(data) for data in samples(graph().run()[0])] == contents[::2]


def test_writers_that_leave_out_checksums_and_packing(tmp_path):
    def field(number, data):
        return bytes([number << 3 | 2, len(data)]) + data

    ints = field(1, field(2, field(3, b"\x08\x05\x08\x96\x01")) + field(1, b"i"))
    floats = field(1, field(1, b"f") + field(2, field(2, b"\x0d" + struct.pack("<f", 1.5))))
    example = field(1, ints + floats) + field(2, b"feature lists")
    (tmp_path / "a").write_bytes(struct.pack("<QI", len(example), 0) + example + bytes(4))
    features = {"i": VarLenFeature(int64, 0), "f": VarLenFeature(float32, 0)}
    assert take(tfrecord(tmp_path / "a", features)) == [([5, 150], [1.5])]


@pytest.mark.parametrize("size", [40, 41])
def test_zeros_over_the_checksums_do_not_switch_them_off(tmp_path, size):
    sound = write_tfrecord(tmp_path / "a", [{"data": b"x" * size}]).read_bytes()
    without_length_checksum = sound[:8] + bytes(4) + sound[12:].replace(b"xxxx", b"xyxx")
    for damaged in (without_length_checksum, sound[:8].ljust(len(sound), b"\0")):
        (tmp_path / "a").write_bytes(damaged)
        with pytest.raises(SampleError, match=r"its checksum|not a tf\.train\.Example"):
            tfrecord(tmp_path / "a").run()


def test_a_wildcard_leaves_out_index_files(records):
    index(records.write([b"a", b"b"]))
    pattern = records.path.with_name("a*")
    for arguments in ({}, {"index_path": f"{pattern}.idx"}):
        assert [row[0] for row in take(records.read(pattern, **arguments))] == [b"a", b"b"]


def test_the_wrong_reader_is_a_mistake_and_no_damage(records, tmp_path):
    path = records.write([b"a", b"b"])
    right, wrong = ("mxnet", tfrecord) if records.read is mxnet else ("tfrecord", mxnet)
    for pipe, advice in [
        (wrong(path, options=SKIP), right),
        (reading(fn.readers.webdataset, options=SKIP, paths=path, ext="jpg"), right),
        (records.read(write_tar(tmp_path / "t", [("a.jpg", b"a")]), options=SKIP), "webdataset"),
    ]:
        with pytest.raises(ArgumentError, match=f"Read it with fn.readers.{advice}"):
            pipe.build()


def test_an_index_may_select_records(tmp_path):
    path = write_tfrecord(tmp_path / "a.tfrecord", [{"data": b"%d" % i} for i in range(5)])
    lines = index(path).read_text().splitlines()
    (tmp_path / "some").write_text(f"{lines[3]}\n{lines[1]}")
    assert take(tfrecord(path, index_path=tmp_path / "some")) == [(b"3",), (b"1",)]


def test_recordio_labels_split_records_and_a_shared_index(tmp_path):
    split = b"abcd" + RECORDIO_MAGIC * 2 + b"efgh" + RECORDIO_MAGIC
    content = [(b"hello", 3), (split, [1, 2.5]), (RECORDIO_MAGIC, 4)]
    paths = [write_recordio(tmp_path / f"{i}.rec", content[i:]) for i in range(2)]
    rows = [(b"hello", [3]), *[(split, [1, 2.5]), (RECORDIO_MAGIC, [4])] * 2]
    assert take(mxnet(paths)) == take(mxnet(paths, index_path=list(map(index, paths)))) == rows
    first, second = (np.loadtxt(path.with_suffix(".idx"), int) for path in paths)
    second[:, 1] += paths[0].stat().st_size
    np.savetxt(tmp_path / "all.idx", [*second, *first], "%d", "\t")
    assert take(mxnet(paths, index_path=tmp_path / "all.idx")) == rows
