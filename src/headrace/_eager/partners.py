"""Keeps eager readers in step whose files belong together, though each is a pipeline of its own."""

import contextlib
import gc
import weakref
from collections import deque
from collections.abc import Callable, Iterable

from headrace._device.batch import Array
from headrace._formats.folders.partners import Match
from headrace._graph.nodes import Node
from headrace._operators.readers.files import WholeFileReader
from headrace._pipeline.running import Runner
from headrace._runtime.order.partners import Group, Matches, join_best, matches_among
from headrace.errors import Error

# Partners are made together. Comparing all would slow a program with a reader for each class.
_latest: deque[weakref.ref["Pairing"]] = deque(maxlen=8)


def _reader_of(runner: Runner) -> WholeFileReader:
    (reader,) = runner.readers().values()
    assert isinstance(reader, WholeFileReader)
    return reader


class Pairing:
    """A reader follows the partner that was made before it, whichever is used first.

    Args:
        runner_for: Gives the reader's runner. If it has none yet, it is built for that batch size.
    """

    def __init__(self, node: Node, runner_for: Callable[[int], Runner]) -> None:
        self._node, self._runner_for = node, weakref.WeakMethod(runner_for)
        self._unused = [each for each in _latest if (other := each()) and not other.is_used]
        self._used = [each for each in _latest if (other := each()) and other.is_used]
        self.is_used: bool = False
        # What partners share, and the index of this reader's file for each place of their order.
        self._bond = object()
        self._indices: Array | None = None
        _latest.append(weakref.ref(self))

    def _groups(
        self, earlier: Iterable[weakref.ref["Pairing"]], reader: WholeFileReader, batch_size: int
    ) -> dict["Pairing", Group]:
        """Each under its first member. Readers with another order may well be used apart."""
        groups: dict[Pairing, Group] = {}
        own = Group(self._node, {reader: None})
        for other in filter(None, (each() for each in earlier)):
            unprepared, runner_for = other._node.instantiate(), other._runner_for()
            assert isinstance(unprepared, WholeFileReader)
            with contextlib.suppress(Error):  # it is raised when that reader is used
                if runner_for and not own.other_arguments(unprepared):
                    theirs = _reader_of(runner_for(batch_size))
                    first = next((each for each in groups if each._bond is other._bond), other)
                    groups.setdefault(first, Group(first._node, {})).readers[theirs] = None
        return groups

    def _groups_in_use(
        self, reader: WholeFileReader, batch_size: int
    ) -> tuple[dict["Pairing", Group], Matches]:
        """Readers that had given samples before this one was made count only if all files match."""
        known: dict[tuple[weakref.ref[WholeFileReader], ...], Match | None] = {}

        def whole_match(group: Group) -> Match | None:
            if (members := tuple(map(weakref.ref, group.readers))) not in known:
                match = group.match(reader)
                known[members] = match if match and not match.unmatched else None
            return known[members]

        if not any(map(whole_match, self._groups(self._used, reader, batch_size).values())):
            return {}, []
        gc.collect()  # one that is only waiting to be collected must not decide the order
        groups = self._groups(self._used, reader, batch_size)
        return groups, [(each, match) for each in groups.values() if (match := whole_match(each))]

    def follow_partner(self, runner: Runner) -> None:
        """Before its first batch. A restored reader keeps the shuffling that it has saved."""
        reader, is_resumed = _reader_of(runner), bool(runner.restored)
        groups = self._groups(self._unused, reader, runner.batch_size)
        if not (matches := matches_among(groups.values(), reader)):
            groups, matches = self._groups_in_use(reader, runner.batch_size)
        if not (group := join_best(matches[::-1], self._node, reader, is_resumed)):
            self._indices = None
            return
        first = next(each for each in groups if groups[each] is group)
        self._bond, self._indices = first._bond, first._indices
        if (partners := group.readers[reader]) is not None:
            self._indices = partners if first._indices is None else partners[first._indices]
        runner.rest_at(runner.progress())
        reader.follow(reader if is_resumed else group.leader, self._indices)
