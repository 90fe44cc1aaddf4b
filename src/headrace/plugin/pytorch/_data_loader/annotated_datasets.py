"""torchvision's data sets for detection and segmentation, as if they used `defer` and `open_image`.

Their labels take Python for each sample, so unlike the known data sets they run in the workers.
"""

import bisect
import os
import sys
from collections.abc import Callable
from typing import Any

import PIL.Image

from headrace.plugin.pytorch._data_loader.deferring import defer
from headrace.plugin.pytorch._data_loader.known_datasets import (
    name_of,
    reading_method,
    reads_batches_otherwise,
)
from headrace.plugin.pytorch._data_loader.lazy_image import open_image

_COCO = "torchvision.datasets.coco.CocoDetection"
_VOC = "torchvision.datasets.voc"
_WRAPPER = "torchvision.tv_tensors._dataset_wrapper.VisionDatasetTVTensorWrapper"
_SUBSET = "torch.utils.data.dataset.Subset"
_CONCATENATION = "torch.utils.data.dataset.ConcatDataset"
_EACH_BY_ITSELF = "torchvision.datasets.vision.StandardTransform.__call__"

# Gives the sample at an index.
Reader = Callable[[Any], Any]


def _coco(dataset: Any, index: int) -> tuple[Any, Any]:
    number = dataset.ids[index]
    if name_of(dataset._load_image) != f"{_COCO}._load_image":
        return dataset._load_image(number), dataset._load_target(number)
    path = os.path.join(dataset.root, dataset.coco.loadImgs(number)[0]["file_name"])
    return open_image(path).convert("RGB"), dataset._load_target(number)


def _voc_segmentation(dataset: Any, index: int) -> tuple[Any, Any]:
    return open_image(dataset.images[index]).convert("RGB"), PIL.Image.open(dataset.masks[index])


def _voc_detection(dataset: Any, index: int) -> tuple[Any, Any]:
    tree = sys.modules[_VOC].ET_parse(dataset.annotations[index])
    return open_image(dataset.images[index]).convert("RGB"), dataset.parse_voc_xml(tree.getroot())


# By the class whose `__getitem__` a data set has: its image and target before any transform.
_UNTRANSFORMED = {
    _COCO: _coco,
    f"{_VOC}.VOCSegmentation": _voc_segmentation,
    f"{_VOC}.VOCDetection": _voc_detection,
}


def _deferred(transforms: Any) -> Callable[[Any, Any], Any] | None:
    if name_of(type(transforms).__call__) != _EACH_BY_ITSELF:
        return None if transforms is None else defer(transforms)
    if transforms.transform is None:
        return None
    return type(transforms)(defer(transforms.transform), transforms.target_transform)  # type: ignore[no-any-return]


def _annotated(dataset: Any) -> Reader | None:
    is_wrapped = reading_method(dataset) == _WRAPPER
    inner = dataset._dataset if is_wrapped else dataset
    read = _UNTRANSFORMED.get(reading_method(inner))
    if not read or (is_wrapped and inner.transforms is not None):
        return None
    if not (transform := _deferred(dataset.transforms)):
        return None
    if is_wrapped:
        return lambda index: transform(*dataset._wrapper(index, read(inner, index)))
    return lambda index: tuple(transform(*read(inner, index)))


def _subset(dataset: Any) -> Reader | None:
    read = reader_of(dataset.dataset)
    return (lambda index: read(dataset.indices[index])) if read else None


def _concatenation(dataset: Any) -> Reader | None:
    if not any(readers := list(map(reader_of, dataset.datasets))):
        return None
    ends = dataset.cumulative_sizes

    def read(index: int) -> Any:
        place = range(ends[-1])[index]
        member = bisect.bisect_right(ends, place)
        own = readers[member] or dataset.datasets[member].__getitem__
        return own(place - (ends[member - 1] if member else 0))

    return read


def reader_of(dataset: Any) -> Reader | None:
    if reads_batches_otherwise(dataset):
        return None
    owner = reading_method(dataset)
    return {_SUBSET: _subset, _CONCATENATION: _concatenation}.get(owner, _annotated)(dataset)
