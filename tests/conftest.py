import gc
import logging
import os
import random
import sys

import numpy as np
import pytest
from helpers import encode, picture

from headrace import _native
from headrace._base import rng
from headrace._base.disk import cache_folder
from headrace._eager import rng as eager_rng
from headrace._formats.image.jpeg import libjpeg_problem
from headrace._graph.operator import OPERATORS


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The imports make a million objects, and hardly any garbage."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.enable()


def pytest_collection_modifyitems(items):
    """The builds take longest, so they start first, and the other tests run beside them."""
    items.sort(key=lambda item: not item.get_closest_marker("slow"))


def pytest_runtest_setup(item):
    if item.get_closest_marker("libjpeg") and libjpeg_problem():
        pytest.skip(libjpeg_problem())
    needs_real = item.get_closest_marker("real_gpu")
    if not (needs_real or item.get_closest_marker("gpu")):
        return
    problem = _native.gpu_problem()
    if not problem and needs_real and _native.Gpu(0).name == "Emulator":
        problem = "the GPU is emulated"
    if problem and os.environ.get("HEADRACE_REQUIRE_GPU") == "1":
        pytest.fail(f"HEADRACE_REQUIRE_GPU is set, but {problem}")
    if problem:
        pytest.skip(problem)


@pytest.fixture
def no_pillow(monkeypatch):
    """Headrace's loader must decode nothing with Pillow."""

    def refuse(*arguments):
        raise AssertionError("Pillow has decoded a file")

    monkeypatch.setattr("headrace.plugin.pytorch._data_loader.lazy_image.decoded", refuse)


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture(scope="module", autouse=True)
def _no_leftovers():
    """An earlier file's pipelines would end, warn and give back memory in the middle of a test."""
    gc.collect()
    gc.freeze()  # or each later collection takes a second to go over the frameworks


@pytest.fixture(autouse=True)
def _same_luck(monkeypatch):
    """What a test leaves unseeded gets the same seeds at every run. Forked children get others."""
    seeds, process, fresh_seed = random.Random(0), os.getpid(), rng.fresh_seed
    monkeypatch.setattr(
        rng, "fresh_seed", lambda: seeds.getrandbits(63) if os.getpid() == process else fresh_seed()
    )
    random.seed(0)
    np.random.seed(0)
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(0)
    monkeypatch.setattr(eager_rng, "_default", eager_rng._Default())


@pytest.fixture(autouse=True)
def _no_forced_device(monkeypatch):
    monkeypatch.delenv("HEADRACE_DEVICE", raising=False)


@pytest.fixture(autouse=True)
def _forget_custom_operators():
    """Tests that go through all operators would otherwise depend on what ran before them."""
    before = set(OPERATORS)
    yield
    for name in OPERATORS.keys() - before:
        if name.startswith("custom."):
            del OPERATORS[name]


@pytest.fixture(autouse=True)
def _recordings_work(monkeypatch):
    """A fault in recorded work would otherwise only cost speed."""
    logged = []
    monkeypatch.setattr(logging.getLogger("headrace"), "debug", lambda *words: logged.append(words))
    yield
    assert not [words for words in logged if "one at a time" in words[0]]


@pytest.fixture(scope="session", autouse=True)
def _own_index_cache(tmp_path_factory):
    """Kernels stay in the user's cache, since compiling them again would take long."""
    folder, kernels = tmp_path_factory.mktemp("cache"), cache_folder() / "kernels"
    kernels.mkdir(parents=True, exist_ok=True)
    (folder / "kernels").symlink_to(kernels)
    os.environ["HEADRACE_CACHE_DIR"] = str(folder)


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """Ten JPEG files of different sizes, in three class folders."""
    root = tmp_path_factory.mktemp("photos")
    for i in range(10):
        folder = root / "abc"[i * 3 // 10]
        folder.mkdir(exist_ok=True)
        image = picture(40 + 7 * i, 100 - 5 * i, seed=i)
        (folder / f"{i}.jpg").write_bytes(encode(image, subsampling=i % 3))
    return root
