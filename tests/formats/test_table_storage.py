"""How a table's large columns are reached: in place, or by row groups through a window."""

import dataclasses
import functools
import os
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from archives import take
from helpers import samples
from mutations import MUTANTS, mutate_fields, mutate_somewhere, survivors
from table_files import (
    DROP,
    SKIP,
    blob,
    column_of,
    media,
    numbered,
    rows_of,
    table_pipe,
    write_arrow,
    write_parquet,
)
from web_server import serving

from headrace import _native
from headrace._device.workspace import Workspace
from headrace._formats.archives import indexing
from headrace._formats.tables import batches
from headrace._formats.tables.arrow import stores
from headrace._formats.tables.arrow.table import Table
from headrace._formats.tables.cells import Cells, Request
from headrace._formats.tables.narrow_cells import NarrowCells
from headrace._storage import access
from headrace.errors import ArgumentError, SampleError

write_snappy = functools.partial(write_parquet, compression="snappy")
write_feather = functools.partial(write_arrow, new=pa.ipc.new_file)
WRITERS = write_parquet, write_snappy, write_arrow, write_feather
ONE_AT_A_TIME = {"num_threads": 1, "prefetch_queue_depth": 1}


def store_of(path, name):
    table = Table([str(path)], Request([name]), None)
    return type(stores.open_store(table, table.columns[0]))


@pytest.fixture
def loads(monkeypatch):
    """The row groups that are inflated."""
    groups, load = [], Table.load

    def noting(self, column, part, group=None, memory=None):
        groups.extend([group] * (group is not None))
        return load(self, column, part, group, memory)

    monkeypatch.setattr(Table, "load", noting)
    return groups


@pytest.mark.parametrize("version", ["1.0", "2.0"])
@pytest.mark.parametrize(
    "options",
    [
        {"use_dictionary": False},
        {"use_dictionary": False, "data_page_size": 2000, "write_batch_size": 3},
        {"use_dictionary": False, "use_content_defined_chunking": True, "write_page_index": True},
        {"use_dictionary": True, "write_page_checksum": True},
        {"use_dictionary": True, "version": "1.0"},
        {"dictionary_pagesize_limit": 3000, "write_batch_size": 4},  # and then plain pages
    ],
)
def test_plain_parquet_is_read_in_place(tmp_path, loads, version, options):
    rng = random.Random(0)
    values = [rng.choice([None, b"", blob(rng.randrange(99), 3000)]) for _ in range(200)]
    values[50:100] = [None] * 50
    schema = pa.schema([("x", "binary"), ("image", media([]).type), pa.field("y", "binary", False)])
    filled = [value or b"" for value in values]
    table = pa.table([values, media(values), filled], schema=schema)
    path = write_parquet(tmp_path / "a", table, 50, data_page_version=version, **options)
    rows = rows_of(path, schema.names, batch_size=64, defaults={"x": "null", "image": "null"})
    assert rows == [(b"null" if v is None else v,) * 2 + (v or b"",) for v in values]
    assert {store_of(path, name) for name in schema.names} == {stores.InPlace}
    assert not loads


def test_each_column_gets_its_way(tmp_path):
    table = numbered(range(9)).append_column("vector", [[[0.5] * 99] * 9])
    delta = {"use_dictionary": False, "column_encoding": {"image.bytes": "DELTA_BYTE_ARRAY"}}
    for write, options, image, vector in (
        (write_parquet, {"use_dictionary": False}, stores.InPlace, stores.Windowed),
        (write_parquet, delta, stores.Windowed, stores.Windowed),
        (write_snappy, {"use_dictionary": False}, stores.Windowed, stores.Windowed),
        (write_arrow, {}, stores.InPlace, stores.InPlace),
        (write_arrow, {"new": pa.ipc.new_file}, stores.InPlace, stores.InPlace),
        (write_arrow, {"compression": "lz4"}, stores.Windowed, stores.Windowed),
    ):
        path = write(tmp_path / "a", table, **options)
        found = [store_of(path, name) for name in ("image", "vector", "label", "image.path")]
        assert found == [image, vector, stores.Held, stores.Held]


