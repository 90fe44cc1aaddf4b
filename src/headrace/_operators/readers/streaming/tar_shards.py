"""Where a tar archive is cut, so that its members form the samples that they do in the whole."""

import itertools
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from headrace._device.batch import Array
from headrace._formats.archives import tar, tar_samples
from headrace._formats.archives.containers import Listing
from headrace._formats.archives.held import HeldArchive
from headrace._formats.archives.indexing import Archive
from headrace._formats.archives.tar_samples import Samples, Wanted
from headrace._operators.readers.streaming import entries
from headrace._operators.readers.streaming.archive_shards import ArchiveShards, Cut, Ending
from headrace._operators.readers.streaming.shards import HeldSamples, Piece, Place
from headrace._storage.names import Names
from headrace.errors import ArgumentError

# After so many files that are in no sample, the key before them is taken to have ended.
_MOST_BETWEEN_PARTS = 8
# More than tar pads an archive with.
_LEAST_ENDING_BYTES = 1 << 14
_APART_ADVICE = (
    "If samples may lack parts, say what to do with `missing_component_behavior`. If the parts lie "
    "apart, pack the archive with `tar --sort=name`, raise `window` to 4 times its unpacked size, "
    "or read it unpacked and without streaming."
)
_UPDATE_ADVICE = (
    "Unpack the archive and pack it again with `tar --sort=name`, or read it without streaming."
)


@dataclass(frozen=True)
class TarRules:
    """The reader's."""

    wanted: Wanted
    missing_component_behavior: str
    # Both give [sample, output] numbers of members, which are negative for those that are absent.
    members_of: Callable[[Samples], Array]
    kept: Callable[[Archive, Samples], Array]


class TarPiece(NamedTuple):
    archive: HeldArchive
    grouped: Samples
    members: Array


def _first_names(names: Names, count: int) -> Names:
    return Names(names.text[: names.ends[:count].max(initial=0)], names.ends[:count])


def _with_previous(listing: Listing, count: int, place: Place) -> Listing:
    """The first members, after the sample before them. Some rules go by a member's neighbours."""
    known, names = len(place.previous), _first_names(listing.names, count)
    return Listing(
        np.append(place.offset + tar.BLOCK * np.arange(1 - known, 1), listing.offsets[:count]),
        np.append(np.zeros(known, np.int64), listing.sizes[:count]),
        Names.joined([Names.of(place.previous), names]),
        listing.problem,
    )


def _spans(grouped: Samples) -> tuple[Array, Array]:
    """Each sample's first member and its last."""
    members = np.flatnonzero(grouped.samples >= 0)
    firsts, lasts = np.empty((2, grouped.count), np.int64)
    firsts[grouped.samples[members[::-1]]], lasts[grouped.samples[members]] = members[::-1], members
    return firsts, lasts


def _are_apart(firsts: Array, lasts: Array) -> Array:
    """For each sample, whether all earlier ones have ended before it."""
    return np.append(True, np.maximum.accumulate(lasts)[:-1] < firsts[1:])


