"""The data sets whose samples can be found without running their `__getitem__`.

A class is known by that method, so a subclass that overrides it is not. Each batch is looked up in
the data set's own attributes, so that what the user changes in them takes effect.
"""

import operator
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch

from headrace._device.batch import Array
from headrace.plugin.pytorch._data_loader.column_transform import ColumnTransform
from headrace.plugin.pytorch._data_loader.dataset_rows import rows_of
from headrace.plugin.pytorch._data_loader.images import Images, InMemory, Paths
from headrace.plugin.pytorch._data_loader.lazy_image import KINDS

_DATASET = "datasets.arrow_dataset.Dataset"
_TIMM_TABLE = "timm.data.readers.reader_hfds.ReaderHfds"

# Gives the images and the labels at some indices.
Take = Callable[[Sequence[int]], tuple[Images, Sequence[Any]]]


class Columns(NamedTuple):
    """For samples that are dicts. Their label is a dict of all columns but the image."""

    names: tuple[str, ...]
    image: str

    def holding(self, image: Any, others: dict[str, Any]) -> dict[str, Any]:
        return {name: image if name == self.image else others[name] for name in self.names}


@dataclass(eq=False)
class Part:
    """A data set that gives `(transform(image), label)`, for a PIL image."""

    # What has the `transform` and the `target_transform`.
    dataset: Any
    mode: str
    take: Take
    # What it gives for a label of None, in the place of its `target_transform`'s result.
    missing_label: int | None = None
    skips_bad_files: bool = False
    columns: Columns | None = None

    def parts(self) -> Iterator["Part"]:
        yield self

    def route(self, indices: Sequence[int], slots: Array) -> Iterator["Share"]:
        yield self, indices, slots

    def finish_labels(self, labels: Sequence[Any]) -> Sequence[Any]:
        change = self.dataset.target_transform
        if self.missing_label is not None and type(None) in map(type, labels):
            change = change or (lambda label: label)
            return [self.missing_label if each is None else change(each) for each in labels]
        return labels if change is None else list(map(change, labels))


# A part, indices in it, and their slots in the batch.
Share = tuple[Part, Sequence[int], Array]


class Known(Protocol):
    def parts(self) -> Iterator[Part]: ...

    def route(self, indices: Sequence[int], slots: Array) -> Iterator[Share]: ...


def _pick(items: Any, indices: Sequence[int]) -> list[Any]:
    return list(map(items.__getitem__, indices))


def _numbers(items: Any, indices: Sequence[int]) -> list[int]:
    is_array = isinstance(items, torch.Tensor | np.ndarray)
    return list(map(int, items[list(indices)].tolist() if is_array else _pick(items, indices)))


@dataclass
class _Subset:
    subset: Any
    whole: Known

    def parts(self) -> Iterator[Part]:
        return self.whole.parts()

    def route(self, indices: Sequence[int], slots: Array) -> Iterator[Share]:
        return self.whole.route(_numbers(self.subset.indices, indices), slots)


@dataclass
class _Concatenation:
    ends: Array
    members: list[Known]

    def parts(self) -> Iterator[Part]:
        for member in self.members:
            yield from member.parts()

    def route(self, indices: Sequence[int], slots: Array) -> Iterator[Share]:
        places = np.array(indices, np.int64)
        if (outside := places[(places < -self.ends[-1]) | (places >= self.ends[-1])]).size:
            raise IndexError(
                f"Index {outside[0]} is outside a data set of {self.ends[-1]} samples."
            )
        places %= self.ends[-1]
        owners = self.ends.searchsorted(places, "right")
        for owner in np.unique(owners).tolist():
            own, first = owners == owner, self.ends[owner - 1] if owner else 0
            yield from self.members[owner].route((places[own] - first).tolist(), slots[own])


def name_of(function: Any) -> str:
    """By its code, since a wrapper may have taken its name."""
    if not hasattr(function, "__code__"):
        return ""
    return f"{function.__globals__.get('__name__')}.{function.__code__.co_qualname}"


def reading_method(dataset: Any) -> str:
    return name_of(getattr(type(dataset), "__getitem__", None)).removesuffix(".__getitem__")


def reads_batches_otherwise(dataset: Any) -> bool:
    """Whether its `__getitems__` is of another class than its `__getitem__`."""
    method = getattr(dataset, "__getitems__", None)
    return bool(method) and name_of(method) != f"{reading_method(dataset)}.__getitems__"


def _listed_files(owner: Any, indices: Sequence[int]) -> tuple[Images, Sequence[Any]]:
    paths, labels = zip(*_pick(owner.samples, indices), strict=True)
    return Paths(list(map(os.fspath, paths))), labels


def _folder(dataset: Any) -> Part | None:
    loaders = ["pil_loader"]
    if sys.modules["torchvision"].get_image_backend() == "PIL":
        loaders.append("default_loader")
    if name_of(dataset.loader).removeprefix("torchvision.datasets.folder.") not in loaders:
        return None
    return Part(dataset, "RGB", lambda indices: _listed_files(dataset, indices))


