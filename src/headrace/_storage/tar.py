"""Tar archives, whose members WebDataset's naming rule makes into samples."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from headrace import _native
from headrace._batch import Array
from headrace._storage.containers import BadIndexLine, Container, Listing, numbers_of
from headrace._storage.names import Names
from headrace.errors import ArgumentError

BLOCK = 512
# In the place of an offset.
BROKEN_LINK, SPARSE = -1, -2

_MOST_HOPS = 40
_NAME_FIELD = 100
_SIZE = "[0-9]{1,18}"
_VERSION = re.compile(rf"v1\.([12])[ \t]+({_SIZE})\s*")
# A name may have spaces, so it ends where another entry starts, or the line ends.
_NAMED_ENTRY = re.compile(
    rf"[ \t]*(\S.*?) ({_SIZE}) ({_SIZE}) (.*?\1)(?= \S.*? {_SIZE} {_SIZE} |\s*$)"
)
_NAMELESS_ENTRY = re.compile(rf"[ \t]*(\S+) ({_SIZE}) ({_SIZE})()(?=\s|$)")


@dataclass(frozen=True)
class Samples:
    """For each member its sample and its extension, as numbers. They are -1 if it is in none."""

    samples: Array
    extensions: Array
    extension_names: Sequence[str]
    # A member that a later one of the same name has replaced.
    replaced: str | None = None

    @property
    def count(self) -> int:
        return int(self.samples.max(initial=-1)) + 1


def _split(names: Names) -> Samples:
    keys, extensions = np.empty((2, len(names)), np.int32)
    return Samples(keys, extensions, _native.split_names(names.text, names.ends, keys, extensions))


def group(names: Names) -> Samples:
    """Members with one key form a sample, wherever they lie."""
    split = _split(names)
    pairs = split.samples.astype(np.int64) * len(split.extension_names) + split.extensions
    pairs = np.sort(pairs[split.samples >= 0])
    return _regroup(split, names) if (pairs[1:] == pairs[:-1]).any() else split


def _regroup(split: Samples, names: Names) -> Samples:
    """A key whose parts all come n times is n samples. Otherwise the last counts, as for tar."""
    parts: dict[int, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
    for member in np.flatnonzero(split.samples >= 0).tolist():
        parts[split.samples[member]][split.extensions[member]].append(member)
    groups: list[Sequence[int]] = []
    replaced = None
    for by_extension in parts.values():
        copies = by_extension.values()
        if len(set(map(len, copies))) == 1:
            groups += zip(*copies, strict=True)
        else:
            groups.append([members[-1] for members in copies])
            replaced = replaced or names[max(copies, key=len)[0]]
    samples = np.full(len(names), -1, np.int32)
    for sample, members in enumerate(sorted(groups, key=min)):
        samples[list(members)] = sample
    extensions = np.where(samples < 0, -1, split.extensions)
    return Samples(samples, extensions, split.extension_names, replaced)


def _follow_links(listing: Listing, links: Sequence[tuple[int, bool, str]]) -> Listing:
    names = [posixpath.normpath(name.lstrip("/")) for name in listing.names]
    targets = {member: (is_symbolic, target) for member, is_symbolic, target in links}
    latest: dict[str, int] = {}
    leads_to: dict[int, int | None] = {}
    for member, name in enumerate(names):
        if member in targets and not targets[member][0]:  # a hard link means an earlier member
            leads_to[member] = latest.get(posixpath.normpath(targets[member][1].lstrip("/")))
        latest[name] = member
    for member, (is_symbolic, target) in targets.items():
        if is_symbolic:
            beside = posixpath.join(posixpath.dirname(names[member]), target)
            leads_to[member] = latest.get(posixpath.normpath(beside).lstrip("/"))
    offsets, sizes = listing.offsets.copy(), listing.sizes.copy()
    for member in targets:
        end: int | None = member
        for _ in range(_MOST_HOPS):
            if end is None or end not in leads_to:
                break
            end = leads_to[end]
        if end is not None:
            offsets[member], sizes[member] = listing.offsets[end], listing.sizes[end]
    return Listing(offsets, sizes, listing.names, listing.problem)


def _parse_lines(lines: Sequence[str], pattern: re.Pattern[str]) -> list[str]:
    words: list[str] = []
    for index, line in enumerate(lines):
        end = 0
        while entry := pattern.match(line, end):
            words += entry.groups()
            end = entry.end()
        if line[end:].strip():
            raise BadIndexLine(index + 1)
    return words


def _reads_back(words: tuple[str, ...]) -> bool:
    """An index has no way to quote, so spaces in a name can make its entry mean something else."""
    text = " ".join(words)
    if tuple(text.split()) == words:
        return True
    if "\r" in text or words[-1] != words[-1].strip():
        return False
    entry = _NAMED_ENTRY.match(text)
    return entry is not None and entry.groups() == words


class Tar(Container):
    name = "tar"
    noun = "tar archive"
    index_example = "`v1.2 COUNT` first, and then each file's extension, offset, size and name"

    def walk(self, source: Any, size: int, start: int) -> Listing:
        offsets, sizes, problem, text, ends, links = _native.scan_tar(source, size, start)
        names = Names(text, numbers_of(ends))
        listing = Listing(numbers_of(offsets), numbers_of(sizes), names, problem)
        return _follow_links(listing, links) if links else listing

    def parse_index(self, text: str, size: int) -> Listing:
        """Version 1.1 has no names, so its listing has none."""
        first, _, rest = text.partition("\n")
        if not (version := _VERSION.fullmatch(first)):
            raise BadIndexLine(0)
        if (count := len(re.findall(r"\S.*", rest))) < int(version[2]):
            raise BadIndexLine(0, f"It declares {version[2]} samples, but {count} follow.")
        has_names, words = version[1] == "2", rest.split()
        numbers = [*words[1::4], *words[2::4]]
        is_plain = (
            has_names and len(words) % 4 == 0 and all(map(str.endswith, words[3::4], words[::4]))
        )
        if not (is_plain and "".join(numbers).isdecimal() and max(map(len, numbers)) < 19):
            words = _parse_lines(rest.split("\n"), _NAMED_ENTRY if has_names else _NAMELESS_ENTRY)
            numbers = [*words[1::4], *words[2::4]]
        offsets, sizes = np.fromiter(map(int, numbers), np.int64, len(numbers)).reshape(2, -1)
        return Listing(offsets, sizes, Names.of(words[3::4] if has_names else ()))

    def format_index(self, listing: Listing) -> str:
        grouped = group(listing.names)
        lines: list[list[str]] = [[] for _ in range(grouped.count)]
        members = zip(grouped.samples, grouped.extensions, self.entries(listing), strict=True)
        for sample, extension, (offset, size, name) in members:
            if sample < 0:
                continue
            words = grouped.extension_names[extension], str(offset), str(size), name
            if offset < 0 or not _reads_back(words):
                raise ArgumentError(
                    f"An index file cannot hold the member {name!r}: it is a broken link, a sparse "
                    "file, or has a name that would not be read back.",
                    "Read the archive without an index file.",
                )
            lines[sample].append(" ".join(words))
        return f"v1.2 {len(lines)}\n" + "".join(" ".join(line) + "\n" for line in lines)

    def corrected(self, index: Listing, read: Callable[[int, int], bytes]) -> Listing:
        """For a long name in GNU's format, DALI's indexer gives the offset of the name."""
        lengths = np.diff(index.names.ends, prepend=0)
        long = np.flatnonzero(lengths > _NAME_FIELD)
        if (
            not len(long)
            or read(self.start_of(int(index.offsets[long[0]])), BLOCK)[156:157] != b"L"
        ):
            return index
        offsets = index.offsets.copy()
        offsets[long] += (lengths[long] // BLOCK + 2) * BLOCK
        return replace(index, offsets=offsets)

    def start_of(self, offset: int) -> int:
        return max(offset - BLOCK, 0)

    def indexable(self, listing: Listing) -> Array:
        offsets: Array = listing.offsets[_split(listing.names).samples >= 0]
        return offsets

    def entries(self, listing: Listing) -> list[tuple[Any, ...]]:
        places = super().entries(listing)
        if not listing.names:
            return places
        return [(*place, name) for place, name in zip(places, listing.names, strict=True)]
