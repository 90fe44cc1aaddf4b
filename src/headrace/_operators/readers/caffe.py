"""The readers of Caffe's and Caffe2's LMDB databases."""

import enum
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from headrace._device.batch import Array, Batch
from headrace._device.workspace import Workspace
from headrace._formats.archives import lmdb
from headrace._formats.archives.caffe import PIXELS, CaffeRecords, Form, KeyOrigins, Message, Wanted
from headrace._formats.archives.indexing import Archive, open_archives
from headrace._formats.archives.reading import ADVICE, extents_of
from headrace._graph import values
from headrace._graph.arguments import Option, Required
from headrace._graph.data_kinds import DataKind
from headrace._graph.operator import operator
from headrace._operators.readers.archived import PATTERNS, ArchivedSamples, some_paths
from headrace._operators.readers.dataset import Dataset
from headrace._operators.readers.reader import Reader
from headrace._primitives.view import View
from headrace._storage.file_table import raise_for
from headrace.errors import ArgumentError, SampleError

_READERS = {Message.DATUM: "caffe", Message.TENSOR_PROTOS: "caffe2"}
_NUMBERS = (Form.INT32, Form.FLOATS, Form.INT64)


class _LabelType(enum.IntEnum):
    SINGLE = 0
    SPARSE = 1
    DENSE = 2
    WEIGHTED_SPARSE = 3
    NONE = 4


@dataclass(frozen=True)
class _Tensor:
    """One that the arguments speak of."""

    noun: str
    number: int
    forms: Sequence[Form]
    way_out: str
    is_optional: bool = False


class _Databases(ArchivedSamples):
    message: ClassVar[Message]

    def __init__(self, archives: Sequence[Archive], tensors: Sequence[_Tensor]) -> None:
        tables = [extents_of(each, np.arange(len(each.listing))) for each in archives]
        super().__init__(lmdb.Lmdb(), archives, tables)
        self._keys = [each.listing.names.text for each in archives]
        self._records = CaffeRecords(self.archives, archives)
        self._wanted = self._find(tensors, archives[0].path)

    def _find(self, tensors: Sequence[_Tensor], path: str) -> list[Wanted]:
        """An output has one type, so the usual record decides it."""
        if not (forms := self._records.usual_forms(self.message)):
            other = next(filter(self._records.usual_forms, _READERS), None)
            raise ArgumentError(
                f"The values in {path} are not records of {_READERS[self.message].title()}.",
                lmdb.IN_PYTHON if other is None else f"Read it with fn.readers.{_READERS[other]}.",
            )
        wanted = []
        for tensor in tensors:
            form = forms[tensor.number] if tensor.number < len(forms) else Form.ABSENT
            if form not in tensor.forms and not (form == Form.ABSENT and tensor.is_optional):
                held = [each.name.lower() for each in forms if each != Form.ABSENT]
                raise ArgumentError(
                    f"The records in {path} have no {tensor.noun} as their tensor {tensor.number}. "
                    f"Their tensors are {held}.",
                    tensor.way_out,
                )
            form = tensor.forms[0] if form == Form.ABSENT else form
            wanted.append(Wanted(tensor.number, form, tensor.is_optional))
        return wanted

    def listing(self) -> Iterable[Any]:
        """Raw images all have one size, so the keys count too."""
        return *super().listing(), *self._keys

    def identity(self) -> Iterable[Any]:
        return *super().identity(), np.array(self._wanted, np.int32)

    def origins(self, indices: Array, output: int) -> KeyOrigins:
        return KeyOrigins(self._records, indices)

    def read(self, workspace: Workspace, indices: Array) -> list[Batch]:
        return self._records.read(workspace, indices, self.message, self._wanted)


class _Datums(_Databases):
    message = Message.DATUM

    def read(self, workspace: Workspace, indices: Array) -> list[Batch]:
        batches = super().read(workspace, indices)
        if self._wanted[0].form in PIXELS:
            (view := View(workspace, batches[0])).permute([1, 2, 0])
            batches[0] = view.compute()
        return batches


