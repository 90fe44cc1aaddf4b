"""Requests for URLs of any kind. An object's own fault is an OSError."""

import functools
import os
import random
import re
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar, cast

from headrace._base.redaction import excerpt
from headrace._base.suggestions import install_advice
from headrace._base.threads import interruptibly
from headrace._base.waits import StorageWait
from headrace._storage import paths
from headrace._storage.remote.store import Chunks, Outage, Refusal, Stamp, Store, changed
from headrace.errors import ArgumentError, StorageError

if TYPE_CHECKING:
    from headrace._storage.remote.web import Web

_T = TypeVar("_T")
_SETTINGS = ("AWS_", "GOOGLE_", "AZURE_", "SERVICE_ACCOUNT", "HF_ENDPOINT", "SSL_CERT_")
# The pauses that a server asks for may add up to so many time-outs. The Hub's last five minutes.
_TIMEOUTS_OF_PAUSES = 10
_LONGEST_DETAIL = 400
_TRY_AGAIN = (
    "Try again later: run() goes on with the same batch. To wait longer, set "
    "HEADRACE_REMOTE_TIMEOUT."
)

_opening = threading.Lock()
os.register_at_fork(
    before=_opening.acquire, after_in_parent=_opening.release, after_in_child=_opening.release
)


def _timeout() -> float:
    text = os.environ.get("HEADRACE_REMOTE_TIMEOUT") or "90"
    if not re.fullmatch(r"[0-9]{1,7}(\.[0-9]*)?", text) or float(text) == 0:
        raise ArgumentError(f"HEADRACE_REMOTE_TIMEOUT must be seconds above 0, but is {text!r}.")
    return float(text)


@functools.cache
def _kind_of_store(scheme: str) -> Callable[[float], Store]:
    try:
        if scheme in ("http", "https"):
            from headrace._storage.remote.web import Web

            return Web
        if scheme == "hf":
            from headrace._storage.remote.hub import Hub

            return Hub
        from headrace._storage.remote.buckets import Buckets

        return Buckets
    except ImportError as error:
        raise _needs_extra(error) from None


def _needs_extra(error: ImportError) -> ArgumentError:
    return ArgumentError(
        f"Reading from a URL needs Headrace's `remote` extra, of which {error.name} is missing.",
        install_advice("remote"),
    )


@functools.lru_cache(maxsize=8)
def _open_store(kind: Callable[[float], Store], patience: float, settings: object) -> Store:
    """The libraries read the environment themselves. `settings` only keeps the cache true to it."""
    return kind(patience)


class Client:
    """Requests are tried again until the time-out, or until `stopping` is set."""

    def __init__(self, stopping: threading.Event | None = None, *, retries: bool = True) -> None:
        self._stopping = stopping or threading.Event()
        self._timeout, self._retries = _timeout(), retries
        names = (k for k in os.environ if k.startswith(_SETTINGS) or k.lower().endswith("_proxy"))
        # A forked child must not use its parent's connections.
        self._settings = os.getpid(), frozenset((name, os.environ[name]) for name in names)

    def request(self, url: str, send: Callable[[Store], _T]) -> _T:
        with StorageWait(url):
            kind = _kind_of_store(paths.scheme_of(url))
            with _opening:
                store = _open_store(kind, self._timeout / 3, self._settings)
            return interruptibly(
                functools.partial(self._keep_trying, store, url, send), self._stopping
            )

    def _keep_trying(
        self, store: Store, url: str, send: Callable[[Store], _T], stopping: threading.Event
    ) -> _T:
        start, paused, backoff = time.monotonic(), 0.0, 0.05
        while not stopping.is_set():
            try:
                return send(store)
            except ImportError as error:
                raise _needs_extra(error) from None
            except (Outage, Refusal) as error:
                failure = error
            # Raised out here, since a library's own error has the URL and must not be chained.
            detail = excerpt(failure.detail, _LONGEST_DETAIL)
            if isinstance(failure, Refusal):
                if failure.status == 416:  # the range lies beyond the end
                    raise changed()
                raise store.fault_of_file(url, failure) or StorageError(
                    f"{url} cannot be reached: {detail}",
                    failure.advice or store.advice(url, failure),
                )
            paused += failure.pause
            if paused > _TIMEOUTS_OF_PAUSES * self._timeout:
                raise StorageError(
                    f"The server of {url} asks to wait another {failure.pause:.0f} s: {detail}",
                    _TRY_AGAIN,
                )
            if time.monotonic() - start - paused > self._timeout or not self._retries:
                raise StorageError(
                    f"{url} gave no answer in {self._timeout:g} seconds of trying: {detail}",
                    failure.advice or f"Check the address and the server. {_TRY_AGAIN}",
                )
            # The jitter keeps all ranks from coming back at once.
            stopping.wait(failure.pause + backoff * random.SystemRandom().uniform(0.5, 1))
            backoff = min(2 * backoff, 2)
        raise StorageError(f"The request for {url} was given up.")

    def stamp(self, url: str) -> Stamp:
        return self.request(url, lambda store: store.stamp(url))

    def read(self, url: str) -> memoryview:
        return memoryview(self.request(url, lambda store: store.read(url)))

    def read_range(self, url: str, stamp: Stamp, offset: int, size: int) -> memoryview:
        if not size:
            return memoryview(b"")
        return memoryview(self.request(url, lambda s: s.read_range(url, stamp, offset, size)))

    def serves_ranges(self, url: str, stamp: Stamp) -> bool:
        """If not, `read_range` makes a copy of the whole file."""
        if not paths.is_web(url) or stamp.size < 2:
            return True
        return self.request(url, lambda store: cast("Web", store).serves_ranges(url))

    def download(self, url: str, offset: int, known: Stamp | None) -> "Download":
        return Download(self, url, offset, known)

    def write(self, url: str, data: bytes) -> None:
        self.request(url, lambda store: store.write(url, data))

    def list(self, url: str) -> tuple[list[str], list[str]]:
        """The names of a folder's subfolders and files."""
        return self.request(url, lambda store: store.list(url))


class Download:
    """An object's bytes from an offset on. After a failure it connects again where it was."""

    def __init__(self, client: Client, url: str, offset: int, known: Stamp | None) -> None:
        self._client, self._url, self._offset, self._known = client, url, offset, known
        self._chunks: Chunks | None = None

    def read(self, size: int) -> memoryview:
        """As much as has come, whatever the size."""
        return self._client.request(self._url, self._next)

    def _next(self, store: Store) -> memoryview:
        chunks, self._chunks = self._chunks, None
        if chunks is None:
            if self._known and 0 <= self._known.size <= self._offset:
                return memoryview(b"")
            try:
                stamp, chunks = store.open(self._url, self._known, self._offset)
            except Refusal as refusal:
                if refusal.status == 416 and not self._known:
                    return memoryview(b"")
                raise
            self._known = self._known or stamp
        chunk = memoryview(next(chunks, b""))
        if not chunk and self._known and self._offset < self._known.size:
            raise Outage("the answer ended early")
        self._chunks, self._offset = chunks, self._offset + len(chunk)
        return chunk

    def close(self) -> None:
        self._chunks = None  # which closes the connection, once no thread reads from it
