"""Files by path or URL, for the work that is done when a pipeline is built."""

import contextlib
import errno
import fnmatch
import glob
import hashlib
import io
import itertools
import os
import re
import stat
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from typing import Any, TypeVar

from headrace._base.disk import replace_file
from headrace._base.redaction import printable
from headrace._base.threads import Threads, is_stopping, stopping_event
from headrace._base.waits import StorageWait
from headrace._storage import outages, paths
from headrace._storage.remote import Client, Stamp
from headrace.errors import ArgumentError, StorageError

_T = TypeVar("_T")
_R = TypeVar("_R")
_WILDCARD = re.compile(r"[*?[]")
INDEX_ENDINGS = (".idx", ".index")
_DIGEST_BYTES = 4096
_QUEUED_PER_THREAD = 64
_QUICK_SECONDS = 0.002


@contextlib.contextmanager
def reporting(what: str, path: str, verb: str = "read") -> Iterator[None]:
    """Turns an OSError into an error that names the file. `what` is a noun for it.

    A stall inside it names the file too.
    """
    try:
        with StorageWait(path):
            yield
    except OSError as error:
        outages.raise_if_machine_failed(error, path)
        where = printable(path if paths.is_url(path) else os.path.abspath(path))
        raise ArgumentError(f"The {what} {where} cannot be {verb}: {error.strerror}.") from None


def client() -> Client:
    return Client(stopping_event())


def stamp(path: str) -> Stamp:
    if paths.is_url(path):
        return client().stamp(path)
    with StorageWait(path):
        status = os.stat(path)
    if not stat.S_ISREG(status.st_mode):
        kind = "a folder" if stat.S_ISDIR(status.st_mode) else "not a regular file"
        raise OSError(errno.EINVAL, f"It is {kind}")
    outages.note_present(path, status.st_dev)
    # Copying tools restore the time of modification, but cannot set that of the last change.
    return Stamp(status.st_size, status.st_mtime_ns, str(status.st_ctime_ns))


def exists(path: str) -> bool:
    with StorageWait(path):
        return size_or_none(path) is not None if paths.is_url(path) else os.path.lexists(path)


def read_range(path: str, known: Stamp, offset: int, size: int) -> bytes:
    """Gives fewer bytes at the file's end."""
    size = max(min(size, known.size - offset), 0)
    if paths.is_url(path):
        return bytes(client().read_range(path, known, offset, size))
    try:
        with StorageWait(path), io.FileIO(path) as file:
            return os.pread(file.fileno(), size, offset)
    except OSError as error:
        outages.raise_if_machine_failed(error, path)
        raise


class _Download(io.RawIOBase):
    def __init__(self, url: str) -> None:
        self._rest = client().read(url)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = min(len(buffer), len(self._rest))
        buffer[:count], self._rest = self._rest[:count], self._rest[count:]
        return count


def open_binary(path: str) -> io.BufferedReader:
    """For reading from start to end."""
    path = paths.absolute(path)
    return io.BufferedReader(_Download(path) if paths.is_url(path) else io.FileIO(path))


def read_bytes(path: str, what: str) -> bytes:
    with reporting(what, path), open_binary(path) as file:
        return file.read()


def write_atomically(path: str, data: bytes, what: str) -> None:
    with reporting(what, path, "written"):
        path = paths.absolute(path)
        client().write(path, data) if paths.is_url(path) else replace_file(path, data)


def size_or_none(path: str) -> int | None:
    with contextlib.suppress(OSError):
        return stamp(path).size
    return None