@pytest.mark.parametrize("write", WRITERS)
def test_only_the_chosen_columns_are_read(tmp_path, monkeypatch, write):
    rng, sizes, read_range = random.Random(0), [], access.read_range
    images = media([rng.randbytes(100_000) for _ in range(20)], list(map(str, range(20))))
    path = write(tmp_path / "a", pa.table({"image": images, "image_width": range(20)}))
    monkeypatch.setattr(access, "read_range", lambda *a: sizes.append(a[3]) or read_range(*a))
    unpack = _native.unpack_parquet
    monkeypatch.setattr(_native, "unpack_parquet", lambda *a: sizes.append(len(a[0])) or unpack(*a))
    assert column_of(path, "image.path", where=[("image_width", ">", 17)]) == [b"18", b"19"]
    assert sum(sizes) < 200_000


def test_a_column_is_indexed_once(tmp_path, monkeypatch):
    monkeypatch.setattr(indexing, "_TICK_NANOSECONDS", -1)
    monkeypatch.setattr(indexing, "_COARSE_TICK_NANOSECONDS", -1)
    scans, scan = [], _native.scan_parquet
    monkeypatch.setattr(_native, "scan_parquet", lambda *a: scans.append(a) or scan(*a))
    for numbers in range(9), range(3, 9):
        path = write_parquet(tmp_path / "a", numbered(numbers))
        assert column_of(path, "image") == column_of(path, "image") == list(map(blob, numbers))
    assert len(scans) == 2


def test_row_groups_are_inflated_once_if_they_fit(tmp_path, loads):
    path = write_snappy(tmp_path / "a", numbered(range(40)), 10)
    rows = rows_of(path, ["image", "label"], 120, random_shuffle=True)
    assert all(image == blob(label) for image, label in rows)
    assert sorted(loads) == [0, 1, 2, 3]


def test_a_batch_inflates_its_row_groups_side_by_side(tmp_path, monkeypatch):
    meeting, load = threading.Barrier(2, timeout=60), Table.load

    def load_in_pairs(self, column, part, group=None, memory=None):
        if group is not None:
            meeting.wait()
        return load(self, column, part, group, memory)

    monkeypatch.setattr(Table, "load", load_in_pairs)
    path = write_snappy(tmp_path / "a", numbered(range(8)), 4)
    options = {"num_threads": 2, "prefetch_queue_depth": 1}
    assert column_of(path, "image", batch_size=8, options=options) == list(map(blob, range(8)))


@pytest.mark.parametrize("outgrows_window", [False, True])
def test_rows_of_loaded_groups_take_one_look_up(tmp_path, monkeypatch, outgrows_window):
    files = [blob(i, 10_000) for i in range(40)]
    table = Table(
        [str(write_snappy(tmp_path / "a", pa.table({"x": files}), 5))], Request(["x"]), None
    )
    store, workspace = stores.open_store(table, table.columns[0]), Workspace.standalone(None)
    if outgrows_window:  # as coded values can
        monkeypatch.setattr(stores, "WINDOW_BYTES", 100_000)
    orders = [1, 0], [7, 2, 39], [39, 3], range(40), [31, 4, 17]
    found = [store.cells(workspace, np.array(rows), None) for rows in orders]
    if outgrows_window:
        assert store._all is None
    else:
        monkeypatch.setattr(stores.Windowed, "_group", None)
        found[-1] = store.cells(workspace, np.array(orders[-1]), None)
    del store
    for rows, cells in zip(orders, found, strict=True):
        assert [batches.bytes_in(cells, i) for i in range(len(cells))] == [files[r] for r in rows]


