import os
import tarfile
import time

import numpy as np
import pytest
from archives import index, pairs, reading, take, write_tar
from helpers import (
    assert_same,
    decoder_device,
    encode,
    picture,
    pillow_decode,
    python,
    samples,
    shell,
)

from headrace import _native, fn, pipeline_def, types
from headrace.errors import ArgumentError, HeadraceWarning, SampleError

SKIP = {"on_error": "skip"}


def wds(paths, ext=("jpg", "json"), batch_size=3, **arguments):
    return reading(fn.readers.webdataset, batch_size, paths=paths, ext=ext, **arguments)


def expected(keys):
    return [(f"picture {key}".encode(), f"label {key}".encode()) for key in keys]


@pytest.fixture(params=["walked", "indexed"])
def indexed(request):
    return lambda path: {"index_paths": index(path)} if request.param == "indexed" else {}


@pytest.mark.parametrize("ext", ["jpg", ["jpg", "json"]])
def test_every_pair_of_a_packed_folder_arrives(tmp_path, indexed, ext):
    (tmp_path / "part").mkdir()
    for name, data in pairs(range(20)):
        (tmp_path / "part" / name).write_bytes(data)
    shell("tar", "cf", "part.tar", "part/", cwd=tmp_path)
    path = tmp_path / "part.tar"
    rows = take(wds(path, ext, missing_component_behavior="error", **indexed(path)))
    assert sorted(rows) == sorted(row[: len(np.atleast_1d(ext))] for row in expected(range(20)))


