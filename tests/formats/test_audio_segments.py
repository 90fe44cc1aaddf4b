"""A segment of a manifest costs its own bytes, and has the values that the whole file has there."""

import json
import random
import struct

import numpy as np
import pytest
from audio_files import (
    APE,
    ID3,
    ID3V1,
    LIST,
    NOISE,
    clip,
    decode,
    encode_audio,
    flac_frames,
    flac_header,
    parts,
    read_audio,
)
from helpers import assert_same, build, bytes_read, samples
from mutations import MUTANTS, mutate_fields, mutate_somewhere
from scripted_server import part_of, scripted

from headrace import _native, fn
from headrace.errors import SampleError

LENGTH = 1_000_001
# Its bit rate varies a hundredfold.
SPEECH = clip(LENGTH) * (np.sin(np.arange(LENGTH) ** 0.6 / 99) > -0.3)
WAV, FLAC = encode_audio(SPEECH), encode_audio(SPEECH, "FLAC")


def varying_flac(numbering):
    frames, values = flac_frames(sizes := [700, 3000, 16, 4096] * 40, [16], numbering)
    return flac_header(sizes, len(values)) + frames


RECORDINGS = {
    "wav": lambda: WAV,
    "wav with tags": lambda: WAV + LIST + ID3V1,
    "wav with stray bytes": lambda: WAV + NOISE[:99],
    "wav from a pipe": lambda: WAV[:4] + b"\xff" * 4 + WAV[8:40] + b"\xff" * 4 + WAV[44:] + LIST,
    "wav with sizes of 0": lambda: WAV[:4] + bytes(4) + WAV[8:40] + bytes(4) + WAV[44:],
    "wav of an odd size": lambda: encode_audio(SPEECH, "WAVEX", "PCM_24") + LIST,
    "mu-law": lambda: encode_audio(SPEECH, "WAV", "ULAW"),
    "rf64": lambda: encode_audio(np.stack([SPEECH, -SPEECH], 1), "RF64", "FLOAT"),
    "flac": lambda: FLAC,
    "flac with tags": lambda: ID3 + FLAC + APE + ID3V1,
    "flac from a pipe": lambda: FLAC[:12] + bytes(6) + FLAC[18:22] + bytes(4) + FLAC[26:],
    "flac of varying frames": lambda: varying_flac("samples"),
    "flac from before 2007": lambda: varying_flac("samples, unflagged"),
}


def manifest_of(folder, path, spans):
    lines = ({"audio_filepath": str(path), "offset": a, "duration": n} for a, n in spans)
    (folder / "segments.json").write_text("\n".join(map(json.dumps, lines)))
    return build(
        lambda: fn.readers.nemo_asr(manifest_filepaths=folder / "segments.json", downmix=False),
        batch_size=len(spans),
    )


def excerpt(file, offset, duration):
    """The excerpt and the samples before it, if there is one, and the size of each read."""
    reads = []

    def read(at, size):
        reads.append(size)
        return file[at : at + size]

    return _native.read_recording_layout(read, len(file)).cut(read, offset, duration), reads


@pytest.mark.parametrize("kind", RECORDINGS)
def test_a_segment_is_that_part_of_the_whole(tmp_path, kind):
    rng, (whole,) = random.Random(0), decode([file := RECORDINGS[kind]()])
    starts = [0, 1, 4095, 4096, *(len(whole) - n for n in (0, 1, 3000, 9000))]
    spans = [(a, rng.choice([1, 700, 9000])) for a in starts + rng.sample(range(len(whole)), 25)]
    spans += [(0, 10**7), (len(whole) + 1, 5)]
    assert_same(parts(tmp_path, file, 16000, spans), [whole[a : a + n] for a, n in spans[:-1]])
    own_size = len(file) / len(whole) * 16000
    for start, _ in spans:
        found, reads = excerpt(file, start / 16000, 1)
        assert found
        assert sum(reads) < 3 * own_size + 120_000, (start, reads)


def test_what_follows_the_sound_is_judged_as_in_the_whole_file(tmp_path):
    file = encode_audio(np.pad(clip(50_000), (0, 10_000)))
    whole, spans = read_audio(file), [(100, 100), (55_000, 100), (59_000, 9000)]
    expected = [whole[a : a + n] for a, n in spans]
    assert_same(parts(tmp_path, file + bytes(-len(file) % 2**16), 16000, spans), expected)
    for hidden in bytes(500), file[44:544]:
        assert_same(parts(tmp_path, file + hidden, 16000, spans), expected[:2])


@pytest.mark.parametrize("file", [WAV, FLAC], ids=["wav", "flac"])
def test_the_reader_reads_no_more_of_a_longer_recording(tmp_path, file):
    (tmp_path / "a").write_bytes(file)
    pipe = manifest_of(tmp_path, tmp_path / "a", [(0, 1), (20, 1), (61, 1)])
    pipe.run()
    before = bytes_read()
    for _ in range(100):
        pipe.run()
    assert (bytes_read() - before) / 300 < len(file) / 4


