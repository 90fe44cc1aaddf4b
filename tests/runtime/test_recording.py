"""What a batch costs on a GPU: passes through Python, launches and waits."""

import json

import numpy as np
import pytest
from helpers import assert_same_outputs

from headrace import fn, pipeline_def, types
from headrace._runtime.executor.stage_run import StageRun

pytestmark = pytest.mark.gpu


def decoded(root):
    return fn.decoders.image(
        fn.readers.file(file_root=root, random_shuffle=True)[0], device="mixed"
    )


@pipeline_def(batch_size=4, seed=1, prefetch_queue_depth=1)
def train(root):
    x = fn.random_resized_crop(decoded(root), size=[8, 8])
    return fn.crop_mirror_normalize(x, mirror=fn.random.coin_flip())


@pipeline_def(batch_size=4, seed=1, prefetch_queue_depth=1, enable_conditionals=True)
def multi_crop(root, chance=0.5):
    image, views = decoded(root), []
    for side in [12, 12] + [6] * 8:
        x = fn.random_resized_crop(image, size=[side, side], interp_type=types.INTERP_CUBIC)
        if fn.random.coin_flip(probability=chance):
            x = fn.color_twist(x, hue=fn.random.uniform(range=[-30, 30]))
        if fn.random.coin_flip(probability=chance):
            x = fn.saturation(x, saturation=0.0)
        if fn.random.coin_flip(probability=chance):
            x = fn.gaussian_blur(x, sigma=fn.random.uniform(range=[0.1, 2.0]))
        views.append(fn.crop_mirror_normalize(x, mirror=fn.random.coin_flip()))
    return tuple(views)


def runs_of(pipe, batches):
    """Without those that wait after each stage, to time it."""
    for _ in range(batches):
        pipe.run()
    timings = pipe._runner.history.timings.latest
    return [run for timing in timings for run in timing.runs if not run.is_timed]


def recorded_stages(pipe):
    return [list(stages) for stages, is_recorded in pipe._runner.plan().segments if is_recorded]


def test_the_training_recipe_is_three_stages_and_one_wait(photos):
    pipe = train(photos)
    assert {run.waits for run in runs_of(pipe, 8)} == {1}
    assert len(pipe._runner.plan().stages) == 3


def test_multi_crop_waits_for_the_decoders_verdict_and_for_the_end(photos):
    pipe, oracle = multi_crop(photos), multi_crop(photos, fuse=False)
    for _ in range(6):
        assert_same_outputs(pipe.run(), oracle.run())
    assert {run.waits for run in runs_of(pipe, 0)} == {2}
    assert len(recorded_stages(pipe)) == 1
    assert len(pipe._runner.plan().stages) == 202
    assert not runs_of(oracle, 0)


def test_branches_launch_nothing_but_their_operators(photos):
    def launches(chance):
        (first,) = runs_of(multi_crop(photos, chance, batch_size=24), 1)
        return first.launches

    assert launches(0.5) == launches(1.0) == launches(0.0) + 10 * 3


def test_python_goes_through_a_stage_once_for_many_batches(photos, monkeypatch):
    samples, run = [], StageRun.run
    monkeypatch.setattr(StageRun, "run", lambda self: samples.append(self._step.size) or run(self))
    pipe = train(photos, batch_size=1)
    runs_of(pipe, 150)
    assert samples[-3:] == [32] * 3


def test_only_a_stage_that_needs_values_on_the_host_cuts_the_recording(photos):
    @pipeline_def(batch_size=3, seed=1, prefetch_queue_depth=1)
    def graph():
        x = fn.gaussian_blur(fn.resize(decoded(photos), size=[8, 8]), sigma=1.0)
        level = fn.reductions.mean(x).cpu()
        return fn.flip(fn.brightness(x, brightness=100 / level)), x.shape()

    pipe, oracle = graph(), graph(fuse=False)
    for _ in range(4):
        assert_same_outputs(pipe.run(), oracle.run())
    assert recorded_stages(pipe) == [[1, 2, 3], [6, 7, 8]]


def test_a_function_between_recordings_is_called_once_for_each_batch(photos):
    calls = []

    @pipeline_def(batch_size=2, seed=1, prefetch_queue_depth=1)
    def graph():
        x = fn.resize(decoded(photos), size=[4, 4])
        divisor = fn.python_function(function=lambda: calls.append(0) or np.int32(len(calls) != 3))
        return fn.cast(x, dtype=types.INT32) // divisor

    pipe = graph()
    pipe.run()
    with pytest.raises(ValueError, match="divided by zero"):
        pipe.run()
    for _ in range(3):
        assert pipe.run()[0].as_cpu().as_array().any()


def test_the_trace_and_the_stats_show_recorded_stages(photos, tmp_path):
    pipe = multi_crop(photos, batch_size=2)
    runs_of(pipe, 12)
    stages = pipe.stats()["stages"]
    assert all(
        stage["seconds"] > 0 for stage in stages if "fn.random_resized_crop" in stage["operators"]
    )
    pipe.save_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    first = next(event for event in events if event["name"] == "run 0")
    assert first["args"]["waits"] == 2
    assert "waiting for the GPU" in {
        event["name"] for event in events if event.get("tid") == first["tid"]
    }
