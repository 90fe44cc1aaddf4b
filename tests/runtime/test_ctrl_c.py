"""Ctrl-C at any moment loses no batch, and repeats none."""

import gc
import itertools
import operator
import os
import signal
import time
import weakref

import numpy as np
import pytest
from clusters import InProcess
from helpers import build
from interrupts import at_every_place, hearing_ctrl_c
from waiting import eventually

from headrace import fn
from headrace.errors import Error


def numbers(outputs):
    return [output.as_array().ravel().tolist() for output in outputs]


def pair(i):
    return [2 * i, 2 * i + 1]


def counter():
    return itertools.count().__next__


def generate():
    yield from range(5)


@pytest.fixture
def labels(tmp_path):
    (file := tmp_path / "file").write_bytes(b"x")
    return lambda: fn.readers.file(files=[file] * 50, labels=list(range(50)))[1]


SOURCES = {
    "indexed": lambda: fn.external_source(lambda i: pair(i)),
    "opaque": lambda: fn.external_source(counter(), batch=False),
    "iterator": lambda: fn.external_source(map(pair, itertools.count())),
    "cycling": lambda: fn.external_source(generate, batch=False, cycle=True),
}


def assert_nothing_is_lost(make, take, stride=1):
    """Each step of one pipeline is interrupted at a later place, and those of another are not."""
    pipe, undisturbed, steps = make(), make(), itertools.count(1)
    take(pipe, 0), take(undisturbed, 0)

    def check(ctrl_c):
        step = next(steps)
        assert numbers(take(pipe, step, ctrl_c)) == numbers(take(undisturbed, step))
        assert pipe._runner.progress().step == undisturbed._runner.progress().step

    assert at_every_place(check, stride) > 50


def run(pipe, step, call=operator.call):
    return call(pipe.run)


def test_a_reader(labels):
    assert_nothing_is_lost(lambda: build(labels, batch_size=2), run)


@pytest.mark.parametrize("kind", SOURCES)
def test_a_source_stays_in_step_with_a_reader(labels, kind):
    assert_nothing_is_lost(lambda: build(lambda: (SOURCES[kind](), labels()), batch_size=2), run)


def test_a_function_is_called_once_for_each_sample(labels):
    def graph():
        count = counter()
        return fn.python_function(labels(), function=lambda label: np.array(count()))

    assert_nothing_is_lost(lambda: build(graph, batch_size=2), run)


def test_worker_processes():
    def graph():
        return fn.external_source(lambda info: info.idx_in_epoch, parallel=True)

    assert_nothing_is_lost(lambda: build(graph, batch_size=2, py_num_workers=2), run, stride=2)


def test_remote_workers():
    def make():
        return build(lambda: SOURCES["indexed"]() + 0, batch_size=2, remote=InProcess())

    assert_nothing_is_lost(make, run, stride=7)


def inputs():
    return [fn.external_source(name=name) for name in "xy"]


def test_fed_inputs():
    def take(pipe, step, call=operator.call):
        pipe.feed_input("x", pair(step))
        pipe.feed_input("y", pair(-step))
        return call(pipe.run)

    assert_nothing_is_lost(lambda: build(inputs, batch_size=2), take)


def test_a_request_keeps_what_it_cannot_send_again(labels):
    def take(pipe, step, call=operator.call):
        pipe.feed_input("y", pair(-step))
        return call(lambda: pipe.run(x=pair(step)))

    assert_nothing_is_lost(lambda: build(lambda: [*inputs(), labels()], batch_size=2), take)


def test_share_outputs(labels):
    def take(pipe, step, call=operator.call):
        pipe.schedule_run()
        outputs = call(pipe.share_outputs)
        assert pipe.empty()
        return outputs

    assert_nothing_is_lost(lambda: build(labels, batch_size=2), take)


def test_a_batch_is_consumed_only_by_its_commit_and_not_kept(labels):
    pipe = build(labels, batch_size=2)
    first, second = pipe._runner.peek(), pipe._runner.peek()
    second.undo()
    assert (numbers(second.outputs), pipe._runner.progress().step) == ([pair(0)], 0)
    assert (first.commit(), second.commit(), pipe._runner.progress().step) == (True, False, 1)
    first.undo()
    assert (numbers(pipe.run()), pipe.stats()["batches"]) == ([pair(0)], 1)
    gc.disable()
    try:
        batch = weakref.ref(pipe.run()[0]._batch)
        eventually(lambda: batch() is None)  # its lane must let go
    finally:
        gc.enable()


@pytest.fixture
def usual_handler():
    with hearing_ctrl_c():
        yield


def interrupted_generator(seconds):
    interrupts = [signal.SIGINT]

    def generate():
        for i in range(4):
            if i == 2 and interrupts:
                os.kill(os.getpid(), interrupts.pop())
                time.sleep(seconds)
            yield pair(i)

    return generate


@pytest.mark.parametrize(("is_called", "seconds"), [(True, 0.01), (False, 30)])
def test_a_generator_that_ctrl_c_lands_in_goes_on(usual_handler, is_called, seconds, monkeypatch):
    if is_called:  # it must reach its next item, however busy the machine is
        monkeypatch.setattr("headrace._runtime.sources.ctrl_c._PATIENCE_SECONDS", 60)
    generate = interrupted_generator(seconds)
    pipe = build(lambda: fn.external_source(generate() if is_called else generate), batch_size=2)
    found, start = [pipe.run(), pipe.run()], time.monotonic()
    with pytest.raises(KeyboardInterrupt):
        pipe.run()
    assert time.monotonic() - start < 10
    found += [pipe.run(), pipe.run()]
    assert list(map(numbers, found)) == [[pair(i)] for i in range(4)]


def test_a_stuck_generator_that_cannot_start_again_says_so(usual_handler):
    pipe = build(lambda: fn.external_source(interrupted_generator(30)()), batch_size=2)
    pipe.run(), pipe.run()
    with pytest.raises(KeyboardInterrupt):
        pipe.run()
    with pytest.raises(Error, match="Ctrl-C finished the generator after 2 items"):
        pipe.run()
