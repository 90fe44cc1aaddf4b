"""Decoding audio files with libsndfile."""

import contextlib
import functools
import os
import tempfile
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

import numpy as np

from headrace._batch import Array
from headrace._codecs.audio_containers import BadAudio, Checked, check
from headrace.errors import Error

_UNKNOWN_LENGTH = 2**62
_BLOCK = 1 << 16


class AudioHeader(NamedTuple):
    file: Checked
    length: int
    channels: int
    rate: int
    # libsndfile does not scale or clip floats on their way to integers.
    holds_integers: bool


@functools.cache
def sound_file_class() -> Any:
    try:
        import soundfile
    except (ImportError, OSError) as error:
        raise Error(
            f"Decoding audio needs Headrace's audio extra ({error}).",
            'Run `pip install "headrace[audio]"` (in a checkout, `pip install ".[audio]"`).',
        ) from None

    def seekable(self: object) -> bool:
        """Or soundfile would seek after each read, which fails at a stream's unstated end."""
        return False

    return type("SoundFile", (soundfile.SoundFile,), {"seekable": seekable})


def _nameless_file() -> IO[bytes]:
    if hasattr(os, "memfd_create"):
        return open(os.memfd_create("audio"), "wb")
    return tempfile.TemporaryFile()


@contextlib.contextmanager
def _opened(file: Checked, only_header: bool = False) -> Iterator[Any]:
    """libsndfile reads a descriptor without the GIL, but would call back for a Python object."""
    sound_file = sound_file_class()
    with _nameless_file() as memory:
        memory.writelines(file.pieces[:1] if only_header else file.pieces)
        memory.truncate(sum(map(len, file.pieces)))
        memory.seek(0)
        try:
            # It closes what it fails to open, even if it is told not to.
            with sound_file(os.dup(memory.fileno())) as sound:
                yield sound
        except RuntimeError as error:
            reason = getattr(error, "error_string", str(error)).removeprefix("Error : ")
            raise BadAudio(f"it cannot be decoded: {reason.rstrip('.')}") from None


def read_header(data: memoryview, most_values: int) -> AudioHeader:
    """A stream that states no length is counted, until it has over `most_values`."""
    file = check(data)
    with _opened(file, file.starts_with_header) as sound:
        length, channels = sound.frames, sound.channels
        if length >= _UNKNOWN_LENGTH:
            length, block = 0, np.empty((_BLOCK, channels), np.int16)
            while length * channels <= most_values and (
                count := sound.buffer_read_into(block, "int16")
            ):
                length += count
        return AudioHeader(
            file, length, channels, sound.samplerate, sound.subtype.startswith("PCM")
        )


def decode(header: AudioHeader, start: int, target: Array) -> None:
    """Fills a [length, channels] array."""
    if not len(target):
        return
    with _opened(header.file) as sound:
        if start:
            sound.seek(start)
        count = sound.buffer_read_into(target, target.dtype.name)
    if count < len(target):
        raise BadAudio(f"it ends after {start + count:,} of its {header.length:,} samples")
