"""The ImageNet transforms of `image_loader`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from headrace import fn
from headrace._batch import Batch
from headrace._enums import DALIDataType
from headrace.plugin._iterator import capsule

_VALIDATION_MARGIN = 256 / 224


@dataclass(frozen=True)
class Recipe:
    train: bool
    size: int
    channels_last: bool
    dtype: DALIDataType
    mean: Sequence[float]
    std: Sequence[float]
    on_gpu: bool

    def apply(self, files: Any) -> Any:
        device, square = "mixed" if self.on_gpu else "cpu", [self.size, self.size]
        last_step: dict[str, Any] = {"crop": square}
        if self.train:
            x = fn.decoders.image_random_crop(files, device=device, random_area=[0.08, 1.0])
            x, last_step = fn.resize(x, size=square), {"mirror": fn.random.coin_flip()}
        else:
            x = fn.decoders.image(files, device=device)
            x = fn.resize(x, resize_shorter=round(self.size * _VALIDATION_MARGIN))
        return fn.crop_mirror_normalize(
            x,
            dtype=self.dtype,
            mean=[255 * value for value in self.mean],
            std=[255 * value for value in self.std],
            output_layout="HWC" if self.channels_last else "CHW",
            **last_step,
        )

    def tensor(self, images: Batch, count: int) -> torch.Tensor:
        if not self.channels_last:
            return torch.from_dlpack(capsule(images, [count, 3, self.size, self.size]))
        tensor = torch.from_dlpack(capsule(images, [count, self.size, self.size, 3]))
        return tensor.permute(0, 3, 1, 2)
