"""Pools of Python threads that a stuck read cannot turn into a hang.

The standard library's pool is joined when Python exits, and refuses work as soon as the main
thread ends, even if other threads still run pipelines.
"""

import _thread
import atexit
import contextlib
import functools
import os
import queue
import sys
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Executor, Future
from typing import Any, ParamSpec, Self, TypeVar, cast

from headrace import _native

# How long a wait for our threads lasts once the user has pressed Ctrl-C.
SECONDS_AFTER_CTRL_C = 0.2
# Waits are cut into such slices, since a signal that another thread receives wakes nobody.
POLL_SECONDS = 0.1
_ABANDON_SECONDS = 2

_P = ParamSpec("_P")
_T = TypeVar("_T")


class Latch:
    """An event that Ctrl-C cannot leave locked, as it can whatever has a Condition inside."""

    def __init__(self) -> None:
        self.is_set = False
        self._tokens: queue.SimpleQueue[None] = queue.SimpleQueue()

    def set(self) -> None:
        self.is_set = True
        self._tokens.put(None)

    def wait(self, seconds: float = POLL_SECONDS) -> bool:
        if not self.is_set:
            with contextlib.suppress(queue.Empty):
                self._tokens.put(self._tokens.get(timeout=seconds))  # for the next waiter
        return self.is_set


class Task(Future[_T]):
    """It runs once, however often it is started, and waiting for it takes none of Future's locks.

    So whoever is interrupted in either can simply do it again.
    """

    def __init__(self, call: Callable[[], _T] | None) -> None:
        super().__init__()
        self.submitter, self._calls = threading.get_ident(), [call]
        self._end = Latch()
        self._value: _T
        self._failure: BaseException | None = None

    @classmethod
    def failed(cls, failure: BaseException) -> Self:
        task = cls(None)
        task.set_exception(failure)
        return task

    def claim(self) -> Callable[[], _T] | None:
        """The work, for the first who asks."""
        try:
            return self._calls.pop()
        except IndexError:
            return None

    def set_result(self, result: _T) -> None:
        self._value = result
        super().set_result(result)
        self._end.set()

    def set_exception(self, exception: BaseException | None) -> None:
        self._failure = exception
        super().set_exception(exception)
        self._end.set()

    def cancel(self) -> bool:
        if is_cancelled := super().cancel():
            self._failure = _CANCELLED
            self._end.set()
        return is_cancelled

    def done(self) -> bool:
        return self._end.is_set

    def exception(self, timeout: float | None = None) -> BaseException | None:
        while not self._end.is_set:
            if timeout is None:
                self._end.wait()
            elif not self._end.wait(max(timeout, 0)):
                raise TimeoutError
        if self._failure is _CANCELLED:
            raise CancelledError
        return self._failure

    def result(self, timeout: float | None = None) -> _T:
        if (self._end.is_set and self._failure is None) or self.exception(timeout) is None:
            return self._value
        try:
            raise cast(BaseException, self._failure)
        finally:
            del self  # the traceback has this frame, which would close a cycle


_CANCELLED = CancelledError()
_this_thread = threading.local()
# For each thread at work, in the order in which they began: the thread that it works for.
_at_work: dict[int, int] = {}
_pools: weakref.WeakValueDictionary[int, "Threads"] = weakref.WeakValueDictionary()
os.register_at_fork(after_in_child=_at_work.clear)
os.register_at_fork(after_in_child=_pools.clear)
atexit.register(_native.let_late_threads_sleep)


def stopping_event() -> threading.Event | None:
    """That of the pool which this thread belongs to."""
    return getattr(_this_thread, "stopping", None)


def is_stopping() -> bool:
    """Whether this thread's pool has been told to stop."""
    return (stopping := stopping_event()) is not None and stopping.is_set()


def on_own_thread() -> bool:
    return stopping_event() is not None


def is_handling_ctrl_c() -> bool:
    failure = sys.exc_info()[1]
    return any(isinstance(f, KeyboardInterrupt) for f in (failure, failure and failure.__context__))


def is_done_soon(future: Future[Any]) -> bool:
    try:
        future.exception(POLL_SECONDS)
    except TimeoutError:
        return False
    return True


def helpers_of(thread: int) -> list[int]:
    """The threads that run tasks of this one. The longest at work is first."""
    return [helper for helper, submitter in _at_work.copy().items() if submitter == thread]


def adopt_helper(thread: int) -> None:
    """Counts a thread among this one's helpers, although another has given it its task."""
    if thread in _at_work:
        _at_work[thread] = threading.get_ident()


