"""Keeps several batches in flight, and hands them out in order."""

import _thread
import contextlib
import itertools
import os
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable, Mapping
from concurrent import futures
from dataclasses import dataclass, field
from typing import TypeVar

from headrace import _native
from headrace._graph.nodes import Node
from headrace._graph.operator import Step
from headrace._operators.readers import Reader
from headrace._plan.planner import Plan
from headrace._runtime.bad_samples import BadSampleLog, Counters, Fed, Outcome
from headrace._runtime.bundles import can_bundle
from headrace._runtime.callbacks import SourceError
from headrace._runtime.checkpoint import Progress
from headrace._runtime.cluster.link import Link, Offload
from headrace._runtime.evaluate import is_out_of_memory
from headrace._runtime.lanes import Lanes, end_thread_if_exiting
from headrace._runtime.pace import Pace
from headrace._runtime.sources import Draw, Sources
from headrace._runtime.stalls import Alarm, SourceWatch
from headrace._runtime.timing import BatchTiming, Timings
from headrace._runtime.turns import Postponed, Turns
from headrace._runtime.workers.pool import Crew
from headrace._threads import POLL_SECONDS, is_handling_ctrl_c, on_own_thread
from headrace.errors import Error, StorageError, _warn

_ABANDON_SECONDS = 2
# How long the other batches get to finish and be freed, when memory has run out.
_SHEDDING_SECONDS = 5
# What is in flight on top of the prefetching, to hide an object store's latency.
_REMOTE_SAMPLES, _MOST_REMOTE_BATCHES = 512, 8

_T = TypeVar("_T")

# The future of each step that has yet to be submitted.
_POSTPONED: futures.Future[list[Outcome]] = futures.Future()
_POSTPONED.set_exception(Postponed())


@dataclass
class Records:
    """What a pipeline keeps of the batches that it has given, from one executor to the next."""

    log: BadSampleLog
    counters: Counters = field(default_factory=Counters)
    timings: Timings = field(default_factory=Timings)


@dataclass
class _Pending:
    """A step that the consumer has not had yet."""

    before: Progress
    step: Step
    # None if the sources failed, so that there is nothing to compute.
    fed: Fed | None
    timing: BatchTiming
    # The steps of a bundle share one, and each has its place in the result.
    future: futures.Future[list[Outcome]] = _POSTPONED
    place: int = 0
    # Whether the consumer has been told of an outage since the step began.
    outage_reported: bool = False

    def hit_outage(self) -> bool:
        return self.fed is not None and isinstance(self.future.exception(), StorageError)

    def must_run_again(self) -> bool:
        return self.future.done() and (
            isinstance(self.future.exception(), Postponed)
            or (self.outage_reported and self.hit_outage())
        )