@pytest.mark.parametrize("format", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_names_as_they_come(tmp_path, indexed, format):
    keys = [
        "./a",
        "v1.2/a",
        "v1.3/a",
        "d" * 90 + "/" + "e" * 80,
        "日本/猫",
        "my 1 2 cat",
        "caf\udce9",
    ]
    keys += ["f" * 300] * (format != tarfile.USTAR_FORMAT)
    members = [
        ("v1.2", tarfile.DIRTYPE, ""),
        ("v1.2/._a.jpg", b"resource fork"),
        (".DS_Store", b"?"),
        ("LICENSE", b"!"),
        ("pipe.jpg", tarfile.FIFOTYPE, ""),
        *((f"{key}.jpg", b"picture %d" % i) for i, key in enumerate(keys)),
        *((f"{key.removeprefix('./')}.json", b"label %d" % i) for i, key in enumerate(keys)),
    ]
    path = write_tar(tmp_path / "a.tar", members, format)
    pipe = wds(path, missing_component_behavior="error", **indexed(path))
    assert take(pipe) == expected(range(len(keys)))


@pytest.mark.parametrize("format", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_links_give_what_they_lead_to(tmp_path, indexed, format):
    blob = "blobs/" + "b" * 120
    members = [
        ("x/0.jpg", tarfile.SYMTYPE, f"../{blob}"),
        (blob, b"blob"),
        ("./x/1.jpg", b"file"),
        ("x/2.jpg", tarfile.LNKTYPE, "./x/1.jpg"),
        ("x/3.jpg", tarfile.SYMTYPE, "2.jpg"),
    ]
    path = write_tar(tmp_path / "a.tar", members, format)
    assert take(wds(path, "jpg", **indexed(path))) == [(b"blob",), *[(b"file",)] * 3]


@pytest.mark.parametrize("target", ["/etc/hostname", "0.jpg", "nothing"])
def test_a_link_never_leads_out_of_the_archive(tmp_path, target):
    path = write_tar(tmp_path / "a.tar", [("0.jpg", tarfile.SYMTYPE, target), ("1.jpg", b"good")])
    with pytest.raises(SampleError, match=r"(?s)a\.tar \(0\.jpg\): it is a link.*--dereference"):
        wds(path, "jpg").build()
    assert take(wds(path, "jpg", options=SKIP)) == [(b"good",)] * 2


@pytest.mark.parametrize("format", ["gnu", "pax"])
def test_a_sparse_file_is_not_served_without_its_holes(tmp_path, format):
    with open(tmp_path / "0.jpg", "wb") as file:
        for i in range(40):
            file.seek(i << 16)
            file.write(b"data")
    (tmp_path / "1.jpg").write_bytes(b"good")
    shell("tar", "cSf", "a.tar", f"--format={format}", "0.jpg", "1.jpg", cwd=tmp_path)
    with tarfile.open(tmp_path / "a.tar") as archive:
        if not archive.next().issparse():
            pytest.skip("this file system keeps no holes")
    pipe = wds(tmp_path / "a.tar", "jpg", options=SKIP)
    assert take(pipe) == [(b"good",)] * 2
    assert [(bad.source[-7:], "sparse" in bad.reason) for bad in pipe.bad_samples] == [
        ("(0.jpg)", True)
    ]


def test_a_member_beyond_8_gb(tmp_path):
    large, small = tarfile.TarInfo("0.bin"), tarfile.TarInfo("1.jpg")
    large.size, small.size = 9 << 30, 4
    for format in (tarfile.GNU_FORMAT, tarfile.PAX_FORMAT):
        with open(tmp_path / f"{format}.tar", "wb") as file:
            file.write(large.tobuf(format))
            file.seek(large.size, os.SEEK_CUR)
            file.write(small.tobuf(format) + b"tail".ljust(1536, b"\0"))
    assert (
        take(wds(tmp_path / "*.tar", "jpg", missing_component_behavior="skip")) == [(b"tail",)] * 2
    )


def test_a_part_that_is_missing(tmp_path, indexed):
    members = [*pairs([0, 1]), ("d/2.json", b"label 2"), ("d/2.png", b""), ("d/22.txt", b"")]
    path = write_tar(tmp_path / "a.tar", members)
    given = indexed(path)
    assert take(wds(path, **given)) == [*expected([0, 1]), (b"", b"label 2"), (b"", b"")]
    assert take(wds(path, missing_component_behavior="SKIP", **given)) == expected([0, 1])
    with pytest.raises(SampleError) as error:
        wds(path, missing_component_behavior="error", **given).build()
    assert str(error.value).startswith(
        f"{path} (the sample d/2, which lacks a part): it has no 'jpg', only: json, png\n"
    )
    pipe = wds(path, missing_component_behavior="error", options=SKIP, **given)
    assert set(take(pipe)) == set(expected([0, 1]))
    assert len(pipe.bad_samples) == 2


def test_an_extension_that_matches_nothing_lists_those_there_are(tmp_path):
    path = write_tar(tmp_path / "a.tar", [*pairs([0, 1]), ("0.seg.png", b"")])
    with pytest.raises(ArgumentError, match=r"'png'.* jpg \(2\), json \(2\), seg\.png \(1\)"):
        wds(path, "png").build()
    with pytest.warns(HeadraceWarning, match="'png'"):
        assert take(wds(path, "png", missing_component_behavior="empty")) == [(b"",)] * 2


def test_choices_case_and_types(tmp_path):
    number = np.int32([7, -1]).tobytes()
    members = [
        ("0.JPG", b"a"),
        ("0.n", number),
        ("1.png", b"b"),
        ("1.jpg", b"c"),
        ("1.n", number[:4]),
    ]
    path = write_tar(tmp_path / "a.tar", members)
    arguments = {"ext": ["jpg;png", "n"], "dtypes": [types.UINT8, types.INT32]}
    assert take(wds(path, **arguments)) == [(b"", [7, -1]), (b"b", [7])]
    assert take(wds(path, case_sensitive_extensions=False, **arguments))[0] == (b"a", [7, -1])
    with pytest.raises(SampleError, match=r"\(1\.n\): its 4 bytes are no whole number of int64"):
        wds(path, "n", dtypes=types.INT64).build()


def test_joined_and_updated_archives_lose_nothing(tmp_path):
    first = write_tar(tmp_path / "1.tar", pairs([0, 1]))
    second = write_tar(tmp_path / "2.tar", [("0.json", b"other label"), ("0.jpg", b"other")])
    (tmp_path / "joined.tar").write_bytes(first.read_bytes() + second.read_bytes())
    assert take(wds(tmp_path / "joined.tar")) == [*expected([0, 1]), (b"other", b"other label")]
    updated = write_tar(tmp_path / "updated.tar", [*pairs([0]), ("0.json", b"mended")])
    with pytest.warns(HeadraceWarning, match=r"0\.json more than once"):
        assert take(wds(updated)) == [(b"picture 0", b"mended")]


@pytest.mark.parametrize(
    ("pattern", "keys"),
    [
        ("s-{08..11}.tar", [8, 9, 10, 11]),
        ("s-{11,08}.tar", [11, 8]),
        ("s-{0..1}?.tar", [8, 9, 10, 11]),
        ("**/s-1*.tar", [10, 11]),
        ("odd[1]{2,3}.tar", [5]),
    ],
)
def test_patterns(tmp_path, monkeypatch, pattern, keys):
    for key in range(8, 12):
        write_tar(tmp_path / f"s-{key:02}.tar", pairs([key]))
    write_tar(tmp_path / "odd[1]{2,3}.tar", pairs([5]))
    monkeypatch.chdir(tmp_path)
    pipe = wds(pattern)
    pipe.build()
    monkeypatch.chdir("/")
    assert take(pipe) == expected(keys)


@pytest.mark.parametrize(
    ("name", "complaint"),
    [
        ("x-*.tar", r"No tar archive matches .*x-\*\.tar"),
        ("{0..1}.tar", r"1\.tar cannot be read: No such file"),
        ("", "It is a folder"),
    ],
)
def test_shards_that_are_not_there(tmp_path, name, complaint):
    write_tar(tmp_path / "0.tar", pairs([0]))
    with pytest.raises(ArgumentError, match=complaint):
        wds(tmp_path / name, options=SKIP).build()


@pytest.mark.parametrize(
    ("damage", "complaint", "whole"),
    [
        (lambda data: data[: 5 * 1024 + 515], "cut off inside 2.json", 2),
        (lambda data: data[: 4 * 1024], "cut off: .* without tar's end marker", 2),
        (lambda data: data[: 4 * 1024 + 99], "cut off: .* without tar's end marker", 2),
        (lambda data: data[:2048] + bytes(9 << 20), "only zeros after byte 2048", 1),
    ],
)
def test_a_cut_off_archive_is_named(tmp_path, indexed, damage, complaint, whole):
    path = write_tar(tmp_path / "a.tar", sorted(pairs(range(4))))
    given = indexed(path)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(
        SampleError, match=rf"(?s)a\.tar: the archive is .*{complaint[8:]}.*on_error"
    ):
        wds(path, **given).build()
    pipe = wds(path, options=SKIP, **given)
    assert take(pipe) == expected(range(whole))
    assert [bad.source for bad in pipe.bad_samples] == [str(path)]


def test_a_damaged_header_is_named(tmp_path):
    path = write_tar(tmp_path / "a.tar", pairs(range(4)))
    path.write_bytes(path.read_bytes().replace(b"2.jpg", b"7.jpg"))
    with pytest.raises(SampleError, match="no tar header at byte 2048"):
        wds(path).build()


@pytest.mark.parametrize(
    "members",
    [
        pairs(range(4), size=99),
        pairs(range(3)),
        [*pairs(range(4)), *pairs([4])],
        # The same sizes at the same places: only the names tell.
        pairs([0, 2, 1, 3]),
    ],
)
def test_a_stale_index_is_named_and_never_served_from(tmp_path, members):
    path = write_tar(tmp_path / "a.tar", pairs(range(4)))
    index_path = index(path)
    write_tar(path, members)
    with pytest.raises(ArgumentError, match=r"(?s)a\.idx is stale.*headrace index"):
        take(wds(path, index_paths=index_path, options=SKIP))


def test_index_files_in_other_states(tmp_path):
    path = write_tar(tmp_path / "a.tar", pairs([0, 1]))
    index_path = index(path)
    text = index_path.read_text()
    index_path.write_text(text + "\n", "utf-16", newline="\r\n")
    assert take(wds(path, index_paths=index_path)) == expected([0, 1])
    index_path.write_text("v1.1 3\njpg 512 9\njpg 1536 9 json 2560 7\njson 3584 7\n")
    assert take(wds(path, index_paths=index_path)) == expected([0, 1])
    index_path.write_text(text.replace("1536", "x"))
    with pytest.raises(ArgumentError, match="Line 3 of the index"):
        wds(path, index_paths=index_path).build()
    index_path.write_text("".join(text.splitlines(keepends=True)[:2]))
    with pytest.raises(ArgumentError, match="declares 2 samples"):
        wds(path, index_paths=index_path).build()
    with pytest.raises(ArgumentError, match="2 index files for 1 archives"):
        wds(path, index_paths=[index_path] * 2).build()
    with pytest.warns(HeadraceWarning, match="none.idx does not exist"):
        assert take(wds(path, index_paths=tmp_path / "none.idx")) == expected([0, 1])


def test_an_index_in_an_ascii_locale(tmp_path):
    given = {"index_paths": str(index(path := write_tar(tmp_path / "a.tar", pairs(["é"]))))}
    code = f"from test_webdataset import *; print(take(wds({str(path)!r}, **{given})))"
    assert python(code, LC_ALL="C", PYTHONUTF8=0).strip() == str(expected(["é"]))


def test_the_cache_is_used_only_while_it_is_true(tmp_path, monkeypatch):
    monkeypatch.setenv("HEADRACE_CACHE_DIR", str(tmp_path / "cache"))
    walks, scan = [], _native.scan_tar
    monkeypatch.setattr(_native, "scan_tar", lambda *a: walks.append(a) or scan(*a))
    path = write_tar(tmp_path / "a.tar", pairs([0, 1]))
    time.sleep(0.03)
    assert take(wds(path)) == take(wds(path)) == expected([0, 1])
    assert len(walks) == 1
    (entry,) = (p for p in (tmp_path / "cache").rglob("*") if p.is_file())
    entry.write_bytes(entry.read_bytes().replace(b"0.jpg", b"1.jpg"))
    assert take(wds(path)) == expected([0, 1])
    before = path.stat()
    write_tar(path, [pairs([0, 1])[i] for i in (1, 0, 2, 3)])
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert take(wds(path)) == expected([1, 0])
    time.sleep(0.03)
    monkeypatch.setenv("HEADRACE_CACHE_DIR", str(path))
    with pytest.warns(HeadraceWarning, match="cannot be written"):
        assert take(wds(path)) == expected([1, 0])


def test_an_archive_that_changes_under_a_pipeline_is_not_served(tmp_path):
    pipe = wds(write_tar(tmp_path / "a.tar", pairs([0, 1])))
    pipe.build()
    time.sleep(0.02)
    write_tar(tmp_path / "a.tar", pairs([1, 0]))
    with pytest.raises(SampleError, match="has changed since the pipeline was built"):
        pipe.run()


def test_shuffling_mixes_all_of_a_sorted_archive(tmp_path):
    members = [(f"{i:05}.cls", bytes([i // 250])) for i in range(10_000)]
    pipe = wds(write_tar(tmp_path / "a.tar", members), "cls", 256, random_shuffle=True)
    assert len(set(take(pipe, 256))) >= 38


def test_images_decode_from_any_output_and_bad_ones_are_named(tmp_path, device):
    files = [encode(picture(30 + i, 40, seed=i)) for i in range(4)]
    members = [(f"{i}.jpg", data[: 400 if i == 2 else None]) for i, data in enumerate(files)]
    path = write_tar(tmp_path / "a.tar", members + [(f"{i}.cls", bytes([i])) for i in range(4)])

    @pipeline_def(batch_size=4, on_error="drop")
    def graph():
        labels, jpegs = fn.readers.webdataset(paths=path, ext=["cls", "jpg"])
        return fn.decoders.image(jpegs, device=decoder_device(device)), labels

    pipe = graph()
    images, labels = pipe.run()
    assert_same(samples(images), [pillow_decode(files[i]) for i in (0, 1, 3)])
    assert labels.as_array().ravel().tolist() == [0, 1, 3]
    assert images[0].source_info() == f"{path}:512:0.jpg"
    assert [bad.source for bad in pipe.bad_samples] == [f"{path} (2.jpg)"]


def test_many_shards_under_a_low_limit_of_open_files(tmp_path):
    for key in range(1500):
        write_tar(tmp_path / f"{key:04}.tar", pairs([key]))
    code = f"""
import os, resource
resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
from archives import *; from headrace import fn
before = os.listdir("/proc/self/fd")
paths = "{tmp_path}/*.tar"
pipe = reading(fn.readers.webdataset, 300, paths=paths, ext="json", random_shuffle=True)
print(len(set(take(pipe))), end=" ")
pipe.close()
print(len(os.listdir("/proc/self/fd")) - len(before))
"""
    assert python(code).split() == ["1500", "0"]


@pytest.mark.parametrize(
    ("pattern", "names"),
    [
        ("{a,b{1..3},c}", "a b1 b2 b3 c"),
        ("{{08..10},{x,y}{,z}}.tar", "08.tar 09.tar 10.tar x.tar xz.tar y.tar yz.tar"),
        ("{a,{b}}{2..1}", "a2 a1 {b}2 {b}1"),
        ("{{1,2}}", "{1} {2}"),
        ("{a,{b,c}", "{a,b {a,c"),
        ("{a..c}{}", "{a..c}{}"),
    ],
)
def test_braces_nest_as_in_the_shell(pattern, names, tmp_path):
    names = names.split()
    for number, name in enumerate(names):
        write_tar(tmp_path / name, pairs([number]))
    assert take(wds(f"{tmp_path}/{pattern}")) == expected(range(len(names)))
