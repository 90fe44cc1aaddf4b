"""Keeps several batches in flight, and hands them out in order."""

import _thread
import contextlib
import os
import queue
import threading
from collections import Counter, deque
from concurrent.futures import Future

from headrace import _native
from headrace._batch import Workspace
from headrace._graph.operator import Step
from headrace._plan.planner import Plan
from headrace._runtime.bad_samples import BadSampleLog, Counters, Fed, Outcome, compute
from headrace._runtime.evaluate import NATIVE_FAILURES, translate
from headrace._runtime.sources import Sources
from headrace._storage.remote import CONNECTIONS
from headrace._threads import Threads, on_own_thread
from headrace.errors import Error

_ABANDON_SECONDS = 2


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
    ) -> None:
        self._plan, self._gpu, self._batch_size = plan, gpu, batch_size
        self._log = log
        self._process = os.getpid()
        self._resources = _native.Resources(threads, gpu)
        self._codec_threads = Threads(threads, "codec")
        self._network_threads = Threads(CONNECTIONS, "network")
        self.sources = Sources(plan, self._new_workspace)
        # A source can see how far ahead it is called, so then the batch being asked for counts, as
        # it does in DALI. Otherwise `depth` batches are ahead of it on each device.
        self._in_flight = depth if self.sources.pulled else 1 + depth * (2 if gpu else 1)
        self._lanes = Threads(self._in_flight, "lane")
        self._idle_workspaces: queue.SimpleQueue[Workspace] = queue.SimpleQueue()
        for _ in range(self._in_flight):
            self._idle_workspaces.put(self._new_workspace())
        self._pending: deque[Future[Outcome]] = deque()
        self._next_index = self._next_position = 0
        self._consumer = threading.RLock()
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

    def next_batch(self) -> Outcome:
        with self._consumer:
            self._log.check()
            if not self._pending and not self.sources.ended:
                for feed in self.sources.pushed:
                    feed.require_data()
                self._schedule()
            self.run_ahead()
            if not self._pending:
                if self.sources.ended and self.sources.ended.source.cycle == "raise":
                    self.sources.start_epoch()
                raise StopIteration
            # Waiting before taking it off the queue keeps the batch through a Ctrl-C.
            self._pending[0].exception()
            outcome = self._pending.popleft().result()
            self._log.record(outcome)
            self._log.check()
            if outcome.failure:
                raise outcome.failure
            self.counters.update(outcome.counters)
            self.counters["delivered", "batches"] += 1
            self.counters["delivered", "samples"] += len(outcome.batches[0])
            return outcome

    def run_ahead(self) -> None:
        with self._consumer:
            while len(self._pending) < self._in_flight and not self.sources.ended:
                if not all(feed.has_new_data() for feed in self.sources.pushed):
                    return
                self._schedule()

    def reset(self) -> None:
        """Starts the sources' next epoch, if the consumer has had all of this one."""
        with self._consumer:
            if self.sources.ended and not self._pending:
                self.sources.start_epoch()

    def _schedule(self) -> None:
        if (draw := self.sources.draw()) is None:
            return
        step = Step(self._next_index, self._next_position, draw.size or self._batch_size)
        self._next_index += 1
        self._next_position += step.size
        if draw.failures:
            # The error comes in the place of its batch, after the good ones before it.
            self._pending.append(Future())
            self._pending[-1].set_exception(draw.failures[0])
        else:
            self._pending.append(self._lanes.submit(self._compute, step, draw.batches))

    def _compute(self, step: Step, fed: Fed) -> Outcome:
        workspace = self._idle_workspaces.get()
        try:
            workspace.lane.rank = step.index
            return compute(self._plan, workspace, step, fed, self._log.policy)
        except NATIVE_FAILURES as failure:
            raise translate(failure) from None
        finally:
            self._idle_workspaces.put(workspace)

    def close(self) -> None:
        if os.getpid() != self._process:
            return
        self.sources.close()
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