def stop_pools_of(thread: int) -> None:
    """Stops the pools that the thread has made."""
    for reference in _pools.valuerefs():
        if (pool := reference()) and pool.creator == thread:
            pool.stop()


def _serve(
    tasks: queue.SimpleQueue[Task[Any] | None], spare: deque[None], stopping: threading.Event
) -> None:
    """It has no reference to its pool, so that dropping the pool ends it."""
    _this_thread.stopping = stopping
    while task := tasks.get():
        _run(task, spare)
        del task
    tasks.put(None)


def _run(task: Task[Any], spare: deque[None]) -> None:
    call, thread = task.claim(), threading.get_ident()
    if not (call and task.set_running_or_notify_cancel()):
        spare.append(None)
        return
    _at_work[thread] = task.submitter
    try:
        try:
            result = call()
        finally:
            _at_work.pop(thread, None)
            spare.append(None)
    except BaseException as failure:
        task.set_exception(failure)
        del task, call  # the traceback has this frame, which would close a cycle
    else:
        task.set_result(result)


class Threads(Executor):
    """Daemon threads that start as they are needed. A task that waits can watch `stopping`."""

    def __init__(self, count: int, name: str) -> None:
        self.stopping = threading.Event()
        self.creator = threading.get_ident()
        self.count, self._name = count, name
        self._tasks: queue.SimpleQueue[Task[Any] | None] = queue.SimpleQueue()
        # An entry for each thread that is free for another task.
        self._spare: deque[None] = deque(maxlen=count)
        self._threads: list[threading.Thread] = []
        self._lock = threading.Lock()
        self._takes_work = True
        weakref.finalize(self, self._tasks.put, None).atexit = False
        _pools[id(self)] = self
        if is_stopping():
            self.stop()

    def submit(self, fn: Callable[_P, _T], /, *args: _P.args, **kwargs: _P.kwargs) -> Future[_T]:
        self.start(task := Task(functools.partial(fn, *args, **kwargs)))
        return task

    def start(self, task: Task[Any]) -> None:
        with self._lock:
            if not self._takes_work:
                raise CancelledError(f"The {self._name} threads have been stopped.")
            if self._spare:
                self._spare.pop()
            elif len(self._threads) < self.count:
                thread = threading.Thread(
                    target=_serve,
                    args=(self._tasks, self._spare, self.stopping),
                    name=f"headrace-{self._name}_{len(self._threads)}",
                    daemon=True,
                )
                thread.start()
                self._threads.append(thread)
            self._tasks.put(task)

    def at_work(self) -> list[int]:
        """The threads that have a task."""
        return [t.ident for t in self._threads if t.ident and t.ident in _at_work]

    def stop(self) -> None:
        """Drops the tasks that have not begun, and tells the others to give up. It never waits."""
        self.stopping.set()
        self.shutdown(wait=False, cancel_futures=True)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """While a Ctrl-C is being handled, it waits only a moment."""
        with self._lock:
            self._takes_work = False
            with contextlib.suppress(queue.Empty):
                while cancel_futures and (task := self._tasks.get_nowait()):
                    if task.claim():
                        task.cancel()
                        task.set_running_or_notify_cancel()
            self._tasks.put(None)
        if wait:
            self.join(SECONDS_AFTER_CTRL_C if is_handling_ctrl_c() else None)

    def join(self, seconds: float | None) -> bool:
        """After a shutdown: whether all threads have ended in that time."""
        others = [thread for thread in self._threads if thread is not threading.current_thread()]
        start = time.monotonic()
        for thread in others:
            thread.join(None if seconds is None else max(start + seconds - time.monotonic(), 0))
        return not any(thread.is_alive() for thread in others)


def map_on(
    threads: Executor | None, work: Callable[..., _T], *arguments: Iterable[Any]
) -> Iterator[_T]:
    """Without threads, the caller does the work."""
    return threads.map(work, *arguments) if threads else map(work, *arguments)


def interruptibly(call: Callable[[threading.Event], _T], stopping: threading.Event) -> _T:
    """For a call that no signal ends. It is given the event that tells it to give up."""
    if threading.current_thread() is threading.main_thread():
        helper = Threads(1, "request")
        try:
            answer = helper.submit(call, helper.stopping)
        except RuntimeError:  # no thread can start while Python exits
            pass
        else:
            while not is_done_soon(answer):
                pass
            return answer.result()
        finally:
            helper.stop()
    return call(stopping)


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
