"""Which members of a tar archive form a sample."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from headrace import _native
from headrace._base.warning import warn
from headrace._device.batch import Array
from headrace._formats.archives import tar_repeats
from headrace._formats.archives.containers import Listing
from headrace._storage.names import Names

# Extensions of labels, of other things that describe a sample, and of what describes a data set.
_LABELS = "cls|cls2|class|label|id|index"
_TEXTS = "txt|text|caption|json|xml"
_DOCUMENTS = (
    "md|rst|html?|pdf|csv|tsv|jsonl|ya?ml|toml|ini|cfg|log|py|sh|ipynb|db|parquet|md5|sha\\d*"
)
_IS_LABEL = re.compile(f"(.*\\.)?({_LABELS})", re.IGNORECASE)
_IS_TEXT = re.compile(f"(.*\\.)?({_TEXTS}|{_DOCUMENTS})", re.IGNORECASE)
_MAY_BE_NOTE = re.compile(f"(.*\\.)?(txt|json|xml|{_DOCUMENTS})", re.IGNORECASE)
_NOTE_WORDS = (
    *("readme", "license", "licence", "copying", "notice", "changelog", "citation", "authors"),
    *("stats", "statistics", "summary", "info", "meta", "metadata", "manifest", "index", "config"),
    *("classes", "classnames", "labels", "synsets", "sizes", "checksums", "annotations"),
)
_HAS_NOTE_WORD = re.compile(f"(?<![a-z])({'|'.join(_NOTE_WORDS)})(?![a-z])", re.IGNORECASE)


@dataclass(frozen=True)
class Wanted:
    """The extensions that each output takes, as in "jpg;png"."""

    outputs: Sequence[str] = ()
    ignores_case: bool = False

    def choices(self, output: str) -> list[str]:
        return (output.lower() if self.ignores_case else output).split(";")

    def fits(self, extensions: Sequence[str]) -> Array:
        """[output, extension] bools."""
        names = [name.lower() for name in extensions] if self.ignores_case else extensions
        rows = [[name in choices for name in names] for choices in map(self.choices, self.outputs)]
        return np.array(rows, bool).reshape(len(self.outputs), len(names))


_ANY = Wanted()


@dataclass(frozen=True)
class Samples:
    """For each member its sample and its extension, as numbers. They are -1 if it is in none."""

    samples: Array
    extensions: Array
    extension_names: Sequence[str]
    # A member that a later one of the same name has replaced.
    replaced: str | None = None

    @property
    def count(self) -> int:
        return int(self.samples.max(initial=-1)) + 1

    def warn_of_replaced(self, path: str) -> None:
        if self.replaced:
            warn(f"{path} has {self.replaced} more than once. The last one is read.")

    def renumbered(self, samples: Array) -> "Samples":
        return replace(self, samples=samples, extensions=np.where(samples < 0, -1, self.extensions))

    def without(self, samples: Sequence[int]) -> "Samples":
        is_kept = np.ones(self.count + 1, bool)
        is_kept[[*samples, -1]] = False
        numbers = np.where(is_kept, is_kept.cumsum(dtype=np.int32) - 1, -1)
        return self.renumbered(numbers[self.samples])

    def having(self, extensions: Array) -> Array:
        """For each sample, whether it has one of the extensions that are marked."""
        found = np.zeros(self.count, bool)
        found[self.samples[np.append(extensions, False)[self.extensions]]] = True
        return found

    def key_of(self, names: Names, member: int) -> str:
        return names[member].removesuffix(f".{self.extension_names[self.extensions[member]]}")


def by_key(names: Names, wanted: Wanted | None = None) -> Samples:
    """A sample for each key. Without `wanted`, every key ends at its first dot, as for DALI."""
    keys, extensions = np.empty((2, len(names)), np.int32)
    outputs, ignores_case = None, False
    if wanted:
        outputs = [list(map(os.fsencode, wanted.choices(each))) for each in wanted.outputs]
        ignores_case = wanted.ignores_case
    found = _native.split_names(names.text, names.ends, outputs, ignores_case, keys, extensions)
    return Samples(keys, extensions, found)


def _matching(pattern: re.Pattern[str], extensions: Sequence[str]) -> Array:
    return np.array([pattern.fullmatch(name) is not None for name in extensions], bool)


def have_data(grouped: Samples) -> Array:
    """For each sample, whether it has more than labels, texts and parts like `seg.png`."""
    names = grouped.extension_names
    is_dotted = np.array(["." in name for name in names], bool)
    return grouped.having(~(_matching(_IS_LABEL, names) | _matching(_IS_TEXT, names) | is_dotted))


def _annotations(keys: Array, extensions: Array, extension_names: Sequence[str]) -> Array:
    """Which members only describe another.

    A key's data are its members like `jpg`, or else those like `left.jpg`, or else its texts.
    """
    is_label, is_text = (_matching(kind, extension_names) for kind in (_IS_LABEL, _IS_TEXT))
    is_dotted = np.array(["." in name for name in extension_names])
    ranks = np.select([is_label, is_text, is_dotted], [3, 2, 1])[extensions]
    of_data = np.full(keys.max() + 1, 2)
    np.minimum.at(of_data, keys, ranks)
    is_annotation: Array = ranks > of_data[keys]
    return is_annotation


def with_repeats_apart(
    keyed: Samples, names: Names, fits: Iterable[Array], places: Listing | None
) -> Samples:
    """Makes several samples of a key that comes again."""
    roles = np.arange(len(keyed.extension_names))
    for choices in filter(np.any, fits):
        roles[choices] = roles[choices].min()
    members = np.flatnonzero(keyed.samples >= 0)
    keys, extensions = keyed.samples[members].astype(np.int64), keyed.extensions[members]
    part_ids = np.sort(keys * len(roles) + roles[extensions])
    if not (part_ids[1:] == part_ids[:-1]).any():
        return keyed
    sections = tar_repeats.sections(places)[members] if places else np.zeros_like(members)
    is_annotation = _annotations(keys, extensions, keyed.extension_names)
    turns = tar_repeats.turns(keys, extensions, sections, roles, is_annotation)
    is_kept = turns >= 0
    marks = (keys * (turns.max() + 1) + turns)[is_kept]
    _, firsts, which = np.unique(marks, return_index=True, return_inverse=True)
    samples = np.full(len(names), -1, np.int32)
    samples[members[is_kept]] = firsts.argsort().argsort()[which]
    replaced = None if is_kept.all() else names[members[is_kept.argmin()]]
    return replace(keyed.renumbered(samples), replaced=replaced)


def _ends_in_note_word(grouped: Samples, names: Names, members: Array) -> Array:
    """A quick look at the keys' last four letters, since there may be millions of texts."""
    lengths = np.array([len(os.fsencode(name)) + 1 for name in grouped.extension_names])
    ends = names.ends[members] - lengths[grouped.extensions[members]]
    letters = np.frombuffer(names.text, np.uint8).take(
        ends[:, None] + [-4, -3, -2, -1], mode="clip"
    )
    return np.isin((letters | 32).view("S4")[:, 0], [word[-4:].encode() for word in _NOTE_WORDS])


