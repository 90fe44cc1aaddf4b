"""What the kinds of remote storage have in common."""

import contextlib
import copy
import errno
import http
import re
import threading
from collections.abc import Generator, Iterator
from typing import Any, NamedTuple, Protocol

from headrace._base.threads import POLL_SECONDS, is_stopping

CHUNK = 1 << 18
UNKNOWN_SIZE = -1
_CODE, _MESSAGE = re.compile(r"<Code>(\w*)<"), re.compile(r"<Message>([^<]*)")
# What a message may quote of the request: a query, a header or a token.
_QUOTATION = re.compile(r"(?<!\S)(?:(?:Basic|Bearer) \S+|\S*[=?]\S*|\S{32,})")
_PHRASES = {status.value: status.phrase for status in http.HTTPStatus}

Chunks = Generator[Any, None, None]


class Stamp(NamedTuple):
    """It changes when the file does."""

    size: int
    modified: int  # in nanoseconds
    version: str


class Failure(Exception):
    """Of one try. Its detail has no credentials, and the client adds the URL."""

    def __init__(
        self, detail: str, status: int = 0, *, advice: str | None = None, pause: float = 0
    ) -> None:
        """`pause` is the seconds that the server wants to be left alone for."""
        super().__init__(detail)
        self.detail, self.status, self.advice, self.pause = detail, status, advice, pause


class Refusal(Failure):
    """Another try would end the same way."""


class Outage(Failure):
    """Another try may work."""


class Store(Protocol):
    """Each call is one try. It raises a Failure, or an OSError for an object's own fault."""

    def stamp(self, url: str) -> Stamp: ...

    def read(self, url: str) -> Any: ...

    def read_range(self, url: str, known: Stamp, offset: int, size: int) -> Any: ...

    def open(self, url: str, known: Stamp | None, offset: int) -> tuple[Stamp, Chunks]:
        """The bytes from there on. The stamp may have UNKNOWN_SIZE."""

    def write(self, url: str, data: bytes) -> None: ...

    def list(self, url: str) -> tuple[list[str], list[str]]: ...

    def fault_of_file(self, url: str, refusal: Refusal) -> OSError | None:
        """None if the refusal may concern other files too, so that no sample is to blame."""

    def advice(self, url: str, refusal: Refusal) -> str | None: ...


def failure_of(status: int, body: str) -> Failure:
    """A server's answer may repeat the signature, so only a store's code and message are kept."""
    words = [f"status {status} {_PHRASES.get(status, '')}".strip(), *_CODE.findall(body)]
    words += (_QUOTATION.sub("...", message) for message in _MESSAGE.findall(body))
    may_pass = status in (408, 425, 429) or (status >= 500 and status not in (501, 505, 511))
    kind = Outage if may_pass or "RequestTimeout" in words else Refusal
    return kind(": ".join(words), status)


def changed() -> OSError:
    return OSError(errno.EINVAL, "It has changed since the pipeline was built")


def missing() -> OSError:
    return FileNotFoundError(errno.ENOENT, "No such object")


def raise_if_stopping() -> None:
    if is_stopping():
        raise Outage("it was given up")


class SharedWork:
    """A lock for work that many threads need and one does. Those that wait share its failure.

    Otherwise each would sit through a time-out of its own, one after the other.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._failure: Failure | None = None

    @contextlib.contextmanager
    def alone(self) -> Iterator[None]:
        earlier = self._failure
        while not self._lock.acquire(timeout=POLL_SECONDS):
            raise_if_stopping()
        try:
            if self._failure and self._failure is not earlier:
                raise copy.copy(self._failure)
            try:
                yield
            except Failure as failure:
                self._failure = copy.copy(failure)
                raise
        finally:
            self._lock.release()
