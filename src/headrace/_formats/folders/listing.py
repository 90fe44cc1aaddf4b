"""The one rule for which files a folder holds, and in what order."""

import fnmatch
import os
import posixpath
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from headrace._base.threads import is_stopping
from headrace._formats.audio.containers import AudioFormat
from headrace._formats.medical.dicom import is_dicom_name
from headrace._formats.registry import FileKind
from headrace._formats.tables.recognition import METADATA_FILES
from headrace._storage import outages, paths
from headrace._storage.access import list_folder, map_concurrently
from headrace._storage.names import Names
from headrace.errors import ArgumentError

Filter = Callable[[str], object]

_GROUP = 32
# Systems and tools leave these among people's data.
TOOLS_FOLDERS = (
    *("__MACOSX", "__pycache__", "@eaDir", "@Recycle", "#recycle", "#snapshot", "lost+found"),
    *("$RECYCLE.BIN", "System Volume Information"),
)
_HIDDEN_FOLDER = re.compile(rf"\.|({'|'.join(map(re.escape, TOOLS_FOLDERS))})\Z", re.IGNORECASE)
# Beside this many times as many files of another kind, files are strays.
_STRAY_RATIO = 10
# A video's extension, which downloaded and recorded sound has too.
_WEB_SOUND = "webm"


def matching(patterns: Sequence[str], case_sensitive: bool) -> Filter:
    # The shell's spellings of a negated set and of a literal character, which fnmatch lacks.
    plain = (re.sub(r"\\(.)", r"[\1]", pattern.replace("[^", "[!")) for pattern in patterns)
    either = "|".join(map(fnmatch.translate, plain))
    return re.compile(either, 0 if case_sensitive else re.IGNORECASE).match


def of_kinds(kinds: Iterable[FileKind], case_sensitive: bool = False) -> Filter:
    return _with_extensions((name for kind in kinds for name in kind.extensions), case_sensitive)


def without_unusual_audio(kinds: Iterable[FileKind], case_sensitive: bool = False) -> Filter:
    """What was listed before the other audio formats were read. Only resumed runs use this."""
    formats = (format for kind in kinds for format in kind.formats)
    usual = (each for each in formats if not isinstance(each, AudioFormat) or each.is_usual)
    return _with_extensions((name for each in usual for name in each.extensions), case_sensitive)


def _with_extensions(extensions: Iterable[str], case_sensitive: bool) -> Filter:
    either = "|".join(map(re.escape, extensions))
    return re.compile(rf"(?s).*\.(?:{either})\Z", 0 if case_sensitive else re.IGNORECASE).match


def is_hidden(folder: str) -> bool:
    return _HIDDEN_FOLDER.match(folder) is not None


def _leads_back(link: str) -> bool:
    """Whether it is a link to a folder on the way there, so that a walk would never end."""
    if paths.is_url(link) or not os.path.islink(link):
        return False
    parts = os.path.abspath(link).split(os.sep)
    above = (os.sep.join(parts[:end]) or os.sep for end in range(1, len(parts)))
    return any(os.path.samefile(link, place) for place in above)


def list_visible(place: str) -> tuple[list[str], list[str]]:
    """The subfolders and the files that may hold samples, in byte order."""
    folders, files = list_folder(place)
    return (
        [f for f in folders if not (is_hidden(f) or _leads_back(paths.join(place, f)))],
        [name for name in files if not name.startswith(".")],
    )


class Folder(NamedTuple):
    path: str  # from the root, whose own is empty
    files: list[str]


def walk(
    root: str,
    top_filter: Filter | None = None,
    list_one: Callable[[str], tuple[list[str], list[str]]] = list_visible,
) -> Iterator[Folder]:
    """Each folder, and then its subfolders. With a filter, the root's own files are left out."""
    folders, files = list_one(root)
    if top_filter:
        files = []
        if folders and not any(map(top_filter, folders)):
            raise ArgumentError(
                f"No subfolder of {root} matches dir_filters. It has {folders[:5]}."
            )
    yield Folder("", files)
    # The next folder is on top. A group is listed at a time, so few names are ever Python strings.
    stack: list[str | Folder] = [f for f in folders[::-1] if not top_filter or top_filter(f)]
    while stack:
        if is_stopping():
            raise CancelledError  # a deep tree would be walked on after a Ctrl-C
        front: list[str | Folder] = []
        places: list[str] = []
        while stack and len(places) < _GROUP:
            front.append(entry := stack.pop())
            if isinstance(entry, str):
                places.append(paths.join(root, entry))
        listings = map_concurrently(list_one, places, _GROUP if paths.is_url(root) else 4)
        for entry in reversed(front):
            if isinstance(entry, str):
                folders, files = listings.pop()
                stack += (f"{entry}/{name}" for name in reversed(folders))
                entry = Folder(entry, files)
            stack.append(entry)
        while stack and isinstance(top := stack[-1], Folder):
            stack.pop()
            yield top