def _without_notes(grouped: Samples, names: Names, fits: Array) -> Samples:
    """Leaves out what describes the data set, such as README.md or stats.json."""
    may_be_note = _matching(_MAY_BE_NOTE, grouped.extension_names)
    if not may_be_note.any() or (has_data := grouped.having(~may_be_note)).all():
        return grouped
    members = np.flatnonzero(np.append(~has_data, False)[grouped.samples])
    samples = grouped.samples[members]
    parts = sum((grouped.having(choices)[samples] for choices in fits), np.zeros_like(samples))
    # If no extension is asked for, texts are whole samples where there is nothing else.
    is_whole = parts == len(fits) if len(fits) else np.full(len(parts), not has_data.any())
    # What gives several outputs is a sample, whatever its name.
    is_doubtful = (parts < 2) & (~is_whole | _ends_in_note_word(grouped, names, members))
    notes: list[int] = []
    whole: dict[str, set[int]] = defaultdict(set)
    for i in np.flatnonzero(is_doubtful).tolist():
        stem = grouped.key_of(names, members[i]).rpartition("/")[2].lower()
        if is_whole[i]:
            whole[stem].add(samples[i])
        elif _HAS_NOTE_WORD.search(stem) or not (parts[i] or re.search("[0-9]", stem)):
            notes.append(samples[i])
    # A name that comes again, as in `doc1/meta.json` and `doc2/meta.json`, is that of samples.
    lone = [min(whole[word]) for word in _NOTE_WORDS if len(whole[word]) == 1]
    if len({*notes, *lone}) < grouped.count:  # a note needs something to describe
        notes += lone
    return grouped.without(notes) if notes else grouped


def group(names: Names, wanted: Wanted = _ANY, places: Listing | None = None) -> Samples:
    """Members with one key form a sample, wherever they lie, unless the key comes again."""
    keyed = by_key(names, wanted)
    fits = wanted.fits(keyed.extension_names)
    return _without_notes(with_repeats_apart(keyed, names, fits, places), names, fits)
