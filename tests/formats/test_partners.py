import numpy as np
import pytest
from clusters import InProcess
from helpers import build, npy, put
from listing_data import numbers, ppm

from headrace import fn
from headrace.errors import ArgumentError, HeadraceWarning

COUNT = 12


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(pattern, count=COUNT):
    """The files' shade is their number."""
    names = [
        pattern.format(n=n, third=n // 4, rest=n % 4, letter=chr(97 + n)) for n in range(count)
    ]
    for n, name in enumerate(names):
        put(".", {name: npy(np.uint8([n])) if name.endswith("npy") else ppm(n)})
    return names


def shades(source, **arguments):
    arguments = {"random_shuffle": True, **arguments}
    arguments["file_root" if isinstance(source, str) else "files"] = source
    return fn.decoders.image(fn.readers.file(**arguments)[0])[0, 0, 0]


def batch(graph, **options):
    return numbers(build(graph, batch_size=2 * COUNT, **options))


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("x/{n}.jpg", "y/{n}.png"),
        ("x/a{n}.jpg", "y/a{n}_mask.png"),
        ("x/{n}.jpg", "y/{n}_L.png"),
        ("x/ulm/ulm_{n}_000019_leftImg8bit.png", "y/ulm/ulm_{n}_000019_gtFine_labelIds.png"),
        ("x/img_{n}.png", "y/mask_{n}.png"),
        ("x/{letter}.png", "y/mask_{letter}.png"),
        ("x/{n:04}.png", "y/{n:04}x2.png"),
        ("x/video{third}/{rest}.jpg", "y/full/video{third}/{rest}.png"),
        ("x/case{n}/image.png", "y/case{n}/label.png"),
        ("x/{rest}/{n}.png", "y/{n}.png"),
        ("x/IMG_{n}.JPG", "y/img_{n}.png"),
        ("x/caf\xe9{letter}.jpg", "y/cafe\u0301{letter}.png"),
    ],
)
def test_partners_stay_in_step(first, second):
    names = sorted(write(first)), sorted(write(second))
    for images, masks in [("x", "y"), (names[0][::-1], "y")]:
        ours, theirs = batch(lambda a=images, b=masks: (shades(a), shades(b)))
        assert ours == theirs
        assert sorted(ours[:COUNT]) == list(range(COUNT)) != ours[:COUNT]


def test_arrays_and_lists_have_partners_too():
    write("x/{n}.npy")
    put(".", {"list": "".join(f"{name} {n}\n" for n, name in enumerate(write("x/{n}.png")))})
    labels, arrays = batch(
        lambda: (
            fn.readers.file(file_list="list", random_shuffle=True)[1],
            fn.readers.numpy(file_root="x", random_shuffle=True, seed=3),
        )
    )
    assert labels == arrays


@pytest.mark.parametrize("on_error", ["skip", "drop"])
def test_a_bad_file_takes_its_partner_along(on_error):
    write("x/{n}.png"), write("y/{n}_mask.png")
    put(".", {"y/1_mask.png": b"bad"})
    images, masks = batch(lambda: (shades("x"), shades("y")), on_error=on_error, max_error_rate=1)
    assert images == masks
    assert set(images) == set(range(COUNT)) - {1}


def test_remote_workers_read_the_same_partners():
    write("x/{n}.png"), write("y/{n}_mask.png"), put("x", {"stray.mp3": b""})
    images, masks = batch(lambda: (shades("x"), shades("y")), remote=InProcess())
    assert images == masks == batch(lambda: shades("x"))[0]


def test_two_pairs_from_the_same_folders_and_the_other_draws():
    write("x/{n}.png"), write("y/{n}.png"), write("z/other{n}.png")
    *pairs, draws = batch(lambda: [*map(shades, "xxyy"), fn.random.uniform()])
    assert pairs[0] == pairs[2] != pairs[1] == pairs[3]
    assert draws == batch(lambda: [*map(shades, "xxzz"), fn.random.uniform()])[-1]


