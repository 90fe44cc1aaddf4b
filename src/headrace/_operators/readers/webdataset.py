"""The reader of tar and ZIP archives whose samples have several parts."""

import os
import posixpath
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from headrace import _native
from headrace._base.enums import NUMPY_TYPES, DALIDataType
from headrace._base.warning import warn
from headrace._device.batch import Array, Batch
from headrace._device.workspace import Workspace
from headrace._formats.archives import tar, tar_samples, tar_version_1
from headrace._formats.archives import zip as zips
from headrace._formats.archives.containers import Container
from headrace._formats.archives.indexing import Archive
from headrace._formats.archives.reading import EXTENT, Archives
from headrace._formats.archives.tar_samples import Samples, Wanted
from headrace._graph import values
from headrace._graph.arguments import Maybe, Option, Required
from headrace._graph.data_kinds import DataKind
from headrace._graph.operator import Setup, operator
from headrace._operators.readers.archived import (
    PATTERNS,
    ArchiveReader,
    StreamableSamples,
    some_paths,
)
from headrace._operators.readers.dataset import Dataset, SampleDigest
from headrace._operators.readers.streaming.archive_shards import ArchiveShards
from headrace._operators.readers.streaming.shards import Piece
from headrace._operators.readers.streaming.sorting import named_like_classes
from headrace._operators.readers.streaming.tar_shards import TarPiece, TarRules, TarShards
from headrace._storage.fingerprint import spread
from headrace.errors import ArgumentError, SampleError

_ABSENT = -1
_MISSING_ADVICE = "Pack the archive again with the missing file next to the sample's others."
UNREADABLE_MEMBERS = {
    tar.BROKEN_LINK: "it is a link to something that is not in the archive",
    tar.FAR_LINK: "it is a link to something that the stream does not hold",
    tar.SPARSE: "it is stored as a sparse file",
}


def _behavior(value: Any) -> str:
    return values.one_of("", "empty", "skip", "error")(values.text(value).lower())


def sample_key_of(name: str) -> str:
    folder, base = posixpath.split(name)
    return posixpath.join(folder, base.partition(".")[0])


@dataclass(frozen=True)
class _MemberOrigins:
    archives: Archives
    groups: Sequence[Samples]  # one for each archive
    # [sample of the data set, output], and a last column with any member of the sample.
    members: Array
    indices: Array
    output: int

    def _any_member(self, sample: int) -> tuple[Samples, int]:
        index = self.indices[sample]
        return self.groups[self.archives.table["archive"][index, 0]], self.members[index, -1]

    def key(self, sample: int) -> str:
        grouped, member = self._any_member(sample)
        return grouped.key_of(self._place(sample)[0].listing.names, member)

    def extensions(self, sample: int) -> list[str]:
        grouped, member = self._any_member(sample)
        own = grouped.extensions[grouped.samples == grouped.samples[member]]
        return [grouped.extension_names[number] for number in own]

    def _place(self, sample: int) -> tuple[Archive, int]:
        index = self.indices[sample]
        return self.archives.holding(index), self.members[index, self.output]

    def source_info(self, sample: int) -> str:
        archive, member = self._place(sample)
        if member == _ABSENT:
            return ""
        return f"{archive.name}:{archive.listing.offsets[member]}:{archive.listing.names[member]}"

    def describe(self, sample: int) -> str:
        archive, member = self._place(sample)
        if member == _ABSENT:
            return f"{archive.path} (the sample {self.key(sample)}, which lacks a part)"
        return f"{archive.path} ({archive.listing.names[member]})"


