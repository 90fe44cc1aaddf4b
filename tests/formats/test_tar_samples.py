"""Which members of a tar archive form a sample."""

import json
import os
import random
import shutil
import sys
from pathlib import Path

import pytest
from archives import reading, take, write_tar
from click.testing import CliRunner
from helpers import shell, stored
from listing_data import ppm

from headrace import fn
from headrace._cli import main
from headrace._formats.folders.listing import TOOLS_FOLDERS
from headrace.errors import ArgumentError, HeadraceWarning, SampleError
from headrace.plugin.pytorch import image_loader

BOTH = ["jpg;png", "cls"]
WDS2IDX = shutil.which("wds2idx", path=Path(sys.executable).parent)


def pack(path, text):
    """Each word is `name=content`, or a name that is its own content. A bar joins archives."""
    joined = b""
    for part in text.split("|"):
        words = (word.partition("=") for word in part.split())
        members = [(name, (content or name).encode()) for name, _, content in words]
        joined += write_tar(path, members).read_bytes()
    path.write_bytes(joined)
    return path


def words(pipe, count=None):
    return ["+".join(part.decode() for part in row) for row in take(pipe, count)]


@pytest.fixture(params=["walked", "indexed", pytest.param("wds2idx", marks=pytest.mark.parity)])
def read(request, tmp_path):
    def read(text, ext=BOTH, **arguments):
        path, index = pack(tmp_path / "a.tar", text), tmp_path / "a.idx"
        index.unlink(missing_ok=True)
        if request.param == "indexed":
            assert CliRunner().invoke(main, ["index", str(path)]).exit_code == 0
        if request.param == "wds2idx":
            if not WDS2IDX or "|" in text:
                pytest.skip("needs DALI's indexer, which stops at an end marker")
            shell(WDS2IDX, path, index)
        given = {"index_paths": index} if index.exists() else {}
        return words(reading(fn.readers.webdataset, paths=path, ext=ext, **given, **arguments))

    return read


@pytest.mark.parametrize(
    ("members", "samples"),
    [
        ("0.jpg=A 0.cls=a 1.jpg=B 1.cls=b 0.png=C 0.cls=c 1.jpg=D 1.cls=d", "A+a B+b C+c D+d"),
        ("0.jpg=A 0.cls=a 0.png=B 0.cls=b", "A+a B+b"),
        ("0.cls=a 0.jpg=A 0.cls=b 0.png=B", "A+a B+b"),
        ("0.jpg=A 0.jpg=B 0.cls=a 0.cls=b", "A+a B+b"),
        # A part is missing.
        ("0.jpg=A 1.jpg=B 1.cls=b 0.jpg=C 0.cls=c", "A+ B+b C+c"),
        ("0.jpg=A 0.cls=a 1.jpg=B 1.cls=b 0.jpg=C", "A+a B+b C+"),
        ("0.png=A 1.jpg=B 1.cls=b 0.jpg=C 0.cls=c", "A+ B+b C+c"),
        ("0.cls=a 1.jpg=B 1.cls=b 0.jpg=C 0.cls=c", "+a B+b C+c"),
        ("0.jpg=A 0.cls=a 1.jpg=B 1.cls=b 0.cls=c 1.jpg=D 1.cls=d", "A+a B+b +c D+d"),
        ("0.cls=a 1.jpg=B 1.cls=b 0.jpg=C 0.cls=c 2.jpg=D 2.cls=d 0.jpg=E", "+a B+b C+c D+d E+"),
        # A sample's members lie apart.
        ("0.jpg=A 1.jpg=B 1.cls=b 0.cls=a | 0.jpg=C 1.jpg=D 1.cls=d 0.cls=c", "A+a B+b C+c D+d"),
        ("0.jpg=A 1.jpg=B 0.cls=a 1.cls=b | 0.png=C 1.jpg=D 0.cls=c 1.cls=d", "A+a B+b C+c D+d"),
        ("0.jpg=A 1.jpg=B 1.cls=b | 0.cls=c 1.jpg=D 0.jpg=C 1.cls=d", "A+ B+b C+c D+d"),
        # Nothing tells whose the label is.
        ("0.jpg=A 1.jpg=B 0.jpg=C 1.cls=b 0.cls=x", "A+ B+b C+ +x"),
        ("0.cls=x 0.cls=y 0.jpg=A 0.png=B", "+x +y A+ B+"),
        # One sample with a choice.
        ("0.jpg=A 0.png=B 0.cls=a 1.jpg=C 1.cls=c", "A+a C+c"),
        ("0.jpg=A 1.jpg=C 0.png=B 1.png=D 0.cls=a 1.cls=c", "A+a C+c"),
    ],
)
def test_a_key_that_comes_again(read, members, samples):
    assert read(members) == samples.split()


def test_an_image_that_is_not_asked_for_keeps_its_label_to_itself(read):
    assert read("0.jpg=A 0.cls=a 0.png=B 0.cls=b", ["jpg", "cls"]) == ["A+a", "+b"]
    assert read("0.jpg=A 0.cls=a 0.png=B 0.cls=b", "cls") == ["a", "b"]


