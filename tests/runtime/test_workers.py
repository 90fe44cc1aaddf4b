import faulthandler
import importlib
import multiprocessing
import os
import pickle
import random
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import cloudpickle
import numpy as np
import pytest
import torch
from helpers import SUPPORT, build, samples
from interrupts import hearing_ctrl_c

from headrace import Error, Pipeline, fn
from headrace.errors import ArgumentError, ArgumentTypeError, HeadraceWarning
from headrace.pickling import pickle_by_value
from headrace.tensors import TensorListCPU


def parallel(source, workers=2, batch_size=3, options=None, **arguments):
    return build(
        lambda: fn.external_source(source, parallel=True, **arguments),
        batch_size=batch_size,
        py_num_workers=workers,
        **{"prefetch_queue_depth": 2, **(options or {})},
    )


def values(pipe):
    return [sample.tolist() for sample in samples(pipe.run()[0])]


def history(pipe, count=10):
    events = []
    for _ in range(count):
        try:
            outputs = pipe.run()
            events.append(
                [(o.layout(), o.dtype, [s.tolist() for s in samples(o)]) for o in outputs]
            )
        except StopIteration:
            events.append("end")
            pipe.reset()
        except Exception as failure:
            events.append((type(failure), getattr(failure, "reason", str(failure))))
    return events


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().split(") ")[1][0] != "Z"
    except OSError:
        return False


def assert_all_end(pids):
    deadline = time.monotonic() + 10
    while any(map(is_running, pids)) and time.monotonic() < deadline:
        time.sleep(0.02)
    assert not any(map(is_running, pids))


def test_workers_take_turns_at_the_batches_of_a_callable():
    pipe = parallel(lambda i: np.array([[i, os.getpid()]]), 3, batch=True, prefetch_queue_depth=4)
    numbers, pids = np.concatenate([values(pipe) for _ in range(12)]).T
    assert (numbers.tolist(), len(set(pids))) == (list(range(12)), 3)


REUSED = np.zeros(2, ">i2")


def per_sample(info):
    if info.idx_in_epoch == 10:
        raise StopIteration
    if (info.epoch_idx, info.idx_in_epoch) == (1, 4):
        raise ValueError("four")
    REUSED[:] = info.epoch_idx, info.idx_in_epoch
    return REUSED, np.arange(info.idx_in_epoch**4 * 2)[::2], bytes(info.idx_in_batch)


def per_batch(info):
    if info.iteration == 5:
        raise StopIteration
    dense = np.full((2, 2), info.epoch_idx)
    return [dense, torch.tensor(dense), TensorListCPU(dense, "W"), [1, 2.5], np.zeros(4)][
        info.iteration
    ]


def generate():
    yield from ([np.ones(n), np.zeros(2)] for n in range(3))


@pytest.mark.parametrize(
    ("source", "arguments"),
    [
        (per_sample, {"num_outputs": 3, "layout": ["W"]}),
        (per_sample, {"num_outputs": 2}),
        (per_batch, {"batch": True, "batch_info": True}),
        (generate, {"batch": True}),
        (generate, {"batch": True, "cycle": "quiet"}),
        (list(generate()), {"batch": True, "cycle": "raise"}),
    ],
)
def test_results_are_those_without_workers(source, arguments, device):
    expected = history(parallel(source, 0, device=device, **arguments))
    for workers, depth in ((1, 1), (2, 3), (5, 1)):
        pipe = parallel(source, workers, prefetch_queue_depth=depth, device=device, **arguments)
        assert history(pipe) == expected


def test_sources_share_the_workers_and_their_epochs():
    def graph():
        return (
            fn.external_source(lambda s: [s.epoch_idx, s.idx_in_epoch], parallel=True),
            fn.external_source(generate, parallel=True, batch=True, cycle="raise"),
            fn.external_source(lambda i: [i, i], parallel=True, batch=True),
            fn.external_source(lambda s: s.iteration, batch=False),
        )

    with_workers, without = (history(build(graph, batch_size=2, py_num_workers=n)) for n in (2, 0))
    assert with_workers == without
    assert without.count("end") == 2


@pytest.mark.parametrize("ending", ["close", "drop", "drop unstarted"])
def test_samples_are_spread_over_workers_that_end_with_the_pipeline(ending):
    before = set(multiprocessing.active_children())
    pipe = parallel(lambda info: time.sleep(60 * (info.iteration > 1)) or os.getpid(), 3)
    pipe.start_py_workers()
    pids = {child.pid for child in set(multiprocessing.active_children()) - before}
    assert len(pids) == 3
    if ending != "drop unstarted":
        assert set(values(pipe)) == pids
    if ending == "close":
        pipe.close()
    else:
        del pipe
    assert_all_end(pids)


def test_workers_end_when_the_parent_is_killed():
    code = """
import os, time
from helpers import build
from headrace import fn
slow = lambda info: time.sleep(60 * info.iteration) or os.getpid()
pipe = build(lambda: fn.external_source(slow, parallel=True), batch_size=2, py_num_workers=2)
print(*pipe.run()[0].as_array(), flush=True)
time.sleep(60)
"""
    command = [sys.executable, "-c", code]
    with subprocess.Popen(command, cwd=SUPPORT, stdout=subprocess.PIPE) as parent:
        pids = [int(word) for word in parent.stdout.readline().split()]
        parent.kill()
    assert len(pids) == 2
    assert_all_end(pids)