class _TensorLists(_Databases):
    message = Message.TENSOR_PROTOS

    def __init__(self, archives: Sequence[Archive], reader: "Caffe2") -> None:
        super().__init__(archives, reader.tensors())
        self._label_type, self._classes = reader.label_type, reader.num_labels
        self._label_output, self._has_box = int(reader.image_available), reader.bbox

    def identity(self) -> Iterable[Any]:
        return *super().identity(), np.array([self._label_type, self._classes])

    def read(self, workspace: Workspace, indices: Array) -> list[Batch]:
        batches, at = super().read(workspace, indices), self._label_output
        if self._label_type == _LabelType.SINGLE:
            advice = "For several labels, pass the `label_type` that they are stored as."
            _refuse(batches[at], batches[at].counts != 1, "it has {} labels, not one", advice)
        elif self._label_type == _LabelType.SPARSE:
            batches[at] = self._spread(batches[at], np.ones(1, batches[at].flat().dtype))
        elif self._label_type == _LabelType.WEIGHTED_SPARSE:
            weights = batches.pop(at + 1)
            problem = "it has {} weights, and another number of labels"
            _refuse(weights, weights.counts != batches[at].counts, problem, ADVICE)
            batches[at] = self._spread(batches[at], weights.flat())
        if self._has_box:
            misfits = ~np.isin(batches[-1].counts, (0, 4))
            _refuse(batches[-1], misfits, "its box has {} numbers, not 4", ADVICE)
        return batches

    def _spread(self, labels: Batch, weights: Array) -> Batch:
        """A row with a number for each class."""
        classes, owners = labels.flat(), np.arange(len(labels)).repeat(labels.counts)
        is_class = (classes >= 0) & (classes < self._classes) & (classes == np.trunc(classes))
        failures = dict(zip(owners[~is_class].tolist(), classes[~is_class].tolist(), strict=True))
        raise_for(
            [
                (sample, f"its label {label} is none of the num_labels={self._classes} classes")
                for sample, label in failures.items()
            ],
            labels.origins,
            "Pass the number of classes as `num_labels`.",
        )
        rows = np.zeros((len(labels), self._classes), weights.dtype)
        rows[owners, classes.astype(np.int64)] = weights
        return Batch.of_dense(rows, origins=labels.origins)


def _refuse(batch: Batch, misfits: Array, problem: str, advice: str) -> None:
    """`problem` has a place for the sample's number of elements."""
    failures = [(i, problem.format(batch.counts[i])) for i in np.flatnonzero(misfits).tolist()]
    raise_for(failures, batch.origins, advice)


class _LmdbReader(Reader):
    path = Required(some_paths, f"The databases' folders, or their .mdb files. {PATTERNS}")
    image_available = Option(values.boolean, True, "Whether the first output is the image.")

    def check(self) -> None:
        super().check()
        if not self.output_count():
            raise ArgumentError("The reader has no output.", "Ask for the image or the label.")

    def image(self) -> list[_Tensor]:
        forms = Form.FILE, *PIXELS, *_NUMBERS
        return [_Tensor("image", 0, forms, "Pass image_available=False.")] * self.image_available

    def open(self) -> list[Archive]:
        archives = open_archives(lmdb.Lmdb(), list(map(lmdb.data_file, self.path)), None)
        for archive in archives:
            if problem := archive.listing.problem:
                lmdb.WriterWatch(archive).check()  # a walk beside a writer also finds damage
                self.setup.report_damage(SampleError._in_file(archive.path, problem, ADVICE))
        return archives


@operator("readers.caffe")
class Caffe(_LmdbReader):
    """Reads LMDB databases of Caffe's Datum messages, and gives the images and their int32 labels.

    An image is its file's bytes, or HWC pixels if the record says that it is not encoded.
    """

    label_available = Option(values.boolean, True, "Whether the last output is the label.")

    def output_count(self) -> int:
        return self.image_available + self.label_available

    def gives(self, output: int) -> DataKind | None:
        return DataKind.LABELS if output == self.image_available else None

    def find_samples(self) -> Dataset:
        is_unused = self.output_count() - 1 in self.usage.unused_outputs
        label = _Tensor("label", 1, [Form.INT32], "Pass label_available=False.", is_unused)
        return _Datums(self.open(), self.image() + [label] * self.label_available)


@operator("readers.caffe2")
class Caffe2(_LmdbReader):
    """Reads LMDB databases of Caffe2's TensorProtos messages.

    It gives the image, the label, the additional tensors and the box, as far as they are asked for.
    An image is its file's bytes, or HWC pixels.
    """

    label_type = Option(
        values.bounded(0, 4),
        0,
        "0 for one label. 1 for a list of classes, which gives 1 for each of them and 0 for the "
        "others. 2 for a vector. 3 for a list of classes and one of their weights. 4 for no label.",
    )
    num_labels = Option(values.bounded(0, 2**24), 1, "The number of classes, for types 1 and 3.")
    additional_inputs = Option(values.bounded(0, 1024), 0, "The number of tensors after the label.")
    bbox = Option(
        values.boolean, False, "Gives the four int32 after those, or none if a record has no box."
    )

    def output_count(self) -> int:
        has_label = self.label_type != _LabelType.NONE
        return self.image_available + has_label + self.additional_inputs + self.bbox

    def tensors(self) -> list[_Tensor]:
        tensors = self.image()

        def add(noun: str, forms: Sequence[Form], way_out: str, is_optional: bool = False) -> None:
            tensors.append(_Tensor(noun, len(tensors), forms, way_out, is_optional))

        if self.label_type != _LabelType.NONE:
            add("label", _NUMBERS, "Check `image_available`, or pass label_type=4 for no label.")
        if self.label_type == _LabelType.WEIGHTED_SPARSE:
            add("weights", [Form.FLOATS], "For classes without weights, pass label_type=1.")
        for _ in range(self.additional_inputs):
            add("numbers or bytes", (*_NUMBERS, Form.FILE), "Lower `additional_inputs`.")
        if self.bbox:
            add("box", [Form.INT32], "Check `additional_inputs`, or leave out `bbox`.", True)
        return tensors

    def find_samples(self) -> Dataset:
        return _TensorLists(self.open(), self)
