import pickle

import numpy as np
import pytest
from helpers import apart, assert_same, build, bytes_read, npy, npz, run, samples

from headrace import fn, types
from headrace.errors import ArgumentError, ArgumentTypeError, SampleError


def with_header(text, data=b""):
    return b"\x93NUMPY\1\0" + len(text).to_bytes(2, "little") + text.encode() + data


def with_shape(shape):
    return with_header(f"{{'descr': '<f4', 'fortran_order': False, 'shape': {shape}}}", bytes(8))


@pytest.fixture
def reader(tmp_path):
    def make(files, on_error="raise", **arguments):
        for i, data in enumerate(files):
            (tmp_path / f"{i:03}.npy").write_bytes(data)
        return build(
            lambda: fn.readers.numpy(file_root=tmp_path, **arguments),
            batch_size=len(files),
            on_error=on_error,
        )

    return make


@pytest.mark.parametrize(
    "code", ["?", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8"]
)
def test_types_orders_and_versions(reader, device, code):
    array = np.random.default_rng(0).integers(0, 100, (3, 37, 5)).astype(code)
    files = [
        npy(array.astype(array.dtype.newbyteorder(ends), order), (version, 0))
        for ends in "<>"
        for order in "CF"
        for version in (1, 2, 3)
    ]
    assert_same(samples(reader(files, device=device).run()[0]), [array] * 12)
    assert_same(run(fn.decoders.numpy, files), [array] * 12)


@pytest.mark.parametrize("shapes", [[(), ()], [(0,), (0,)], [(2, 0), (1, 3), (0, 5)]])
def test_scalars_and_empty_arrays(reader, device, shapes):
    arrays = [np.full(shape, 1.5 + i) for i, shape in enumerate(shapes)]
    assert_same(samples(reader(list(map(npy, arrays)), device=device).run()[0]), arrays)


def test_header_of_another_writer():
    header = '{"shape":(2L,),"fortran_order":False,"descr":"<u2"}'
    assert run(fn.decoders.numpy, [with_header(header, b"\1\0\2\0")])[0].tolist() == [1, 2]


@pytest.mark.parametrize("shape", [(900_000,), (3, 300_000), (40, 90, 300), (150, 150, 4, 11)])
def test_regions_of_large_files(tmp_path, device, shape):
    rng = np.random.default_rng(0)
    array = rng.random(shape, np.float32)
    forms = [array, np.asfortranarray(array), array.astype(">f4")]
    for i, form in enumerate(forms):
        np.save(tmp_path / f"{i}.npy", form)
    starts, ends = np.sort(rng.integers(-2, np.add(shape, 3), (2, 24, len(shape))), axis=0)
    is_whole = rng.random(starts.shape) < 0.4
    is_whole[:3] = True
    starts, ends = np.where(is_whole, 0, starts), np.where(is_whole, shape, ends)
    options = {"device": device, "out_of_bounds_policy": "pad", "fill_value": 7}
    pipe = build(
        lambda a, b: fn.readers.numpy(file_root=tmp_path, roi_start=a, roi_end=b, **options),
        starts,
        ends,
    )
    padded = np.pad(array, 2, constant_values=7)
    expected = [padded[tuple(map(slice, a + 2, b + 2))] for a, b in zip(starts, ends, strict=True)]
    assert_same(samples(pipe.run()[0]), expected)


def read_a_region(folder):
    volume = np.lib.format.open_memmap(f"{folder}/a.npy", "w+", "u1", (2000, 100, 5000))
    volume[1000, 50, 9] = 3
    volume.flush()
    region = {"roi_start": [1000, 50, 9], "roi_shape": [10, 10, 100]}
    pipe = build(lambda: fn.readers.numpy(file_root=folder, **region), batch_size=1)
    pipe.run()
    before = bytes_read()
    assert samples(pipe.run()[0])[0][0, 0, :2].tolist() == [3, 0]
    assert bytes_read() - before < 100_000


def test_region_reads_little_of_its_file(tmp_path):
    apart(read_a_region, str(tmp_path))


BROKEN = {
    "pickled Python objects": npy(np.array([{}], object)),
    "a structured array": npy(np.zeros(2, "i4,f4")),
    "strings": npy(["a"]),
    "complex numbers": npy([1j]),
    "dates": npy(np.zeros(1, "M8[s]")),
    "a pickle": pickle.dumps([1]),
    "not an .npy file": b"1,2,3",
    "empty": b"",
    "needs 80 bytes of data, and it has 79": npy(np.zeros(10))[:-1],
    "cut off within its header": npy([1])[:40],
    "needs 4000000000000 bytes": with_shape((10**6, 10**6)),
    "impossible shape": with_shape((0, 2**40, 2**40)),
    "an impossible shape": with_shape((-1,)),
    "gives an impossible": with_shape((10**30,)),
    "more than 64 axes": with_shape((1,) * 65),
    "damaged": with_header("{'descr': '<f4', 'shape': ()}"),
    "header is damaged": npy(range(9))[:8] + b"\x7e" + npy(range(9))[9:-8] + b"\1" * 16,
    "version 4": b"\x93NUMPY\4" + npy([1])[7:],
}


def test_the_reader_refuses_an_npz_file(reader):
    with pytest.raises(SampleError, match=r"an \.npz archive"):
        reader([npz()]).run()


@pytest.mark.parametrize("reason", BROKEN)
def test_broken_file(reader, reason):
    files = [npy([1]), BROKEN[reason], npy([3])]
    with pytest.raises(SampleError, match=rf"001\.npy: .*{reason}"):
        reader(files).run()
    with pytest.raises(SampleError, match=f"Sample 1 .*{reason}"):
        run(fn.decoders.numpy, files)
    assert reader(files, "drop").run()[0].as_array().tolist() == [[1], [3]]


@pytest.mark.parametrize(("other", "kind"), [([1.0], "1-D float64"), ([[1]], "2-D int64")])
def test_mixed_batch_names_two_files(reader, other, kind):
    with pytest.raises(ArgumentError, match=rf"000\.npy is 1-D int64 and .*002\.npy is {kind}"):
        reader([npy([1]), npy([2]), npy(other)]).run()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"roi_shape": [3, 2]}, r"(?s)\[0, 0\] to \[3, 2\] reaches outside.*\[2, 4\].*001\.npy"),
        ({"roi_start": [2, 2], "roi_end": [1, 3]}, "ends before it starts"),
        ({"roi_shape": [-1, 1]}, "at least 0"),
        ({"rel_roi_start": [np.nan, 0]}, "finite"),
        ({"roi_start": [0, 0, 0]}, "3 values for 2 axes"),
        ({"roi_start": [0, 0], "roi_axes": [1, -1]}, "different axes"),
        ({"roi_start": [0], "roi_axes": [2]}, "different axes of a 2-D"),
        ({"roi_end": [1], "rel_roi_shape": [1]}, "cannot be given together"),
        ({"roi_shape": [2**40] * 2, "out_of_bounds_policy": "pad"}, "too large"),
    ],
)
def test_bad_region(reader, arguments, message):
    with pytest.raises(ArgumentError, match=message):
        reader([npy(np.zeros((4, 4))), npy(np.zeros((2, 4)))], **arguments).run()


def test_files_and_file_list(tmp_path):
    for i in range(2):
        np.save(tmp_path / f"a {i}.npy", i)
    (tmp_path / "list.txt").write_text("a 1.npy\r\n\r\na 0.npy\r\n", "utf-16")
    for source in (
        {"file_list": tmp_path / "list.txt"},
        {"file_root": tmp_path, "files": ["a 1.npy", "a 0.npy"]},
    ):
        assert run(lambda source=source: fn.readers.numpy(**source), batch_size=2) == [1, 0]


def test_decoder_converts():
    files = [npy(np.array([[-3, 2.5], [300, 1]], ">f4", order="F")), npy([[True]])]
    decoded = run(lambda x: fn.decoders.numpy(x, dtype=types.UINT8), files)
    assert_same(decoded, [np.uint8([[0, 3], [255, 1]]), np.uint8([[1]])])
    with pytest.raises(ArgumentTypeError, match="2-D float64"):
        run(fn.decoders.numpy, [np.zeros((2, 2))])
