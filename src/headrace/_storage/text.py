"""Reads lists, indexes and manifests in any of the encodings that people save them in."""

import codecs
import io
import re
from collections.abc import Iterator

from headrace._storage import access
from headrace.errors import ArgumentError

_CHUNK = 1 << 20
_TABLE = re.compile(rb"PAR1\x15|ARROW1\0")


def text_chunks(path: str, what: str) -> Iterator[tuple[int, str]]:
    """Some whole lines at a time, with the number of the first. They end in plain newlines."""
    try:
        with access.reporting(what, path), access.open_binary(path) as raw:
            if _TABLE.match(raw.peek(8)):
                raise ArgumentError(
                    f"The {what} {path} is no text, but a Parquet or Arrow file.",
                    "Read it with fn.readers.table.",
                )
            wide = raw.peek(2)[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
            # Escapes keep the bytes of names that are not UTF-8, as the file system does.
            text = io.TextIOWrapper(raw, "utf-16" if wide else "utf-8-sig", "surrogateescape")
            number = 1
            while chunk := text.read(_CHUNK) + text.readline():
                # Lists that were joined with `cat` have a byte order mark at the start of each.
                yield number, chunk.removeprefix("\ufeff").replace("\n\ufeff", "\n")
                number += chunk.count("\n")
    except UnicodeError as error:
        raise ArgumentError(f"The {what} {path} is not valid text: {error}.") from None


def whole_text(path: str, what: str) -> str:
    return "".join(chunk for _, chunk in text_chunks(path, what))
