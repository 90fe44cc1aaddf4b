"""Whole programs, unchanged under DALI and `headrace run`, and with their imports replaced."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from archives import write_tfrecord
from helpers import assert_same, shell

pytestmark = pytest.mark.parity

PROGRAMS = Path(__file__).parent / "programs"
HEADRACE = (sys.executable, "-m", "headrace")


def reports(*command):
    lines = shell(*command, PYTHONWARNINGS="ignore").splitlines()
    return [json.loads(line[7:]) for line in lines if line.startswith("report ")]


def assert_agree(ours, theirs):
    assert len(ours) == len(theirs) > 10
    for number, (a, b) in enumerate(zip(ours, theirs, strict=True)):
        if isinstance(b, dict):
            arrays = ([np.array(entry["elements"], entry["dtype"])] for entry in (a, b))
            assert_same(*arrays, tolerance=b["tolerance"])
        else:
            assert a == b, f"report {number}"


@pytest.fixture
def data(photos, tmp_path):
    records = write_tfrecord(tmp_path / "a.tfrecord", [{"label": [i]} for i in (4, 5, 6)])
    shell(*HEADRACE, "index", records)
    return photos, records, tmp_path / "a.idx"


@pytest.mark.parametrize("program", ["classifier.py", "feeding.py", "pairs.py"])
def test_a_program_runs_unchanged(dali, data, program):
    words = PROGRAMS / program, *data
    assert_agree(reports(*HEADRACE, "run", *words), reports(sys.executable, *words))


def test_a_program_runs_after_search_and_replace(data, tmp_path):
    shutil.copy(PROGRAMS / "report.py", tmp_path)
    edited = tmp_path / "pairs.py"
    edited.write_text((PROGRAMS / "pairs.py").read_text().replace("nvidia.dali", "headrace"))
    # The first report is the version.
    expected = reports(*HEADRACE, "run", PROGRAMS / "pairs.py", *data)[1:]
    assert_agree(reports(sys.executable, edited, *data)[1:], expected)