@pytest.mark.parametrize(("file", "most"), [(WAV, 1), (FLAC, 6)], ids=["wav", "flac"])
def test_a_server_is_asked_only_for_a_segments_bytes(tmp_path, file, most):
    served, sizes, whole = {"file": file, "tag": '"1"'}, [], read_audio(file)

    def answer(request):
        reply = part_of(served["file"], request, {"ETag": served["tag"]})
        sizes.append(len(reply.body))
        return reply

    with scripted(answer) as server:
        pipe = manifest_of(tmp_path, f"{server.url}/a", [(0, 1), (20.5, 1), (62, 1)])
        expected = [whole[:16000], whole[328_000:344_000], whole[992_000:]]
        assert_same(samples(pipe.run()[0]), expected)
        sizes.clear()
        for _ in range(20):
            pipe.run()
        assert max(sizes) < 100_000
        assert len(sizes) < 3 * 30 * most

        served.update(file=encode_audio(SPEECH[::-1], "FLAC"), tag='"2"')
        last = [pipe.run()[0] for _ in range(20)][-1]
        assert_same(samples(last)[:1], [read_audio(served["file"])[:16000]])
        pipe.close()


def test_an_utterance_on_a_server_takes_one_request(tmp_path):
    ranges, expected = [], read_audio(FLAC)[:-1]

    def answer(request):
        ranges.append(request.headers.get("Range"))
        return part_of(FLAC, request)

    with scripted(answer) as server:
        pipe = manifest_of(tmp_path, f"{server.url}/a", [(0, 62.5)])
        pipe.run()
        ranges.clear()
        for _ in range(30):
            assert_same(samples(pipe.run()[0]), [expected])
        pipe.close()
    assert ranges.count(None) >= len(ranges) - 2 > 0  # a checkpoint's digest takes two


MIDDLE = len(FLAC) // 2
OTHER = encode_audio(SPEECH[::-1], "FLAC")


@pytest.mark.parametrize(
    ("file", "span", "reason"),
    [
        (WAV[:-9000], (5, 1), "cut off after 1,991,002 of its 2,000,002 bytes"),
        (WAV + WAV[:70_000], (5, 1), "followed by 70,000 bytes"),
        (WAV, (63, 1), "its offset is 63 s, but it lasts 62.5001 s"),
        (FLAC, (63, 1), "its offset is 63 s, but it lasts 62.5001 s"),
        (FLAC[:-9], (60, 9), "cut off after 999424 of its 1000001 samples"),
        (FLAC[:MIDDLE] + bytes(9) + FLAC[MIDDLE + 9 :], (15, 40), r"broken after \d{6} of its"),
        (FLAC + encode_audio(SPEECH[:700_000], "FLAC"), (40, 1), "joined"),
        *((FLAC + OTHER * count, (50, 1), "joined") for count in (1, 2, 3, 4, 6)),
    ],
    ids=range(12),
)
def test_a_segment_of_a_bad_recording(tmp_path, file, span, reason):
    (tmp_path / "a").write_bytes(file)
    with pytest.raises(SampleError, match=reason):
        manifest_of(tmp_path, tmp_path / "a", [span]).run()


def test_excerpts_of_mutated_recordings_stay_within_them():
    rng = random.Random(0)
    seeds = [encode_audio(SPEECH[:90_000], format) for format in ("WAV", "RF64", "FLAC")]
    for i in range(3 * MUTANTS):
        seed = seeds[i % 3]
        head = mutate_fields(seed[:110], rng, i % 2) + seed[110:]
        file = head if i % 4 else mutate_somewhere(seed, rng)
        found, _ = excerpt(file, rng.choice([0, 1.5, 5.6, 1e12]), rng.choice([0, 1, np.inf]))
        assert not found or (len(found[0]) <= len(file) + 42 and found[1] >= 0)


def test_a_recording_of_more_than_4_gib(tmp_path):
    header, size = bytearray(encode_audio(SPEECH[:0], "RF64")), 5 << 30
    struct.pack_into("<QQ", header, 20, len(header) + size - 8, size)
    with (tmp_path / "a").open("wb") as file:
        file.write(header)
        file.seek(len(header) + size - 40_000)
        file.write(WAV[44:40_044])
    pipe = manifest_of(tmp_path, tmp_path / "a", [((size // 2 - 20_000 + 0.5) / 16000, 1)])
    assert_same(samples(pipe.run()[0]), [read_audio(WAV)[:16000]])


@pytest.mark.parametrize("format", ["WAV", "FLAC", "AIFF"])
def test_a_time_that_names_a_sample_gives_that_sample(tmp_path, format):
    (path := tmp_path / "clip").write_bytes(file := encode_audio(SPEECH[:200_000], format))
    (whole,) = decode([file])
    # As floats, the first times are a little short. The last have lost their seventh decimal.
    spans = {(1.001, 1.003): (16016, 16048), (2.000062, 0.500062): (32001, 8001)}
    spans[0.0501, 0.1003] = 801, 1604
    clips = samples(manifest_of(tmp_path, path, spans).run()[0])
    assert_same(clips, [whole[start : start + length] for start, length in spans.values()])
