"""Subscripts that differ from sample to sample, and the batch size that a call has."""

from collections.abc import Sequence
from typing import Any

from headrace._eager.data import Data
from headrace.errors import ArgumentError, ArgumentIndexError, ArgumentTypeError


def _is_batch(item: object) -> bool:
    return isinstance(item, Data) and item._is_batch


def parts_of(key: Any) -> tuple[Any, ...]:
    return key if isinstance(key, tuple) else (key,)


def keys(key: Sequence[Any], size: int | None) -> list[tuple[Any, ...]]:
    """A key for each sample, if it holds batches."""
    bounds = [(i.start, i.stop, i.step) if isinstance(i, slice) else (i,) for i in key]
    batches = {id(each): each for part in bounds for each in part if _is_batch(each)}
    if not batches:
        return []
    size = common_size(list(map(len, batches.values())), size)
    on_host = {name: batch._on_host() for name, batch in batches.items()}

    def at(item: Any, sample: int) -> Any:
        if isinstance(item, slice):
            return slice(at(item.start, sample), at(item.stop, sample), at(item.step, sample))
        return on_host[id(item)].sample(sample) if id(item) in on_host else item

    return [tuple(at(item, sample) for item in key) for sample in range(size)]


def for_each(function: Any, *columns: Sequence[Any]) -> list[Any]:
    """Calls the function with each sample's row, and makes an error name the sample."""
    results = []
    for sample, row in enumerate(zip(*columns, strict=True)):
        try:
            results.append(function(*row))
        except (ArgumentError, ArgumentIndexError, ArgumentTypeError) as error:
            error.sample = sample
            raise
    return results


def common_size(sizes: Sequence[int], given: int | None) -> int:
    if len(distinct := {*sizes, sizes[0] if given is None else given}) > 1:
        raise ArgumentError(f"The batch sizes of one call must agree, but are {sorted(distinct)}.")
    if not sizes[0]:
        raise ArgumentError("The batch has no samples.")
    return sizes[0]
