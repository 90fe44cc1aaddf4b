"""The formats beyond the usual ones: libsndfile's others, those of FFmpeg, and odd FLAC streams."""

import io
import json
import random
import struct
import sys
import zipfile
from fractions import Fraction

import av
import numpy as np
import pytest
import soundfile
from audio_files import (
    ID3,
    ID3V1,
    NOISE,
    STRAYS,
    TRAILERS,
    clip,
    decode,
    encode_audio,
    encode_with_ffmpeg,
    flac_frames,
    flac_header,
    parts,
    read_audio,
    read_with_ffmpeg,
    refusals,
)
from click.testing import CliRunner
from helpers import assert_same, build, samples
from mutations import MUTANTS, mutate_somewhere, survivors

from headrace import fn, types
from headrace._cli import main
from headrace._cli.doctor import self_test
from headrace._formats.audio.containers import AudioFormat
from headrace._formats.video.containers import pyav
from headrace.errors import Error

# RAW has no header, and SD2 keeps its own in a second file.
OTHERS = sorted(set(soundfile.available_formats()) - {"RAW", "SD2", "WAV", "WAVEX", "RF64", "MP3"})
OTHERS = [each for each in OTHERS if each not in ("FLAC", "OGG")]
WITHOUT_LENGTH = ("IRCAM", "PAF", "PVF", "XI")


def variants_of(format):
    for subtype in soundfile.available_subtypes(format):
        for channels, endian in (1, "FILE"), (2, "LITTLE"), (2, "BIG"):
            try:
                file = encode_audio(clip(1501, channels), format, subtype, 8000, endian=endian)
                yield file, read_audio(file)
            except (ValueError, soundfile.LibsndfileError):
                continue


@pytest.mark.parametrize("format", OTHERS)
def test_all_that_libsndfile_writes(format):
    assert format in {each.written_as for each in AudioFormat.all()}
    files, expected = map(list, zip(*variants_of(format), strict=True))
    for found, wanted in zip(decode(files), expected, strict=True):
        # It counts the byte that ends a VOC file as a sample, and then lacks it.
        assert_same([found[: len(wanted)]], [wanted])
        assert len(found) - len(wanted) in (0, format == "VOC")
    file = encode_audio(clip(1501), format, rate=8000)
    tagged = [file + ID3V1] + [ID3 + file] * bool(file[0])
    if format not in WITHOUT_LENGTH:
        strays = STRAYS[:2] if format == "WVE" else STRAYS  # any bytes may be A-law sound
        tagged += [file + each for each in TRAILERS + strays]
        bad = [each[:-9] for each in files] + [file + file, file + NOISE]
        assert [i for i, reason in enumerate(refusals(bad)) if not reason] == []
    assert_same(decode(tagged), decode([file]) * len(tagged))
    assert all(refusals([file[:end] for end in (4, 11, 14)]))


def test_a_voc_file_with_the_size_that_sox_states():
    file = encode_audio(clip(100) * (np.arange(100) < 90), "VOC")
    assert_same(decode([file[:27] + (204).to_bytes(3, "little") + file[30:]]), [read_audio(file)])


class Pipe(io.RawIOBase):
    data = b""

    def writable(self):
        return True

    def write(self, data):
        self.data += data
        return len(data)


@pytest.mark.parametrize(
    ("container", "codec"),
    [("aiff", "pcm_s16be"), ("au", "pcm_s16be"), ("caf", "pcm_s16le"), ("w64", "pcm_s16le"),
     ("voc", "pcm_s16le"), ("flac", "flac"), ("matroska", "flac"), ("ogg", "flac")],
)  # fmt: skip
def test_lossless_files_of_ffmpeg_also_from_a_pipe(container, codec):
    values = (clip(9000, 2) * 32768).round() / 32768
    encode_with_ffmpeg(values, container, codec, 16000, file=(pipe := Pipe()))
    files = [encode_with_ffmpeg(values, container, codec, 16000), pipe.data, pipe.data + ID3V1]
    assert_same(decode(files), [values] * 3)
    assert_same(decode(files[:1], dtype=types.INT16), [(values * 32768).astype(np.int16)])
    assert refusals([files[0][:-9]])[0]