def _extents(archive: Archive, members: Array) -> Array:
    listing = archive.listing
    # An absent member's number picks the empty extent at the end.
    extents = np.zeros(len(listing) + 1, EXTENT)
    extents["offset"][:-1], extents["size"][:-1] = listing.offsets, listing.sizes
    if archive.needs_checks and not isinstance(listing, zips.ZipListing):
        checks = np.empty(len(listing), np.uint32)
        _native.header_checks(listing.names.text, listing.names.ends, checks)
        if not archive.index_path:  # a walk gives a link the place of its target
            _, places, counts = np.unique(listing.offsets, return_inverse=True, return_counts=True)
            checks[counts[places] > 1] = 0
        extents["check"][:-1] = checks
    return extents.take(members[:, :-1])


class _Parts(NamedTuple):
    """What is asked of each sample."""

    extensions: Sequence[str]
    dtypes: Sequence[DALIDataType]
    are_all_needed: bool


class _TarSamples(StreamableSamples):
    def __init__(
        self,
        archives: Sequence[Archive],
        groups: Sequence[Samples],
        tables: Sequence[Array],
        parts: _Parts,
        known_as: "_TarSamples | None",
    ) -> None:
        """`tables` has each archive's members. With `known_as`, the fingerprint is that one's."""
        container = zips.Zip() if isinstance(archives[0].listing, zips.ZipListing) else tar.Tar()
        super().__init__(container, archives, list(map(_extents, archives, tables)))
        self._groups, self._members = groups, np.concatenate(tables)
        self._parts, self._known_as = parts, known_as
        extents = self.archives.table
        self._reader: Callable[..., Any] = _native.read_members
        self._sizes = extents["size"]
        if isinstance(container, zips.Zip):
            members = zips.Members([a.listing for a in archives], extents, self._members[:, :-1])
            self._reader, self._sizes = members.reader, members.sizes
        are_bad = extents["offset"] < 0
        if max(itemsizes := [NUMPY_TYPES[dtype].itemsize for dtype in parts.dtypes]) > 1:
            are_bad |= self._sizes % itemsizes != 0
        if parts.are_all_needed:
            are_bad |= self._members[:, :-1] == _ABSENT
        self._bad = np.flatnonzero(are_bad.any(axis=1))

    def listing(self) -> Iterable[Any]:
        if self._known_as:
            return self._known_as.listing()
        some = spread(len(self), 1024)
        names = (self.archives.holding(i).listing.names[self._members[i, -1]] for i in some)
        return *super().listing(), os.fsencode("\0".join(map(sample_key_of, names)))

    def sample_digest(self, index: int) -> SampleDigest:
        return (self._known_as or self).archives.sample_digest(index)

    def first_fault(self) -> SampleError | None:
        if not len(bad := self._bad):
            return None
        source, reason, advice = self._fault(bad[0])
        others = f" {len(bad) - 1:,} more samples have such a fault." * (len(bad) > 1)
        return SampleError._in_file(source, reason, advice + others)

    def _fault(self, index: int) -> tuple[str, str, str]:
        """The source, the reason and the advice."""
        for output, choices in enumerate(self._parts.extensions):
            origins = self.origins(np.array([index]), output)
            offset, size = self.archives.table["offset"][index, output], self._sizes[index, output]
            dtype = self._parts.dtypes[output]
            is_absent = self._members[index, output] == _ABSENT
            if reason := UNREADABLE_MEMBERS.get(offset):
                advice = (
                    "Pack the archive again with `tar --dereference --hard-dereference`, and "
                    "without `--sparse`."
                )
            elif is_absent and self._parts.are_all_needed:
                has = origins.extensions(0)
                reason, advice = f"it has no {choices!r}, only: {', '.join(has)}", _MISSING_ADVICE
            elif size % NUMPY_TYPES[dtype].itemsize:
                reason = f"its {size:,} bytes are no whole number of {dtype.name.lower()} values"
                advice = "Correct `dtypes`."
            else:
                continue
            return origins.describe(0), reason, advice
        raise AssertionError("the sample has no fault")

    def origins(self, indices: Array, output: int) -> _MemberOrigins:
        return _MemberOrigins(self.archives, self._groups, self._members, indices, output)

    def _refuse_bad(self, indices: Array) -> None:
        places = np.minimum(self._bad.searchsorted(indices), len(self._bad) - 1)
        if slots := np.flatnonzero(self._bad[places] == indices).tolist():
            faults = {slot: self._fault(indices[slot]) for slot in slots}
            error = SampleError._of([(s, faults[s][1]) for s in slots], faults[slots[0]][2])
            error._name_sources(lambda slot: faults[slot][0])
            raise error

    def read(
        self, workspace: Workspace, indices: Array, outputs: Sequence[int] = ()
    ) -> Sequence[Batch]:
        if len(self._bad):
            self._refuse_bad(indices)
        dtypes = self._parts.dtypes
        wanted = [(dtypes[i], self.origins(indices, i)) for i in outputs or range(len(dtypes))]
        batches = self.archives.read(workspace, self._reader, indices, wanted, outputs or None)
        return [replace(b, shapes=b.shapes // b.itemsize) if b.itemsize > 1 else b for b in batches]


@operator("readers.webdataset")
class WebDataset(ArchiveReader):
    """Reads tar or ZIP archives, and gives the bytes of each sample's parts.

    Files whose paths agree up to their extensions form a sample, wherever they lie in their
    archive. If a path comes again, neighbours belong together. Hidden files, those without an
    extension and notes such as README.md are left out.
    """

    container: Container = tar.Tar()
    dataset: _TarSamples
    _opened: Sequence[Archive] = ()

    paths = Required(some_paths, f"The archives. {PATTERNS}")
    ext = Required(
        values.list_of(values.text),
        'An extension for each output, or several to choose from, as in "jpg;png".',
    )
    index_paths = Maybe(values.list_of(values.path), "Their index files, which are optional.")
    dtypes = Maybe(values.list_of(values.data_type()), "Each output's type. The default is uint8.")
    missing_component_behavior = Option(
        _behavior,
        "",
        'What to do if a sample lacks a part: give an "empty" tensor (the default), "skip" the '
        'sample, or raise an "error".',
    )
    case_sensitive_extensions = Option(
        values.boolean, True, "Whether extensions tell upper case from lower."
    )

    def check(self) -> None:
        super().check()
        if not self.ext:
            raise ArgumentError(
                "`ext` is empty.", 'Name each output\'s extension, as in ext=["jpg", "cls"].'
            )
        if self.dtypes and len(self.dtypes) != len(self.ext):
            raise ArgumentError(
                f"There are {len(self.dtypes)} `dtypes` for {len(self.ext)} outputs.",
                "Give one for each of `ext`.",
            )

    def output_count(self) -> int:
        return len(self.ext)

    def gives(self, output: int) -> DataKind | None:
        is_bytes = not self.dtypes or self.dtypes[output] is DALIDataType.UINT8
        return DataKind.FILES if is_bytes else None

    def read_outputs(
        self, workspace: Workspace, indices: Array, outputs: Sequence[int]
    ) -> Sequence[Batch]:
        return self.dataset.read(workspace, indices, outputs)

    @property
    def _wanted(self) -> Wanted:
        return Wanted(self.ext, ignores_case=not self.case_sensitive_extensions)

    def _members_of(self, grouped: Samples) -> Array:
        """[sample, output] numbers of members, and a last column with any member of each sample."""
        fits = self._wanted.fits(grouped.extension_names)
        members = np.full((len(self.ext) + 1, grouped.count), _ABSENT, np.int32)
        for row, choices in zip(members, [*fits, np.ones(fits.shape[1], bool)], strict=True):
            # Backwards, so that of several choices the first in the archive stays.
            fitting = np.flatnonzero(np.append(choices, False)[grouped.extensions])[::-1]
            row[grouped.samples[fitting]] = fitting
        return members.T

    def _kept(self, archive: Archive, grouped: Samples) -> Array:
        members = self._members_of(grouped)
        # What a cut-off archive's samples lack may have lain beyond the cut.
        if self.missing_component_behavior == "skip" or archive.listing.problem:
            members = members[(members != _ABSENT).all(axis=1)]
        return members

    def prepare(self, setup: Setup) -> None:
        super().prepare(setup)
        # At the start, since it would otherwise end the run in the middle of an epoch.
        if not self.is_streamed and (error := self.dataset.first_fault()):
            setup.report_damage(error)

    def find_samples(self) -> Dataset:
        if are_zips := all(map(zips.names_zip, self.paths)):
            self.container = zips.Zip()
        self._opened = archives = self.open(self.paths, self.index_paths)
        self._groups = [
            tar_samples.group(each.listing.names, self._wanted, None if are_zips else each.listing)
            for each in archives
        ]
        for archive, grouped in zip(archives, self._groups, strict=True):
            grouped.warn_of_replaced(archive.path)
        self._check_extensions(archives, self._groups)
        return self._samples(self._groups, list(map(self._kept, archives, self._groups)))

    def can_stream(self) -> bool:
        return not all(map(zips.names_zip, self.paths))

    def archive_shards(self) -> ArchiveShards:
        def samples(pieces: Sequence[TarPiece]) -> _TarSamples:
            archives, groups, tables = zip(*pieces, strict=True)
            return _TarSamples(archives, groups, tables, self._parts, None)

        rules = TarRules(
            self._wanted, self.missing_component_behavior, self._members_of, self._kept
        )
        return TarShards(self.paths, rules, samples)

    def label_outputs(self) -> list[int]:
        return named_like_classes(self.ext)

    def look_at(self, first: Sequence[Piece]) -> None:
        archives, groups, _ = zip(*(piece.content for piece in first), strict=True)
        self._check_extensions(archives, groups)

    def find_samples_of_version_1(self) -> Dataset | None:
        """The run keeps its number of samples and their order, but each gets its own parts."""
        if not self._opened:
            return None
        earlier = [tar_version_1.group(archive.listing.names) for archive in self._opened]
        tables = list(map(self._kept, self._opened, earlier))
        groups = list(map(tar_version_1.with_former_samples, self._groups, earlier))
        mended = map(tar_version_1.mended, tables, groups, map(self._members_of, groups))
        former = self._samples(earlier, tables)
        return self._samples(groups, list(mended), known_as=former)

    def _samples(
        self,
        groups: Sequence[Samples],
        tables: Sequence[Array],
        known_as: _TarSamples | None = None,
    ) -> _TarSamples:
        return _TarSamples(self._opened, groups, tables, self._parts, known_as)

    @property
    def _parts(self) -> _Parts:
        dtypes = self.dtypes or [DALIDataType.UINT8] * len(self.ext)
        return _Parts(self.ext, dtypes, self.missing_component_behavior in ("error", "skip"))

    def _check_extensions(self, archives: Sequence[Archive], groups: Sequence[Samples]) -> None:
        found: Counter[str] = Counter()
        for grouped in groups:
            tally = np.bincount(grouped.extensions + 1, minlength=len(grouped.extension_names) + 1)
            found.update(dict(zip(grouped.extension_names, tally[1:].tolist(), strict=True)))
        found = +found  # a note may have been the only one of its kind
        for choices, fits in zip(self.ext, self._wanted.fits(list(found)), strict=True):
            if not fits.any():
                listed = ", ".join(f"{name} ({count:,})" for name, count in found.most_common(8))
                others = f" or the other {len(archives) - 1:,}" * (len(archives) > 1)
                reason = (
                    f"No file in {archives[0].path}{others} has the extension {choices!r}. The "
                    f"extensions there are: {listed or 'none'}."
                )
                if self.missing_component_behavior != "empty":
                    raise ArgumentError(
                        reason, "Name one of those in `ext`, without a dot in front."
                    )
                warn(reason)
