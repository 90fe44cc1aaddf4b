"""An epoch's indices, drawn from the user's sampler just as PyTorch's loader draws them."""

import contextlib
import itertools
import zlib
from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from headrace._base import rng
from headrace.plugin.pytorch._data_loader import random_states
from headrace.plugin.pytorch._data_loader.random_states import RandomState
from headrace.plugin.pytorch._data_loader.state import EpochState, Position, SamplerState, State

_DEEPEST_SAMPLER = 8


def _deciders(loader: Any) -> dict[str, Any]:
    """The loader, and the samplers within each other."""
    found, owner = {"": loader}, loader
    if isinstance(loader.dataset, torch.utils.data.IterableDataset):
        return found | {"dataset.": loader.dataset}
    for depth in range(_DEEPEST_SAMPLER):
        inner = getattr(owner, "batch_sampler", None)
        if (owner := getattr(owner, "sampler", None) if inner is None else inner) is None:
            break
        found["sampler." * (depth + 1)] = owner
    return found


def _generators(loader: Any) -> dict[str, torch.Generator]:
    return {
        f"{path}generator": generator
        for path, owner in _deciders(loader).items()
        if isinstance(generator := getattr(owner, "generator", None), torch.Generator)
    }


def generator_states(loader: Any) -> dict[str, str]:
    return {path: random_states.state_of(each) for path, each in _generators(loader).items()}


def chosen_epochs(loader: Any) -> dict[str, int]:
    """What `set_epoch` was given."""
    return {
        path: int(epoch)
        for path, owner in _deciders(loader).items()
        if hasattr(owner, "set_epoch")
        and isinstance(epoch := getattr(owner, "epoch", None), int | np.integer)
    }


def _shard(loader: Any) -> int | None:
    """Ranks that split a model among them read the same shard, and need the same images."""
    for owner in _deciders(loader).values():
        for number, count in ("rank", "num_replicas"), ("process_index", "num_processes"):
            if hasattr(owner, count) and isinstance(shard := getattr(owner, number, None), int):
                return shard
    return None


def shuffles_by_another_seed(loader: Any, state: State) -> bool:
    """Only for a sampler that knows nothing of ranks, such as PyTorch's random ones."""
    start = state.position.epoch.at_start.random if state.position.epoch else None
    for path, owner in _deciders(loader).items() if _shard(loader) is None else ():
        if path.startswith("sampler") and hasattr(owner, "generator"):
            own, saved = owner.generator, state.generators.get(f"{path}generator")
            if own is None and start:
                own, saved = torch.default_generator, start.pytorch
            if saved and own is not None and not random_states.has_seed_of(own, saved):
                return True
    return False


def _capture(loader: Any) -> SamplerState:
    return SamplerState(generator_states(loader), chosen_epochs(loader), RandomState.now())


def restore(loader: Any, state: SamplerState) -> None:
    for path, generator in _generators(loader).items():
        if path in state.generators:
            random_states.set_state(generator, state.generators[path])
    for path in chosen_epochs(loader).keys() & state.epochs.keys():
        _deciders(loader)[path].set_epoch(state.epochs[path])
    if state.random:
        state.random.restore()


def _checksum(indices: Any) -> int | None:
    try:
        return zlib.crc32(np.asarray(indices, np.int64).tobytes())
    except (TypeError, ValueError, OverflowError):  # a sampler may give any keys
        return None


class Order(Iterator[Any]):
    """Gives each batch's indices.

    Attributes:
        position: It counts the batches that `note_delivery` is told of.
        seeds: A generator whose next draw is the base seed.
    """

    def __init__(self, loader: Any, earlier: Position) -> None:
        self.epoch = EpochState(_capture(loader))
        sampler = loader.sampler if loader.batch_sampler is None else loader.batch_sampler
        self._indices = iter(sampler)
        self._pending: deque[Any] = deque()
        generator = loader.generator or torch.default_generator
        self.seeds = torch.Generator(generator.device)
        self.seeds.set_state(generator.get_state())
        if loader.persistent_workers and earlier.base_seed is not None:
            self.position = Position(
                earlier.base_seed, earlier.epochs_since_seed + 1, dict(earlier.workers), self.epoch
            )
            return
        seed = torch.empty((), dtype=torch.int64, device=generator.device).random_(
            generator=generator
        )
        self.position = Position(int(seed), epoch=self.epoch)
        if loader.num_workers:
            self._indices = iter(sampler)  # PyTorch asks twice then, and the sampler may draw

    def begin(self, loader: Any) -> None:
        """Lets the sampler make its first draws. Only the first call counts."""
        if not self.epoch.at_first_batch:
            self.epoch.at_first_batch = _capture(loader)
            self.has_more()

    def key(self, loader: Any, rank: int) -> int:
        """For the transforms' draws, after `begin`.

        A program that restarts at a later epoch has its first base seed again, so the epoch counts.
        """
        position, sampler, shard = self.position, self.epoch.at_first_batch, _shard(loader)
        assert position.base_seed is not None
        assert sampler
        path = position.epochs_since_seed, max(sampler.epochs.values(), default=0)
        return rng.derive(position.base_seed, *path, rank if shard is None else shard)

    def has_more(self) -> bool:
        first = list(itertools.islice(self._indices, 1))
        self._indices = itertools.chain(first, self._indices)
        return bool(first)

    def __next__(self) -> Any:
        indices = next(self._indices)
        self._pending.append((indices, _checksum(indices)))
        return indices

    @contextlib.contextmanager
    def undone_if_interrupted(self) -> Iterator[None]:
        """After Ctrl-C, the indices that the block has taken come again."""
        before = len(self._pending)
        try:
            yield
        except BaseException as failure:
            if not isinstance(failure, Exception) and len(self._pending) > before:
                self._indices = itertools.chain([self._pending.pop()[0]], self._indices)
            raise

    def note_delivery(self) -> None:
        self.epoch.batches += 1
        self.epoch.latest_indices = self._pending.popleft()[1] if self._pending else None

    def skip(self, batches: int) -> None:
        for _ in itertools.islice(self, batches):
            self.note_delivery()
