"""Finds out what archives hold: from index files that fit them, from the cache, or by a walk."""

import functools
import hashlib
import os
import shlex
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from headrace._base.redaction import excerpt, printable
from headrace._base.warning import warn
from headrace._formats.archives import index_cache
from headrace._formats.archives.containers import BadIndexLine, Container, Listing
from headrace._formats.archives.other_formats import (
    OtherFormatError,
    name_other_format,
    other_container,
)
from headrace._formats.archives.records import RecordIo
from headrace._formats.archives.tar import Tar
from headrace._storage import access, paths, stamps
from headrace._storage.remote import Stamp
from headrace._storage.text import whole_text
from headrace.errors import ArgumentError

# A file's times move in ticks, so a change just after we looked might not show in its stamp.
_TICK_NANOSECONDS = 20_000_000
_COARSE_TICK_NANOSECONDS = 2_500_000_000


@dataclass(frozen=True)
class Archive:
    name: str  # as the user gave it
    path: str
    stamp: Stamp
    listing: Listing
    # The file that the listing is from, if it is not known to be true.
    index_path: str | None = None
    ends: str = ""  # a digest of its first and last bytes

    @property
    def needs_checks(self) -> bool:
        """Whether each entry must be held to the listing as it is read."""
        return bool(self.index_path) or not stamps.is_exact(self.path, self.stamp)


def proof_of(path: str, stamp: Stamp, ends: str) -> str | None:
    """What a cached index is kept under. None if the file could change without showing it."""
    if isinstance(stamp, stamps.LooseStamp):
        return None
    if not paths.is_url(path):
        changed = int(stamp.version)
    elif not stamp.version or stamp.version.startswith("W/"):
        return None
    else:  # web servers often make their ETag of the time and the size
        changed = stamp.modified * (f"{stamp.modified // 10**9:x}-" in stamp.version)
    tick = _TICK_NANOSECONDS if stamps.is_exact(path, stamp) else _COARSE_TICK_NANOSECONDS
    if abs(time.time_ns() - changed) <= tick:
        return None
    return hashlib.sha256(repr((*stamp, ends)).encode()).hexdigest()


def _walk(container: Container, archive: Archive) -> Listing:
    path, stamp = archive.path, archive.stamp
    proof = proof_of(path, stamp, archive.ends)
    listing = container.scan(path, stamp)
    if listing.problem and not len(listing):
        listing = name_other_format(container, path, stamp, listing)
        # The wrong reader is a mistake in the program, and must not pass for damage.
        if other := other_container(container, path, stamp):
            raise OtherFormatError(
                f"{path} is a {other[0].noun}, not a {container.noun}.",
                f"Read it with fn.readers.{other[0].reader}.",
            )
    if proof and not (listing.problem or container.has_own_index):
        index_cache.store(container, path, proof, listing)
    return listing


def walked(container: Container, archive: Archive) -> Archive:
    archive = replace(archive, index_path=None)
    proof = proof_of(archive.path, archive.stamp, archive.ends)
    if not proof or container.has_own_index:
        return replace(archive, listing=_walk(container, archive))
    load = functools.partial(index_cache.load, container, archive.path, proof, archive.stamp.size)
    if (listing := load()) is None:
        with index_cache.claim(container, archive.path, proof):
            if (listing := load()) is None:
                listing = _walk(container, archive)
    return replace(archive, listing=listing)


def restamped(container: Container, archive: Archive) -> Archive | None:
    """The archive with its present stamp, if its bytes show that it is still the same."""
    stamp = stamps.steady(archive.path)
    if stamp.size != archive.stamp.size:
        return None
    if stamps.digest_of_ends(archive.path, stamp) != archive.ends:
        return None
    now = replace(archive, stamp=stamp)
    if now.index_path:
        confirm(container, now)
        return now
    return now if _walk(container, now).checksum == archive.listing.checksum else None


