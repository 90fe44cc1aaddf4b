"""Paths and URLs, as text."""

import itertools
import os
import re
from urllib.parse import quote

from headrace.errors import ArgumentError

_SCHEMES = ("s3", "s3a", "gs", "az", "http", "https")
_URL = re.compile(f"(?:{'|'.join(_SCHEMES)})://")
_ANY_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*:(?=//)")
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


def _numbers(first: str, last: str) -> list[str]:
    is_padded = any(len(end) > 1 and end.startswith("0") for end in (first, last))
    width, step = max(len(first), len(last)) * is_padded, 1 if int(first) <= int(last) else -1
    return [str(number).zfill(width) for number in range(int(first), int(last) + step, step)]


def _choices_at(pattern: str, start: int) -> tuple[list[str], int] | None:
    """What the braces that open there stand for, and their end. None if they are plain text."""
    depth, cuts = 0, [start]
    for place, mark in enumerate(pattern[start:], start):
        depth += (mark == "{") - (mark == "}")
        if not depth or (depth, mark) == (1, ","):
            cuts.append(place)
        if not depth:
            choices = [pattern[begin + 1 : end] for begin, end in itertools.pairwise(cuts)]
            if len(choices) > 1:
                return [each for choice in choices for each in expand_braces(choice)], place + 1
            ends = _RANGE.fullmatch(choices[0])
            return (_numbers(*ends.groups()), place + 1) if ends else None
    return None


def expand_braces(pattern: str) -> list[str]:
    """As the shell does with `{a,b}`, `{000..127}` and `{a,b{1..3}}`."""
    for start, mark in enumerate(pattern):
        if mark == "{" and (found := _choices_at(pattern, start)):
            choices, end = found
            rests = expand_braces(pattern[end:])
            return [pattern[:start] + choice + rest for choice in choices for rest in rests]
    return [pattern]