@pytest.mark.parametrize("data", ["left.jpg", "txt"])
def test_data_of_any_extension_takes_no_label_of_another(read, data):
    members = f"0.{data}=A 0.cls=a 1.{data}=B 1.cls=b 0.{data}=C"
    assert read(members, [data, "cls"]) == ["A+a", "B+b", "C+"]


def test_a_mask_that_comes_again_is_an_update(tmp_path):
    path = pack(tmp_path / "a.tar", "0.jpg=A 0.seg.png=a 1.jpg=B 1.seg.png=b 0.seg.png=c")
    pipe = reading(fn.readers.webdataset, paths=path, ext=["jpg", "seg.png"])
    with pytest.warns(HeadraceWarning, match="more than once"):
        assert words(pipe) == ["A+c", "B+b"]


def test_an_archive_that_tar_has_updated(tmp_path):
    def update(time, **files):
        for name, content in files.items():
            (path := tmp_path / name.replace("_", ".")).write_text(content)
            os.utime(path, (time, time))
        shell("tar", "uf", "a.tar", "a.jpg", "a.cls", "b.jpg", "b.cls", cwd=tmp_path)
        return reading(fn.readers.webdataset, paths=tmp_path / "a.tar", ext=BOTH)

    update(1000, a_jpg="A", a_cls="a", b_jpg="B", b_cls="b")
    with pytest.warns(HeadraceWarning, match=r"a\.cls more than once"):
        assert words(update(2000, a_cls="mended")) == ["A+mended", "B+b"]


@pytest.mark.parametrize("seed", range(10))
def test_flattened_folders_with_missing_labels(tmp_path, seed):
    rng, members, expected = random.Random(seed), [], []
    order = rng.choice([1, -1])
    for folder in "abcd":
        for stem in range(12):
            image, label = f"{folder.upper()}{stem}", f"{folder}{stem}" * (rng.random() < 0.9)
            parts = [f"{stem}.{rng.choice(['jpg', 'png'])}={image}"]
            members += [*parts, *[f"{stem}.cls={label}"] * bool(label)][::order]
            expected.append(f"{image}+{label}")
    path = pack(tmp_path / "a.tar", " ".join(members))
    assert words(reading(fn.readers.webdataset, paths=path, ext=BOTH)) == expected


@pytest.mark.parametrize(
    ("members", "ext", "samples"),
    [
        ("a.jpg=A a.cls=a i.5.jpg=B i.5.cls=b i.6.jpg=C i.6.cls=c", BOTH, "A+a B+b C+c"),
        ("i.jpg=A i.cls=a i.5.jpg=B i.5.cls=b", BOTH, "A+a B+b"),
        ("i.jpg=A i.cls=a i.5.jpg=B i.5.cls=b", "cls", "a b"),
        ("i.jpg=A i.5.jpg=B", "jpg", "A B"),
        ("i.jpg=A i.cls=a i.5.jpg=B", BOTH, "A+a B+"),
        ("i.5.jpg=A a.jpg=B i.6.jpg=C i.6.cls=c a.cls=b i.5.cls=a", BOTH, "A+a B+b C+c"),
        ("p_jpg.rf.0f.jpg=A p_jpg.rf.0f.cls=a p_jpg.rf.e1.jpg=B", BOTH, "A+a B+"),
        ("i.5.jpg=A i.5.seg.png=a x.jpg=B x.seg.png=b", ["jpg", "seg.png"], "A+a B+b"),
        ("x.png=A x.seg.png=a y.seg.png=b y.png=B", ["png", "seg.png"], "A+a B+b"),
        ("cat.jpg=A cat.v2.jpg=B dog.jpg=C", "jpg", "A B C"),
        # Further parts that are not asked for.
        ("x.jpg=A x.thumb.jpg y.jpg=B y.thumb.jpg z.jpg=C", "jpg", "A B C"),
        ("x.png=A x.seg.png y.png=B", "png", "A B"),
        ("x.jpg=A x.cls=a x.seg.png i.5.jpg=B i.5.seg.png i.5.cls=b", BOTH, "A+a B+b"),
        ("x.jpg=A x.1.jpg x.cls=a y.jpg=B y.1.jpg y.cls=b", BOTH, "A+a B+b"),
        ("x.seg.png=a x.depth.png y.depth.png y.seg.png=b", "seg.png", "a b"),
    ],
)
def test_stems_with_dots(read, members, ext, samples):
    assert read(members, ext) == samples.split()


def test_a_space_shows_that_a_stem_goes_on(tmp_path):
    members = [(f"{stem}.jpg", stem.encode()) for stem in ("St", "St. Bernard")]
    path = write_tar(tmp_path / "a.tar", [*members, ("St.cls", b"a")])
    assert words(reading(fn.readers.webdataset, paths=path, ext="jpg")) == ["St", "St. Bernard"]
    assert words(reading(fn.readers.webdataset, paths=path, ext=BOTH)) == ["St+a", "St. Bernard+"]


