"""Runs that began when folders and lists were read by other rules."""

import json
from pathlib import Path

import pytest
from helpers import build, put, stored
from listing_data import changed_readers, images_and_masks, numbers, write_data_sets

from headrace import Pipeline
from headrace.errors import HeadraceWarning
from headrace.plugin.pytorch import image_loader

HEIC = b"\0\0\0\x10ftypheic\0\0\0\0"


@pytest.fixture(autouse=True)
def _data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_data_sets()


@pytest.mark.filterwarnings("ignore:This run began with an earlier")
@pytest.mark.parametrize("unlisted", [[], ["a/0.heic", "b/7.HEIF"]])
def test_a_run_keeps_its_samples_and_labels(unlisted):
    put("tree", dict.fromkeys(unlisted, HEIC))
    first = build(changed_readers, batch_size=4, checkpoint=stored("checkpoint_1_listings"))
    again = build(changed_readers, batch_size=4, checkpoint=first.checkpoint())
    assert (
        numbers(first)
        == numbers(again)
        == [
            [1, 2, 2, 3],
            [5, 6, 6, 0],
            [6, 5, 0, 1],
            [1, 1, 2, 2],
            [2, 1, 1, 1],
            [1, 2, 1, 2],
            *[[16777216, 0.5] * 2] * 2,
        ]
    )


def test_a_heic_file_alone_does_not_change_a_resumed_run():
    Path("images/a_0.heic").write_bytes(HEIC)
    pipe = build(images_and_masks, batch_size=4, checkpoint=stored("checkpoint_1_partners"))
    with pytest.warns(HeadraceWarning, match="earlier Headrace|out of step"):
        assert numbers(pipe) == [[0, 0, 4, 2]] * 2


def test_partners_go_on_in_step():
    pipe = build(images_and_masks, batch_size=4, checkpoint=stored("checkpoint_1_partners"))
    with pytest.warns(HeadraceWarning, match="out of step.*different values of `seed`"):
        assert numbers(pipe) == [[0, 0, 4, 2]] * 2
    again = build(images_and_masks, batch_size=4, checkpoint=pipe.checkpoint())
    assert numbers(again) == numbers(pipe)
    pipe = Pipeline.deserialize(stored("pipeline_1_partners"))
    pipe.run()
    assert numbers(pipe) == [[0, 0, 4, 2]] * 2


def test_different_seeds_keep_the_saved_orders():
    def graph():
        return images_and_masks(seed=1)[0], images_and_masks(seed=2)[1]

    pipe = build(graph, batch_size=4, checkpoint=stored("checkpoint_1_partners"))
    assert numbers(pipe) == [[0, 0, 4, 2], [2, 0, 2, 3]]  # as the release went on


@pytest.mark.filterwarnings("ignore:In the checkpoint, .* out of step")
def test_partners_stay_in_step_on_other_shards():
    def rank(**options):
        return build(lambda: images_and_masks(num_shards=2), batch_size=3, **options)

    pipe = rank(checkpoint=[stored("checkpoint_1_partners")])
    for _ in range(3):
        images, masks = numbers(pipe)
        assert images == masks
        pipe = rank(checkpoint=pipe.checkpoint())


def test_a_run_with_a_missing_partner_goes_on():
    Path("masks/a_2_mask.ppm").unlink()
    pipe = build(images_and_masks, batch_size=4, checkpoint=stored("checkpoint_1_missing_partner"))
    with pytest.warns(HeadraceWarning, match="a_2.ppm"):
        assert numbers(pipe) == [[0, 0, 4, 2], [1, 0, 3, 4]]


@pytest.mark.parametrize("unlisted", [[], ["a/0.heic"]])
def test_an_image_loader_keeps_its_classes(unlisted):
    put("tree", dict.fromkeys(unlisted, HEIC))
    loader = image_loader("tree", 2, size=2, device="cpu", num_threads=1)
    with pytest.warns(HeadraceWarning, match="earlier Headrace"):
        loader.load_state_dict(json.loads(stored("image_loader_1_hidden")))
    assert [labels.tolist() for _, labels in loader] == [[0, 1], [1, 1]]
    assert loader.classes == ["__MACOSX", "a", "b"]
