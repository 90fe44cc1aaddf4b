"""The DataLoader under Lightning, accelerate and transformers' Trainer, on two ranks."""

import importlib.util
import json
import os
import sys

import pytest
from helpers import ROOT, shell
from servers import free_port
from torch_datasets import write_folder

EACH_ONCE = list(range(16))


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    packages = "lightning", "accelerate", "transformers"
    if not (os.environ.get("CI") or all(map(importlib.util.find_spec, packages))):
        pytest.skip(f"it needs {packages}")
    place = tmp_path_factory.mktemp("trainers")
    write_folder(place / "images", 16)
    support = ROOT / "tests/support"
    shell(
        *(sys.executable, support / "programs/trainers.py", place),
        PYTHONPATH=os.pathsep.join([str(support), *sys.path]),
        MASTER_ADDR="127.0.0.1",
        MASTER_PORT=free_port(),
        GLOO_SOCKET_IFNAME="lo",
        HF_HUB_OFFLINE=1,
        HF_HUB_DISABLE_TELEMETRY=1,
        CUDA_VISIBLE_DEVICES="",
        OMP_NUM_THREADS=1,
    )
    return [json.loads((place / f"{rank}.json").read_text()) for rank in range(2)]


def numbers(marks):
    return [number for number, _ in marks]


def epoch(ranks, framework, name, number):
    return sorted(n for rank in ranks for n in numbers(rank[framework][name][8 * number :][:8]))


def test_each_trains_validates_and_resumes(ranks):
    """It is one test, so that the ranks run only once."""
    first, second = (rank["equal_seeds"] for rank in ranks)
    assert numbers(first) == numbers(second)
    assert sum(a == b for a, b in zip(first, second, strict=True)) < 2

    for framework, epochs in (("lightning", 2), ("accelerate", 1), ("transformers", 2)):
        assert [len(rank[framework]["trained"]) for rank in ranks] == [8 * epochs] * 2
        assert [epoch(ranks, framework, "trained", n) for n in range(epochs)] == [
            EACH_ONCE
        ] * epochs
    assert epoch(ranks, "lightning", "validated", 1) == EACH_ONCE
    assert epoch(ranks, "transformers", "validated", 0) == EACH_ONCE
    assert sorted(n for rank in ranks for n in rank["accelerate"]["advised"]) == EACH_ONCE

    for rank in ranks:
        lightning, accelerate, transformers = (rank[name] for name in list(rank)[1:])
        assert lightning["resumed"] == [lightning["trained"][2 * step :] for step in (1, 4, 6)]
        for name in "resized", "advised":
            assert numbers(lightning[name][-8:]) == numbers(lightning["trained"][8:])
        assert len(lightning["resized"]) == 8
        assert accelerate["resumed"] == accelerate["trained"][2:]
        assert accelerate["validated"] == EACH_ONCE
        trained, (late, early) = transformers["trained"], transformers["resumed"]
        assert early == trained[2:]
        # Trainer restores the generators only after the resumed epoch has drawn its seed.
        assert numbers(late) == numbers(trained[10:])