@pytest.mark.parametrize("root", ["", "./", ".cache/"])
def test_the_folders_that_a_listing_passes_over(tmp_path, root):
    hidden = [f"{folder}/a.jpg/x.jpg" for folder in (*TOOLS_FOLDERS, "d/@EADIR", ".git")]
    members = [(root + name, name.encode()) for name in ("a.jpg", "@eaDirt/b.jpg", *hidden)]
    pipe = reading(fn.readers.webdataset, paths=write_tar(tmp_path / "a.tar", members), ext="jpg")
    assert words(pipe) == ["a.jpg", "@eaDirt/b.jpg"]


def test_dotted_stems_in_any_case_and_in_errors(read):
    assert read("i.5.JPG=A i.5.cls=a", case_sensitive_extensions=False) == ["A+a"]
    with pytest.raises(SampleError, match=r"sample i\.6, which .* no 'cls', only: jpg\n"):
        read("i.5.jpg i.5.cls i.6.jpg", missing_component_behavior="error")
    with pytest.raises(ArgumentError, match=r"left\.jpg \(1\), right\.jpg \(1\), cls"):
        read("x.left.jpg x.right.jpg x.cls")


NOTES = "README.md README.txt LICENSE LICENSE.txt d/stats.json 00000_stats.json make.py .git/a.pack"


@pytest.mark.parametrize("behavior", ["", "empty", "skip", "error"])
@pytest.mark.parametrize("label", ["cls", "json", "txt"])
def test_notes_are_no_samples(read, behavior, label):
    members = f"{NOTES} 0.jpg=A 0.{label}=a info.jpg=B info.{label}=b readme.en.md"
    assert read(members, ["jpg", label], missing_component_behavior=behavior) == ["A+a", "B+b"]


def test_what_looks_like_a_note_and_is_none(read):
    assert read("README.txt cat.txt=a information.txt=b", "txt") == ["a", "b"]
    assert read("notice.txt=A notice.json=a", ["txt", "json"]) == ["A+a"]
    assert read("0.jpg=A 0.json=a cat.json=b readme.jpg=C", ["jpg", "json"]) == ["A+a", "+b", "C+"]
    assert read("README.txt 0/meta.txt=a 0/body.txt=b 1/meta.txt=c", "txt") == ["a", "b", "c"]
    assert read("a/index.html=a b/index.html=b", "html") == ["a", "b"]
    assert read("README.md doc/summary.txt=a", "txt") == ["a"]
    assert read("README.md .data/0.jpg=A .data/0.cls=a") == ["A+a"]


def test_the_image_loader_passes_notes_and_reports_an_image_without_a_label(tmp_path):
    members = [("README.md", b"hi"), ("stats.json", b"{}"), ("a.1.ppm", ppm(0)), ("a.1.cls", b"2")]
    loader = image_loader(write_tar(tmp_path / "a.tar", members), 1, size=2, device="cpu")
    assert (len(loader.dataset), loader.classes) == (1, ["0", "1", "2"])
    with pytest.raises(SampleError, match="the sample b, which lacks a part"):
        len(image_loader(write_tar(tmp_path / "b.tar", [*members, ("b.ppm", ppm(0))]), 1).dataset)


FLATTENED = (
    "README.md 0.jpg=A 0.cls=a 1.jpg=B 1.cls=b i.5.jpg=C i.5.cls=c 0.png=D 0.cls=d 2.jpg=E 2.cls=e"
)


def flattened(folder, **options):
    path = pack(folder / "a.tar", FLATTENED)
    return reading(fn.readers.webdataset, 1, options, paths=path, ext=BOTH)


def test_a_checkpoint_of_version_1_keeps_its_samples_and_gets_their_labels(tmp_path):
    """It was taken after two samples. The release would go on with A+d, where A+a is due."""
    resumed = flattened(tmp_path, checkpoint=stored("checkpoint_1_repeated_keys"))
    with pytest.warns(HeadraceWarning, match="began with an earlier Headrace"):
        assert words(resumed, 5) == ["B+b", "C+c", "E+e", "+", "A+a"]


def updated_loader(folder, **options):
    members = [
        (f"{n}.{e}", ppm(60 * n) if e == "ppm" else b"%d" % n)
        for n in range(4)
        for e in ("ppm", "cls")
    ]
    path = write_tar(folder / "a.tar", [*members, ("3.ppm", ppm(255))])
    return image_loader(
        path, 2, train=False, size=2, device="cpu", mean=[0] * 3, std=[1] * 3, **options
    )


@pytest.mark.filterwarnings("ignore:This run began with an earlier Headrace")
def test_a_loader_state_of_version_1_resumes_by_the_advice_for_a_missing_label(tmp_path):
    """It was taken after one batch. The release gave the last image the label of its namesake."""
    with pytest.raises(SampleError, match=r"(?s)the sample 3, which lacks a part.*on_error"):
        updated_loader(tmp_path)
    loader = updated_loader(tmp_path, on_error="skip")
    loader.load_state_dict(json.loads(stored("image_loader_1_repeated_keys")))
    ((images, labels),) = loader
    assert ((255 * images[:, 0, 0, 0]).round().tolist(), labels.tolist()) == ([120, 180], [2, 3])
