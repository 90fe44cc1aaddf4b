"""The share of pipe.run()'s throughput that each framework's iterator keeps."""

import functools
import importlib
import itertools
import os
import statistics
import time

from recipes import make_pipeline

from measures.timing import TURNS_IN_REPEAT, in_turns, summarize_share

PACKAGES = {"pytorch": "torch", "jax": "jax", "paddle": "paddle"}


def _rate(step, batch_size, seconds):
    for _ in range(6):  # past what was prefetched
        step()
    start, batches = time.perf_counter(), 0
    while time.perf_counter() - start < seconds:
        _held = step()  # as in a loop, a batch lives until the next one comes
        batches += 1
    return batches * batch_size / (time.perf_counter() - start)


def _timer(job, package, setting, framework, seconds):
    """Gives a function that gives images a second; through pipe.run() if there is no framework."""
    pipeline = make_pipeline(package, job.data, job.device, batch_size=job.batch_size, **setting)
    step = pipeline.run
    if framework:
        plugin = importlib.import_module(f"{package}.plugin.{framework}")
        iterator = plugin.DALIGenericIterator([pipeline], ["data", "label"], reader_name="Reader")
        step = itertools.chain.from_iterable(itertools.repeat(iterator)).__next__
    _rate(step, job.batch_size, min(seconds, 0.5))  # the pools grow at first
    return functools.partial(_rate, step, job.batch_size, seconds / 2)


def shares_of_run(job, settings, frameworks, seconds, repeats):
    """For the training recipe, in each library that `settings` has."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    measures = {
        (package, name): _timer(job, package, setting, name, seconds)
        for (package, setting), name in itertools.product(settings.items(), (None, *frameworks))
    }
    runs, results = in_turns(measures, TURNS_IN_REPEAT * repeats), {}
    for package in settings:
        whole = runs[package, None]
        print(f"{package:12} {statistics.median(whole):9,.0f} images/s from pipe.run()")
        results[package] = {
            name: summarize_share(f"  {name}", runs[package, name], whole) for name in frameworks
        }
    return results
