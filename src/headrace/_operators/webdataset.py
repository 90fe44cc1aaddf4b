"""The reader of tar archives."""

import itertools
import posixpath
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from headrace import _native
from headrace._batch import Array, Batch, Workspace
from headrace._enums import NUMPY_TYPES, DALIDataType
from headrace._graph import values
from headrace._graph.arguments import Maybe, Option, Required
from headrace._graph.operator import operator
from headrace._operators.archive_readers import PATTERNS, ArchiveReader, some_paths
from headrace._operators.readers import Contents, spread
from headrace._storage import tar
from headrace._storage.archives import Archives
from headrace._storage.indexing import Archive
from headrace.errors import ArgumentError, SampleError, _warn

_ABSENT = -1
_MISSING_ADVICE = (
    'Add the file, or pass missing_component_behavior="skip" to leave such samples out.'
)
_UNREADABLE = {
    tar.BROKEN_LINK: "it is a link to something that is not in the archive",
    tar.SPARSE: "it is stored as a sparse file",
}


def _behavior(value: Any) -> str:
    return values.one_of("", "empty", "skip", "error")(values.text(value).lower())


def _key_of(name: str) -> str:
    folder, base = posixpath.split(name)
    return posixpath.join(folder, base.partition(".")[0])


@dataclass(frozen=True)
class _MemberOrigins:
    archives: Archives
    numbers: Array
    members: Array
    # A member of each sample, to name one that lacks this part.
    stand_ins: Array

    def source_info(self, sample: int) -> str:
        archive, member = self.archives[self.numbers[sample]], self.members[sample]
        if member == _ABSENT:
            return ""
        return f"{archive.name}:{archive.listing.offsets[member]}:{archive.listing.names[member]}"

    def describe(self, sample: int) -> str:
        archive, member = self.archives[self.numbers[sample]], self.members[sample]
        if member == _ABSENT:
            key = _key_of(archive.listing.names[self.stand_ins[sample]])
            return f"{archive.path} (the sample {key}, which lacks a part)"
        return f"{archive.path} ({archive.listing.names[member]})"