class Executor:
    """Sources are called on the consumer's thread, in order; all else is a function of the step.

    With a depth of 0, it computes only the batch that is asked for.
    """

    def __init__(
        self,
        plan: Plan,
        gpu: _native.Gpu | None,
        batch_size: int,
        threads: int,
        depth: int,
        records: Records,
        crews: Mapping[Node, Crew],
        start: Progress,
        iter_setup: Callable[[], None] | None = None,
        call_sources_ahead: bool = True,
        turns: Turns | None = None,
        offload: Offload | None = None,
    ) -> None:
        self._plan, self._batch_size, self._depth, self._records = plan, batch_size, depth, records
        self._process = os.getpid()
        # A source can see how far ahead it is called, so then the batch being asked for counts, as
        # it does in DALI. Otherwise `depth` batches are ahead of it on each device.
        remote = any(isinstance(o, Reader) and o.is_remote for o in plan.operators.values())
        if iter_setup or Sources.any_is_pulled(plan):
            lanes = depth if call_sources_ahead else 1
        else:
            lanes = 1 + depth * (2 if gpu else 1)
            if remote and depth and not offload:
                lanes += min(-(-_REMOTE_SAMPLES // batch_size), _MOST_REMOTE_BATCHES)
        self._link = link = Link(offload, plan, start.step, lanes) if offload else None
        if link:
            lanes = link.in_flight
        policy = records.log.policy
        turns = turns or Turns(steps_may_repeat=remote or policy != "raise")
        self.lanes = Lanes(plan, gpu, threads, lanes, policy, turns, link)
        watch = SourceWatch(self.lanes.stall_seconds)
        self.sources = Sources(
            plan, self.lanes.new_workspace, crews, start.sources, iter_setup, watch, link
        )
        self._pending: deque[_Pending] = deque()
        is_observable = link or self.sources.pulled or self.sources.pushed or plan.has_side_effects
        further_depth = depth if gpu and not is_observable else 0
        self._pace = Pace(lanes, further_depth, can_bundle(plan) and not remote, records.timings)
        self._next_index, self._end_of_start = start.step, start.step + lanes
        self._next_position = start.position
        self._consumer = threading.RLock()

    def check_process(self) -> None:
        if os.getpid() != self._process:
            raise Error(
                "The pipeline was started before this process was forked, and its threads did not "
                "come along.",
                "Create it in the process that runs it.",
            )

    def progress(self) -> Progress:
        """What the consumer has been given. It takes no lock, so a blocked `run` cannot hold it."""
        try:
            return self._pending[0].before
        except IndexError:
            return self._drawn()

    def _drawn(self) -> Progress:
        return Progress(self._next_index, self._next_position, self.sources.state)

    def _for_consumer(self, work: Callable[[], _T]) -> _T:
        """One at a time, and counted as its wait."""
        with self._consumer:
            start = time.monotonic()
            try:
                self._check_open()
                self.lanes.was_interrupted = False
                return work()
            except KeyboardInterrupt:
                self.lanes.was_interrupted = True
                raise
            except Exception:
                self._check_open()  # whatever else went wrong follows from that
                raise
            finally:
                self._records.timings.waited += time.monotonic() - start

    def _check_open(self) -> None:
        if self.lanes.is_stopped:
            end_thread_if_exiting()
            raise Error("The pipeline was closed while it waited for a batch.") from None

    def next_batch(self) -> Outcome:
        with self._consumer:
            outcome, timing = self._for_consumer(self._take)
            counters = self._records.counters
            for key, count in outcome.counters.items():
                counters[key] += count
            counters["delivered", "batches"] += 1
            counters["delivered", "samples"] += len(outcome.batches[0])
            self._records.timings.record(timing, time.monotonic())
            self._pace.note_delivery(outcome.batches)
            return outcome

    def _take(self) -> tuple[Outcome, BatchTiming]:
        log = self._records.log
        log.check()
        if not self._pending and not self.sources.ended:
            self.sources.require_data()
            self._schedule()
        self._wait()
        if not self._pending:
            if self.sources.restarts_unasked:
                self.sources.start_epoch()
            raise StopIteration
        timing, place = self._pending[0].timing, self._pending[0].place
        try:
            outcome = self._pending.popleft().future.result()[place]
        except Error as error:
            if is_out_of_memory(error):
                error.advice = (
                    f"Lower batch_size (now {self._batch_size}), prefetch_queue_depth (now "
                    f"{self._depth}, for {self._pace.in_flight} batches in flight) or the output "
                    "size, or keep fewer batches."
                )
                self._shed_memory(error)
            raise
        log.record(outcome)
        log.check()
        if outcome.failure:
            raise outcome.failure
        return outcome, timing

    def _shed_memory(self, error: BaseException) -> None:
        """Frees the finished steps, even while the user holds this pipeline and its error."""
        self._pace.save_memory()
        futures.wait([pending.future for pending in self._pending], _SHEDDING_SECONDS)
        finished = [p for p in self._pending if p.fed is not None and p.future.done()]
        for failure in (error, *(pending.future.exception() for pending in finished)):
            while failure and is_out_of_memory(failure):
                traceback.clear_frames(failure.__traceback__)
                failure = failure.__context__
        if not self._plan.has_side_effects:
            for pending in finished:
                pending.future = _POSTPONED
        _native.release_idle_memory()

    def wait(self) -> None:
        """Waits for the next batch, if one is under way, and raises what does not use up its step.

        The batch stays in the queue meanwhile, which keeps it through a Ctrl-C.
        """
        self._for_consumer(self._wait)

    def _wait(self) -> None:
        self._run_ahead()
        while self._pending and (failure := self._watch(first := self._pending[0])):
            if self._pace.has_grown and is_out_of_memory(failure):
                # The further steps were our idea, so they must not cost the user a batch.
                self._shed_memory(failure)
            if first.must_run_again():
                self._pace.stop_bundling()
                for pending in itertools.islice(self._pending, self._pace.in_flight):
                    if pending.must_run_again():
                        self._submit(pending)
                continue
            if first.hit_outage():
                for pending in self._pending:
                    pending.outage_reported = True
            elif first.fed is not None or not isinstance(failure, SourceError):
                break
            first.future.result()
        self._check_open()

    def _watch(self, pending: _Pending) -> BaseException | None:
        """Waits for the step, and gives what it raised."""
        start, alarm = time.monotonic(), None
        while True:
            try:
                return pending.future.exception(POLL_SECONDS)
            except TimeoutError:
                alarm = alarm or Alarm(self.lanes.stall_seconds, start)
            self._check_open()
            if waited := alarm.due():
                _warn(self.lanes.holdup().stall_message(waited, f"batch {pending.step.index}"))

    def run_ahead(self) -> None:
        self._for_consumer(self._run_ahead)

    def _run_ahead(self) -> None:
        if self._link:
            self._link.advance(self.progress().step)
        pace = self._pace
        if 0 < len(self._pending) <= pace.in_flight and self._pending[-1].future is _POSTPONED:
            self._submit(self._pending[-1])  # Ctrl-C came first
        while len(self._pending) + pace.bundle <= pace.in_flight and self.sources.can_draw():
            if pace.bundle == 1:
                self._schedule()
            else:
                self._schedule_bundle(pace.bundle)

    def available(self, batches: int) -> int:
        """How many of so many further batches the epoch has, as far as is known."""
        return min(batches, len(self._pending)) if self.sources.ended else batches

    def reset(self) -> None:
        """Starts the sources' next epoch, if the consumer has had all of this one."""
        with self._consumer:
            if self.sources.ended and not self._pending:
                self.sources.start_epoch()

    def _schedule(self) -> None:
        before = self._drawn()
        if (draw := self.sources.draw()) is None:
            return
        pending = self._enqueue(before, draw)
        if not draw.failures:
            self._submit(pending)

    def _schedule_bundle(self, count: int) -> None:
        bundle = [self._enqueue(self._drawn(), Draw()) for _ in range(count)]
        future = self.lanes.submit_bundle([each.step for each in bundle], bundle[0].timing)
        for place, pending in enumerate(bundle):
            pending.place, pending.future = place, future

    def _enqueue(self, before: Progress, draw: Draw) -> _Pending:
        step = Step(before.step, before.position, draw.size or self._batch_size)
        timing = BatchTiming(step.index, draw.calls, step.index < self._end_of_start)
        pending = _Pending(before, step, None if draw.failures else draw.batches, timing)
        if draw.failures:
            # The error comes in the place of its batch, after the good ones before it.
            pending.future = futures.Future()
            pending.future.set_exception(draw.failures[0])
        self._pending.append(pending)
        self._next_index, self._next_position = step.index + 1, step.first_position + step.size
        return pending

    def _submit(self, pending: _Pending) -> None:
        assert pending.fed is not None
        future = self.lanes.submit(pending.step, pending.fed, pending.timing)
        pending.place, pending.future, pending.outage_reported = 0, future, False

    def stop(self) -> None:
        if os.getpid() == self._process:
            self.lanes.stop()

    def close(self) -> None:
        if os.getpid() != self._process:
            return
        self.lanes.stop()
        self.sources.close()
        self._pending.clear()
        self.lanes.close()

    def abandon(self) -> None:
        self.lanes.was_interrupted |= is_handling_ctrl_c()
        close_from_collector(self.close)


def close_from_collector(close: Callable[[], None]) -> None:
    """The garbage collector can run on any thread, inside any lock, even one that the lanes are
    waiting for. So another thread closes, and the wait for it is bounded. Even `Thread.start`
    takes a lock.
    """
    closed = threading.Lock()

    def work() -> None:
        try:
            close()
        finally:
            closed.release()

    closed.acquire()
    with contextlib.suppress(RuntimeError):  # no thread can start while Python exits
        _thread.start_new_thread(threading.Thread(target=work, daemon=True).start, ())
        if not on_own_thread():  # a lane would be waiting for itself
            closed.acquire(timeout=_ABANDON_SECONDS)
