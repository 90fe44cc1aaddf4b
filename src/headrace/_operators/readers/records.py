"""The readers of RecordIO and TFRecord files, whose samples are records."""

import functools
import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from headrace import _native
from headrace._base.enums import DALIDataType
from headrace._base.suggestions import suggest
from headrace._base.warning import warn
from headrace._device.batch import Array, Batch
from headrace._device.workspace import Workspace
from headrace._formats.archives import features
from headrace._formats.archives.containers import Container
from headrace._formats.archives.features import Feature
from headrace._formats.archives.indexing import Archive
from headrace._formats.archives.reading import EXTENT, Archives
from headrace._formats.archives.records import RecordIo, TfRecord
from headrace._graph import values
from headrace._graph.arguments import Hint, Maybe, Required
from headrace._graph.data_kinds import DataKind
from headrace._graph.operator import operator
from headrace._operators.readers.archived import (
    PATTERNS,
    ArchiveReader,
    StreamableSamples,
    some_paths,
)
from headrace._operators.readers.dataset import Dataset
from headrace._operators.readers.streaming.archive_shards import ArchiveShards, RecordShards
from headrace._operators.readers.streaming.shards import Piece
from headrace._operators.readers.streaming.sorting import named_like_classes
from headrace._storage import access
from headrace._storage.file_table import raise_for
from headrace._storage.fingerprint import spread
from headrace.errors import ArgumentError


@dataclass(frozen=True)
class RecordOrigins:
    archives: Archives
    indices: Array

    def _place(self, sample: int) -> tuple[Archive, int]:
        index = self.indices[sample]
        return self.archives.holding(index), self.archives.table["offset"][index, 0]

    def source_info(self, sample: int) -> str:
        archive, offset = self._place(sample)
        return f"{archive.name} at index {offset}"

    def describe(self, sample: int) -> str:
        archive, offset = self._place(sample)
        return f"{archive.path} (the record at byte {offset})"


class _Records(StreamableSamples):
    def __init__(
        self,
        container: Container,
        archives: Sequence[Archive],
        parse: Any,
        dtypes: Sequence[DALIDataType],
    ) -> None:
        """`parse` is one of the extension's readers, and gives an output of each of the types."""
        tables = [np.zeros((len(archive.listing), 1), EXTENT) for archive in archives]
        for archive, table in zip(archives, tables, strict=True):
            table["offset"][:, 0] = archive.listing.offsets
            table["size"][:, 0] = archive.listing.sizes
        super().__init__(container, archives, tables)
        self._parse, self._dtypes = parse, dtypes

    def origins(self, indices: Array, output: int) -> RecordOrigins:
        return RecordOrigins(self.archives, indices)

    def _read_all(self, workspace: Workspace, indices: Array) -> Sequence[Batch]:
        origins = self.origins(indices, 0)
        outputs = [(dtype, origins) for dtype in self._dtypes]
        return self.archives.read(workspace, self._parse, indices, outputs)

    def read(
        self, workspace: Workspace, indices: Array, outputs: Sequence[int] = ()
    ) -> Sequence[Batch]:
        batches = self._read_all(workspace, indices)
        return [batches[output] for output in outputs] or batches


class _RecordReader(ArchiveReader):
    path = Required(some_paths, f"The files. {PATTERNS}")
    index_path = Maybe(values.list_of(values.path), "Their index files, which are optional.")

    def _records(self, archives: Sequence[Archive]) -> _Records:
        raise NotImplementedError

    def find_samples(self) -> Dataset:
        return self._records(self.open(self.path, self.index_path))

    def archive_shards(self) -> ArchiveShards:
        return RecordShards(self.container, self.path, self._records)


@operator("readers.mxnet")
class MxNet(_RecordReader):
    """Reads MXNet's RecordIO files, and gives the encoded images and their float32 labels.

    `index_path` has an index for each file, or one whose offsets run through all of them.
    """

    container = RecordIo()
    output_kinds = DataKind.FILES, DataKind.LABELS

    def output_count(self) -> int:
        return 2

    def label_outputs(self) -> list[int]:
        return [1]

    def _records(self, archives: Sequence[Archive]) -> _Records:
        dtypes = DALIDataType.UINT8, DALIDataType.FLOAT
        return _Records(self.container, archives, _native.read_recordio, dtypes)


def _feature(value: Any) -> Feature:
    if isinstance(value, Mapping) and value.keys() == Feature.__dataclass_fields__.keys():
        return Feature(**value)  # from a serialized pipeline
    if not isinstance(value, Feature):
        raise values.Mismatch("a dict from names to tfrecord.FixedLenFeature or VarLenFeature")
    return value


