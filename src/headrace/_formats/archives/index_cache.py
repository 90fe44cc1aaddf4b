"""Listings that were found by walking an archive, kept for the next start."""

import contextlib
import functools
import hashlib
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from headrace._base.disk import cache_folder, load_cached, locked, store_cached
from headrace._base.warning import warn
from headrace._formats.archives.containers import Container, Listing
from headrace._formats.archives.lmdb import Lmdb
from headrace._formats.archives.tar import SPARSE, Tar
from headrace._storage import paths
from headrace._storage.names import Names

# An entry is a line of JSON, three little-endian int64 arrays, and the names' text.
_VERSION = 2
_NUMBER = np.dtype("<i8")


def entry_name(path: str, proof: str) -> str:
    """A URL's password and query change with each signing, so its proof takes their place."""
    if paths.is_url(path):
        address = path.partition("?")[0] if paths.is_web(path) else path
        path = re.sub("//[^/]*@", "//", address, count=1) + proof
    return hashlib.sha256(os.fsencode(path)).hexdigest()[:32]


def _place(container: Container, path: str, proof: str = "") -> Path:
    name = f"{entry_name(path, proof)}-{container.name}"
    return cache_folder() / "indexes" / f"v{_VERSION}" / name


@contextlib.contextmanager
def claim(container: Container, path: str, proof: str) -> Iterator[None]:
    """Lets one process at a time index an archive, so that the others find it in the cache."""
    with locked(_place(container, path, proof).with_suffix(".lock")):
        yield


def _parse(entry: bytes, proof: str) -> Listing | None:
    start = entry.index(b"\n") + 1
    header = json.loads(entry[:start])
    if header["proof"] != proof:
        return None
    count = header["entries"]
    numbers = np.frombuffer(entry, _NUMBER, 2 * count + header["names"], start).copy()
    names = Names(entry[start + numbers.nbytes :], numbers[2 * count :])
    return Listing(numbers[:count], numbers[count : 2 * count], names, checksum=header["checksum"])


def _fits(container: Container, listing: Listing, size: int) -> bool:
    """The extension takes these numbers for addresses, and others may write to a shared cache."""
    offsets, sizes, ends = listing.offsets, listing.sizes, listing.names.ends
    is_tar = isinstance(container, Tar)
    return bool(
        len(sizes) == len(offsets)
        and len(ends) == len(offsets) * isinstance(container, Tar | Lmdb)
        and ((offsets >= SPARSE * is_tar) & (offsets <= size)).all()
        and ((sizes >= 0) & (sizes <= size - offsets)).all()
        and ((ends >= 0) & (np.diff(ends, prepend=0) >= 0)).all()
        and ends.max(initial=0) == len(listing.names.text)
    )


def load(container: Container, path: str, proof: str, size: int) -> Listing | None:
    if (entry := load_cached(_place(container, path, proof))) is None:
        return None
    try:
        listing = _parse(entry, proof)
    except (LookupError, OverflowError, TypeError, ValueError):
        return None
    return listing if listing is not None and _fits(container, listing, size) else None


@functools.cache  # archives are indexed on several threads, whose warnings Python would not merge
def _warn_of_unwritable(folder: Path) -> None:
    warn(
        f"The cache in {folder} cannot be written, so archives are indexed at every start. Set "
        "HEADRACE_CACHE_DIR to a folder that can."
    )


def store(container: Container, path: str, proof: str, listing: Listing) -> None:
    names = listing.names
    header = {
        "proof": proof,
        "checksum": listing.checksum,
        "entries": len(listing),
        "names": len(names),
    }
    numbers = np.concatenate([listing.offsets, listing.sizes, names.ends], dtype=_NUMBER)
    entry = b"".join([json.dumps(header).encode(), b"\n", numbers.data, names.text])
    if not store_cached(_place(container, path, proof), entry):
        _warn_of_unwritable(cache_folder())
