"""Decoding audio files with libsndfile."""

import contextlib
import functools
import os
import tempfile
import threading
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

import numpy as np

from headrace._base.suggestions import install_advice
from headrace._device.batch import Array
from headrace._formats.audio.framing import BadAudio, CheckedAudio
from headrace._formats.audio.mpeg import MpegAudio
from headrace._formats.audio.tails import require_no_sound
from headrace.errors import Error

_BLOCK = 1 << 16


class AudioHeader(NamedTuple):
    file: CheckedAudio | MpegAudio
    length: int
    channels: int
    rate: int
    # libsndfile's name for how the samples are stored.
    encoding: str


@functools.cache
def sound_file_class() -> Any:
    try:
        import soundfile
    except (ImportError, OSError) as error:
        raise Error(
            f"Decoding audio needs Headrace's audio extra ({error}).",
            install_advice("audio"),
        ) from None

    def seekable(self: object) -> bool:
        """Or soundfile would seek after each read, which empties an MP3 file's bit reservoir."""
        return False

    def renew_lock() -> None:
        """A fork would keep the lock that a thread holds while it opens a file, and hang on it."""
        soundfile.SoundFile._sf_error_lock = threading.Lock()

    os.register_at_fork(after_in_child=renew_lock)
    methods = {"seekable": seekable, "can_seek": soundfile.SoundFile.seekable}
    return type("SoundFile", (soundfile.SoundFile,), methods)


def _nameless_file() -> IO[bytes]:
    if hasattr(os, "memfd_create"):
        return open(os.memfd_create("audio"), "wb")
    return tempfile.TemporaryFile()


@contextlib.contextmanager
def _opened(file: CheckedAudio, only_header: bool = False) -> Iterator[Any]:
    """libsndfile reads a descriptor without the GIL, but would call back for a Python object."""
    sound_file = sound_file_class()
    with _nameless_file() as memory:
        memory.writelines(file.pieces[:1] if only_header else file.pieces)
        memory.truncate(sum(map(len, file.pieces)) + file.spare)
        memory.seek(0)
        try:
            # It closes what it fails to open, even if it is told not to.
            with sound_file(os.dup(memory.fileno())) as sound:
                yield sound
        except RuntimeError as error:
            reason = getattr(error, "error_string", str(error)).removeprefix("Error : ")
            if "malloc" in reason:
                raise MemoryError("libsndfile cannot allocate its buffers") from None
            raise BadAudio(f"it cannot be decoded: {reason.rstrip('.')}") from None


def read_header(file: CheckedAudio | MpegAudio) -> AudioHeader:
    if isinstance(file, MpegAudio):
        return AudioHeader(file, file.length, file.channels, file.rate, "MPEG")
    with _opened(file, file.starts_with_header) as sound:
        if sound.subtype == "VORBIS":  # with a damaged header it opens, and a seek would crash
            _skip(sound, min(sound.frames, 1))
        if file.tail:
            require_no_sound(file.tail, sound.channels, sound.subtype)
        length = max(sound.frames - round(file.lead * sound.samplerate), 0)
        return AudioHeader(file, length, sound.channels, sound.samplerate, sound.subtype)


def _skip(sound: Any, samples: int) -> None:
    for left in range(samples, 0, -_BLOCK):
        block = np.empty((min(left, _BLOCK), sound.channels), np.float32)
        if sound.buffer_read_into(block, "float32") < len(block):
            raise BadAudio("its sound cannot be decoded as far as its header declares")


def decode(header: AudioHeader, start: int, target: Array) -> None:
    """Fills a [length, channels] array."""
    if not len(target):
        return
    if isinstance(header.file, MpegAudio):
        (file, unwanted), leap = header.file.part(start, len(target)), 0
    else:
        file, lead = header.file, round(header.file.lead * header.rate)
        unwanted, leap = lead + start, lead + min(start, header.length - file.unseekable_end)
    with _opened(file) as sound:
        if leap > 0 and sound.can_seek():
            unwanted -= sound.seek(leap)
        _skip(sound, unwanted)
        count = sound.buffer_read_into(target, target.dtype.name)
    if count < len(target):
        raise BadAudio(f"it ends after {start + count:,} of its {header.length:,} samples")
