"""What a format does for a stream: it cuts its shards into pieces that hold whole samples."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple, Protocol

import msgspec
import numpy as np

from headrace._device.batch import Array, Batch
from headrace._device.workspace import Workspace
from headrace._operators.readers.dataset import SampleDigest
from headrace._operators.readers.streaming.pace import Pace
from headrace.errors import ArgumentError

Count = Annotated[int, msgspec.Meta(ge=0, lt=2**62)]


class Place(NamedTuple):
    """Where a shard's next piece begins. Checkpoints hold these fields."""

    offset: Count = 0
    # A smaller piece would not be worth reading, or has been too small already.
    least_bytes: Count = 0
    is_compressed: bool = False
    # The members of the sample before it, in a tar archive.
    previous: tuple[str, ...] = ()
    # With a key, the shard's blocks come in its order, and the offset counts those that have come.
    key: Count | None = None
    problem: tuple[str, str] | None = None  # of one of those blocks
    block_bytes: Count = 0
    is_shared: bool = False  # among ranks, which must agree on the order
    # If only some of the shard's samples are chosen: how many of all lie before it.
    passed: Count = 0


@dataclass(frozen=True)
class Piece:
    count: int  # of its samples
    # None at the shard's end. If the offset is the same, more bytes are needed.
    following: Place | None
    # What `Shards.samples` is given, and the memory that this refers to.
    content: Any = None
    owner: Any = None
    nbytes: int = 0
    # Why the shard ends early, if it does, and what to do about it.
    problem: tuple[str, str] | None = None
    # The samples that take up its memory besides those that are counted.
    unwanted: int = 0


class HeldSamples(Protocol):
    def read(
        self, workspace: Workspace, indices: Array, outputs: Sequence[int] = ()
    ) -> Sequence[Batch]:
        """As a `Dataset` does. It gives all outputs unless some are named."""

    def compacted(self, indices: Array) -> "HeldSamples":
        """Takes its place with only these samples, and needs no piece's memory."""


@dataclass(frozen=True)
class Picked:
    """Some of the held samples."""

    samples: HeldSamples
    rows: Array
    owner: Any = None

    def read(
        self, workspace: Workspace, indices: Array, outputs: Sequence[int] = ()
    ) -> Sequence[Batch]:
        return self.samples.read(workspace, self.rows[indices], outputs)

    def compacted(self, indices: Array) -> HeldSamples:
        return self.samples.compacted(self.rows[indices])


def too_many_samples(name: str, stated: int) -> ArgumentError:
    return ArgumentError(
        f"{name} has more than the {stated:,} samples that it was said to have.",
        'Correct `sample_counts`, or pass sample_counts="count".',
    )


class Shards(ABC):
    """Files, or parts of files, that are read each by itself. It serves many threads.

    Attributes:
        sizes: Each one's bytes.
        least_bytes: Those of a shard's first piece.
        block_bytes: Those of a block, if blocks are read in random order.
        sample_bytes: Those of the first sample. Unlike the last two, no window changes them.
        pace: How sequential shards take turns. A resumed run keeps this and all of the above,
            since they decide the order.
        counts: Each one's samples, if they are known.
        known_damage: The shards whose counts allow for damage that has been reported.
        is_sequential: Whether reaching an offset takes reading all that lies before it.
        has_outlines: Whether `outline` can be called.
    """

    sizes: Array
    least_bytes = block_bytes = sample_bytes = 0
    pace = Pace()
    counts: Array | None = None
    known_damage: frozenset[int] = frozenset()
    is_remote = is_sequential = has_outlines = False

    @property
    def weights(self) -> Array:
        """What ranks share evenly: samples if they are counted, and otherwise bytes."""
        return np.maximum(self.sizes, 1) if self.counts is None else self.counts

    @abstractmethod
    def name(self, shard: int) -> str:
        """For errors."""

    def start(self, shard: int, key: int | None = None, is_shared: bool = False) -> Place:
        """With a key, the samples may come in any order that follows from it.

        If ranks share the shard, the order must not depend on the window, which may differ.
        """
        return Place(least_bytes=self.least_bytes)

    def outline(self, shard: int) -> Piece:
        """Its one piece, without the content. Nothing is read."""
        raise NotImplementedError

    @abstractmethod
    def read(self, shard: int, place: Place, size: int, most: int, kept: dict[int, Any]) -> Piece:
        """The samples in about `size` bytes. No later try will be given more than `most`.

        The result must follow from the data and the numbers alone. `kept` is for what makes a
        shard's next read quicker, under the shard's number.
        """

    def pieces(self, shard: int, size: int, most: int) -> Iterator[Piece]:
        """From front to back."""
        place: Place | None = self.start(shard)
        kept: dict[int, Any] = {}
        while place:
            piece = self.read(shard, place, min(max(size, place.least_bytes), most), most, kept)
            place = piece.following
            yield piece

    @abstractmethod
    def samples(self, contents: Sequence[Any]) -> HeldSamples:
        """Those of some pieces, one after the other."""

    def joined(self, parts: Sequence[Picked]) -> HeldSamples | None:
        """Those of several rounds, if that needs no copy. A batch that spans them is read once."""
        return None

    @abstractmethod
    def listing(self) -> Iterable[Any]:
        """As a `Dataset`'s. It must be the same after a damaged shard has been restored."""

    @abstractmethod
    def digest(self, shard: int) -> SampleDigest:
        """Of a few of its bytes."""
