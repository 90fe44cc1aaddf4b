import itertools
import os
import re
import signal
import subprocess
import sys
import threading
import time
import warnings
from concurrent.futures import CancelledError, ThreadPoolExecutor

import numpy as np
import pytest
import stuck
from archives import pairs, write_tar
from click.testing import CliRunner
from frameworks import plugin
from helpers import python
from interrupts import hearing_ctrl_c
from servers import client_environment
from stuck import pipeline, silent_server, stuck_at
from waiting import (
    about_time,
    at_best,
    be_impatient,
    ending_in_stall,
    eventually,
    released_by_stall,
)

import headrace.experimental.dynamic as ndd
from headrace import fn
from headrace._base.threads import Threads, stopping_event
from headrace._cli import main
from headrace.errors import ArgumentError, Error, HeadraceWarning, SampleError


def run_program(name, folder, seconds=40):
    command = [sys.executable, stuck.__file__, name, folder]
    return subprocess.run(command, capture_output=True, text=True, timeout=seconds)


def release(fifo):
    os.close(os.open(fifo, os.O_RDWR))


@pytest.fixture
def impatient(monkeypatch):
    be_impatient(monkeypatch)


@pytest.fixture
def silent(monkeypatch):
    server, address = silent_server()
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    for name, value in client_environment(address).items():
        monkeypatch.setenv(name, value)
    with server:
        yield address


@pytest.mark.parametrize(
    "program",
    [
        "run_and_close",
        "light_work_behind_a_read",
        "iterate",
        "build_from_a_silent_server",
        "save_to_a_silent_server",
        "close",
        "exit_behind_a_function",
    ],
)
@at_best
def test_one_ctrl_c_ends_a_stuck_program(program, tmp_path_factory):
    result = run_program(program, tmp_path_factory.mktemp("stuck"))
    if program.startswith("exit"):
        assert (result.returncode, result.stderr) == (0, "")
    else:
        assert result.returncode == -signal.SIGINT
        assert result.stderr.endswith("KeyboardInterrupt\n")
    with about_time():  # a second, and as much again for Python's own exit
        assert time.monotonic() - float(result.stdout) < 2


@pytest.mark.gpu
@pytest.mark.parametrize("program", ["compile_in_build", "compile_in_an_eager_call"])
@at_best
def test_ctrl_c_leaves_the_compiler_behind(program, tmp_path_factory):
    # It may have to compile before it starts.
    result = run_program(program, tmp_path_factory.mktemp("stuck"), seconds=120)
    assert (result.returncode, result.stderr) == (130, "")
    with about_time():
        assert time.monotonic() - float(result.stdout) < 2


@pytest.fixture
def stuck_listing(photos, monkeypatch):
    """One class's folder does not answer, and no signal ends the wait."""
    go, scandir = threading.Event(), os.scandir

    def slow(folder):
        if folder == f"{photos}/b":
            go.wait(60)
        return scandir(folder)

    image_loader = plugin("pytorch").image_loader
    monkeypatch.setattr(os, "scandir", slow)
    yield lambda: image_loader(photos, 2, device="cpu")
    go.set()


def interrupt(call):
    """Gives the time of the Ctrl-C. The signal may reach any thread."""
    pressed = []

    def press():
        pressed.append(time.monotonic())
        signal.raise_signal(signal.SIGINT)

    with hearing_ctrl_c(), pytest.raises(KeyboardInterrupt):  # noqa: PT012
        threading.Timer(0.2, press).start()
        call()
    return pressed[0]


@at_best
def test_ctrl_c_ends_an_image_loaders_listing(stuck_listing):
    pressed = interrupt(stuck_listing)
    with about_time():
        assert time.monotonic() - pressed < 1


def test_a_stalled_listing_names_its_folder(stuck_listing, photos, impatient):
    with ending_in_stall(rf"image_loader to list.*file: +{photos}/b\n"):
        stuck_listing()


@at_best
def test_ctrl_c_and_close_take_under_a_second_and_lose_no_batch(tmp_path_factory):
    pipe, fifo = stuck_at(tmp_path_factory.mktemp("stuck"), 0)
    pressed = interrupt(pipe.run)
    pipe.close()
    seconds = time.monotonic() - pressed
    assert pipe.stats()["next_step"] == 0
    release(fifo)
    with about_time():
        assert seconds < 1