@pytest.mark.parametrize(
    ("first", "second", "count", "arguments"),
    [
        ("x/{n}.png", "y/{n}.png", COUNT, {"seed": 2}),
        ("x/{n}.png", "y/{n}.png", COUNT, {"random_shuffle": False, "seed": 2}),
        ("x/{n}.png", "y/{n}.png", 11, {"random_shuffle": False}),
        ("x/{n}.png", "y/{n}.png", 5, {}),
        ("x/{n}_A.jpg", "y/{n}_B.png", 9, {}),
        ("x/c{third}/frame_{rest}.png", "y/c{third}/frame_{rest}.png", 5, {}),
        ("x/cat.{n}.png", "y/dog.{n}.png", COUNT, {}),
        ("x/cat{n}/a.png", "y/dog{n}/b.png", COUNT, {}),
    ],
)
def test_independent_readers_go_their_own_ways(first, second, count, arguments):
    write(first), write(second, count)
    ours, theirs = batch(lambda: (shades("x", seed=1), shades("y", **arguments)))
    assert ours != theirs
    assert theirs == batch(lambda: (fn.random.uniform(), shades("y", **arguments)))[1]


@pytest.mark.parametrize(
    ("first", "second", "count"),
    [
        ("x/{n}.png", "y/{n}.png", 11),
        ("x/{n}.jpg", "y/{n}.png", 7),
        ("x/{n}.png", "y/masks/{n}.png", 4),
        ("x/2007_{n}.jpg", "y/2007_{n}.png", 4),
    ],
)
def test_a_file_without_a_partner_is_named(first, second, count):
    names = write(first)
    write(second, count)
    with pytest.raises(ArgumentError, match=f"no partner.*{min(names[count:])}"):
        batch(lambda: (shades("x"), shades("y")))
    assert len(batch(lambda: (shades("x", seed=1), shades("y", seed=2)))) == 2


def test_the_same_seed_shows_that_numbered_files_are_partners():
    write("x/{n}.png"), write("y/{n}_b.png", 4)
    with pytest.raises(ArgumentError, match=r"no partner \(8 in all"):
        batch(lambda: (shades("x", seed=1), shades("y", seed=1)))


@pytest.mark.parametrize("count", [COUNT, COUNT - 1])
@pytest.mark.parametrize(("first", "second"), [("trainA", "trainB"), ("train/x", "val/x")])
def test_splits_and_domains_are_no_partners(first, second, count):
    write(first + "/{n}_A.png"), write(second + "/{n}_B.png", count)
    _, theirs = batch(lambda: (shades(first), shades(second)))
    assert theirs == batch(lambda: (fn.random.uniform(), shades(second)))[1]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("pad_last_batch", True),
        ("stick_to_shard", True),
        ("random_shuffle", False),
        ("weights", [1] * COUNT),
    ],
)
def test_an_order_that_only_one_partner_has_is_named(name, value):
    write("x/{n}.png"), write("y/{n}.png")
    for seed in ({}, {"seed": 1}):
        with pytest.raises(ArgumentError, match=f"differ in `{name}`"):
            batch(lambda s=seed: (shades("x", **s, **{name: value}), shades("y", **s)))
    images, masks = batch(lambda: [shades(root, **{name: value}) for root in "xy"])
    assert images == masks


def test_lists_in_different_orders_are_paired_by_name_unless_they_share_a_seed():
    first, second = write("x/{n}.png"), write("y/{n}.png")[::-1]
    with pytest.warns(HeadraceWarning, match="paired by name"):
        ours, theirs = batch(lambda: (shades(first), shades(second)))
    assert ours == theirs
    ours, theirs = batch(lambda: (shades(first, seed=1), shades(second, seed=1)))
    assert ours == [COUNT - 1 - n for n in theirs]


@pytest.mark.parametrize("modalities", [2, 7, 11])
def test_several_files_for_each_mask_are_refused(modalities):
    for modality in range(modalities):
        write(f"x/case_{{n:03}}_{modality:04}.png")
    write("y/case_{n:03}.png")
    with pytest.raises(ArgumentError, match="no partner"):
        batch(lambda: (shades("x"), shades("y")))