class TarShards(ArchiveShards):
    """A piece ends before any sample that lacks a part, since the part may yet come."""

    def __init__(
        self,
        patterns: Sequence[str],
        rules: TarRules,
        samples: Callable[[Sequence[TarPiece]], HeldSamples],
    ) -> None:
        super().__init__(tar.Tar(), patterns, samples)
        self._rules, self._example = rules, Names.of(())
        self._endings: dict[int, Ending] = {}
        self.settings = repr((rules.wanted, rules.missing_component_behavior))

    def walk(self, data: memoryview, start: int) -> tuple[Listing, Array]:
        return tar.walk_with_ends(data, start + len(data), start)

    def _lacks(self, grouped: Samples) -> Array:
        """[sample, output] bools."""
        return self._rules.members_of(grouped)[:, :-1] < 0

    def _lone_annotations(self, grouped: Samples) -> Array:
        """The members that look like what `tar -u` appends: a wanted label without its image."""
        if not (lacks := self._lacks(grouped)).any():
            return np.empty(0, np.int64)
        is_lone = lacks.any(axis=1) & ~lacks.all(axis=1) & ~tar_samples.have_data(grouped)
        return np.flatnonzero(np.append(is_lone, False)[grouped.samples])

    def _last_members(self, shard: int) -> tuple[Listing, Samples] | None:
        """Those of a few keys, if it finds any."""
        size, length = self.stamps[shard].size, _LEAST_ENDING_BYTES + 2 * self.sample_bytes
        while True:
            data, found = self.fetch_range(shard, start := max(size - length, 0), length).data, None
            if (first := next(entries.starts(self.container, data, start), None)) is not None:
                listing, _ = self.walk(data[first - start :].data, first)
                found = listing, tar_samples.group(listing.names, self._rules.wanted, listing)
            is_enough = found and (found[1].count > 1 or found[0].problem)
            if is_enough or not start or length > 64 * max(self.sample_bytes, _LEAST_ENDING_BYTES):
                return found
            length *= 4

    def _look_at_end(self, shard: int, most: int) -> Ending:
        if self.is_sequential or not (found := self._last_members(shard)):
            return Ending.UNCLEAR
        listing, grouped = found
        lone = self._lone_annotations(grouped)
        if listing.problem:
            return Ending.UNCLEAR
        # The first ones' images may lie just before.
        if not ((grouped.samples[lone] > 0) & (2 * lone + 1 >= len(listing))).any():
            return Ending.PLAIN
        if self.stamps[shard].size <= most:
            return Ending.UPDATED
        deque(self.pieces(shard, most // 16, most), maxlen=0)  # which raises if it is an update
        return Ending.UNCLEAR

    def ending(self, shard: int, most: int) -> Ending:
        if shard not in self._endings:
            self._endings[shard] = self._look_at_end(shard, most)
        return self._endings[shard]

    def pieces(self, shard: int, size: int, most: int) -> Iterator[Piece]:
        """Where samples may lack parts, only the names tell that a lone label is an update."""
        names: set[str] = set()
        for piece in super().pieces(shard, size, most):
            if piece.content and self._rules.missing_component_behavior:
                archive, grouped, _ = piece.content
                own = list(archive.listing.names)
                for member in self._lone_annotations(grouped).tolist():
                    if own[member] in names:
                        raise ArgumentError(
                            f"{archive.path} has {own[member]} again further on, as after "
                            "`tar -u`. A stream would give the outdated one.",
                            _UPDATE_ADVICE,
                        )
                names.update(itertools.compress(own, grouped.samples >= 0))
            yield piece

    def _learn_from(self, first: Piece) -> int:
        archive, grouped, _ = first.content
        members = np.flatnonzero(grouped.samples == 0).tolist()
        self._example = Names.of(archive.listing.names[member] for member in members)
        return int((archive.listing.offsets + archive.listing.sizes)[members].max())

    def _first_whole_run(self, names: Names) -> list[int]:
        """The members of the first key that has all its parts in a row.

        The keys at both ends do not count, since they may have more.
        """
        # Without a real sample beside them, the files of a hidden folder would pass for some.
        keyed = tar_samples.by_key(Names.joined([self._example, names]), self._rules.wanted)
        keys, extensions = keyed.samples[-len(names) :], keyed.extensions[-len(names) :]
        runs, is_named = np.full(len(names), -1, np.int32), keys >= 0
        runs[is_named] = np.cumsum(np.diff(keys[is_named], prepend=-1) != 0) - 1
        lacks = self._lacks(Samples(runs, extensions, keyed.extension_names))
        is_whole = lacks.sum(axis=1) == 0
        if self._rules.missing_component_behavior:
            is_whole[_MOST_BETWEEN_PARTS:] = True
        found = np.flatnonzero(is_whole[1:-1])
        return np.flatnonzero(runs == found[0] + 1).tolist() if len(found) else []

    def border(self, listing: Listing, ends: Array) -> Place | None:
        # Keys depend on their neighbours, so each try has a fixed number of those.
        count = 2 * len(self._rules.wanted.outputs) + 1
        while count <= len(listing):
            if members := self._first_whole_run(_first_names(listing.names, count)):
                previous = tuple(listing.names[member] for member in members)
                return Place(int(ends[members[-1]]), previous=previous)
            count += (count + 1) // 2
        return None

    def cut_block(self, archive: HeldArchive, place: Place, is_trial: bool) -> Cut | None:
        listing = _with_previous(archive.listing, len(archive.listing), place)
        if is_trial and (listing.offsets == tar.BROKEN_LINK).any():
            return None
        listing.offsets[listing.offsets == tar.BROKEN_LINK] = tar.FAR_LINK
        archive = replace(archive, listing=listing)
        grouped = self._group(archive, len(place.previous))
        if grouped.count and not listing.problem:
            lacks, are_apart = self._lacks(grouped).any(axis=1), _are_apart(*_spans(grouped))
            is_expected = self._rules.missing_component_behavior and are_apart.all()
            is_whole = is_expected or not lacks.any()
            if is_trial and not (is_whole and are_apart.all() and not lacks.all()):
                return None
            if not is_whole:
                raise self._refusal(archive, grouped, int(lacks.argmax()))
        members = self._rules.kept(archive, grouped)
        return Cut(len(members), TarPiece(archive, grouped, members), place.offset)

    def _before_last_key(self, names: Names) -> int:
        """The members that come before those of the last key, which may go on."""
        keys = tar_samples.by_key(names, self._rules.wanted).samples
        if not (keys[-_MOST_BETWEEN_PARTS:] >= 0).any():
            return len(names)
        named = np.flatnonzero(keys >= 0)
        return int(named[keys[named] != keys[named[-1]]].max(initial=-1)) + 1

    def _cut(
        self, archive: HeldArchive, ends: Array, place: Place, is_last: bool, is_largest: bool
    ) -> Cut | None:
        listing, known = archive.listing, len(place.previous)
        is_whole = is_last and not place.offset
        count = len(listing) if is_last else self._before_last_key(listing.names)
        # A link may lead anywhere, so an archive that begins with some is best read whole.
        has_links = (ends - listing.offsets - listing.sizes).astype(np.uint64) >= tar.BLOCK
        if not is_last and (not count or (has_links.any() and not (place.offset or is_largest))):
            return None
        listing = _with_previous(listing, count, place)
        if not is_whole:
            listing.offsets[listing.offsets == tar.BROKEN_LINK] = tar.FAR_LINK
        archive = replace(archive, listing=listing)
        grouped = self._group(archive, known)

        stop = len(listing)
        if not (is_whole or listing.problem):
            stop = self._stop(archive, grouped, is_last, is_largest)
            if stop <= known and not is_last:
                return None
            grouped = grouped.without(grouped.samples[stop:].tolist())
        previous = place.previous
        if grouped.count:
            last = np.flatnonzero(grouped.samples == grouped.count - 1).tolist()
            previous = tuple(map(listing.names.__getitem__, last))
        members = self._rules.kept(archive, grouped)
        end = int(ends[stop - known - 1]) if stop > known else place.offset
        return Cut(len(members), TarPiece(archive, grouped, members), end, previous)

    def _group(self, archive: Archive, known: int) -> Samples:
        """Without the sample of the first `known` members, which has been given already."""
        listing, wanted = archive.listing, self._rules.wanted
        grouped = tar_samples.group(listing.names, wanted, listing)
        given = np.unique(grouped.samples[:known])
        is_wanted = np.append(wanted.fits(grouped.extension_names).any(axis=0), False)
        is_late = np.isin(grouped.samples, given) & is_wanted[grouped.extensions]
        if is_late[known:].any():
            raise ArgumentError(
                f"In {archive.path}, {listing.names[known + is_late[known:].argmax()]} belongs to "
                "a sample that the stream has passed.",
                _APART_ADVICE,
            )
        grouped.warn_of_replaced(archive.path)
        return grouped.without(given.tolist()) if known else grouped

    def _stop(self, archive: Archive, grouped: Samples, is_last: bool, is_largest: bool) -> int:
        """The member at which a piece of the archive must end."""
        everything = len(archive.listing)
        lacks: Array = np.any(self._lacks(grouped), axis=1)
        if not lacks.any():
            return everything
        firsts, lasts = _spans(grouped)
        is_clean = _are_apart(firsts, lasts)
        is_expected = bool(self._rules.missing_component_behavior)
        if is_last:
            # At the end of an archive, `tar -u` adds parts of samples that have been given.
            lone = self._lone_annotations(grouped)
            if is_expected or not (len(lone) or lacks[-1]):
                return everything
            sample = int(grouped.samples[lone[0]]) if len(lone) else len(lacks) - 1
        elif is_expected and is_clean.all() and (is_largest or not lacks.all()):
            return everything
        else:
            sample = int(lacks.argmax())
            if (before := np.flatnonzero(is_clean[: sample + 1])[-1]) or not is_largest:
                return int(firsts[before]) if before else 0
        raise self._refusal(archive, grouped, sample)

    def _refusal(self, archive: Archive, grouped: Samples, sample: int) -> ArgumentError:
        absent = next(itertools.compress(self._rules.wanted.outputs, self._lacks(grouped)[sample]))
        name = archive.listing.names[_spans(grouped)[0][sample]]
        return ArgumentError(
            f"In {archive.path}, no {absent!r} lies near {name}. A stream cannot tell whether it "
            "lies elsewhere in the archive.",
            _APART_ADVICE,
        )
