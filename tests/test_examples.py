import re
import sys

import numpy as np
import pytest
from audio_files import clip, encode_audio
from helpers import ROOT, python, shell
from PIL import Image


def first_program(page):
    return re.search(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)[1]


def test_the_demo_reports_its_speed_and_saves_a_batch(tmp_path):
    output = shell(sys.executable, "examples/demo.py", "--seconds=0.2", f"--output={tmp_path}")
    assert re.search(r"[\d,]+ images/s on (CPU|GPU)", output)
    picture = np.asarray(Image.open(tmp_path / "batch.png"))
    assert picture.shape == (16 * 112, 16 * 112, 3)
    assert picture.std() > 30


def test_the_readmes_program_runs(photos):
    program = first_program("README.md").replace('"data/train"', repr(str(photos)))
    assert python(program).strip().endswith("torch.Size([256, 3, 224, 224])")


def test_the_benchmarks_run(photos):
    small = ("--device=cpu", "--threads=2")
    quick = ("--batch-size=4", "--seconds=0.1", "--repeats=1", "--without-dali")
    recipes = (
        "--recipe",
        "train",
        "validation",
        "randaugment",
        "two_views",
        "ssd",
        "unet3d",
        "speech",
    )
    output = shell(sys.executable, "benchmarks/throughput.py", photos, *small, *quick, *recipes)
    assert output.count("images/s") == 7
    assert "TFRecord" in shell(sys.executable, "benchmarks/storage.py", photos, *small, *quick[:3])
    assert "dropped" in shell(sys.executable, "benchmarks/memory.py", photos, *small, "--epochs=2")


@pytest.mark.parametrize("name", ["imagenet", "two_views"])
def test_the_recipes_give_two_batches_of_images(photos, name):
    output = shell(sys.executable, f"examples/{name}.py", photos)
    assert output.count("dtype=FLOAT16, layout='CHW', num_samples=8, shape=[(3, 224, 224),") == 2


def test_the_program_on_audio_runs(tmp_path):
    (tmp_path / "a.flac").write_bytes(encode_audio(clip(16000), "FLAC"))
    output = python(f"{first_program('docs/audio.md')}\nprint(speech({str(tmp_path)!r}).run()[0])")
    assert "num_samples=8, shape=[(80, 101)," in output


def test_the_program_on_custom_operators_runs(photos):
    program = first_program("docs/custom-operators.md")
    output = python(f"{program}\nprint(train({str(photos)!r}).run()[0])")
    assert "dtype=UINT8, layout='HWC', num_samples=8" in output
