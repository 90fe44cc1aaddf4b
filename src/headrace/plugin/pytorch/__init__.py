"""Batches as PyTorch tensors, without a copy."""

from collections.abc import Sequence
from typing import Any

import torch

from headrace.errors import DeviceError
from headrace.pipeline import Pipeline
from headrace.plugin._epochs import LastBatchPolicy
from headrace.plugin.base_iterator import _Iterator
from headrace.tensors import TensorGPU

__all__ = ["DALIClassificationIterator", "DALIGenericIterator", "LastBatchPolicy"]


class DALIGenericIterator(_Iterator[torch.Tensor]):
    __doc__ = _Iterator.__doc__

    def _to_framework(self, tensor: Any, samples: int | None) -> torch.Tensor:
        if isinstance(tensor, TensorGPU) and not torch.cuda.is_available():
            raise DeviceError(
                f"The batch is on the GPU, but this PyTorch ({torch.__version__}) cannot use one.",
                "Install a CUDA build of PyTorch that suits the driver, or return outputs with "
                ".cpu().",
            )
        result = torch.from_dlpack(tensor)
        return result if samples is None else result[:samples]


class DALIClassificationIterator(DALIGenericIterator):
    """A DALIGenericIterator whose two outputs are named "data" and "label"."""

    def __init__(self, pipelines: Pipeline | Sequence[Pipeline], *args: Any, **kwargs: Any) -> None:
        super().__init__(pipelines, ["data", "label"], *args, **kwargs)
