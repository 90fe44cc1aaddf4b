"""Checkpoints. A batch is a function of its step, so they hold little more than a position."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Annotated, Any, NotRequired, Self, TypedDict

import msgspec
import numpy as np

from headrace._base.warning import warn
from headrace._device.batch import Array
from headrace._graph.nodes import Node, blaming
from headrace._graph.operator import Operator, Seeded
from headrace._operators.python.external_source import ExternalSource, SourceKind
from headrace._operators.readers.reader import Reader
from headrace._operators.readers.sample_order import EpochStart
from headrace._operators.readers.streaming.sequential import SAME_SHAPE_ADVICE
from headrace._operators.readers.streaming.shards import Count
from headrace._operators.readers.takeover import Takeover
from headrace._runtime.checkpoint.envelope import StoredFormat
from headrace._runtime.executor.bad_samples import BadSample
from headrace._runtime.sources.callbacks import SourcePosition
from headrace._runtime.sources.drawing import SourcesState
from headrace.errors import ArgumentError

_FORMAT = StoredFormat("checkpoint", 2, "checkpoint()")
_ADVICE = "Restore it into the pipeline that it was taken from, or start without it."
DATA_SET_ADVICE = (
    "Resume on the data set as it was. If you have removed a broken file, put any file back under "
    'its name, and pass on_error="skip".'
)
_RESHARDING_ADVICE = "To change it, pass a list of all ranks' checkpoints."

_Operators = Mapping[Node, Operator]


@dataclass(frozen=True)
class Progress:
    """Where the stream stands between two steps."""

    step: int = 0
    position: int = 0
    sources: SourcesState = field(default_factory=SourcesState)


class _DataSet(TypedDict):
    samples: int
    listing: str
    weights: str | None
    file_sizes: list[int | None]
    contents: NotRequired[list[str | None]]


class _Choice(TypedDict):
    samples: Annotated[int, msgspec.Meta(ge=1)]
    digest: str
    key: int


class _SavedReader(TypedDict):
    arguments: dict[str, int | bool | None]
    data_set: _DataSet
    filled_from: NotRequired[tuple[Count, Count] | None]
    choice: NotRequired[_Choice]
    # A bit for each sample that `fn.keep_if` has judged at the start.
    kept: NotRequired[bytes]
    stream: NotRequired[dict[str, Any]]


class _Log(TypedDict):
    read: Count
    bad: Count
    samples: list[BadSample]


class _SavedProgress(TypedDict):
    step: Count
    position: Count
    sources: SourcesState


class _Content(TypedDict):
    seed: int
    batch_size: int
    progress: _SavedProgress
    keys: list[tuple[str, int]]
    readers: list[_SavedReader]
    source_kinds: list[str]
    bad_samples: _Log
    iterator: dict[str, Any] | None


def _check_fields(content: dict[str, Any]) -> None:
    """A program that edits a checkpoint can give it a new checksum."""
    try:
        fields = msgspec.convert(content, _Content)
    except msgspec.ValidationError as error:
        raise ValueError(str(error)) from None
    sources = fields["progress"]["sources"]
    if sources.ended not in (None, *range(len(sources.places))):
        raise ValueError("the source that has ended does not exist")
    if not all(0 <= key < 2**64 for _, key in fields["keys"]):
        raise ValueError("a key does not have 64 bits")


def _seeded(operators: _Operators) -> list[Operator]:
    return [operator for operator in operators.values() if isinstance(operator, Seeded)]


def _readers(operators: _Operators) -> dict[Node, Reader]:
    return {node: reader for node, reader in operators.items() if isinstance(reader, Reader)}


def _source_kinds(operators: _Operators) -> list[str]:
    return [
        f"{source.kind.value} of {'batches' if source.gives_batches else 'samples'}"
        for source in operators.values()
        if isinstance(source, ExternalSource) and source.kind is not SourceKind.FED
    ]


def _state_of(reader: Reader, progress: Progress) -> dict[str, Any]:
    state = {
        "arguments": reader.ordering,
        "position": progress.position,
        "data_set": reader.identity(),
        "filled_from": reader.filled_from,
    }
    if reader.takeover:
        state["takeover"] = reader.takeover.state()
    if stream := reader.stream_state(progress.position):
        state["stream"] = stream
    if choice := reader.choice():
        state["choice"] = choice
    if (kept := reader.selection.kept) is not None:
        state["kept"] = base64.b64encode(np.packbits(kept).tobytes()).decode()
    if reader.buckets:  # other ranks need it before they have looked at the data set
        state["unread"] = Takeover(*reader.order.unread(progress.position), progress.step).state()
    return state


def saved_filling(reader: Mapping[str, Any]) -> EpochStart | None:
    """Version 1 has none."""
    return EpochStart(*start) if (start := reader.get("filled_from")) else None


def require_same(what: str, saved: Any, current: Any, advice: str = _ADVICE) -> None:
    if saved != current:
        raise ArgumentError(f"The checkpoint has {what}{saved}, but here it is {current}.", advice)


def warn_of_unsaved_sources(operators: _Operators) -> None:
    if sites := [
        str(node.site)
        for node, source in operators.items()
        if isinstance(source, ExternalSource) and source.kind in (SourceKind.FED, SourceKind.OPAQUE)
    ]:
        warn(
            "A checkpoint cannot hold the position of a source that takes no argument or that "
            f"feed_input fills ({', '.join(sites)}). Save and restore that position yourself. "
            "Count the batches that you have taken, since the pipeline reads ahead of them."
        )


@dataclass(frozen=True)
class Checkpoint:
    seed: int
    batch_size: int
    progress: Progress
    # The name and the key of each operator that draws random numbers.
    keys: Sequence[tuple[str, int]]
    readers: Sequence[Mapping[str, Any]]
    source_kinds: Sequence[str]
    bad_samples: Mapping[str, Any]
    iterator: Mapping[str, Any] | None

    @classmethod
    def of(
        cls,
        operators: _Operators,
        seed: int,
        batch_size: int,
        progress: Progress,
        bad_samples: Mapping[str, Any],
        iterator: Mapping[str, Any] | None,
    ) -> Self:
        keys = [(operator.name, operator.setup.key) for operator in _seeded(operators)]
        readers = [_state_of(reader, progress) for reader in _readers(operators).values()]
        kinds = _source_kinds(operators)
        return cls(seed, batch_size, progress, keys, readers, kinds, bad_samples, iterator)

    def to_bytes(self) -> bytes:
        return _FORMAT.seal(asdict(self))

    @classmethod
    def from_bytes(cls, data: Any) -> Self:
        with _FORMAT.opened(data) as content:
            _check_fields(content)
            progress, sources = content["progress"], content["progress"]["sources"]
            places = tuple(SourcePosition(**place) for place in sources["places"])
            state = SourcesState(places, sources["ended"])
            return cls(
                **{**content, "progress": Progress(progress["step"], progress["position"], state)}
            )

    @property
    def is_of_all_shards(self) -> bool:
        """Whether it is enough by itself to go on with another batch size."""
        shards = {reader["arguments"]["num_shards"] for reader in self.readers}
        return shards == {1} and not self.source_kinds

    def check_operators(self, operators: _Operators) -> None:
        require_same(
            "the readers and random operators ",
            [name for name, _ in self.keys],
            [operator.name for operator in _seeded(operators)],
        )
        require_same("the external sources ", self.source_kinds, _source_kinds(operators))
        require_same("a count of readers of ", len(self.readers), len(_readers(operators)))

    def check_graph(self, operators: _Operators, batch_size: int) -> None:
        """All that can be refused before the readers have looked for their samples."""
        streams = [saved["stream"] for saved in self.readers if "stream" in saved]
        can_reshard = all(stream.get("can_reshard") for stream in streams)
        resharding = _RESHARDING_ADVICE if can_reshard else SAME_SHAPE_ADVICE
        require_same("batch_size=", self.batch_size, batch_size, resharding)
        self.check_operators(operators)
        for (node, reader), saved in zip(_readers(operators).items(), self.readers, strict=True):
            with blaming(node.title, node.site):
                for name, value in saved["arguments"].items():
                    advice = resharding if name in ("num_shards", "shard_id") else _ADVICE
                    require_same(f"{name}=", value, reader.ordering.get(name), advice)

    def tell_readers(self, operators: _Operators) -> None:
        """Before they look for their samples."""
        for reader, saved in zip(_readers(operators).values(), self.readers, strict=True):
            reader.saved_data_set = saved["data_set"]
            reader.saved_key = saved.get("choice", {}).get("key")

    def kept_by(self, operators: _Operators, reader: Reader) -> Array | None:
        """What `fn.keep_if` kept at the run's start. That stands, even if a file has changed."""
        saved = self.readers[list(_readers(operators).values()).index(reader)]
        if "kept" not in saved:
            return None
        bits = np.frombuffer(base64.b64decode(saved["kept"]), np.uint8)
        return np.unpackbits(bits, count=len(reader.selection)).astype(bool)

    def check_choices(self, operators: _Operators) -> None:
        """Once the readers have their last order."""
        for (node, reader), saved in zip(_readers(operators).items(), self.readers, strict=True):
            if saved.get("choice") != reader.choice():
                with blaming(node.title, node.site):
                    raise ArgumentError(
                        "The checkpoint's run chose its samples differently: it had another "
                        "`subset`, other `buckets`, another mix or another fn.keep_if.",
                        _ADVICE,
                    )

    def restore_readers(self, operators: _Operators) -> None:
        for (node, reader), saved in zip(_readers(operators).items(), self.readers, strict=True):
            with blaming(node.title, node.site):
                takeover = Takeover.from_state(saved["takeover"]) if saved.get("takeover") else None
                reader.resume(saved.get("stream"), takeover, saved.get("earlier_ranks", ()))
                if difference := reader.difference_from(saved["data_set"]):
                    raise ArgumentError(
                        f"The checkpoint is from another data set: {difference}.", DATA_SET_ADVICE
                    )
            reader.fill_epochs(saved_filling(saved))
