"""The reader of tar archives."""

import os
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
from headrace._graph.contents import Content
from headrace._graph.operator import operator
from headrace._operators.archive_readers import PATTERNS, ArchiveReader, some_paths
from headrace._operators.readers import Contents
from headrace._storage import tar
from headrace._storage.archives import EXTENT, Archives
from headrace._storage.fingerprint import spread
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
    # [sample of the data set, output], and a last column with any member of the sample.
    members: Array
    indices: Array
    output: int

    def key(self, sample: int) -> str:
        index = self.indices[sample]
        return _key_of(self.archives.holding(index).listing.names[self.members[index, -1]])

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
    if archive.index_path:
        checks = np.empty(len(listing), np.uint32)
        _native.header_checks(listing.names.text, listing.names.ends, checks)
        extents["check"][:-1] = checks
    return extents.take(members[:, :-1])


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

    def gives(self, output: int) -> Content | None:
        is_bytes = not self.dtypes or self.dtypes[output] is DALIDataType.UINT8
        return Content.FILES if is_bytes else None

    def _fits(self, extension: str, choices: str) -> bool:
        if self.case_sensitive_extensions:
            return extension in choices.split(";")
        return extension.lower() in choices.lower().split(";")

    def _members_of(self, archive: Archive, found: Counter[str]) -> Array:
        """[sample, output] numbers of members, and a last column with any member of each sample."""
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
            members = members[:, (members != _ABSENT).all(axis=0)]
        return members.T

    def find_samples(self) -> Contents:
        archives = self.open(self.paths, self.index_paths)
        found: Counter[str] = Counter()
        tables = [self._members_of(archive, found) for archive in archives]
        self._check_extensions(found, archives)
        self._members = np.concatenate(tables)
        contents = self.adopt(archives, list(map(_extents, archives, tables)))
        self._check_parts()
        return replace(contents, listing=lambda: (*contents.listing(), self._some_keys()))

    def _some_keys(self) -> bytes:
        origins = self._origins(np.array(spread(len(self._members), 1024)), 0)
        keys = "\0".join(map(origins.key, range(len(origins.indices))))
        return os.fsencode(keys)

    def _check_extensions(self, found: Counter[str], archives: Sequence[Archive]) -> None:
        for choices in self.ext:
            if not any(self._fits(extension, choices) for extension in found):
                listed = ", ".join(f"{name} ({count:,})" for name, count in found.most_common(8))
                others = f" or the other {len(archives) - 1:,}" * (len(archives) > 1)
                reason = (
                    f"No file in {archives[0].path}{others} has the extension {choices!r}. The "
                    f"extensions there are: {listed or 'none'}."
                )
                if self.missing_component_behavior != "empty":
                    raise ArgumentError(
                        reason, "An extension is all that follows the first dot of the base name."
                    )
                _warn(reason)

    def _check_parts(self) -> None:
        """Finds at the start what would otherwise end the run in the middle of an epoch."""
        table = self.archives.table
        self._dtypes = self.dtypes or [DALIDataType.UINT8] * len(self.ext)
        are_bad = table["offset"] < 0
        if self.dtypes:
            are_bad |= table["size"] % [NUMPY_TYPES[dtype].itemsize for dtype in self.dtypes] != 0
        if self.missing_component_behavior == "error":
            are_bad |= self._members[:, :-1] == _ABSENT
        self._bad = np.flatnonzero(are_bad.any(axis=1))
        if len(bad := self._bad):
            source, reason, advice = self._fault(bad[0])
            others = f" {len(bad) - 1:,} more samples have such a fault." * (len(bad) > 1)
            self.setup.report_damage(SampleError._in_file(source, reason, advice + others))

    def _fault(self, index: int) -> tuple[str, str, str]:
        """The source, the reason and the advice."""
        for output, choices in enumerate(self.ext):
            origins = self._origins(np.array([index]), output)
            (_, _, offset, size), dtype = self.archives.table[index, output], self._dtypes[output]
            is_absent = self._members[index, output] == _ABSENT
            if reason := _UNREADABLE.get(offset):
                advice = "Pack the archive again with `tar --dereference`, and without `--sparse`."
            elif is_absent and self.missing_component_behavior == "error":
                has = self.archives.holding(index).listing.names.endings(f"{origins.key(0)}.")
                reason, advice = f"it has no {choices!r}, only: {', '.join(has)}", _MISSING_ADVICE
            elif size % NUMPY_TYPES[dtype].itemsize:
                reason = f"its {size:,} bytes are no whole number of {dtype.name.lower()} values"
                advice = "Correct `dtypes`."
            else:
                continue
            return origins.describe(0), reason, advice
        raise AssertionError("the sample has no fault")

    def _origins(self, indices: Array, output: int) -> _MemberOrigins:
        return _MemberOrigins(self.archives, self._members, indices, output)

    def _refuse_bad(self, indices: Array) -> None:
        places = np.minimum(self._bad.searchsorted(indices), len(self._bad) - 1)
        if slots := np.flatnonzero(self._bad[places] == indices).tolist():
            faults = {slot: self._fault(indices[slot]) for slot in slots}
            error = SampleError._of([(s, faults[s][1]) for s in slots], faults[slots[0]][2])
            error._name_sources(lambda slot: faults[slot][0])
            raise error

    def read(self, workspace: Workspace, indices: Array) -> Sequence[Batch]:
        if len(self._bad):
            self._refuse_bad(indices)
        outputs = [(dtype, self._origins(indices, i)) for i, dtype in enumerate(self._dtypes)]
        batches = self.archives.read(workspace, _native.read_members, indices, outputs)
        return [replace(b, shapes=b.shapes // b.itemsize) if b.itemsize > 1 else b for b in batches]
