"""Tells stray bytes and padding after a file's sound from sound that a stale header leaves out."""

import re

import numpy as np

from headrace._formats.audio.framing import (
    BadAudio,
    Tail,
    after_tags,
    before_tags,
    is_text,
    starts_with_tag,
)

# By libsndfile's names. With other encodings, nothing tells sound from other bytes.
_INTEGER_BYTES = {"PCM_S8": 1, "PCM_U8": 1, "PCM_16": 2, "PCM_24": 3, "PCM_32": 4}
_FLOAT_BYTES = {"FLOAT": 4, "DOUBLE": 8}
_VALUE_BYTES = _INTEGER_BYTES | _FLOAT_BYTES | {"ULAW": 1, "ALAW": 1}
# Both are silence in some encoding.
_FILLING = re.compile(rb"\0+|\xff+")
_MOST_UNALIGNED_FILLING = 4096
# Random bytes differ by 64 on average. The top bytes of samples do so only in the loudest noise.
_ROUGHNESS_OF_JUNK, _ROUGHNESS_OF_SOUND = 40, 32
_FEW_FRAMES, _RECENT_FRAMES = 8, 256


def _roughness(frames: bytes, size: int, encoding: str) -> float:
    """The mean step from frame to frame, in the byte of a frame that changes least."""
    rows = np.frombuffer(frames, np.int8, len(frames) // size * size).reshape(-1, size)
    if encoding in _FLOAT_BYTES:
        rows = rows << 1  # or a change of sign would be the largest step
    steps = np.abs(np.diff(rows, axis=0).astype(int))
    return float(steps.mean(axis=0).min()) if len(steps) else 0


def _may_be_silence(tail: Tail, filling: bytes, recent: bytes, frame: int) -> bool:
    end = tail.start + len(filling)
    if len(filling) < end & -end:  # it fills a block, whose size is a power of two
        return False
    if len(filling) > _MOST_UNALIGNED_FILLING:
        return True
    follows_silence = not recent[-_FEW_FRAMES * frame :].strip(filling[:1])
    return len(filling) % frame == 0 and (follows_silence or end <= tail.stated_file_size)


def _may_be_sound(extra: bytes, recent: bytes, frame: int, encoding: str) -> bool:
    is_whole = len(extra) % frame == 0
    if encoding not in _INTEGER_BYTES | _FLOAT_BYTES:
        return is_whole
    roughness = _roughness(recent[-frame:] + extra, frame, encoding)
    if is_whole:
        return roughness < max(_ROUGHNESS_OF_JUNK, 2 * _roughness(recent, frame, encoding))
    # A recorder may die within a frame.
    return len(extra) > _FEW_FRAMES * frame and roughness < _ROUGHNESS_OF_SOUND


def require_no_sound(tail: Tail, channels: int, encoding: str) -> None:
    if tail.start + tail.padding >= len(tail.file):
        return
    frame = _VALUE_BYTES[encoding] * channels if encoding in _VALUE_BYTES else 1
    recent = bytes(tail.sound[-_RECENT_FRAMES * frame :])
    rest = tail.file[tail.start :]
    filling = found[0] if (found := _FILLING.match(rest)) else b""
    afters = (rest[at:] for at in {0, tail.padding, len(filling)})
    if any(starts_with_tag(after) or is_text(after_tags(after)) for after in afters):
        extra, is_hidden = filling, _may_be_silence(tail, filling, recent, frame)
    else:
        extra = bytes(before_tags(rest))
        is_hidden = _may_be_sound(extra, recent, frame, encoding)
    if is_hidden and len(extra) > tail.padding:
        raise BadAudio(
            f"the sound that its header declares is followed by {len(extra):,} bytes that may be "
            "more of it, as in an unfinished recording"
        )
