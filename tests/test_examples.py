import re
import sys

import numpy as np
from helpers import ROOT, python, shell
from PIL import Image


def test_the_demo_reports_its_speed_and_saves_a_batch(tmp_path):
    output = shell(sys.executable, "examples/demo.py", "--seconds=0.2", f"--output={tmp_path}")
    assert re.search(r"[\d,]+ images/s on (CPU|GPU)", output)
    picture = np.asarray(Image.open(tmp_path / "batch.png"))
    assert picture.shape == (16 * 112, 16 * 112, 3)
    assert picture.std() > 30


def test_the_readmes_program_runs(photos):
    program = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    program = program.replace('"data/train"', repr(str(photos)))
    assert python(program).strip().endswith("torch.Size([256, 3, 224, 224])")


def test_the_benchmarks_run(photos):
    small = ("--device=cpu", "--threads=2")
    quick = ("--batch-size=4", "--seconds=0.1", "--repeats=1", "--without-dali")
    assert "images/s" in shell(sys.executable, "benchmarks/throughput.py", photos, *small, *quick)
    assert "dropped" in shell(sys.executable, "benchmarks/memory.py", photos, *small, "--epochs=2")
