"""Batches as PyTorch tensors, without a copy."""

from collections.abc import Sequence
from typing import Any

import torch

from headrace.pipeline import Pipeline
from headrace.plugin._epochs import LastBatchPolicy
from headrace.plugin.base_iterator import _Iterator

__all__ = ["DALIClassificationIterator", "DALIGenericIterator", "LastBatchPolicy"]


class DALIGenericIterator(_Iterator[torch.Tensor]):
    __doc__ = _Iterator.__doc__

    def _to_framework(self, tensor: Any, samples: int | None) -> torch.Tensor:
        result = torch.from_dlpack(tensor)
        return result if samples is None else result[:samples]


class DALIClassificationIterator(DALIGenericIterator):
    """A DALIGenericIterator whose two outputs are named "data" and "label"."""

    def __init__(self, pipelines: Pipeline | Sequence[Pipeline], *args: Any, **kwargs: Any) -> None:
        super().__init__(pipelines, ["data", "label"], *args, **kwargs)
