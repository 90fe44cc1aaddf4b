"""Clips and audio files that the tests make."""

import io

import numpy as np
import soundfile


def clip(length, channels=None, seed=0):
    """Tones and noise, within -1 to 1."""
    rng = np.random.default_rng(seed)
    time = np.arange(length)[:, None]
    tones = np.sin(time * rng.uniform(0.02, 0.4, channels or 1)) * 0.6 + np.sin(time * 0.9) * 0.1
    values = (tones + rng.normal(0, 0.02, tones.shape)).astype(np.float32)
    return values if channels else values[:, 0]


def with_silence(length, before, after):
    return np.pad(clip(length), (before, after)) + clip(before + length + after, seed=1) * 1e-5


def encode_audio(values, format="WAV", subtype=None, rate=16000, **options):
    file = io.BytesIO()
    soundfile.write(file, values, rate, subtype, format=format, **options)
    return file.getvalue()


def read_audio(file, dtype="float32"):
    return soundfile.read(io.BytesIO(file), dtype=dtype, always_2d=True)[0]