def _features(value: Any) -> dict[str, Feature]:
    if not isinstance(value, Mapping) or not value:
        raise values.Mismatch("a dict that names at least one feature")
    return {values.text(name): _feature(feature) for name, feature in value.items()}


class _Examples(_Records):
    def __init__(
        self, container: Container, archives: Sequence[Archive], wanted: Mapping[str, Feature]
    ) -> None:
        described = _native.Features(
            [
                (
                    os.fsencode(name),
                    features.FIELD_NUMBERS[feature.type],
                    feature._fallback(),
                    feature._row_size,
                )
                for name, feature in wanted.items()
            ]
        )
        parse = functools.partial(_native.read_examples, described)
        dtypes = [features.DATA_TYPES[feature.type] for feature in wanted.values()]
        super().__init__(container, archives, parse, dtypes)
        self._wanted = wanted

    def _features_of(self, index: int) -> dict[str, int]:
        try:
            return _native.list_features(self.archives.record(index))
        except (OSError, _native.BadData):  # it is reported when its turn comes
            return {}

    def _features_in(self, indices: Sequence[int]) -> list[str]:
        return sorted(set().union(*access.map_concurrently(self._features_of, indices, 8)))

    def look_for_features(self) -> None:
        """Defaults would hide a misspelt name."""
        present = self._features_in(probed := spread(len(self), 8))
        if present and any(self._meant_by(name, present) for name in self._wanted):
            present = self._features_in(probed := spread(len(self), 512))
        for name in self._wanted if present else ():
            if name in present:
                continue
            reason = (
                f"None of {len(probed)} records that were looked at has the feature {name!r}. "
                f"They have {present}."
            )
            if meant := self._meant_by(name, present):
                raise ArgumentError(reason, f"Did you mean `{meant}`?")
            warn(f"{reason} {suggest(name, present) or ''}".strip())

    def _meant_by(self, name: str, present: Sequence[str]) -> str | None:
        """A feature that is not asked for, and differs from a missing one by a slip of the hand."""
        others = (other for other in present if other not in self._wanted)
        return None if name in present else next((o for o in others if _is_slip(name, o)), None)

    def _read_all(self, workspace: Workspace, indices: Array) -> Sequence[Batch]:
        batches = super()._read_all(workspace, indices)
        return [_shaped(b, *entry) for b, entry in zip(batches, self._wanted.items(), strict=True)]


@operator("readers.tfrecord")
class TfRecordReader(_RecordReader):
    """Reads TFRecord files of tf.train.Example messages, and gives a dict of their features.

    A SequenceExample's feature list comes with its steps joined. Every record's checksum is
    verified.
    """

    container = TfRecord()

    features = Required(_features, "The features to take, described by `headrace.tfrecord`.")
    use_o_direct = Hint()

    def output_count(self) -> int:
        return len(self.features)

    def gives(self, output: int) -> DataKind | None:
        is_bytes = list(self.features.values())[output].type == features.STRING
        return DataKind.FILES if is_bytes else None

    def output_names(self) -> Sequence[str]:
        return list(self.features)

    def label_outputs(self) -> list[int]:
        return named_like_classes(self.features)

    def _records(self, archives: Sequence[Archive]) -> _Examples:
        return _Examples(self.container, archives, self.features)

    def find_samples(self) -> Dataset:
        examples = self._records(self.open(self.path, self.index_path))
        examples.look_for_features()
        return examples

    def look_at(self, first: Sequence[Piece]) -> None:
        if first[-1].count:
            self._records([first[-1].content]).look_for_features()


def _is_slip(one: str, other: str) -> bool:
    """In case, in separators, in the order of the letters, or by a letter too many."""
    short, long = sorted(
        (Counter(re.sub("[/_. -]", "", n.lower())) for n in (one, other)), key=Counter.total
    )
    extra = "".join((long - short).elements())
    return short <= long and (
        not extra or (len(extra) == 1 and extra.isalpha() and short.total() > 3)
    )


def _shaped(batch: Batch, name: str, feature: Feature) -> Batch:
    if feature.type == features.STRING and feature.is_fixed:
        return batch
    counts = batch.shapes[:, 0]
    shape = feature.shape if feature.is_fixed else (-1, *feature.shape)
    misfits = counts != feature._count if feature.is_fixed else counts % feature._count
    if misfits.any():
        assert batch.origins is not None
        raise_for(
            [
                (i, f"its feature {name!r} has {counts[i]} values, which do not make {shape}")
                for i in np.flatnonzero(misfits).tolist()
            ],
            batch.origins,
            "Correct the feature's shape. For one whose length varies, use VarLenFeature.",
        )
    shapes = np.array([shape], np.int64).repeat(len(batch), axis=0)
    if not feature.is_fixed:
        shapes[:, 0] = counts // feature._count
    return replace(batch, shapes=shapes)