@operator("readers.webdataset")
class WebDataset(ArchiveReader):
    """Reads tar archives, and gives the bytes of each sample's parts.

    Files whose paths agree up to the first dot of their base name form a sample, wherever they lie
    in their archive. Hidden files and those without an extension are left out.
    """

    container = tar.Tar()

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
        'A part that a sample lacks is "empty" (the default), or makes the reader "skip" the '
        'sample, or is an "error".',
    )
    case_sensitive_extensions = Option(
        values.boolean, True, "Whether extensions tell upper case from lower."
    )

    def check(self) -> None:
        super().check()
        if not self.ext:
            raise ArgumentError("`ext` is empty.")
        if self.dtypes and len(self.dtypes) != len(self.ext):
            raise ArgumentError(
                f"There are {len(self.dtypes)} `dtypes` for {len(self.ext)} outputs."
            )

    def output_count(self) -> int:
        return len(self.ext)

    def _fits(self, extension: str, choices: str) -> bool:
        if self.case_sensitive_extensions:
            return extension in choices.split(";")
        return extension.lower() in choices.lower().split(";")

    def _members_of(self, archive: Archive, found: Counter[str]) -> Array:
        """[output, sample] numbers of members, and a last row with any member of each sample."""
        grouped = tar.group(archive.listing.names)
        if grouped.replaced:
            _warn(f"{archive.path} has {grouped.replaced} more than once. The last one is read.")
        tally = np.bincount(grouped.extensions + 1, minlength=len(grouped.extension_names) + 1)
        found.update(dict(zip(grouped.extension_names, tally[1:].tolist(), strict=True)))
        members = np.full((len(self.ext) + 1, grouped.count), _ABSENT, np.int32)
        for row, choices in zip(members, [*self.ext, None], strict=True):
            fits = [not choices or self._fits(e, choices) for e in grouped.extension_names]
            # Backwards, so that of several choices the first in the archive stays.
            fitting = np.flatnonzero(np.array([*fits, False])[grouped.extensions])[::-1]
            row[grouped.samples[fitting]] = fitting
        # What a cut-off archive's samples lack may have lain beyond the cut.
        if self.missing_component_behavior == "skip" or archive.listing.problem:
            return members[:, (members != _ABSENT).all(axis=0)]
        return members

    def find_samples(self) -> Contents:
        archives = self.open(self.paths, self.index_paths)
        found: Counter[str] = Counter()
        tables = [self._members_of(archive, found) for archive in archives]
        self._check_extensions(found)
        self._members = np.concatenate(tables, axis=1)
        # For each output and sample. An absent member's number picks the 0 at the end.
        self._offsets, self._sizes = np.empty((2, *self._members[:-1].shape), np.int64)
        self._checks = np.zeros(self._sizes.shape, np.uint32)
        ends = itertools.accumulate(table.shape[1] for table in tables)
        for archive, table, end in zip(archives, tables, ends, strict=True):
            part, listing = np.s_[:, end - table.shape[1] : end], archive.listing
            self._offsets[part] = np.append(listing.offsets, 0)[table[:-1]]
            self._sizes[part] = np.append(listing.sizes, 0)[table[:-1]]
            if archive.index_path:
                checks = np.zeros(len(listing) + 1, np.uint32)
                _native.header_checks(listing.names.text, listing.names.ends, checks[:-1])
                self._checks[part] = checks[table[:-1]]
        contents = self.count([table.shape[1] for table in tables])
        self._check_parts()
        return replace(contents, listing=lambda: (self._sizes, *self._some_names()))

    def _some_names(self) -> list[bytes]:
        origins = self._origins(np.array(spread(self._members.shape[1], 1024)), 0)
        names = (
            self.archives[a].listing.names[m]
            for a, m in zip(origins.numbers, origins.stand_ins, strict=True)
        )
        return [_key_of(name).encode(errors="surrogateescape") for name in names]

    def _check_extensions(self, found: Counter[str]) -> None:
        for choices in self.ext:
            if not any(self._fits(extension, choices) for extension in found):
                listed = ", ".join(f"{name} ({count:,})" for name, count in found.most_common(8))
                reason = (
                    f"No file in {self.archives[0].path} or the archives beside it has the "
                    f"extension {choices!r}. The extensions there are: {listed or 'none'}."
                )
                if self.missing_component_behavior != "empty":
                    raise ArgumentError(
                        reason, "An extension is all that follows the first dot of the base name."
                    )
                _warn(reason)

    def _check_parts(self) -> None:
        """Finds at the start what would otherwise end the run in the middle of an epoch."""
        self._are_bad = (self._offsets < 0).any(axis=0)
        if self.missing_component_behavior == "error":
            self._are_bad |= (self._members == _ABSENT).any(axis=0)
        for sizes, dtype in zip(self._sizes, self.dtypes or (), strict=False):
            self._are_bad |= sizes % NUMPY_TYPES[dtype].itemsize != 0
        if len(bad := np.flatnonzero(self._are_bad)):
            source, reason, advice = self._fault(bad[0])
            others = f" {len(bad) - 1:,} more samples have such a fault." * (len(bad) > 1)
            self.setup.report_damage(SampleError._in_file(source, reason, advice + others))

    def _fault(self, index: int) -> tuple[str, str, str]:
        """The source, the reason and the advice."""
        for output, choices in enumerate(self.ext):
            origins = self._origins(np.array([index]), output)
            size, dtype = self._sizes[output, index], self._dtype(output)
            if reason := _UNREADABLE.get(self._offsets[output, index]):
                advice = "Pack the archive again with `tar --dereference`, and without `--sparse`."
            elif origins.members[0] == _ABSENT and self.missing_component_behavior == "error":
                names = self.archives[origins.numbers[0]].listing.names
                key = _key_of(names[origins.stand_ins[0]])
                has = ", ".join(names.endings(f"{key}."))
                reason, advice = f"it has no {choices!r}, only: {has}", _MISSING_ADVICE
            elif size % NUMPY_TYPES[dtype].itemsize:
                reason = f"its {size:,} bytes are no whole number of {dtype.name.lower()} values"
                advice = "Correct `dtypes`."
            else:
                continue
            return origins.describe(0), reason, advice
        raise AssertionError("the sample has no fault")

    def _dtype(self, output: int) -> DALIDataType:
        return self.dtypes[output] if self.dtypes else DALIDataType.UINT8

    def _origins(self, indices: Array, output: int) -> _MemberOrigins:
        members = self._members[:, indices]
        return _MemberOrigins(
            self.archives, self.archives_of(indices), members[output], members[-1]
        )

    def read(self, workspace: Workspace, indices: Array) -> Sequence[Batch]:
        if self._are_bad[indices].any():
            slots = np.flatnonzero(self._are_bad[indices]).tolist()
            faults = {slot: self._fault(indices[slot]) for slot in slots}
            error = SampleError._of([(s, faults[s][1]) for s in slots], faults[slots[0]][2])
            error._name_sources(lambda slot: faults[slot][0])
            raise error
        checks = self._checks.take(indices, axis=1)
        try:
            return self._read(workspace, indices, checks)
        except SampleError as error:
            # An index that turns out true can still name a link, whose header is its target's.
            if not any(e.reason == _native.NOT_AS_INDEXED for e in (error, *error.others)):
                raise
            return self._read(workspace, indices, checks)

    def _read(self, workspace: Workspace, indices: Array, checks: Array) -> list[Batch]:
        origins = [self._origins(indices, output) for output in range(len(self.ext))]
        extents = np.zeros((len(self.ext), len(indices), 4), np.int64)
        extents[..., 0] = origins[0].numbers
        checks = checks * self.archives.unconfirmed[origins[0].numbers]
        headers = (checks != 0) * tar.BLOCK
        extents[..., 1] = self._offsets[:, indices] - headers
        extents[..., 2] = self._sizes[:, indices] + headers
        _downloads = self.archives.fetch(workspace, extents, origins[0])
        batches = []
        for output, dtype in enumerate(map(self._dtype, range(len(self.ext)))):
            arguments = workspace.memory_for(output), checks[output]
            (batch,) = self.archives.read(
                workspace,
                _native.read_members,
                arguments,
                extents[output],
                [dtype],
                origins[output],
            )
            batch.shapes //= batch.itemsize
            batches.append(batch)
        return batches