def murmur(length, channels=1):
    """It matches itself at no other lag."""
    noise = np.random.default_rng(0).normal(0, 0.1, (channels, length))
    return np.float32([np.convolve(row, np.hanning(12) / 3, "same") for row in noise]).T.copy()


def lag(found, values):
    return np.correlate(found[:12_000, 0], values[2000:4000, 0]).argmax() - 2000


SOUND = murmur(10_001)
FRAGMENTS = {"movflags": "empty_moov+default_base_moof+skip_trailer", "frag_duration": "50000"}
# Each with its rate, and the delay that its container cannot state.
LOSSY = {
    "M4A": ("ipod", "aac", 16000, {}, 0),
    "MP4": ("mp4", "aac", 44100, {"movflags": "delay_moov+frag_keyframe+skip_trailer"}, 0),
    "ALAC": ("ipod", "alac", 16000, {}, 0),
    "Opus in MP4": ("mp4", "libopus", 48000, {}, 0),
    "WebM": ("webm", "libopus", 48000, {}, 0),
    "live WebM": ("webm", "libopus", 48000, {"live": "1"}, 0),
    "fragments": ("mp4", "aac", 16000, FRAGMENTS, 1024),
    "AAC": ("adts", "aac", 16000, {}, 1024),
    "MPEG-TS": ("mpegts", "aac", 48000, {}, 1024),
    "M2TS": ("mpegts", "aac", 48000, {"mpegts_m2ts_mode": "1"}, 1024),
    "MPEG-PS": ("vob", "ac3", 48000, {}, 256),
    "FLV": ("flv", "aac", 44100, {}, 1024),
    "AVI": ("avi", "pcm_u8", 16000, {}, 0),
    "ASF": ("asf", "pcm_s16le", 16000, {}, 0),
}


def lossy(name, values=SOUND):
    container, codec, rate, muxing, _ = LOSSY[name]
    return encode_with_ffmpeg(values, container, codec, rate, {"b": "64k"}, **muxing)