def test_the_exit_leaves_a_stuck_read_behind_and_says_so(tmp_path):
    result = run_program("exit_behind_a_read", tmp_path)
    assert (result.returncode, result.stdout) == (0, "survived"), result.stderr
    assert re.fullmatch(r"(?s).*stuck.*fn.readers.webdataset.*/1\.tar\n", result.stderr)


def test_the_exit_is_clean_beside_other_threads(tmp_path):
    result = run_program("exit_beside_threads", tmp_path)
    assert (result.returncode, result.stdout, result.stderr) == (0, "done\n", "")


def test_closing_from_another_thread_ends_the_wait(tmp_path):
    pipe, fifo = stuck_at(tmp_path, 0)
    before = set(threading.enumerate())
    threading.Timer(0.1, pipe.close).start()
    with pytest.raises(Error, match="closed"):
        pipe.run()
    release(fifo)
    for thread in set(threading.enumerate()) - before:
        thread.join(20)
        assert not thread.is_alive()


def test_closing_does_not_finish_the_prefetched_batches():
    numbers = itertools.count()

    def hold_up_the_later_ones():
        if next(numbers):
            stopping_event().wait()
        return np.zeros((4, 4, 1))

    pipe = pipeline(
        lambda: fn.gaussian_blur(fn.python_function(function=hold_up_the_later_ones), sigma=1),
        num_threads=1,
        prefetch_queue_depth=16,
    )
    pipe.run()
    last = pipe._runner.started_executor._pending[-1].future
    pipe.close()
    assert last.cancelled() or "closed" in str(last.exception())


def test_a_stall_names_the_operator_and_the_file_and_loses_nothing(tmp_path, impatient):
    pipe, fifo = stuck_at(tmp_path, 1)
    assert pipe.run()[0].as_array()[0, 0] == 0
    message = rf"waited .* for batch 1.*fn.readers.webdataset, at .*stuck.py.*file: +{fifo}\n"
    with ending_in_stall(message):
        pipe.run()
    with released_by_stall(message, lambda: release(fifo)) as files, pytest.raises(SampleError):
        pipe.run()
    assert set(files) == {__file__}
    assert pipe.run()[0].as_array()[0, 0] == 2


def test_a_later_batch_that_holds_the_only_thread_is_named(tmp_path, impatient):
    is_named = threading.Event()  # the read may take the thread before the function has begun

    def is_reading():
        calls = pipe._runner.started_executor.lanes._resources.file_calls()
        return any(call[0] == str(fifo) for call in calls)

    def let_the_next_read_begin(x):
        eventually(lambda: is_named.is_set() or is_reading())
        return x

    def then(x):
        return fn.python_function(x, function=let_the_next_read_begin) + 1

    pipe, fifo = stuck_at(tmp_path, 1, then, num_threads=1)
    with ending_in_stall(f"for batch 0.*{fifo}"):
        pipe.run()
    is_named.set()
    release(fifo)


def test_a_stalled_request_is_named_without_its_token(silent, impatient):
    url = np.frombuffer(f"{silent}/a.jpg?token=secret".encode(), np.uint8)
    pipe = pipeline(lambda: fn.io.file.read(url))
    with ending_in_stall(rf"io.file.read.*file: +{silent}/a.jpg\n"):
        pipe.run()


def test_the_tools_and_an_eager_checkpoint_wait_aside_for_a_store(silent, impatient):
    """Only such a wait can warn, or be ended by Ctrl-C."""
    for words in (["check", f"{silent}/a.tar"], ["index", "s3://bucket/*.tar"]):
        with warnings.catch_warnings(action="error", category=HeadraceWarning):
            assert "The pipeline has waited" in CliRunner().invoke(main, words).stderr
    with ending_in_stall(rf"for a checkpoint.*file: +{silent}/state\n"):
        ndd.checkpoint.Checkpoint().load(f"{silent}/state")


