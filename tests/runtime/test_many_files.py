"""Work on many files at the start goes to threads only for as long as it waits."""

import threading
from types import SimpleNamespace

import pytest

from headrace._storage import access

BLOCK = 2 * access._QUEUED_PER_THREAD


def on_threads(monkeypatch, seconds_of, is_waiting):
    """The items that other threads were given, by a clock that only the caller's work moves."""
    clock, caller = SimpleNamespace(wall=0, cpu=0), threading.get_ident()
    fake = SimpleNamespace(monotonic=lambda: clock.wall, thread_time=lambda: clock.cpu)
    monkeypatch.setattr(access, "time", fake)

    def work(item):
        if threading.get_ident() == caller:
            clock.wall += seconds_of(item)
            clock.cpu += seconds_of(item) * (not is_waiting)
        return item, threading.get_ident()

    items, threads = zip(*access.map_concurrently(work, range(5 * BLOCK), 2), strict=True)
    assert items == tuple(range(5 * BLOCK))
    return [item for item in items if threads[item] != caller]


def test_quick_items_go_by_themselves_until_one_is_slow(monkeypatch):
    slow = 3 * BLOCK
    found = on_threads(monkeypatch, lambda item: 1 if item == slow else 0.0003, False)
    assert found == [*range(BLOCK), *range(slow + 1, slow + 1 + BLOCK)]


def test_short_waits_for_storage_go_to_threads(monkeypatch):
    assert len(on_threads(monkeypatch, lambda item: 0.0003, True)) > 0.95 * 5 * BLOCK


@pytest.mark.parametrize("first", [5, BLOCK + 5])
def test_the_first_failure_is_raised(first):
    def work(item):
        if item >= first:
            raise ValueError(item)

    with pytest.raises(ValueError, match=f"^{first}$"):
        access.map_concurrently(work, range(3 * BLOCK), 2)
