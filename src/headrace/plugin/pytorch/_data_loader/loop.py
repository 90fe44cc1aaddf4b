"""One epoch of a loader."""

import contextlib
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch.utils.data import IterableDataset

from headrace._base import rng
from headrace._base.tracebacks import hide_frames
from headrace._base.warning import warn
from headrace.errors import ArgumentError, StorageError
from headrace.plugin.pytorch._data_loader import order as orders
from headrace.plugin.pytorch._data_loader.assembling import Assembler, NoBatch
from headrace.plugin.pytorch._data_loader.images import checksum_of_files
from headrace.plugin.pytorch._data_loader.jobs import Job, Outline
from headrace.plugin.pytorch._data_loader.known_datasets import recognise
from headrace.plugin.pytorch._data_loader.known_jobs import KnownJobs
from headrace.plugin.pytorch._data_loader.order import Order
from headrace.plugin.pytorch._data_loader.random_states import own_draws
from headrace.plugin.pytorch._data_loader.recovery import GroupRun
from headrace.plugin.pytorch._data_loader.state import Position, SamplerState, State
from headrace.plugin.pytorch._data_loader.structures import replaced
from headrace.plugin.pytorch._data_loader.workers import Workers

# The batches that the pipelines work on, besides the one that is due.
_BATCHES_AHEAD = {"cpu": 2, "cuda": 4}


def rank_and_count() -> tuple[int, int]:
    distributed = torch.distributed
    is_running = distributed.is_available() and distributed.is_initialized()
    return (distributed.get_rank(), distributed.get_world_size()) if is_running else (0, 1)


def known_jobs(loader: Any) -> KnownJobs | None:
    known = recognise(loader.dataset) if loader.batch_sampler is not None else None
    return KnownJobs.of(known, loader.collate_fn) if known else None


def _is_pageable(value: Any) -> bool:
    return type(value) is torch.Tensor and value.is_cpu and not value.is_pinned()


class Resumption(NamedTuple):
    state: State
    # By which it shows whether the program has chosen another epoch since.
    epochs_when_loaded: dict[str, int]
    # If not, the saved epoch cannot be run again, and the loop is a whole one.
    fits: bool


@dataclass(eq=False)
class Runtime:
    """What a loader keeps from one epoch to the next."""

    assembler: Assembler
    # That of the latest loop.
    position: Position = field(default_factory=Position)
    resumption: Resumption | None = None
    persistent_workers: Workers | None = None
    latest_loop: "weakref.ref[Loop] | None" = None
    latest_job: Outline | None = None
    has_warned: bool = False


@dataclass
class _Due:
    job: Job
    seed: int
    runs: list[GroupRun] | None = None


def _spares_batch(failure: Exception) -> bool:
    """No batch is at fault if a worker is late or dead. A signal handler reports the second."""
    return str(failure).startswith(("DataLoader timed out", "DataLoader worker"))


