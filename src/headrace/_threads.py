"""Pools of Python threads."""

import threading
from concurrent.futures import ThreadPoolExecutor

_this_thread = threading.local()


def stopping_event() -> threading.Event | None:
    """That of the pool which this thread belongs to."""
    return getattr(_this_thread, "stopping", None)


def on_own_thread() -> bool:
    return stopping_event() is not None


class Threads(ThreadPoolExecutor):
    """Threads start as they are needed. A task that waits can watch `stopping`."""

    def __init__(self, count: int, name: str) -> None:
        self.stopping = threading.Event()
        super().__init__(
            count, f"headrace-{name}", setattr, (_this_thread, "stopping", self.stopping)
        )