def test_groups_that_have_outgrown_the_window_are_inflated_once_a_batch(
    tmp_path, monkeypatch, loads
):
    files = [blob(i, 10_000) for i in range(40)]
    path = write_snappy(tmp_path / "a", pa.table({"x": files}), 5)
    table, rows = Table([str(path)], Request(["x"]), None), np.arange(0, 40, 5)
    store = stores.open_store(table, table.columns[0])
    monkeypatch.setattr(stores, "WINDOW_BYTES", 100_000)
    with ThreadPoolExecutor(2) as threads:
        workspace = dataclasses.replace(Workspace.standalone(None), python_threads=threads)
        store.cells(workspace, rows, None)
        loads.clear()
        cells = store.cells(workspace, rows, None)
    assert len(loads) == len(set(loads)) > 0
    assert [batches.bytes_in(cells, i) for i in range(8)] == files[::5]
    assert cells.nbytes < 100_000


def test_narrow_cells_keep_every_number():
    parts = [
        Cells(np.array(addresses, np.int64), np.array(sizes, np.int64)[:, None], np.uint8(sizes))
        for addresses, sizes in (([2**46 + 127, 2**46], [127, 0]), ([], []), ([5, 133], [128, 1]))
    ]
    far = Cells(np.array([-3, 2**47]), np.array([[2**31], [0]]), np.uint8([0, 2]))
    for own, row_bytes in (parts[:2], 2), (parts, 4), ([*parts, far], 16):
        narrow, whole = NarrowCells.joined(list(map(NarrowCells.of, own))), Cells.joined(own)
        assert narrow.offsets.itemsize + narrow.shapes.itemsize == row_bytes
        rows = np.arange(len(whole))[::-1]
        pairs = [(narrow.of_part(number), part) for number, part in enumerate(own)]
        for found, expected in (narrow.take(rows), whole.take(rows)), *pairs:
            for name in "addresses", "shapes", "states":
                np.testing.assert_array_equal(
                    getattr(found, name), getattr(expected, name), strict=True
                )


def test_the_window_is_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(stores, "WINDOW_BYTES", 100_000)
    files = [blob(i, 10_000) for i in range(100)]
    path = write_snappy(tmp_path / "a", pa.table({"x": files}), 5)
    table = Table([str(path)], Request(["x"]), None)
    store = stores.open_store(table, table.columns[0])
    assert not store.fits_window
    rows = np.random.default_rng(0).permutation(100)[:50]
    cells = store.cells(Workspace.standalone(None), rows, None)
    assert [batches.bytes_in(cells, i) for i in range(50)] == [files[row] for row in rows]
    assert store._held_bytes + cells.nbytes - cells.sizes(1).sum() < 300_000


@pytest.mark.parametrize("write", WRITERS)
def test_a_file_that_changes_in_mid_run(tmp_path, monkeypatch, write):
    monkeypatch.setattr(stores, "WINDOW_BYTES", 0)
    path = write(tmp_path / "a", numbered(range(400)), 4)
    pipe = table_pipe(path, ["image", "label"], options=ONE_AT_A_TIME)
    take(pipe, 4)
    os.utime(path, (1, 1))
    assert take(pipe, 100) == [(blob(i), i) for i in range(4, 104)]
    write(path, numbered(range(400)[::-1]), 4)
    rows = (row for _ in range(200) for row in take(pipe, 4))
    with pytest.raises(SampleError, match=r"changed (since the pipeline|while)"):
        assert all(image == blob(label) for image, label in rows)


