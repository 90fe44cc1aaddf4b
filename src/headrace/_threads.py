"""Pools of Python threads."""

import threading
from concurrent.futures import ThreadPoolExecutor

_this_thread = threading.local()


def on_own_thread() -> bool:
    return hasattr(_this_thread, "is_ours")


class Threads(ThreadPoolExecutor):
    """Threads start as they are needed. A task that waits can watch `stopping`."""

    def __init__(self, count: int, name: str) -> None:
        super().__init__(count, f"headrace-{name}", lambda: setattr(_this_thread, "is_ours", True))
        self.stopping = threading.Event()
