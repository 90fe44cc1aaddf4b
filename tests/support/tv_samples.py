"""Data sets whose samples have boxes, masks and key points."""

import numpy as np
from torch_datasets import assert_like_pytorch, torch
from torchvision import tv_tensors
from torchvision.transforms import v2
from torchvision.tv_tensors import BoundingBoxes, KeyPoints, Mask

from headrace.plugin.pytorch import defer, open_image

data = torch.utils.data


def unzip(batch):
    return tuple(zip(*batch, strict=True))


def boxes_in(size, index, format="XYXY", dtype=torch.float32, **options):
    rng = np.random.default_rng(index)
    corners = np.sort(rng.uniform(0, size[::-1], (index % 3 + 2, 2, 2)), axis=1).reshape(-1, 4)
    boxes = BoundingBoxes(corners, format="XYXY", canvas_size=size, dtype=dtype, **options)
    if tv_tensors.is_rotated_bounding_format(format):
        angles = torch.tensor(rng.uniform(-40, 40, (len(boxes), 1)), dtype=dtype)
        turned = torch.cat([v2.ConvertBoundingBoxFormat("CXCYWH")(boxes), angles], dim=1)
        boxes = BoundingBoxes(turned, format="CXCYWHR", canvas_size=size, **options)
    return v2.ConvertBoundingBoxFormat(format)(boxes)


def target_for(size, index, **box_options):
    rng, boxes = np.random.default_rng(index), boxes_in(size, index, **box_options)
    return {
        "boxes": boxes,
        "labels": torch.arange(len(boxes)) + index,
        "masks": Mask(rng.integers(0, 2, (len(boxes), *size), np.uint8)),
        "classes": Mask(rng.integers(0, 200, size)),
        "joints": KeyPoints(rng.uniform(0, 20, (len(boxes), 3, 2)).astype("f"), canvas_size=size),
        "name": f"sample {index}",
    }


def with_target(transform, image, index, **box_options):
    return transform(image, target_for(image.size[::-1], index, **box_options))


class Objects(data.Dataset):
    def __init__(self, root, steps, make=with_target, **box_options):
        self.paths, self.make, self.box_options = sorted(root.glob("*/*")), make, box_options
        self.transforms = defer(v2.Compose(steps) if isinstance(steps, list) else steps)

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        image = open_image(self.paths[index]).convert("RGB")
        return self.make(self.transforms, image, index, **self.box_options)


def assert_compiled_like_pytorch(dataset, **options):
    loader = assert_like_pytorch(dataset, 3, **{"collate_fn": unzip, **options})
    assert "Whole batches are" in loader.explain()


CROPPED = [v2.RandomCrop(16), v2.RandomHorizontalFlip(), v2.ToImage()]
