"""Paths and URLs, as text."""

import os
import re
from collections.abc import Iterator
from urllib.parse import quote

from headrace.errors import ArgumentError

_SCHEMES = ("s3", "s3a", "gs", "az", "http", "https")
_URL = re.compile(f"(?:{'|'.join(_SCHEMES)})://")
_ANY_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*:(?=//)")
_BRACES = re.compile(r"\{([^{}]*(?:,|\.\.)[^{}]*)\}")
_RANGE = re.compile(r"([0-9]+)\.\.([0-9]+)")
_MANGLED_URL = re.compile(f"^({'|'.join(_SCHEMES)}):/(?!/)")


def is_url(path: str) -> bool:
    return _URL.match(path) is not None


def mentions_url(text: bytes | bytearray) -> bool:
    return b":/" in text and any(f"{scheme}:/".encode() in text for scheme in _SCHEMES)


def is_web(path: str) -> bool:
    return path.startswith(("http://", "https://"))


def mended(path: str) -> str:
    """pathlib makes one slash of a URL's two."""
    return _MANGLED_URL.sub(r"\1://", path)


def absolute(path: str) -> str:
    """It keeps working after the program changes its directory."""
    path = mended(path)
    if is_url(path):
        return path
    if (scheme := _ANY_URL.match(path)) and not os.path.lexists(scheme[0]):
        raise ArgumentError(
            f"{path} is a kind of URL that Headrace cannot read.",
            "Give a plain path, or a URL that starts with "
            f"{', '.join(f'{s}://' for s in _SCHEMES)}.",
        )
    return os.path.join(os.getcwd(), path)


def join(folder: str, name: str) -> str:
    if is_url(name := mended(name)):
        return name
    if not is_web(folder):
        return os.path.join(folder, name)
    folder, mark, query = folder.partition("?")
    return os.path.join(folder, quote(os.fsencode(name))) + mark + query


def folder_of(path: str) -> str:
    path, mark, query = path.partition("?") if is_web(path) else (path, "", "")
    return os.path.dirname(path) + mark + query


def expand_braces(pattern: str) -> Iterator[str]:
    """As the shell does with `{a,b}` and `{000..127}`."""
    if not (braces := _BRACES.search(pattern)):
        yield pattern
        return
    choices = braces[1].split(",")
    if ends := _RANGE.fullmatch(braces[1]):
        first, last = int(ends[1]), int(ends[2])
        is_padded = any(len(end) > 1 and end.startswith("0") for end in ends.groups())
        width = max(map(len, ends.groups())) * is_padded
        step = 1 if first <= last else -1
        choices = [str(number).zfill(width) for number in range(first, last + step, step)]
    elif len(choices) == 1:
        choices = [braces[0]]
    for choice in choices:
        for rest in expand_braces(pattern[braces.end() :]):
            yield pattern[: braces.start()] + choice + rest