@dataclass(frozen=True)
class Tree:
    """The wanted files under a root."""

    root: str
    names: Names
    # How many of them each folder has, in the order of the names. The root is "".
    counts: dict[str, int]
    # The tables that may describe them, as in Hugging Face's data sets.
    metadata: list[str]
    unwanted: int

    @classmethod
    def of(cls, root: str, folders: Iterable[Folder], wanted: Filter) -> Self:
        counts: dict[str, int] = {}
        metadata: list[str] = []
        unwanted = 0

        def names() -> Iterator[str]:
            nonlocal unwanted
            for path, files in folders:
                taken, prefix = list(filter(wanted, files)), posixpath.join(path, "")
                counts[path] = len(taken)
                unwanted += len(files) - len(taken)
                metadata.extend(prefix + name for name in METADATA_FILES if name in files)
                yield from [prefix + name for name in taken]

        return cls(root, Names.of(names()), counts, metadata, unwanted)

    def require_files(self) -> Self:
        if self.names:
            return self
        root = self.root if paths.is_url(self.root) else os.path.abspath(self.root)
        places = (paths.join(root, path) for path in list(self.counts)[:100])
        endings = Counter(
            os.path.splitext(name)[1] or "none"
            for place in places
            for name in list_visible(place)[1]
        )
        if not endings and not self.unwanted:
            raise ArgumentError(f"The folder {root} holds no files.")
        found = ", ".join(f"{ending} ({count})" for ending, count in endings.most_common(5))
        raise ArgumentError(
            f"No file in {root} or its subfolders is of the wanted kind."
            + f" The extensions there are {found}." * bool(found),
            "Check the folder and the decoder. Where a reader has a file filter, that can name "
            "other extensions.",
        )


def list_tree(
    root: str,
    wanted: Filter,
    top_filter: Filter | None = None,
    choose: Callable[[Iterable[Folder]], Iterable[Folder]] = iter,
) -> Tree:
    """`top_filter` names the classes, so no table has a say beside it."""
    root = paths.absolute(root)
    tree = Tree.of(root, choose(walk(root, top_filter)), wanted)
    outages.note_root(root)
    return replace(tree, metadata=[]) if top_filter else tree


def without_originals(folders: Iterable[Folder]) -> Iterator[Folder]:
    """Beside `a.wav`, `a.m4a` is the same sound, as it was before its conversion."""
    usual = {f".{e}" for format in AudioFormat.all() if format.is_usual for e in format.extensions}
    others = {f".{e}" for e in (*FileKind.AUDIO.extensions, _WEB_SOUND)} - usual
    has_other = re.compile(rf"(?i)(?:{'|'.join(map(re.escape, others))})\0").search
    for path, files in folders:
        if has_other("\0".join([*files, ""])):
            parts = list(map(os.path.splitext, files))
            converted = {stem for stem, ending in parts if ending.lower() in usual}
            files = [s + e for s, e in parts if s not in converted or e.lower() not in others]
        yield Folder(path, files)


def list_decodable(
    root: str, kinds: Collection[FileKind], case_sensitive: bool, top_filter: Filter | None
) -> Tree:
    """Without `kinds`: images and audio, unless those are strays among videos or arrays.

    For audio, videos count only if the audio files are strays among them. Otherwise they are what
    those were taken from. Medical files count without `kinds` only if there is nothing else.
    """

    def listed(*chosen: FileKind, also: Sequence[str] = ()) -> Tree:
        extensions = [*also, *(extension for kind in chosen for extension in kind.extensions)]
        choose = without_originals if FileKind.AUDIO in chosen else iter
        return list_tree(root, _with_extensions(extensions, case_sensitive), top_filter, choose)

    if set(kinds) == {FileKind.AUDIO}:
        tree = listed(*kinds, also=[_WEB_SOUND])
        either = bytes(tree.names.text).lower().count(f".{_WEB_SOUND}".encode())
        most = _STRAY_RATIO * (len(tree.names) - either)
        if tree.unwanted + either > most and len((videos := listed(FileKind.VIDEO)).names) > most:
            return videos
        return tree
    if FileKind.DICOM in kinds:
        is_named = of_kinds(kinds, case_sensitive)
        return list_tree(root, lambda name: is_named(name) or is_dicom_name(name), top_filter)
    if kinds:
        return listed(*kinds)
    tree = listed(FileKind.IMAGE, FileKind.AUDIO)
    for kind in (FileKind.VIDEO, FileKind.ARRAY):
        most = _STRAY_RATIO * len(tree.names)
        if tree.unwanted > most and len((other := listed(kind)).names) > most:
            tree = other
    return listed(FileKind.NIFTI, FileKind.DICOM) if tree.unwanted and not tree.names else tree