@pytest.mark.parametrize("name", LOSSY)
def test_samples_line_up_and_no_cut_passes(name, tmp_path, capfd):
    file, (container, _, rate, _, delay) = lossy(name), LOSSY[name]
    (found,) = decode([file])
    assert lag(found, SOUND) == delay
    assert_same([found], [read_with_ffmpeg(file, {"vob": "mpeg"}.get(container))[: len(found)]])
    if container in ("adts", "mpegts", "vob", "flv"):  # whole packets
        assert 0 <= len(found) - len(SOUND) - delay < 1536
    else:
        assert len(found) == len(SOUND) + delay

    trailers = TRAILERS[:1] + TRAILERS[4:8] + STRAYS[:3]
    tagged = [file + each for each in trailers] + [ID3 + file] * (container != "vob")
    assert_same(decode(tagged), [found] * len(tagged))
    bad = [file[: len(file) * share // 97] for share in (1, 30, 60, 90)] + [file[:-9]]
    bad += [file + file] * (container not in ("adts", "mpegts", "vob"))
    assert [i for i, why in enumerate(refusals(bad)) if not why] == []
    spans = [(0, 5), (1000, 3000), (len(found) - 9, 100), (len(found) + 1, 1)]
    assert_same(parts(tmp_path, file, rate, spans), [found[a : a + n] for a, n in spans[:3]])
    assert capfd.readouterr().err == ""


def with_edit(file, milliseconds, start):
    at = file.index(b"elst") + 12
    return file[:at] + struct.pack(">II", milliseconds, start) + file[at + 8 :]


def box(name, *content):
    return struct.pack(">I4s", 8 + sum(map(len, content)), name) + b"".join(content)


def test_an_edit_list_trims_both_ends():
    (whole,) = decode([file := lossy("M4A")])
    (found,) = decode([with_edit(file, 250, 1024 + 333)])
    assert_same([found], [whole[333 : 333 + 4000]], 1e-6)


def test_the_notes_of_itunes_trim_both_ends():
    file = encode_with_ffmpeg(SOUND, "ipod", "aac", 16000, use_editlist="0")
    notes = b" 00000000 %08X %08X %016X" % (2112, 152, 8500)
    texts = (b"mean", b"com.apple.iTunes"), (b"name", b"iTunSMPB")
    item = box(
        b"----",
        *(box(name, bytes(4), text) for name, text in texts),
        box(b"data", b"\0\0\0\1", bytes(4), notes),
    )
    handler = box(b"hdlr", bytes(8), b"mdirappl", bytes(9))
    at, tags = (
        file.index(b"moov"),
        box(b"udta", box(b"meta", bytes(4), handler, box(b"ilst", item))),
    )
    noted = file[: at - 4] + box(b"moov", file[at + 4 : file.index(b"udta") - 4], tags)
    assert_same(decode([noted]), [decode([file])[0][2112 : 2112 + 8500]], 1e-6)


def video(container, codec, stretches):
    """A second of pictures, with `SOUND` at each of these samples, at 48 kHz."""
    with av.open(file := io.BytesIO(), "w", container) as output:
        pictures = output.add_stream("mpeg4", 5)
        pictures.width = pictures.height = 16
        sound = output.add_stream(codec, 48000, layout="mono") if stretches else None
        for i in range(5):
            frame = av.VideoFrame.from_ndarray(np.full((16, 16, 3), 50 * i, np.uint8))
            output.mux(pictures.encode(frame))
        output.mux(pictures.encode())
        for start in stretches:
            frame = av.AudioFrame.from_ndarray(SOUND.T, "flt", "mono")
            frame.sample_rate, frame.time_base, frame.pts = 48000, Fraction(1, 48000), start
            output.mux(sound.encode(frame))
        output.mux(sound.encode() if sound else [])
    return file.getvalue()


def test_the_sound_of_a_video_keeps_its_place_beside_the_picture():
    files = [video("mp4", "aac", [0]), video("mp4", "aac", [1024 + 4800])]
    files += [video("matroska", "libopus", [0]), video("matroska", "pcm_f32le", [4800, 24_000])]
    *clips, paused = decode(files)
    assert [lag(each, SOUND) for each in clips] == [0, 1024 + 4800, 0]
    expected = np.zeros((24_000 + len(SOUND), 1), np.float32)
    expected[4800:][: len(SOUND)] = expected[24_000:] = SOUND
    assert_same([paused], [expected])
    assert refusals([video("mp4", "", [])]) == ["it is a video (MP4) without sound"]


def test_eight_channels():
    values = (clip(3000, 8) * 32768).round() / 32768
    with av.open(file := io.BytesIO(), "w", "matroska") as output:
        stream = output.add_stream("wavpack", 16000, layout="7.1", format="s16p")
        frame = av.AudioFrame.from_ndarray(values.reshape(1, -1), "flt", "7.1")
        frame.sample_rate, frame.pts = 16000, 0
        output.mux(stream.encode(frame) + stream.encode(None))
    assert_same(decode([file.getvalue()]), [values])


def test_damage_that_ffmpeg_would_step_over():
    file = encode_with_ffmpeg(murmur(30_000), "webm", "libopus", 48000, cluster_time_limit="100")
    at = file.index(b"\x1f\x43\xb6\x75", len(file) // 2)
    stream, aac = lossy("MPEG-TS"), lossy("AAC")
    lost = stream[: len(stream) - 188 * 4] + stream[len(stream) - 188 * 3 :]
    mixed = aac + lossy("AAC", murmur(3000, 2))
    files = [file[:at] + bytes(9) + file[at + 9 :], lost, aac[:900] + aac[950:], mixed]
    assert all(refusals([*files, lossy("MPEG-TS", murmur(30_000)) * 2]))


def test_the_limit_on_size_holds_for_ffmpeg():
    files = [lossy(name, murmur(40_000)) for name in ("M4A", "AAC", "WebM")]
    assert all("over the limit of 9,000" in why for why in refusals(files, max_values=9000))
    assert refusals(files[:1], max_values=40_000) == [None]


def test_what_is_not_supported_is_named(monkeypatch):
    caf = encode_with_ffmpeg(SOUND, "caf", "adpcm_ima_qt", 16000)
    assert refusals([b"#!AMR\n" + NOISE, b"MThd" + NOISE, caf]) == [
        "it is an AMR file, which is not supported",
        "it is a MIDI score, which is not supported",
        "it is a CAF file with the codec b'ima4', which is not supported",
    ]
    file = lossy("M4A")
    monkeypatch.setitem(sys.modules, "av", None)
    pyav.cache_clear()
    with pytest.raises(Error, match=r"(?s)sound of MP4 files needs.*headrace\[video\]"):
        decode([file])


def test_mutations():
    rng = random.Random(0)
    seeds = [encode_audio(clip(40), format, rate=8000) for format in OTHERS]
    seeds += [lossy(name, SOUND[:2000]) for name in LOSSY]
    mutants = (mutate_somewhere(seeds[i % len(seeds)], rng) for i in range(MUTANTS // 2))
    for mutant, (found,) in survivors(mutants, lambda file: decode([file], max_values=10**6)):
        assert found.ndim == 2, mutant


@pytest.mark.parametrize("numbering", ["frames", "samples", "samples, unflagged"])
def test_flac_frames_of_every_size_and_depth(tmp_path, numbering):
    sizes = [1000] * 9 + [7] if numbering == "frames" else [16, 65535, 192, 17, 4608, 256, 1]
    depths = [16, 8, 24, 32, 12, 20, 16, 16, 16, 16]
    frames, values = flac_frames(sizes, depths, numbering, first=100_000)
    header = flac_header(sizes[:-1], len(values))
    files = [header + frames, flac_header(sizes[:-1], 0) + frames, frames, ID3 + frames + ID3V1]
    assert_same(decode(files, dtype=types.INT32), [values] * len(files))
    spans = [(start, 300) for start in np.cumsum(sizes[:-1]).tolist()]
    expected = [np.float32(values[a : a + n] / 2**31) for a, n in spans]
    assert_same(parts(tmp_path, files[0], 16000, spans), expected)


def listed(root, *names, **options):
    root.mkdir(exist_ok=True)
    for name in names:
        (root / name).write_bytes(encode_audio(clip(9)))

    def graph():
        files, _ = fn.readers.file(file_root=root, name="Reader")
        return fn.decoders.audio(files)[0], fn.get_property(files, key="source_info")

    pipe = build(graph, batch_size=1, **options)
    batches = (pipe.run()[1] for _ in range(pipe.epoch_size("Reader")))
    return pipe, [samples(batch)[0].tobytes().decode() for batch in batches]


def test_a_folder_gives_each_recording_once(tmp_path):
    names = ["a.m4a", "a.wav", "a.webm", "b.aiff", "c.M4A", "d.webm", "e.mp4", "f.mat"]
    assert listed(tmp_path / "mixed", *names)[1] == ["a.wav", "b.aiff", "c.M4A", "d.webm"]
    assert listed(tmp_path / "videos", "a.mp4", "b.webm")[1] == ["a.mp4", "b.webm"]


def test_the_commands_know_the_formats(tmp_path):
    files = {"a.m4a": lossy("M4A"), "b.aac": lossy("AAC"), "c.weba": lossy("WebM")}
    files |= {"d.aiff": encode_audio(SOUND, "AIFF"), "cut.m4a": lossy("M4A")[:-99]}
    for name, file in files.items():
        (tmp_path / name).write_bytes(file)
    result = CliRunner().invoke(main, ["check", "--json", "--device=cpu", str(tmp_path)])
    report = json.loads(result.stdout)
    assert report["audio"]["formats"] == {"M4A": 1, "AAC": 1, "Matroska": 1, "AIFF": 1}
    assert "cut.m4a" in str(report["bad"])
    tested = self_test._attempt("audio")
    assert all(format.name in tested for format in AudioFormat.all())


def test_a_run_that_began_when_fewer_formats_were_listed_resumes(tmp_path):
    checkpoint = listed(tmp_path, "a.wav", "c.mp3", enable_checkpointing=True)[0].checkpoint()
    with pytest.warns(UserWarning, match="an earlier Headrace"):
        assert listed(tmp_path, "b.m4a", checkpoint=checkpoint)[1] == ["a.wav", "c.mp3"]


def test_a_zip_archive_is_listed_alike(tmp_path):
    def zipped(*names):
        with zipfile.ZipFile(path := tmp_path / "a.zip", "a") as archive:
            for name in names:
                archive.writestr(name, encode_audio(clip(9)))
        return build(
            lambda: fn.decoders.audio(fn.readers.zip(path, name="Reader")[0])[0],
            batch_size=1,
        )

    assert zipped("a.wav", "a.m4a", "b.m4a").epoch_size("Reader") == 2