@pytest.mark.parametrize("write", WRITERS)
@pytest.mark.parametrize("keep", [0, 3, 4000, -9])
def test_a_cut_off_file(tmp_path, write, keep):
    write(tmp_path / "0.parquet", numbered(range(3)))
    path = write(tmp_path / "1.parquet", numbered(range(3, 20)))
    path.write_bytes(path.read_bytes()[: keep if keep < 0 else min(keep, path.stat().st_size // 2)])
    with pytest.raises(SampleError, match=r"1\.parquet: "):
        column_of(tmp_path, "label")
    assert column_of(tmp_path, "label", options=SKIP) == [0, 1, 2]


def test_a_footer_that_would_end_the_process_inside_pyarrow(tmp_path):
    path = write_parquet(tmp_path / "a", numbered(range(3)), store_schema=False)
    # The count of the rows at each definition level, as a list of 3 and as a list of 2.
    data, sound, short = path.read_bytes(), b"\x36\0\0\6", b"\x26\0\x86\0"
    assert sound in data
    path.write_bytes(data.replace(sound, short))
    assert column_of(path, "image") == list(map(blob, range(3)))


def test_an_arrow_file_is_read_by_its_footer(tmp_path):
    """Polars writes no stream in front of it, and arrow-rs pads the first mark."""
    names = pa.array("ba" * 10).dictionary_encode()
    path = write_feather(tmp_path / "a", numbered(range(20)).append_column("name", names))
    data = bytearray(path.read_bytes())
    data[8:40] = bytes(32)
    path.write_bytes(data)
    rows = rows_of(path, ["image", "label", "name"], classes="name")
    assert rows == [(blob(i), i, 1 - i % 2) for i in range(20)]


def test_a_damaged_row_group_costs_only_its_rows(tmp_path):
    path = write_snappy(tmp_path / "a", numbered(range(12)), 4, use_dictionary=False)
    start = pq.read_metadata(path).row_group(1).column(0).data_page_offset
    with open(path, "r+b") as file:
        file.seek(start)
        file.write(b"\xff" * 20)
    with pytest.raises(SampleError, match=r"\(row 4\): the file is damaged"):
        column_of(path, "image")
    images = samples(table_pipe(path, "image", 12, DROP).run()[0])
    assert [image.tobytes() for image in images] == [blob(i) for i in range(12) if i // 4 != 1]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.parquet", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("a.csv.gz", b"\x1f\x8b", "Unpack it"),
        ("a.parquet", b"PARE", "encrypted"),
        ("a.feather", b"FEA1", "version 1"),
    ],
)
def test_a_file_of_another_kind(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ArgumentError, match=message):
        column_of(tmp_path / name, "x")


@pytest.mark.parametrize("write", WRITERS)
def test_a_web_server(tmp_path, write):
    (tmp_path / "a b").write_bytes(b"file")
    write(tmp_path / "t.parquet", numbered(range(20)).append_column("path", [["a b"] * 20]))
    with serving(tmp_path) as server:
        rows = rows_of(f"http://{server}/t.parquet", ["image", "label", "path"], files="path")
        signed = table_pipe(f"http://{server}/t.parquet?sig=S3CRET", "label")
        assert signed.run()[0][1].source_info() == f"http://{server}/t.parquet:1"
        assert "S3CRET" not in str(signed.checkpoint())
    assert rows == [(blob(i), i, b"file") for i in range(20)]


@pytest.mark.filterwarnings("ignore::headrace.errors.HeadraceWarning")
@pytest.mark.parametrize(
    "write",
    [
        functools.partial(write_parquet, write_statistics=False, store_schema=False),
        functools.partial(write_parquet, use_dictionary=False, data_page_version="2.0"),
        write_arrow,
        write_feather,
    ],
)
def test_mutations(tmp_path, monkeypatch, write):
    monkeypatch.setattr(stores, "SMALL_ROW_BYTES", 0)
    rng, path = random.Random(0), tmp_path / "a.parquet"
    values = [b"first", None, b"", b"first", b"last"] * 3
    table = pa.table({"image": media(values), "list": [[[i, 1]] * (i % 3) for i in range(15)]})
    seed = write(path, table).read_bytes()

    def attempt(mutant):
        path.write_bytes(mutant)
        pipe = table_pipe(path, ["image", "list"], 15, ONE_AT_A_TIME, defaults={"image": ""})
        try:
            return take(pipe, 15)
        finally:
            pipe.close()

    mutate = mutate_fields, mutate_somewhere, mutate_somewhere
    mutants = (mutate[i % 3](seed, rng) for i in range(MUTANTS // 3))
    for mutant, rows in survivors(mutants, attempt):
        assert all(image in mutant for image, _ in rows)
