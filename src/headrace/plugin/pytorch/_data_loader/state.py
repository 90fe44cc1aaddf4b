"""Where a loader stands, and the plain values that `state_dict` makes of that."""

from collections.abc import Mapping
from typing import Any

import msgspec

from headrace._runtime.executor.bad_samples import BadSample
from headrace.errors import ArgumentError
from headrace.plugin.pytorch._data_loader.random_states import RandomState

_FORMAT, _VERSION = "headrace DataLoader", 1


class SamplerState(msgspec.Struct):
    """What a sampler's order follows from. The keys are paths of attributes from the loader."""

    generators: dict[str, str]
    epochs: dict[str, int]
    random: RandomState | None = None


class EpochState(msgspec.Struct):
    """An epoch that is under way. It is resumed by running its sampler again."""

    at_start: SamplerState
    # A sampler may draw when its iterator is made, or when it is first asked for indices.
    at_first_batch: SamplerState | None = None
    batches: int = 0
    # A checksum of the latest batch's indices or, for an IterableDataset, of its files.
    latest_indices: int | None = None
    # Whether it had given its last batch. Lightning, for one, never asks for another.
    is_finished: bool = False


class Position(msgspec.Struct):
    # What PyTorch draws for each epoch, or just once for workers that persist.
    base_seed: int | None = None
    epochs_since_seed: int = 0
    # Each worker's generators. An IterableDataset is read again, so they are those at its start.
    workers: dict[int, RandomState] = msgspec.field(default_factory=dict)
    epoch: EpochState | None = None


class Shape(msgspec.Struct):
    """What decides which samples a number of batches stands for."""

    samples: int | None
    batch_size: int | None
    ranks: int
    # Only for an IterableDataset.
    workers: int | None


class BadSamples(msgspec.Struct):
    read: int
    bad: int
    samples: list[BadSample]


class State(msgspec.Struct):
    shape: Shape
    rank: int
    position: Position
    # As they were when the state was taken.
    generators: dict[str, str]
    bad_samples: BadSamples

    def as_dict(self) -> dict[str, Any]:
        return {"format": _FORMAT, "version": _VERSION, **msgspec.to_builtins(self)}

    @classmethod
    def parse(cls, given: Any) -> "State":
        if not isinstance(given, Mapping) or given.get("format") != _FORMAT:
            raise ArgumentError(
                "The state does not come from state_dict() of Headrace's DataLoader."
            )
        if given.get("version") != _VERSION:
            raise ArgumentError("The state was saved by a later Headrace.", "Upgrade Headrace.")
        try:
            return msgspec.convert(given, cls, str_keys=True)
        except msgspec.ValidationError as error:
            raise ArgumentError(
                f"The state is damaged: {error}.", "Use another copy of it."
            ) from None
