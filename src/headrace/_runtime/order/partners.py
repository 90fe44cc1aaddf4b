"""Keeps readers in step whose files belong together, such as images and their masks."""

import itertools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from headrace._base.warning import warn
from headrace._device.batch import Array
from headrace._formats.folders import partners
from headrace._graph.nodes import Node, blaming
from headrace._graph.operator import Operator
from headrace._operators.readers.annotated import AnnotationReader
from headrace._operators.readers.files import WholeFileReader
from headrace._runtime.checkpoint.checkpoint import Checkpoint
from headrace.errors import ArgumentError

_INDEPENDENT = "If the readers are independent, give them different values of `seed`."


@dataclass
class Group:
    """Readers whose files are partners. The first one's files give the order."""

    first: Node
    # For each, the index of the partner of each of the first one's files, unless it is the same.
    readers: dict[WholeFileReader, Array | None]

    @property
    def leader(self) -> WholeFileReader:
        return next(iter(self.readers))

    @property
    def name(self) -> str:
        return f"{self.first.title} at {self.first.site}"

    def shares_seed(self, reader: WholeFileReader) -> bool:
        return reader.seed is not None and reader.seed == self.leader.seed

    def other_arguments(self, reader: WholeFileReader) -> list[str]:
        """Those that give the reader another order."""
        names = [n for n, value in reader.ordering.items() if value != self.leader.ordering[n]]
        return names + [
            name
            for name in ("weights", "subset", "buckets")
            if not np.array_equal(getattr(reader, name), getattr(self.leader, name))
        ]

    def match(self, reader: WholeFileReader) -> partners.Match | None:
        """Another seed or the same files show that a reader goes its own way.

        So does another order, unless every file has a partner and neither set is annotated. Two
        annotated sets are no pair.
        """
        tables, has_other_order = (self.leader.table, reader.table), self.other_arguments(reader)
        annotated = sum(isinstance(each, AnnotationReader) for each in (*self.readers, reader))
        if (
            len({each.seed for each in (*self.readers, reader)} - {None}) > 1
            or annotated > 1
            or (has_other_order and (annotated or len(tables[0]) != len(tables[1])))
            or any(partners.share_files(each.table, reader.table) for each in self.readers)
        ):
            return None
        match = partners.match(*tables, is_meant=self.shares_seed(reader))
        return None if match and match.unmatched and has_other_order else match


Matches: TypeAlias = list[tuple[Group, partners.Match]]


def _is_sorted(reader: WholeFileReader) -> bool:
    return all(a <= b for a, b in itertools.pairwise(reader.table.names))


def _obstacle(
    group: Group, reader: WholeFileReader, match: partners.Match
) -> tuple[str, str] | None:
    """What keeps the reader out of step, and the advice."""
    if match.unmatched:
        return (
            f"some have no partner ({len(match.unmatched):,} in all): "
            f"{', '.join(match.unmatched[:3])}",
            "Add the partners, or choose the pairs with a file filter or with `files`.",
        )
    if names := " and ".join(f"`{name}`" for name in group.other_arguments(reader)):
        return f"the readers differ in {names}", f"Give both the same {names}."
    return None


def _join(group: Group, reader: WholeFileReader, match: partners.Match, is_resumed: bool) -> None:
    both = group.leader, reader
    is_reordered = not np.array_equal(match.partners, np.arange(len(reader.table)))
    lists_differ = (
        is_reordered
        and not any(each.lists_folder for each in both)
        and not all(map(_is_sorted, both))
    )
    if (
        lists_differ
        and group.shares_seed(reader)
        and len(reader.table) == len(group.leader.table)
        and not group.other_arguments(reader)
    ):
        return  # the user has paired the lines
    if obstacle := _obstacle(group, reader, match):
        reason = f"Another reader's files are named like those of {group.name}, but {obstacle[0]}."
        if not is_resumed:
            raise ArgumentError(reason, f"{obstacle[1]} {_INDEPENDENT}")
        warn(f"{reason} The resumed run goes on as it began, with these readers not in step.")
        return
    if lists_differ:
        warn(
            f"{group.name} and another reader list matching names in different orders, so their "
            "files are paired by name. To pair them line by line, give both the same `seed`."
        )
    group.readers[reader] = match.partners if is_reordered else None


def matches_among(groups: Iterable[Group], reader: WholeFileReader) -> Matches:
    return [(group, match) for group in groups if (match := group.match(reader))]


def join_best(
    matches: Matches, node: Node, reader: WholeFileReader, is_resumed: bool
) -> Group | None:
    """Gives the group that the reader has become a part of."""
    if not matches:
        return None
    misfits = [(len(m.unmatched), len(g.other_arguments(reader))) for g, m in matches]
    group, match = matches[misfits.index(min(misfits))]
    with blaming(node.title, node.site):
        _join(group, reader, match, is_resumed)
    return group if reader in group.readers else None


def _leaves_saved_order(group: Group, checkpoint: Checkpoint) -> bool:
    """Whether the readers were out of step when the checkpoint was taken."""
    keys_differ = len({reader.setup.key for reader in group.readers}) > 1
    is_of_version_1 = "filled_from" not in checkpoint.readers[0]
    if any(places is not None for places in group.readers.values()):
        return keys_differ or is_of_version_1
    return keys_differ and (group.leader.random_shuffle or group.leader.weights is not None)


def keep_partners_in_step(operators: Mapping[Node, Operator], resumed: Checkpoint | None) -> None:
    """After the readers have found their samples."""
    groups: list[Group] = []
    for node, reader in operators.items():
        if not isinstance(reader, WholeFileReader):
            continue
        if not join_best(matches_among(groups, reader), node, reader, is_resumed=bool(resumed)):
            groups.append(Group(node, {reader: None}))
    for group in (each for each in groups if len(each.readers) > 1):
        if resumed and _leaves_saved_order(group, resumed):
            warn(
                f"In the checkpoint, {group.name} is out of step with a reader whose file names "
                "match. They go on in step, so in this epoch one of them repeats some files and "
                f"misses others. {_INDEPENDENT} Each then keeps its saved order."
            )
        seeded = next((each for each in group.readers if each.seed is not None), group.leader)
        for reader, places in group.readers.items():
            reader.follow(seeded, places)