def test_a_stalled_build_is_named_and_can_be_tried_again(tmp_path, impatient):
    os.mkfifo(listing := tmp_path / "list.txt")
    pipe = pipeline(lambda: fn.readers.file(file_list=listing)[1])
    with ending_in_stall(rf"fn.readers.file.*file: +{listing}\n"):
        pipe.build()
    release(listing)
    listing.unlink()
    listing.write_text("list.txt 7\n")
    assert pipe.run()[0].as_array().tolist() == [[7]]


def test_a_stalled_function_is_named_with_its_line_and_sample(tmp_path, impatient):
    go = threading.Event()
    pipe, _ = stuck_at(tmp_path, 9, lambda x: fn.python_function(x, function=lambda _: go.wait()))
    with ending_in_stall(r"python_function.*0\.tar.*stuck at: .*hangs.py"):
        pipe.run()
    go.set()


@pytest.mark.parametrize("parallel", [False, True])
def test_a_stalled_source_is_named(impatient, parallel, tmp_path):
    def source(info):
        eventually((tmp_path / "named").exists)
        return 0

    pipe = pipeline(lambda: fn.external_source(source, batch=False, parallel=parallel))
    with released_by_stall(
        "an external source.*fn.external_source, at", (tmp_path / "named").touch
    ):
        pipe.run()


def test_a_readers_warning_points_at_the_users_line(tmp_path):
    path = write_tar(tmp_path / "a.tar", pairs([0]))
    pipe = pipeline(lambda: fn.readers.webdataset(paths=path, index_paths="no.idx", ext="jpg"))
    with pytest.warns(HeadraceWarning, match="does not exist") as caught:
        line = pipe.build() or sys._getframe().f_lineno
    assert (caught[0].filename, caught[0].lineno) == (__file__, line)


@pytest.mark.parametrize("setting", ["soon", "-1", "nan"])
def test_the_stall_time_is_checked(monkeypatch, setting):
    monkeypatch.setenv("HEADRACE_STALL_SECONDS", setting)
    with pytest.raises(ArgumentError, match="HEADRACE_STALL_SECONDS must be"):
        pipeline(fn.random.uniform).run()


def test_threads_that_share_a_pipeline_get_each_batch_once():
    def make():
        return pipeline(fn.random.uniform, seed=1)

    def take(pipe):
        return [(pipe.run()[0].as_array().item(), pipe.stats())[0] for _ in range(25)]

    with ThreadPoolExecutor(4) as pool:
        shared = sorted(sum(pool.map(take, [make()] * 4), []))  # noqa: RUF017
    alone = make()
    assert shared == sorted(alone.run()[0].as_array().item() for _ in range(100))


def test_a_stopped_pool_drops_its_queue_and_stops_the_pools_of_its_tasks():
    pool, begun = Threads(1, "test"), threading.Event()

    def task():
        begun.set()
        pool.stopping.wait()
        Threads(1, "inner").submit(print)

    first, second = pool.submit(task), pool.submit(print)
    begun.wait()
    pool.stop()
    assert pool.join(20)
    assert second.cancelled()
    assert isinstance(first.exception(), CancelledError)


@pytest.mark.gpu
def test_a_forked_child_is_told_that_it_has_no_gpu_and_can_use_the_cpu():
    output = python("""
import faulthandler, os, signal, warnings
from stuck import fn, pipeline
warnings.simplefilter("ignore")
def make():
    return pipeline(lambda: fn.random.uniform(device="gpu"), seed=1)
running, built = make(), make()
built.build()
(kept,) = running.run()
expected = kept.as_cpu().as_array()
if os.fork() == 0:
    faulthandler.enable()
    faulthandler.register(signal.SIGALRM, chain=True)
    signal.alarm(60)
    for call in (running.run, built.run, make().build):
        try:
            call()
        except RuntimeError as error:
            print(error.reason)
    del running, built, kept, call
    os.environ["HEADRACE_DEVICE"] = "cpu"
    print(make().run()[0].as_array() == expected, flush=True)
    os._exit(0)
assert (status := os.wait()[1]) == 0, status
running.run()
""")
    *errors, result = output.splitlines()
    assert [error.count("before this process was forked") for error in errors] == [1, 1, 1]
    assert result == "[ True]"