def sample_digest(
    path: str, offset: int = 0, size: int | None = None
) -> tuple[int | None, str | None]:
    """The size of a file or of a part of it, and a digest of some bytes from its middle.

    What cannot be read at the first try is None, so that an outage holds up no checkpoint.
    """
    with contextlib.suppress(OSError, StorageError):
        remote = Client(stopping_event(), retries=False) if paths.is_url(path) else None
        known = remote.stamp(path) if remote else stamp(path)
        size = known.size if size is None else size
        count = min(size, _DIGEST_BYTES)
        read = remote.read_range if remote else read_range
        data = read(path, known, offset + (size - count) // 2, count)
        return size, hashlib.sha256(data).hexdigest()[:8]
    return size, None


def list_folder(folder: str) -> tuple[list[str], list[str]]:
    """The subfolders and the files, in byte order."""
    folders: list[str] = []
    files: list[str] = []
    with reporting("folder", folder, "listed"):
        if paths.is_url(folder):
            folders, files = client().list(folder)
        else:
            with os.scandir(folder) as entries:
                for entry in entries:
                    # `is_dir` raises for a link that leads to itself.
                    is_folder = os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()
                    (folders if is_folder else files).append(entry.name)
            for name in files[:2]:
                outages.note_present(os.path.join(paths.absolute(folder), name))
    files = [name for name in files if not name.startswith("._")]  # macOS keeps metadata in these
    return sorted(folders, key=os.fsencode), sorted(files, key=os.fsencode)


def each_concurrently(work: Callable[[_T], _R], items: Iterable[_T], threads: int) -> Iterator[_R]:
    """For work that waits on storage. The first failure, in the items' order, ends the rest."""
    pool = Threads(threads, "storage")
    begun: deque[Future[_R]] = deque()
    try:
        for item in items:
            begun.append(pool.submit(work, item))
            if len(begun) > _QUEUED_PER_THREAD * threads:
                yield begun.popleft().result()
        while begun:
            yield begun.popleft().result()
    finally:
        pool.stopping.set()
        pool.shutdown(cancel_futures=True)


def _while_quick(work: Callable[[_T], _R], items: Iterable[_T]) -> Iterator[_R]:
    """It ends after an item that is slow, or once half of the time has gone to waiting."""
    begun, cpu_begun = time.monotonic(), time.thread_time()
    for item in items:
        start = time.monotonic()
        yield work(item)
        now, computed = time.monotonic(), time.thread_time() - cpu_begun
        if max(now - start, now - begun - 2 * computed) > _QUICK_SECONDS or is_stopping():
            return


def map_concurrently(work: Callable[[_T], _R], items: Sequence[_T], threads: int) -> list[_R]:
    """Quick work on many items goes by itself: threads would only queue for the GIL."""
    if len(items) == 1:
        return [work(items[0])]
    results: list[_R] = []
    rest = iter(items)
    while len(results) < len(items):
        block = itertools.islice(rest, _QUEUED_PER_THREAD * threads)
        results += each_concurrently(work, block, threads)
        results += _while_quick(work, rest)
    return results


def _glob_url(folder: str, parts: Sequence[str]) -> Iterator[str]:
    part, *rest = parts
    if rest and not _WILDCARD.search(part):
        yield from _glob_url(f"{folder}/{part}", rest)
        return
    folders, files = list_folder(folder)
    if part == "**":
        yield from _glob_url(folder, rest or ["*"])
        rest = list(parts)
    for name in fnmatch.filter(folders if rest else files, part):
        if part.startswith(".") or not name.startswith("."):
            yield from _glob_url(f"{folder}/{name}", rest) if rest else [f"{folder}/{name}"]


def _glob(pattern: str, what: str) -> list[str]:
    if paths.is_web(pattern) or not _WILDCARD.search(pattern) or os.path.lexists(pattern):
        return [pattern]
    if paths.is_url(pattern):
        scheme, _, bucket, key = f"{pattern}/".split("/", 3)
        found = list(_glob_url(f"{scheme}//{bucket}", key.rstrip("/").split("/")))
    else:
        with StorageWait(pattern):
            found = [path for path in glob.glob(pattern, recursive=True) if not os.path.isdir(path)]
    if what != "index":  # `train-*` matches the index files that lie beside the archives too
        found = [path for path in found if not path.endswith(INDEX_ENDINGS)]
    if not found:
        raise ArgumentError(f"No {what} matches {paths.absolute(pattern)}.")
    return sorted(found, key=os.fsencode)


def expand(patterns: Sequence[str], what: str) -> list[str]:
    """Expands braces and wildcards, unless a file has that very name."""
    return [
        path
        for pattern in map(paths.with_both_slashes, patterns)
        for choice in ([pattern] if os.path.lexists(pattern) else paths.expand_braces(pattern))
        for path in _glob(choice, what)
    ]
