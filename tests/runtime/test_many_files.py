"""Work on many files at the start goes to threads only for as long as it waits."""

import threading
from types import SimpleNamespace

import pytest

from headrace._storage import access

BLOCK = 2 * access._QUEUED_PER_THREAD


def test_quick_items_go_by_themselves_and_slow_ones_to_threads(monkeypatch):
    clock, slow = SimpleNamespace(now=0, monotonic=lambda: clock.now), 3 * BLOCK
    monkeypatch.setattr(access, "time", clock)

    def work(item):
        clock.now += item == slow
        return item, threading.get_ident()

    items, threads = zip(*access.map_concurrently(work, range(5 * BLOCK), 2), strict=True)
    assert items == tuple(range(5 * BLOCK))
    elsewhere = [item for item in items if threads[item] != threading.get_ident()]
    assert elsewhere == [*range(BLOCK), *range(slow + 1, slow + 1 + BLOCK)]


@pytest.mark.parametrize("first", [5, BLOCK + 5])
def test_the_first_failure_is_raised(first):
    def work(item):
        if item >= first:
            raise ValueError(item)

    with pytest.raises(ValueError, match=f"^{first}$"):
        access.map_concurrently(work, range(3 * BLOCK), 2)