class Loop(Iterator[Any]):
    def __init__(self, loader: Any, runtime: Runtime) -> None:
        self._loader, self._runtime, self._lock = loader, runtime, threading.RLock()
        self._is_iterable = isinstance(loader.dataset, IterableDataset)
        # An error stands in the place of its batch.
        self._queue: deque[_Due | Exception] = deque()
        self._has_ended = False

    def __len__(self) -> int:
        return len(self._loader)

    def has_more(self) -> bool | None:
        """None if it has not looked ahead."""
        return True if self._queue else False if self._has_ended else None

    def restart(self) -> None:
        """An epoch is resumed at its first batch, since Lightning sets the epoch after `iter`."""
        self._runtime.assembler.pipelines.choose_device()
        self._resumption = self._runtime.resumption
        if not self._resumption:
            self._begin(self._runtime.position)

    def _begin(self, earlier: Position) -> None:
        order = Order(self._loader, earlier)
        if self._loader.num_workers:
            order.begin(self._loader)
        self._follow(order)

    def _follow(self, order: Order) -> None:
        loader, runtime, position = self._loader, self._runtime, order.position
        self._order, runtime.position, self._workers = order, position, dict(position.workers)
        self._queue, self._has_ended, self._ahead = deque(), False, 0
        self._key: int | None = None
        # accelerate resumes with a batch sampler that leaves out the first batches.
        self._number = order.epoch.batches + getattr(loader.batch_sampler, "skip_batches", 0)
        self._next_job: Callable[[int], Job]
        jobs = known_jobs(loader)
        self._has_workers = bool(loader.num_workers and not jobs)
        if jobs:
            self._next_job, self._runs_users_code = lambda seed: jobs.job(next(order), seed), False
            return
        workers = runtime.persistent_workers or Workers(
            loader, runtime.assembler.log.policy, order.seeds, position.workers
        )
        runtime.persistent_workers = workers if loader.persistent_workers else None
        next_job = workers.start_epoch(order, order.epoch.batches)
        self._next_job, self._runs_users_code = lambda seed: next_job(), not loader.num_workers

    def _resume(self, state: State, epochs_when_loaded: dict[str, int], fits: bool) -> None:
        loader, saved, epoch = self._loader, state.position, state.position.epoch
        assert epoch
        if not fits:
            self._begin(saved)
            return
        chosen, is_own = orders.chosen_epochs(loader), state.rank == rank_and_count()[0]
        earlier = Position()
        if saved.epochs_since_seed:
            earlier = Position(saved.base_seed, saved.epochs_since_seed - 1)
        with own_draws():
            orders.restore(loader, epoch.at_start)
            order = Order(loader, earlier)
            order.position.workers = dict(saved.workers)
            if epoch.at_first_batch:
                orders.restore(loader, epoch.at_first_batch)
            order.begin(loader)
            if self._is_iterable:
                self._follow(order)
                self._discard_jobs(epoch.batches)
            else:
                order.skip(epoch.batches)
        saved_epochs = (epoch.at_first_batch or epoch.at_start).epochs
        is_repeated = not is_own or order.epoch.latest_indices == epoch.latest_indices
        if chosen in (epochs_when_loaded, saved_epochs) and (is_repeated or not epoch.is_finished):
            if not is_repeated:
                self._refuse_or_warn()
            if self._is_iterable:
                self._fill()
                if self._queue:
                    return
            elif order.has_more():
                self._follow(order)
                return
        if chosen != epochs_when_loaded or any(chosen[p] > saved_epochs.get(p, 0) for p in chosen):
            orders.restore(loader, SamplerState({}, chosen))
        if self._is_iterable:
            order.position.workers = self._workers
        self._begin(order.position)

    def _refuse_or_warn(self) -> None:
        source = "data set" if self._is_iterable else "sampler"
        reason = f"The {source} does not give the samples that it gave before the state was saved"
        if self._loader.exact_resume:
            raise ArgumentError(
                f"{reason}, so its epoch cannot go on exactly.",
                "Pass exact_resume=False to the DataLoader, which then ends the epoch in the new "
                f"order. For later states, make the {source}'s order follow from set_epoch, from "
                "its `generator` or from the global generators.",
            )
        # Starting again would give this rank more batches than those that have noticed nothing.
        warn(f"{reason}, so in this epoch some may come twice and others not at all.")

    def _discard_jobs(self, count: int) -> None:
        for _ in range(count):
            job = None
            try:
                job = self._next_job(0)
            except Exception as failure:  # it was reported when its batch was due
                if _spares_batch(failure):
                    raise
            self._number += 1
            self._note_delivery(job)

    def _note_delivery(self, job: Job | None) -> None:
        self._order.note_delivery()
        if job and self._is_iterable:
            self._order.epoch.latest_indices = checksum_of_files([g.images for g in job.groups])
        if job and job.worker:
            number, state = job.worker
            self._workers[number] = state
            if not self._is_iterable:
                self._order.position.workers[number] = state

    def _fill(self) -> None:
        assembler, order = self._runtime.assembler, self._order
        if self._key is None:
            self._key = order.key(self._loader, rank_and_count()[0])
        while not self._has_ended and len(self._queue) <= self._ahead:
            # Each image adds its place in the batch.
            seed = rng.derive(self._key, self._number) >> 2
            try:
                with (
                    contextlib.nullcontext() if self._has_workers else order.undone_if_interrupted()
                ):
                    due = _Due(self._next_job(seed), seed)
            except StopIteration:
                self._has_ended = True
                return
            except Exception as failure:
                if _spares_batch(failure):
                    raise
                self._queue.append(failure)
                self._number += 1
                return
            self._queue.append(due)
            self._number += 1
            with contextlib.suppress(Exception):  # it is tried again when the batch is due
                due.runs = assembler.start(due.job, seed)
                # The user's code would draw from the program's generators out of turn.
                if due.job.groups and not self._runs_users_code:
                    self._ahead = _BATCHES_AHEAD[assembler.pipelines.device.type]

    def __next__(self) -> Any:
        try:
            with self._lock:
                while (batch := self._next_batch()) is NoBatch:
                    pass
                return batch
        except Exception as failure:
            hide_frames(failure)
            raise

    def _next_batch(self) -> Any:
        loader, runtime = self._loader, self._runtime
        if resumption := self._resumption:
            self._resume(*resumption)
            self._resumption = runtime.resumption = None
        self._order.begin(loader)
        self._fill()
        if not self._queue:
            self._order.position.epoch, self._order.position.workers = None, self._workers
            raise StopIteration
        if isinstance(due := self._queue[0], Exception):
            self._queue.popleft()
            self._note_delivery(None)
            raise due
        try:
            # A second try starts anew, since a collate function may have changed the images.
            runs, due.runs = due.runs or runtime.assembler.start(due.job, due.seed), None
            batch = runtime.assembler.finish(due.job, runs, loader.collate_fn, due.seed)
        except Exception as failure:
            if not (isinstance(failure, StorageError) or _spares_batch(failure)):
                self._consume(due.job)
            raise
        if loader.pin_memory and torch.cuda.is_available():  # for what no worker has made
            batch = replaced(batch, _is_pageable, torch.Tensor.pin_memory)
        self._consume(due.job)
        return batch

    def _consume(self, job: Job) -> None:
        runtime = self._runtime
        self._queue.popleft()
        self._note_delivery(job)
        runtime.latest_job = job.outline()
        if job.notes and not runtime.has_warned:
            runtime.has_warned = True
            warn(f"{job.notes[0]} loader.explain() shows what runs where.")