def _timm(dataset: Any) -> Part | None:
    reader, mode = dataset.reader, getattr(dataset, "input_img_mode", None)
    has_more = getattr(dataset, "additional_features", None) is not None
    if mode not in KINDS or dataset.load_bytes or has_more:
        return None
    if reading_method(reader) == "timm.data.readers.reader_image_folder.ReaderImageFolder":
        return Part(dataset, mode, lambda i: _listed_files(reader, i), -1, skips_bad_files=True)
    take = _timm_rows(reader) if reading_method(reader) == _TIMM_TABLE else None
    return Part(dataset, mode, take, -1, skips_bad_files=True) if take else None


def _timm_rows(reader: Any) -> Take | None:
    table, several_keys = reader.dataset, getattr(reader, "target_keys", None)
    if (
        name_of(getattr(reader, "_get_target", None)) != f"{_TIMM_TABLE}._get_target"
        or reading_method(table) != _DATASET
        or table.format["type"] is not None
        or not (rows := rows_of(table, reader.image_key, several_keys or [reader.label_key]))
    ):
        return None
    is_stored = not (several_keys or reader.remap_class)
    label_in = operator.itemgetter(reader.label_key) if is_stored else reader._get_target

    def take(indices: Sequence[int]) -> tuple[Images, Sequence[Any]]:
        images, others = rows.take(indices)
        return images, list(map(label_in, others))

    return take


def _transformed_column(dataset: Any) -> Part | None:
    form = dataset.format
    function, given = form["format_kwargs"].get("transform"), form["columns"]
    if type(function) is not ColumnTransform or form["output_all_columns"]:
        return None
    names = tuple(name for name in dataset.column_names if name in given)
    others = [name for name in names if name != function.column]
    if function.column not in names or not (rows := rows_of(dataset, function.column, others)):
        return None
    return Part(function, "RGB", rows.take, columns=Columns(names, function.column))


def _in_memory(
    axes: str, labels: str, pick_labels: Callable[[Any, Sequence[int]], Sequence[Any]] = _numbers
) -> Callable[[Any], Part | None]:
    """For one that holds its images in `data`, with these axes after the first."""

    def as_hwc(data: Any) -> Array:
        pixels = np.asarray(data)
        return np.moveaxis(pixels, 1 + axes.index("C"), -1) if "C" in axes else pixels[..., None]

    def recognise(dataset: Any) -> Part | None:
        data, mode = dataset.data, "RGB" if "C" in axes else "L"
        if (
            not isinstance(data, np.ndarray | torch.Tensor)
            or data.dtype not in (np.dtype(np.uint8), torch.uint8)
            or data.ndim != 1 + len(axes)
            or as_hwc(data).shape[-1] != KINDS[mode].channels
            or getattr(dataset, labels) is None
        ):
            return None

        def take(indices: Sequence[int]) -> tuple[Images, Sequence[Any]]:
            pixels = as_hwc(dataset.data)[np.array(indices, np.int64)]
            return InMemory.of_dense(pixels), pick_labels(getattr(dataset, labels), indices)

        return Part(dataset, mode, take)

    return recognise


def _subset(dataset: Any) -> Known | None:
    whole = recognise(dataset.dataset)
    return _Subset(dataset, whole) if whole else None


def _concatenation(dataset: Any) -> Known | None:
    members = [member for each in dataset.datasets if (member := recognise(each))]
    is_whole = len(members) == len(dataset.datasets)
    return _Concatenation(np.array(dataset.cumulative_sizes), members) if is_whole else None


# By the class whose `__getitem__` a data set has. Each gives None for unusual settings.
KNOWN: dict[str, Callable[[Any], Known | None]] = {
    "torch.utils.data.dataset.Subset": _subset,
    "torch.utils.data.dataset.ConcatDataset": _concatenation,
    "torchvision.datasets.folder.DatasetFolder": _folder,
    "torchvision.datasets.cifar.CIFAR10": _in_memory("HWC", "targets", _pick),
    "torchvision.datasets.mnist.MNIST": _in_memory("HW", "targets"),
    "torchvision.datasets.usps.USPS": _in_memory("HW", "targets"),
    "torchvision.datasets.stl10.STL10": _in_memory("CHW", "labels"),
    "torchvision.datasets.svhn.SVHN": _in_memory("CHW", "labels"),
    "timm.data.dataset.ImageDataset": _timm,
    _DATASET: _transformed_column,
}


def recognise(dataset: Any) -> Known | None:
    owner = reading_method(dataset)
    if owner not in KNOWN or reads_batches_otherwise(dataset):
        return None
    known = KNOWN[owner](dataset)
    return None if isinstance(known, Part) and known.dataset.transform is None else known
