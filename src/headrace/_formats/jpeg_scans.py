"""Tells whether a JPEG stream's scans are whole. imagecodecs silently invents what is missing."""

import re
from collections.abc import Callable, Iterator

import numpy as np

from headrace._device.batch import Array

_END, _SCAN = 0xD9, 0xDA
_ARITHMETIC_FRAMES = {0xC9, 0xCA, 0xCB}
# Any but the restart markers, which stand inside a scan.
_MARKER = re.compile(rb"\xff[\xc0-\xcf\xd9-\xfe]")
# Something to decode, also for a scan that is waiting for any of its restart markers.
# Its first bit differs from the zeros that libjpeg invents.
_FILLER = b"".join(b"\xaa" * 512 + bytes([0xFF, 0xD0 + n]) for n in range(8)) + b"\xff\xd9"


def _markers(data: memoryview) -> Iterator[tuple[int, int]]:
    """Each with the place where it starts."""
    at = 2
    while found := _MARKER.search(data, at):
        yield (marker := data[found.start() + 1]), found.start()
        if marker == _END:
            return
        at = found.end() + int.from_bytes(data[found.end() :][:2])


def has_all_scans(data: memoryview, channels: int) -> bool:
    """Whether the last bit of every component's every coefficient is in some scan."""
    finished: set[tuple[int, int]] = set()
    for at in (at for marker, at in _markers(data) if marker == _SCAN):
        *components, first, last, bits = data[at + 5 :][: 2 * data[at + 4] + 3]
        if bits & 15 == 0:
            finished.update((c, k) for c in components[::2] for k in range(first, last + 1))
    return len(finished) >= 64 * channels


def ends_early(data: memoryview, pixels: Array, decode: Callable[[bytes], Array]) -> bool:
    """A whole scan gives the same `pixels` whatever follows it."""
    markers = dict(_markers(data))
    if _END not in markers:
        scans = bytes(data).rstrip(b"\0\xff")
        scans += bytes(data[len(scans) :][:16])
    elif markers.keys() & _ARITHMETIC_FRAMES:
        return False  # such a scan leaves out its last zeros
    else:
        scans = bytes(data[: markers[_END]])
    return not np.array_equal(pixels, decode(scans.rstrip(b"\xff") + _FILLER))