def test_an_exception_keeps_its_type_and_shows_the_workers_traceback():
    class Awkward(KeyError):
        def __init__(self, first, second):
            super().__init__(first + second)
            self.code, self.lock = 7, threading.Lock()

    def load(info):
        if info.iteration == 0:
            raise Awkward("a", "b")
        if info.iteration == 1:
            Path("/no/such/file").read_bytes()
        return 1

    pipe = parallel(load)
    with pytest.raises(
        Awkward, match=r"(?s)'ab'.*worker process.*in load\n +raise Awkward"
    ) as caught:
        pipe.run()
    assert caught.value.code == 7
    with pytest.raises(FileNotFoundError) as caught:
        pipe.run()
    assert caught.value.filename == "/no/such/file"
    assert values(pipe) == [1, 1, 1]


@pytest.mark.parametrize(
    ("die", "complaint"),
    [
        (lambda: os._exit(3), "exited with status 3"),
        (lambda: signal.raise_signal(signal.SIGKILL), "(?s)signal 9.*memory runs out"),
        (lambda: faulthandler.disable() and signal.raise_signal(signal.SIGSEGV), "Segmentation"),
    ],
)
def test_a_dead_worker_is_named_and_loses_no_batch(die, complaint):
    pipe = parallel(lambda info: die() if info.idx_in_epoch == 4 else info.idx_in_epoch)
    assert values(pipe) == [0, 1, 2]
    for _ in range(2):
        with pytest.raises(Error, match=complaint):
            pipe.run()
    mended = parallel(lambda info: info.idx_in_epoch, options={"checkpoint": pipe.checkpoint()})
    assert values(mended) == [3, 4, 5]


def test_ctrl_c_interrupts_the_wait_and_loses_nothing():
    def slow(info):
        if info.idx_in_epoch == 0:
            time.sleep(0.2)
            os.kill(os.getpid(), signal.SIGINT)
            os.kill(os.getppid(), signal.SIGINT)
            time.sleep(0.3)
        return info.idx_in_epoch

    pipe = parallel(slow)
    with hearing_ctrl_c(), pytest.raises(KeyboardInterrupt):
        pipe.run()
    assert values(pipe) + values(pipe) == list(range(6))


def test_workers_draw_their_own_random_numbers():
    def draws(seed):
        np.random.seed(0)
        pipe = parallel(
            lambda info: [np.random.rand(), random.random(), torch.rand(()).item()],
            3,
            options={"seed": seed},
        )
        return values(pipe)

    assert len(np.unique([draws(1), draws(2)])) == 18
    assert draws(1) == draws(1)


@pytest.mark.parametrize("pickler", [None, (cloudpickle, {"protocol": 4})])
def test_spawned_workers_take_closures(pickler):
    table = np.arange(100_000)
    options = {"py_start_method": "spawn", "py_callback_pickler": pickler}
    pipe = parallel(lambda info: [table[info.idx_in_epoch], os.getpid()], 1, options=options)
    numbers, pids = np.array(values(pipe)).T
    assert numbers.tolist() == [0, 1, 2]
    assert os.getpid() not in pids


def test_a_spawned_workers_exception_has_its_class_and_line():
    class Local(Exception):
        pass

    def load(info):
        raise Local

    with pytest.raises(Local, match=r'test_workers.py", line \d+, in load\n +raise Local'):
        parallel(load, 1, options={"py_start_method": "spawn"}).run()


def test_a_function_by_value_needs_no_import(tmp_path, monkeypatch):
    module = tmp_path / "short_lived.py"
    module.write_text("def count(info, n=3):\n    return n and 2 + count(info, n - 1)\n")
    monkeypatch.syspath_prepend(tmp_path)
    function = pickle_by_value(importlib.import_module("short_lived").count)
    module.unlink()
    assert values(parallel(function, 1, options={"py_start_method": "spawn"})) == [6, 6, 6]


def test_what_cannot_go_to_a_worker_runs_here_with_a_warning():
    numbers = iter(range(9))
    plain = {"py_start_method": "spawn", "py_callback_pickler": pickle}
    for source, options, reason in [
        (lambda: next(numbers), {}, "without an argument"),
        (range(9), {}, "only with batch=True"),
        (lambda info: info.idx_in_epoch, plain, "must pickle it"),
    ]:
        with pytest.warns(HeadraceWarning, match=f"runs in this process, because .*{reason}"):
            assert values(parallel(source, options=options)) == [0, 1, 2]


def test_bad_options():
    with pytest.raises(ArgumentError, match="'fork', 'spawn'"):
        Pipeline(py_start_method="thread")
    with pytest.raises(ArgumentTypeError, match="dumps and loads"):
        Pipeline(py_callback_pickler=os)


@pytest.mark.real_gpu
def test_forking_after_cuda_is_in_use():
    torch.ones(1, device="cuda")
    first = parallel(lambda info: info.idx_in_epoch, device="gpu")
    assert values(first) == [0, 1, 2]
    assert values(parallel(lambda info: torch.ones(()), device="gpu")) == [1, 1, 1]
    assert values(first) == [3, 4, 5]
