"""What is said of a file that is taken for an archive."""

import bz2
import gzip
import io
import lzma
import re
import sqlite3
import sys

import pytest
from archives import pairs, reading, take, write_tar, write_tfrecord
from click.testing import CliRunner
from helpers import encode, npy, npz, picture, shell

from headrace import fn, tfrecord
from headrace._cli import main
from headrace._formats.archives.other_formats import OtherFormatError
from headrace._formats.archives.recognition import walk_any
from headrace.errors import ArgumentError, SampleError

SKIP = {"on_error": "skip"}
DATA = {"data": tfrecord.FixedLenFeature((), tfrecord.string, "")}


def tar(path, **arguments):
    return reading(fn.readers.webdataset, paths=path, ext="jpg", **arguments)


OPENERS = (
    lambda path: tar(path, options=SKIP).build(),
    lambda path: reading(fn.readers.tfrecord, 1, SKIP, path=path, features=DATA).build(),
    lambda path: reading(fn.readers.mxnet, 1, SKIP, path=path).build(),
    lambda path: walk_any(str(path)),
)


def table(write):
    def written():
        pyarrow = pytest.importorskip("pyarrow")
        write(
            pytest.importorskip("pyarrow.parquet"),
            pyarrow,
            pyarrow.table({"x": [1]}),
            file := io.BytesIO(),
        )
        return file.getvalue()

    return written


def arrow(kind):
    def write(_, pyarrow, table, file):
        with getattr(pyarrow.ipc, kind)(file, table.schema) as writer:
            writer.write(table)

    return table(write)


def database():
    connection = sqlite3.connect(":memory:")
    connection.execute("create table t (x)")
    data = connection.serialize()
    connection.close()
    return data


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (table(lambda parquet, _, *a: parquet.write_table(*a)), "a Parquet file.*readers.table"),
        (arrow("new_file"), "an Arrow file.*readers.table"),
        (arrow("new_stream"), "an Arrow file.*readers.table"),
        (database, "an SQLite database.*external_source"),
        (lambda: b"\x89HDF\r\n\x1a\n" + bytes(999), "an HDF5 file.*h5py"),
        (lambda: bytes(10) + b"\x08" + bytes(5) + b"\xde\xc0\xef\xbe" + bytes(999), "LMDB data"),
        (npz, r"\.npz file.*decoders\.numpy"),
        (lambda: npy([1]), r"fn\.readers\.numpy"),
        (lambda: encode(picture(8, 8)), r"an image.*fn\.readers\.file"),
        (lambda: b"v1.2 1\njpg 512 9 0.jpg\n", "an index file"),
        (lambda: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
def test_a_sound_file_is_named_for_what_it_is(tmp_path, content, message):
    (path := tmp_path / "a").write_bytes(content())
    for open_it in OPENERS:
        with pytest.raises(ArgumentError, match=f"(?s){message}") as caught:
            open_it(path)
        assert isinstance(caught.value, OtherFormatError) != ("lfs" in message)


def test_a_failed_download_is_damage(tmp_path):
    write_tar(tmp_path / "0.tar", pairs([0]))
    (tmp_path / "1.tar").write_text("<!DOCTYPE html><title>Not found</title>")
    with pytest.raises(SampleError, match="it is a web page"):
        tar(tmp_path / "*.tar").build()
    assert take(tar(tmp_path / "*.tar", options=SKIP)) == [(b"picture 0",)]


def test_the_commands_go_by_the_content(tmp_path):
    path = write_tfrecord(tmp_path / "a.tar", [{"data": b"x"}] * 2)
    container, archive = walk_any(str(path))
    assert (container.name, len(archive.listing)) == ("tfrecord", 2)


def advised_command(pipe):
    with pytest.raises(ArgumentError) as error:
        pipe.build()
    return re.search("`(.*)`", error.value.advice)[1]


NAME = "-it's $(touch oops) a.1"


@pytest.mark.parametrize(
    ("module", "ending"), [(gzip, ".tgz"), (gzip, ".tar.gz"), (bz2, ".tar.bz2"), (lzma, ".tar.xz")]
)
def test_the_command_that_unpacks_works_and_replaces_nothing(tmp_path, module, ending):
    data = (taken := write_tar(tmp_path / f"{NAME}.tar", pairs(range(99)))).read_bytes()
    (path := tmp_path / f"{NAME}{ending}").write_bytes(module.compress(data))
    taken.write_text("precious")
    command = advised_command(tar(path, options=SKIP, streaming=False))
    shell("sh", "-c", command, cwd=tmp_path)
    plain = tmp_path / f"plain-{NAME}.tar"
    assert (plain.read_bytes(), taken.read_text()) == (data, "precious")
    plain.write_text("precious")
    shell("sh", "-c", f"! {command}", cwd=tmp_path)
    assert plain.read_text() == "precious"
    assert len(list(tmp_path.iterdir())) == 3


@pytest.mark.parametrize("name", ["a\n", "a&token=1"])
def test_no_command_has_a_name_that_is_shown_changed(tmp_path, name):
    (path := tmp_path / f"{name}.tar.gz").write_bytes(gzip.compress(b"data"))
    with pytest.raises(ArgumentError, match=r"Unpack it with gzip\. "):
        tar(path, streaming=False).build()
    path = write_tar(tmp_path / f"{name}.tar", pairs([0]))
    (index := tmp_path / "a.idx").write_text("v1.2 1\njpg 1024 1 x.jpg\n")
    assert advised_command(tar(path, index_paths=index)).startswith("headrace index ARCHIVE ")


def test_the_command_for_a_packed_folder(tmp_path):
    (path := tmp_path / "my data.rar").write_bytes(b"Rar!\x1a\x07" + bytes(40))
    assert advised_command(tar(path)) == f"unrar x -o- '{path}' '{tmp_path}/my data'/"


def test_the_command_for_a_stale_index(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = write_tar(tmp_path / f"{NAME}.tar", pairs([0]))
    CliRunner().invoke(main, ["index", str(path)])
    write_tar(path, pairs([0, 1]))
    command = advised_command(tar(path, index_paths=path.with_suffix(".idx")))
    shell(
        "sh",
        "-c",
        f"headrace() {{ '{sys.executable}' -m headrace \"$@\"; }}; {command}",
        cwd=tmp_path,
    )
    assert len(take(tar(path, index_paths=f"new/{NAME}.idx"))) == 2
