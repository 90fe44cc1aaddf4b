"""Finds out what archives hold: from index files that fit them, from the cache, or by a walk."""

import functools
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from headrace._storage import access, index_cache, paths
from headrace._storage.containers import BadIndexLine, Container, Listing
from headrace._storage.records import RecordIo, TfRecord
from headrace._storage.remote import Stamp
from headrace._storage.tar import Tar
from headrace._storage.text import text_chunks
from headrace.errors import ArgumentError, _warn

# A file's times move in ticks, so a change just after we looked might not show in its stamp.
_TICK_NANOSECONDS = 20_000_000


@dataclass(frozen=True)
class Archive:
    name: str  # as the user gave it
    path: str
    stamp: Stamp
    listing: Listing
    # The file that the listing is from, if it is not known to be true.
    index_path: str | None = None


def _refuse_other_containers(container: Container, archive: Archive) -> None:
    """The wrong reader is a mistake in the program, and must not pass for damage."""
    for other, reader in ((Tar(), "webdataset"), (TfRecord(), "tfrecord"), (RecordIo(), "mxnet")):
        if other.name != container.name:
            listing = other.scan(archive.path, archive.stamp)
            if len(listing) and not listing.problem:
                raise ArgumentError(
                    f"{archive.path} is a {other.noun}, not a {container.noun}.",
                    f"Read it with fn.readers.{reader}.",
                )


def has_settled(path: str, stamp: Stamp) -> bool:
    """Whether any later change to the file will show in its stamp."""
    return paths.is_url(path) or abs(time.time_ns() - int(stamp.version)) > _TICK_NANOSECONDS


def _walk(container: Container, archive: Archive) -> Listing:
    path, stamp = archive.path, archive.stamp
    may_cache = has_settled(path, stamp)
    with access.reporting(container.noun, path):
        listing = container.scan(path, stamp)
        if listing.problem and not len(listing):
            _refuse_other_containers(container, archive)
    if may_cache and not listing.problem:
        index_cache.store(container, path, stamp, listing)
    return listing


def _walked(container: Container, archive: Archive) -> Archive:
    load = functools.partial(index_cache.load, container, archive.path, archive.stamp)
    if (listing := load()) is None:
        with index_cache.claim(container, archive.path):
            if (listing := load()) is None:
                listing = _walk(container, archive)
    return replace(archive, listing=listing, index_path=None)


def confirm(container: Container, archive: Archive) -> Archive:
    """Holds an index file to a walk through the whole archive, and gives what that found."""
    index, walked = archive.listing, _walked(container, archive)
    truth = walked.listing
    claims = container.entries(index)
    facts = {entry[: len(claims[0])] for entry in container.entries(truth)} if claims else set()
    # What lies beyond damage cannot be checked.
    reach = truth.offsets.max(initial=-1) if truth.problem else np.inf
    last = index.offsets.max(initial=-1)
    if wrong := next((c for c in claims if c[0] <= reach and c not in facts), None):
        what = wrong[2] if len(wrong) > 2 else "an entry"
        detail = f"it has {what} at byte {wrong[0]:,}, and the archive does not"
    elif (later := (container.indexable(truth) > last).sum()) and not container.may_end_early(
        index
    ):
        detail = f"the archive has {later:,} more entries after the last one that it lists"
    else:
        return walked
    raise ArgumentError(
        f"The index {archive.index_path} is stale, or is not that of {archive.path}: {detail}.",
        f"Leave the index out, or write it again with `headrace index {archive.name}`.",
    )


def _ends_as_indexed(container: Container, archive: Archive) -> bool:
    """Looks at the archive's end only. Each other entry is checked when it is read."""
    index = archive.listing
    if not len(index) or (isinstance(container, Tar) and not index.names):
        return False
    if (index.offsets + index.sizes).max() > archive.stamp.size:
        return False
    last = int(index.offsets.max())
    with access.reporting(container.noun, archive.path):
        tail = container.scan(archive.path, archive.stamp, container.start_of(last))
    has_more = (container.indexable(tail) > last).any() and not container.may_end_early(index)
    return not tail.problem and tail.offsets[:1].tolist() == [last] and not has_more


def _read_index(container: Container, path: str, size: int) -> Listing:
    text = "".join(chunk for _, chunk in text_chunks(path, "index"))
    try:
        return container.parse_index(text, size)
    except BadIndexLine as bad:
        number, line = bad.args[0] + 1, text.split("\n")[bad.args[0]]
        raise ArgumentError(
            " ".join([f"Line {number} of the index {path} is {line[:100]!r}.", *bad.args[1:]]),
            f"The index of a {container.noun} has {container.index_example} on each line. Leave it "
            "out, or write it with `headrace index`.",
        ) from None


def _share_index(container: Container, archives: Sequence[Archive], path: str) -> list[Archive]:
    """One index whose offsets run through all the files, as if they were joined."""
    starts = np.cumsum([0, *(archive.stamp.size for archive in archives)])
    offsets = _read_index(container, path, starts[-1]).offsets
    parts = np.split(offsets, offsets.searchsorted(starts[1:-1]))
    return [
        replace(archive, listing=RecordIo.spans(part - start, archive.stamp.size), index_path=path)
        for archive, part, start in zip(archives, parts, starts, strict=False)
    ]


def open_archives(
    container: Container, patterns: Sequence[str], index_patterns: Sequence[str] | None
) -> list[Archive]:
    names = access.expand(patterns, container.noun)
    indexes = list(map(paths.absolute, access.expand(index_patterns or (), "index")))
    is_shared = isinstance(container, RecordIo) and len(indexes) == 1 < len(names)
    if indexes and len(indexes) != len(names) and not is_shared:
        raise ArgumentError(
            f"There are {len(indexes):,} index files for {len(names):,} archives.",
            "Give one for each, or none: they are optional.",
        )
    threads = 32 if any(map(paths.is_url, names)) else min(2 * (os.cpu_count() or 1), 16)
    nothing = Listing(*np.empty((2, 0), np.int64))

    absent: list[str] = []

    def exists(index_path: str) -> bool:
        if not (found := access.exists(index_path)):
            absent.append(index_path)
        return found

    def find(name: str) -> Archive:
        path = paths.absolute(name)
        with access.reporting(container.noun, path):
            return Archive(name, path, access.stamp(path), nothing)

    def index(number: int) -> Archive:
        archive = archives[number] if is_shared else find(names[number])
        if indexes and not is_shared and exists(path := indexes[number]):
            listing = _read_index(container, path, archive.stamp.size)
            with access.reporting(container.noun, archive.path):
                read = functools.partial(access.read_range, archive.path, archive.stamp)
                listing = container.corrected(listing, read)
            archive = replace(archive, listing=listing, index_path=path)
        if archive.index_path is None:
            return _walked(container, archive)
        return archive if _ends_as_indexed(container, archive) else confirm(container, archive)

    if is_shared:
        archives = access.map_concurrently(find, names, threads)
        if exists(indexes[0]):
            archives = _share_index(container, archives, indexes[0])
    archives = access.map_concurrently(index, range(len(names)), threads)
    if absent:
        _warn(f"The index {min(absent)} does not exist, so its archive was indexed without it.")
    return archives