def confirm(container: Container, archive: Archive) -> Archive:
    """Holds an index file to a walk through the whole archive, and gives what that found."""
    index, found = archive.listing, walked(container, archive)
    truth = found.listing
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
        return found
    name = f" {shlex.quote(archive.path)}"
    # Escaped, or without a URL's signature, it would not work when pasted.
    if printable(name) != name:
        name = " ARCHIVE"
    raise ArgumentError(
        f"The index {archive.index_path} is stale, or is not that of {archive.path}: {detail}.",
        f"Leave the index out, or write a new one with `headrace index{name} --output-dir new`.",
    )


def _ends_as_indexed(container: Container, archive: Archive) -> bool:
    """Looks at the archive's end only. Each other entry is checked when it is read."""
    index = archive.listing
    if not len(index) or (isinstance(container, Tar) and not index.names):
        return False
    if (index.offsets + index.sizes).max() > archive.stamp.size:
        return False
    last = int(index.offsets.max())
    tail = container.scan(archive.path, archive.stamp, container.start_of(last))
    has_more = (container.indexable(tail) > last).any() and not container.may_end_early(index)
    return not tail.problem and tail.offsets[:1].tolist() == [last] and not has_more


def _read_index(container: Container, path: str, size: int) -> Listing:
    text = whole_text(path, "index")
    try:
        # In an archive a name is UTF-8, whatever the locale.
        return container.parse_index(os.fsdecode(text.encode(errors="surrogateescape")), size)
    except BadIndexLine as bad:
        number, line = bad.args[0] + 1, excerpt(text.split("\n")[bad.args[0]], 100)
        raise ArgumentError(
            " ".join([f"Line {number} of the index {path} is {line!r}.", *bad.args[1:]]),
            f"The index of a {container.noun} has {container.index_example} on each line. Leave it "
            "out, or write it again with `headrace index --force`.",
        ) from None


def _share_index(container: Container, names: Sequence[str], path: str) -> list[Listing]:
    """One index whose offsets run through all the files, as if they were joined."""

    def size_of(name: str) -> int:
        with access.reporting(container.noun, name):
            return access.stamp(paths.absolute(name)).size

    sizes = access.map_concurrently(size_of, names, 16)
    starts = np.cumsum([0, *sizes])
    offsets = _read_index(container, path, starts[-1]).offsets
    parts = np.split(offsets, offsets.searchsorted(starts[1:-1]))
    return [
        RecordIo.spans(part - start, size)
        for part, start, size in zip(parts, starts, sizes, strict=False)
    ]


def open_archives(
    container: Container, patterns: Sequence[str], index_patterns: Sequence[str] | None
) -> list[Archive]:
    names = access.expand(patterns, container.noun)
    indexes = list(map(paths.absolute, access.expand(index_patterns or (), "index")))
    if indexes and container.has_own_index:
        raise ArgumentError(f"A {container.noun} has an index of its own.", "Give no index files.")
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

    def index(number: int, path: str, stamp: Stamp) -> Archive:
        archive = Archive(
            names[number], path, stamp, nothing, ends=stamps.digest_of_ends(path, stamp)
        )
        if shared:
            archive = replace(archive, listing=shared[number], index_path=indexes[0])
        elif indexes and not is_shared and exists(index_path := indexes[number]):
            listing = _read_index(container, index_path, stamp.size)
            listing = container.corrected(
                listing, functools.partial(access.read_range, path, stamp)
            )
            archive = replace(archive, listing=listing, index_path=index_path)
        else:
            return walked(container, archive)
        return archive if _ends_as_indexed(container, archive) else confirm(container, archive)

    def open_one(number: int) -> Archive:
        with access.reporting(container.noun, path := paths.absolute(names[number])):
            return stamps.steadily(path, functools.partial(index, number, path))

    shared = _share_index(container, names, indexes[0]) if is_shared and exists(indexes[0]) else []
    archives = access.map_concurrently(open_one, range(len(names)), threads)
    if absent:
        warn(f"The index {min(absent)} does not exist, so its archive was indexed without it.")
    return archives
