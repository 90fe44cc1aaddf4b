"""Keeps several batches in flight, and hands them out in order."""

import _thread
import contextlib
import os
import queue
import threading
from collections import Counter, deque
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field

from headrace import _native
from headrace._batch import Workspace
from headrace._graph.nodes import Node
from headrace._graph.operator import Step
from headrace._operators.readers import Reader
from headrace._plan.planner import Plan
from headrace._runtime.bad_samples import BadSampleLog, Counters, Fed, Outcome, compute
from headrace._runtime.callbacks import SourceError
from headrace._runtime.checkpoint import Progress
from headrace._runtime.evaluate import NATIVE_FAILURES, translate
from headrace._runtime.sources import Sources
from headrace._runtime.turns import Postponed, Turns
from headrace._runtime.workers.pool import Crew
from headrace._storage.remote import CONNECTIONS
from headrace._threads import Threads, on_own_thread
from headrace.errors import Error, StorageError

_ABANDON_SECONDS = 2
# What is in flight on top of the prefetching, to hide an object store's latency.
_REMOTE_SAMPLES, _MOST_REMOTE_BATCHES = 512, 8


@dataclass
class _Pending:
    """A step that the consumer has not had yet."""

    before: Progress
    step: Step
    # None if the sources failed, so that there is nothing to compute.
    fed: Fed | None
    future: Future[Outcome] = field(default_factory=Future)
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
    """Each batch in flight has a lane: a Python thread that walks the plan, and a CUDA stream.

    The lanes only steer. The work is done by the native threads and the GPU, which they share.
    Sources are called on the consumer's thread, in order; all else is a function of the step.
    """

    def __init__(
        self,
        plan: Plan,
        gpu: _native.Gpu | None,
        batch_size: int,
        threads: int,
        depth: int,
        log: BadSampleLog,
        crews: Mapping[Node, Crew],
        start: Progress,
        iter_setup: Callable[[], None] | None,
        call_sources_ahead: bool,
    ) -> None:
        self._plan, self._gpu, self._batch_size = plan, gpu, batch_size
        self._log = log
        self._process = os.getpid()
        self._resources = _native.Resources(threads, gpu)
        self._codec_threads = Threads(threads, "codec")
        self._network_threads = Threads(CONNECTIONS, "network")
        self.sources = Sources(plan, self._new_workspace, crews, start.sources, iter_setup)
        # A source can see how far ahead it is called, so then the batch being asked for counts, as
        # it does in DALI. Otherwise `depth` batches are ahead of it on each device.
        if self.sources.pulled:
            self._in_flight = depth if call_sources_ahead else 1
        else:
            self._in_flight = 1 + depth * (2 if gpu else 1)
        remote = any(isinstance(o, Reader) and o.is_remote for o in plan.operators.values())
        if remote and not self.sources.pulled:
            self._in_flight += min(-(-_REMOTE_SAMPLES // batch_size), _MOST_REMOTE_BATCHES)
        self._turns = Turns(steps_may_repeat=remote or log.policy != "raise")
        self._lanes = Threads(self._in_flight, "lane")
        self._idle_workspaces: queue.SimpleQueue[Workspace] = queue.SimpleQueue()
        for _ in range(self._in_flight):
            self._idle_workspaces.put(self._new_workspace())
        self._pending: deque[_Pending] = deque()
        self._next_index, self._next_position = start.step, start.position
        self._consumer = threading.RLock()
        self._closed = False
        self.counters: Counters = Counter()

    def _new_workspace(self) -> Workspace:
        lane = _native.Lane(self._resources)
        return Workspace(lane, self._gpu, self._codec_threads, self._network_threads)

    def check_process(self) -> None:
        if os.getpid() != self._process:
            raise Error(
                "The pipeline was started before this process was forked, and its threads did not "
                "come along.",
                "Create it in the process that runs it.",
            )

    def progress(self) -> Progress:
        """What the consumer has been given. It takes no lock, so a blocked `run` cannot hold it."""
        with contextlib.suppress(IndexError):
            return self._pending[0].before
        return self._drawn()

    def _drawn(self) -> Progress:
        return Progress(self._next_index, self._next_position, self.sources.state)

    def next_batch(self) -> Outcome:
        with self._consumer:
            self._log.check()
            if not self._pending and not self.sources.ended:
                for feed in self.sources.fed_from_outside:
                    feed.require_data()
                self._schedule()
            self.wait()
            if not self._pending:
                if self.sources.restarts_unasked:
                    self.sources.start_epoch()
                raise StopIteration
            outcome = self._pending.popleft().future.result()
            self._log.record(outcome)
            self._log.check()
            if outcome.failure:
                raise outcome.failure
            self.counters.update(outcome.counters)
            self.counters["delivered", "batches"] += 1
            self.counters["delivered", "samples"] += len(outcome.batches[0])
            return outcome

    def wait(self) -> None:
        """Waits for the next batch, if one is under way, and raises what does not use up its step.

        The batch stays in the queue meanwhile, which keeps it through a Ctrl-C.
        """
        with self._consumer:
            self.run_ahead()
            while self._pending:
                for pending in self._pending:
                    if pending.must_run_again():
                        self._submit(pending)
                first = self._pending[0]
                failure = first.future.exception()
                if self._closed:
                    raise Error("The pipeline was closed while it computed the batch.")
                if first.must_run_again():
                    continue
                if first.hit_outage():
                    for pending in self._pending:
                        pending.outage_reported = True
                elif first.fed is not None or not isinstance(failure, SourceError):
                    return
                first.future.result()

    def run_ahead(self) -> None:
        with self._consumer:
            while len(self._pending) < self._in_flight:
                if self.sources.ended or self.sources.broken:
                    return
                if not all(feed.has_new_data() for feed in self.sources.fed_from_outside):
                    return
                self._schedule()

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
        step = Step(before.step, before.position, draw.size or self._batch_size)
        pending = _Pending(before, step, None if draw.failures else draw.batches)
        if draw.failures:
            # The error comes in the place of its batch, after the good ones before it.
            pending.future.set_exception(draw.failures[0])
        else:
            self._submit(pending)
        self._pending.append(pending)
        self._next_index, self._next_position = step.index + 1, step.first_position + step.size

    def _submit(self, pending: _Pending) -> None:
        assert pending.fed is not None
        self._turns.begin(pending.step.index)
        pending.future = self._lanes.submit(self._compute, pending.step, pending.fed)
        pending.outage_reported = False

    def _compute(self, step: Step, fed: Fed) -> Outcome:
        workspace, stalled = self._idle_workspaces.get(), False
        try:
            workspace.lane.rank = step.index
            return compute(self._plan, workspace, step, fed, self._log.policy, self._turns)
        except NATIVE_FAILURES as failure:
            raise translate(failure) from None
        except (StorageError, Postponed):
            stalled = True
            raise
        finally:
            self._idle_workspaces.put(workspace)
            self._turns.end(step.index, stalled)

    def close(self) -> None:
        if os.getpid() != self._process:
            return
        self._closed = True
        self.sources.close()
        self._turns.close()
        self._network_threads.stopping.set()
        self._lanes.shutdown(cancel_futures=True)
        self._network_threads.shutdown(cancel_futures=True)
        self._codec_threads.shutdown()
        self._pending.clear()
        self._resources.close()
        # An exception that the user keeps may refer to the executor, but must not hold its threads.
        del self._resources
        self._idle_workspaces = queue.SimpleQueue()

    def abandon(self) -> None:
        """Closes from the garbage collector.

        That can run on any thread, inside any lock, even one that the lanes are waiting for. So
        another thread closes, and the wait for it is bounded. Even `Thread.start` takes a lock.
        """
        closed = threading.Lock()

        def close() -> None:
            try:
                self.close()
            finally:
                closed.release()

        closed.acquire()
        with contextlib.suppress(RuntimeError):  # no thread can start while Python exits
            _thread.start_new_thread(threading.Thread(target=close, daemon=True).start, ())
            if not on_own_thread():  # a lane would be waiting for itself
                closed.acquire(timeout=_ABANDON_SECONDS)
