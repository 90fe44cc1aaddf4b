"""How a loader is timed."""

import contextlib
import functools
import gc
import importlib.util
import itertools
import os
import statistics
import threading
import time
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from peers.dali import DALI, best_setting
from recipes import RECIPES, make_iterator

CORES = len(os.sched_getaffinity(0))
# More than any loader here has ready when the clock starts.
_WARMING_BATCHES = 10
# A share of a few percent is lost in the machine's drift, unless the turns are short and many.
TURNS_IN_REPEAT = 3


class Speed(NamedTuple):
    rate: float  # samples a second
    cores: float  # that this process kept busy


def is_installed(package):
    parts = package.split(".")
    return all(importlib.util.find_spec(".".join(parts[: i + 1])) for i in range(len(parts)))


def time_batches(batches, device, seconds):
    """`batches` is an endless iterator of tensors."""

    def run_for(duration, least):
        start, cpu_start, samples = time.perf_counter(), time.process_time(), 0
        for count, batch in enumerate(batches, 1):
            samples += len(batch)
            if count >= least and time.perf_counter() - start >= duration:
                break
        if device == "gpu":
            torch.cuda.synchronize()
        elapsed = time.perf_counter() - start
        return Speed(samples / elapsed, (time.process_time() - cpu_start) / elapsed)

    run_for(min(seconds / 2, 0.5), _WARMING_BATCHES)
    return run_for(seconds, 5)


def time_rounds(batches, workers, seconds):
    """A DataLoader's workers finish their batches together, so it times whole rounds of them."""
    sum(map(len, itertools.islice(batches, workers)))
    start, samples = time.perf_counter(), 0
    while time.perf_counter() - start < seconds:
        samples += sum(map(len, itertools.islice(batches, workers)))
    return Speed(samples / (time.perf_counter() - start), workers)


@contextlib.contextmanager
def busy_python_thread():
    """Never lets go of the GIL until it is asked to, like a logger or a metric in pure Python."""
    running = [True]

    def spin():
        while running:
            pass

    thread = threading.Thread(target=spin)
    thread.start()
    try:
        yield
    finally:
        running.clear()
        thread.join()


@contextlib.contextmanager
def on_cores(count):
    """Holds this thread, and those that it starts, to so many cores."""
    usable = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(usable)[:count])
    try:
        yield
    finally:
        os.sched_setaffinity(0, usable)


@dataclass(frozen=True)
class Job:
    """A recipe on some data, which either library can run."""

    data: Any
    device: str
    batch_size: int = 256
    recipe: str = "train"
    beside_busy_thread: bool = False
    # If so, Headrace uses fn.cache, and is timed from its second epoch.
    from_second_epoch: bool = False
    # The most cores that Headrace's threads may run on. DALI has all.
    own_cores: int | None = None
    # DALI's hardware decoder takes nothing else.
    has_jpegs: bool = True

    def batches(self, package, setting):
        is_cached = self.from_second_epoch and package != DALI
        _, iterator = make_iterator(
            package,
            self.data,
            self.device,
            recipe=self.recipe,
            batch_size=self.batch_size,
            is_cached=is_cached,
            **setting,
        )
        if is_cached:
            for _ in iterator:
                pass
        return (step[0]["data"] for _ in itertools.count() for step in iterator)

    def timer(self, package, setting):
        """Gives a function that times one and the same loader, for so many seconds at each call."""
        open_once = functools.cache(lambda: self.batches(package, setting))

        def measure(seconds, beside_busy_thread=self.beside_busy_thread):
            gc.collect()
            with contextlib.ExitStack() as stack:
                if self.own_cores and package != DALI:
                    stack.enter_context(on_cores(self.own_cores))
                batches = open_once()
                if beside_busy_thread:
                    stack.enter_context(busy_python_thread())
                return time_batches(batches, self.device, seconds)

        return measure

    def measure(self, package, setting, seconds):
        return self.timer(package, setting)(seconds)

    def dali_knobs(self, threads):
        """On the GPU, DALI uses all cores or half of them, whichever is faster."""
        counts = [CORES, max(CORES // 2, 1)] if self.device == "gpu" else [threads]
        knobs = {"prefetch_queue_depth": (2, 4), "num_threads": counts}
        if self.device == "gpu" and RECIPES[self.recipe].decodes and self.has_jpegs:
            return {"decoder": [{"hw_decoder_load": x} for x in (0.8, 0.65, 0.9, 1.0)], **knobs}
        return knobs


def in_turns(measures, repeats):
    """Each one's results. They take turns, since a shared machine's speed drifts."""
    runs = {name: [] for name in measures}
    for _, (name, measure) in itertools.product(range(repeats), measures.items()):
        runs[name].append(measure())
    return runs


def summarize(name, speeds, setting):
    rates, cores = zip(*speeds, strict=True)
    rate, busy = statistics.median(rates), statistics.median(cores)
    print(
        f"{name:12} {rate:9,.0f} images/s ({min(rates):,.0f} to {max(rates):,.0f}), "
        f"{busy:.1f} cores, {1e6 * busy / rate:,.0f} µs of CPU an image  {setting}",
        flush=True,
    )
    return {"images_per_second": rate, "runs": rates, "cores": busy, "setting": setting}


def summarize_share(name, rates, wholes):
    """Each rate is a share of the whole that was measured in the same turn."""
    shares = [rate / whole for rate, whole in zip(rates, wholes, strict=True)]
    rate, share = statistics.median(rates), statistics.median(shares)
    print(
        f"{name:12} {rate:9,.0f} images/s, {share:.1%} ({min(shares):.1%} to {max(shares):.1%})",
        flush=True,
    )
    return {"images_per_second": rate, "share": share, "runs": shares}


def compare(job, threads, seconds, repeats, with_dali=True, dali_setting=None):
    """Headrace with its defaults, and DALI at its best setting, which may be known already."""
    settings = {"headrace": {"num_threads": min(threads, job.own_cores or threads)}}
    if with_dali:
        settings[DALI] = dali_setting or best_setting(
            job.dali_knobs(threads), lambda setting: job.measure(DALI, setting, seconds / 2).rate
        )
    measures = {p: functools.partial(job.timer(p, settings[p]), seconds) for p in settings}
    results = {
        p: summarize(p, runs, settings[p]) for p, runs in in_turns(measures, repeats).items()
    }
    if with_dali:
        ours, theirs = (result["images_per_second"] for result in results.values())
        print(f"Headrace is {ours / theirs:.2f}x DALI", flush=True)
    return results
