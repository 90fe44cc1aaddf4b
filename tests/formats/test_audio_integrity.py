"""A clip is whole and right, or bad: stale headers, joined files, tags, checksums and parts."""

import contextlib
import io
import logging
import random
import struct

import av
import numpy as np
import pytest
import soundfile
from audio_files import (
    APE,
    ID3,
    ID3V1,
    LIST,
    NOISE,
    STRAYS,
    TRAILERS,
    clip,
    decode,
    encode_audio,
    encode_with_ffmpeg,
    parts,
    read_audio,
    read_with_ffmpeg,
    refusals,
)
from helpers import assert_same, python
from mutations import MUTANTS, mutate_fields, mutate_somewhere, survivors

from headrace import types
from headrace._formats import ogg
from headrace.errors import DeviceError, Error

FILES = {f: encode_audio(clip(30_000), f) for f in ("WAV", "RF64", "FLAC", "OGG", "MP3", "NIST")}
WAV, RF64, FLAC, OGG, MP3, SPHERE = FILES.values()
BARE = {"write_xing": "0", "id3v2_version": "0"}


@pytest.fixture
def silence(capfd, caplog):
    """libmpg123 prints whatever surprises it."""
    caplog.set_level(logging.DEBUG)
    yield
    assert (capfd.readouterr().err, caplog.get_records("call")) == ("", [])


def gusts(length, channels):
    """Sound and silence in turn, so that frames differ in size."""
    return clip(length, channels) * (np.arange(length)[:, None] % 9000 < 6000)


def mpeg(rate, channels=1, kilobits=None, codec="libmp3lame", length=20_000, **muxing):
    """Without a bit rate, it varies."""
    options = {"b": f"{kilobits}k"} if kilobits else {"flags": "+qscale", "global_quality": "590"}
    values = gusts(length, channels)
    return encode_with_ffmpeg(
        values, "mp3" if "3" in codec else "mp2", codec, rate, options, **muxing
    )


def layer_1(frames=30, mode=0xC0):
    """At 32 kHz and 384 kbit/s, with three bits for each value of each band, all random."""
    rng = np.random.default_rng(0)
    bands = {0xC0: 32, 0x40: 36}[mode]
    start = bytes([0xFF, 0xFF, 0xC8, mode]) + b"\x22" * (bands // 2)
    start += b"\x51\x45\x14" * (8 if mode == 0xC0 else 16)
    values = rng.choice([0, 0x24, 0x49, 0x92], (frames, 576 - len(start))).astype(np.uint8)
    return b"".join(start + row.tobytes() for row in values)


@pytest.mark.parametrize("rate", [8000, 11025, 16000, 24000, 32000, 44100, 48000])
@pytest.mark.usefixtures("silence")
def test_an_mp3_file_without_a_xing_frame_is_whole(rate):
    files = [mpeg(rate, c, kilobits, **BARE) for c in (1, 2) for kilobits in (None, 32, 64)]
    expected = list(map(read_with_ffmpeg, files))
    assert_same(decode(files), expected, 1e-5)
    assert_same(decode([ID3 + file + ID3V1 for file in files]), expected, 1e-5)


@pytest.mark.usefixtures("silence")
def test_a_xing_frame_takes_off_what_the_encoder_added():
    files = [mpeg(rate, c, kb) for rate in (8000, 22050, 44100) for c in (1, 2) for kb in (0, 64)]
    assert [len(each) for each in decode(files)] == [20_000] * len(files)
    assert_same(decode(files), list(map(read_audio, files)), 1e-6)
    at = MP3.index(b"Xing")
    unnamed = MP3[: at + 120] + bytes(36) + MP3[at + 156 :]
    assert_same(decode([unnamed]), [read_audio(unnamed)], 1e-6)
    with_tags_counted = MP3[: at + 12] + struct.pack(">I", 2 * len(MP3)) + MP3[at + 16 :]
    assert_same(decode([with_tags_counted]), decode([MP3]))


@pytest.mark.usefixtures("silence")
def test_the_other_layers_and_a_lone_frame():
    files = [mpeg(r, c, kb, "mp2") for r, c, kb in [(16000, 1, 32), (44100, 2, 192)]]
    files += [layer_1(), layer_1(mode=0x40)]
    assert_same(decode(files), list(map(read_with_ffmpeg, files)), 1e-4)
    file = mpeg(48000, 1, 64, **BARE)
    assert_same(decode([file[:192]]), [decode([file])[0][:1152]])


@pytest.mark.usefixtures("silence")
def test_mp3_in_a_wav_file():
    sound = mpeg(16000, **BARE)
    format = struct.pack("<4sIHHIIHH", b"fmt ", 16, 0x55, 1, 16000, 2000, 1, 0)
    file = b"RIFF\0\0\0\0WAVE" + format + b"data" + struct.pack("<I", len(sound)) + sound
    assert_same(decode([file]), decode([sound]))


PARTED = {
    "mp3": lambda: (mpeg(44100, 2, length=60_000), 44100),
    "bare mp3": lambda: (mpeg(16000, length=60_000, **BARE), 16000),
    "thin mp3": lambda: (mpeg(24000, 2, 8, length=60_000, **BARE), 24000),
    "mp2": lambda: (mpeg(32000, 1, 64, "mp2", 60_000), 32000),
    "layer 1": lambda: (layer_1(160), 32000),
    "flac": lambda: (ID3 + encode_audio(clip(60_000, 2), "FLAC", compression_level=0), 16000),
    "vorbis": lambda: (encode_audio(gusts(200_000, 1), "OGG"), 16000),
    "long vorbis": lambda: (
        encode_with_ffmpeg(gusts(400_000, 2), "ogg", "vorbis", 44100, {"strict": "-2"}),
        44100,
    ),
    "opus": lambda: (encode_audio(clip(60_000), "OGG", "OPUS"), 16000),
    "adpcm": lambda: (encode_audio(clip(60_000), "WAV", "IMA_ADPCM"), 16000),
    "gsm": lambda: (encode_audio(clip(60_000), "WAV", "GSM610"), 16000),
}


@pytest.mark.parametrize("kind", PARTED)
@pytest.mark.usefixtures("silence")
def test_a_part_is_that_of_the_whole(tmp_path, kind):
    file, rate = PARTED[kind]()
    rng, (whole,) = random.Random(0), decode([file])
    starts = [
        0,
        1,
        528,
        576,
        1152,
        4096,
        len(whole) - 1,
        len(whole) - 3000,
        *rng.sample(range(len(whole)), 40),
    ]
    spans = [(start, rng.choice([1, 700, 9000])) for start in starts]
    expected = [whole[start : start + size] for start, size in spans]
    # After a seek, Opus only comes close to the state that it would have had.
    assert_same(parts(tmp_path, file, rate, spans), expected, 1e-3 if kind == "opus" else 1e-6)


def cut_ogg(file, start, zero):
    """As `ffmpeg -c copy` does: the packets from `start` on, with `zero` as the time 0."""
    with av.open(io.BytesIO(file)) as old, av.open(cut := io.BytesIO(), "w", "ogg") as new:
        stream = new.add_stream_from_template(old.streams[0])
        for packet in old.demux():
            if packet.size and packet.pts >= start / packet.time_base:
                packet.stream = stream
                packet.pts = packet.dts = packet.pts - round(zero / packet.time_base)
                new.mux(packet)
    return cut.getvalue()


@pytest.mark.parametrize("codec", ["VORBIS", "OPUS"])
@pytest.mark.parametrize(("start", "zero"), [(1, 1.5), (0.1, 1.75), (1, 0.5)])
def test_an_ogg_file_that_was_cut_from_another(tmp_path, codec, start, zero):
    whole = read_audio(file := encode_audio(gusts(80_000, 2), "OGG", codec))
    (found,) = decode([cut := cut_ogg(file, start, zero)])
    if zero > start:
        assert len(found) == len(whole) - zero * 16000
    # A decoder takes a moment to settle.
    assert_same([found[8000:]], [whole[8000 - len(found) :]], 1e-3)
    spans = [(at, 700) for at in (0, 1, 9000, 30_000, len(found) - 500)]
    assert_same(parts(tmp_path, cut, 16000, spans), [found[a : a + n] for a, n in spans], 1e-3)


@pytest.mark.parametrize("format", ["mp3", "counted mp3", "aac"])
def test_a_damaged_end_passes_neither_as_tags_nor_as_stray_bytes(format):
    if format == "aac":
        file = encode_with_ffmpeg(gusts(20_000, 1), "adts", "aac", 16000)
    else:
        file = mpeg(16000, 1, 32, **({} if format == "counted mp3" else BARE))
    with av.open(io.BytesIO(file)) as container:
        last = [packet.pos for packet in container.demux() if packet.size][-1]
    files = [file[:end] + tag for end in (last + 1, last + 3, -9) for tag in (b"", ID3V1, APE)]
    files.append(file[: last + 1] + b"\0" + file[last + 2 :])
    if format != "aac":  # whose frames all differ in size
        files.append(file[:last] + bytes(4) + file[last + 4 :])
    assert [i for i, reason in enumerate(refusals(files)) if not reason] == []


def test_a_free_bit_rate_is_named():
    (reason,) = refusals([b"\xff\xfb\0\xc0".ljust(300, b"\0") * 9])
    assert "free bit rate, which is not supported" in reason


def test_a_sphere_file_that_was_written_to_a_pipe():
    header = SPHERE[:1024].replace(b"sample_count -i 30000\n", b"").ljust(1024, b"\0")
    assert_same(decode([header + SPHERE[1024:]]), decode([SPHERE]))


def test_a_caf_file_with_the_alac_of_ffmpeg():
    values = read_audio(WAV)
    file = encode_with_ffmpeg(values, "caf", "alac", 16000, format="s16p")
    assert_same(decode([file[:32] + bytes(4) + file[36:]]), [values])
    assert all(refusals([file[:-9], file[:9000]]))


def test_a_fork_while_a_thread_opens_a_file():
    python(
        "import os, signal, soundfile, threading\n"
        "from headrace._formats.audio import containers, libsndfile\n"
        "libsndfile.sound_file_class()\n"
        "getattr(soundfile.SoundFile, '_sf_error_lock', threading.Lock()).acquire()\n"
        "if not os.fork():\n"
        "    signal.alarm(60)\n"
        f"    file = containers.check(memoryview({encode_audio(clip(9), 'AU')}))\n"
        "    os._exit(libsndfile.read_header(file).length != 9)\n"
        "assert not os.wait()[1]"
    )


@pytest.mark.parametrize("format", FILES)
@pytest.mark.usefixtures("silence")
def test_tags_are_neither_sound_nor_damage(format):
    files = [FILES[format] + trailer for trailer in TRAILERS + STRAYS]
    assert_same(decode(files), decode([FILES[format]]) * len(files))


@pytest.mark.usefixtures("silence")
def test_chunks_after_the_sound_of_a_wav_file():
    odd = encode_audio(clip(301), "WAV", "PCM_U8")
    unstated = WAV[:40] + b"\xff" * 4 + WAV[44:]
    chunks = LIST, b"junk\1\0\0\0x\0" + LIST, b"id3 \x1e\0\0\0" + ID3 + ID3V1, LIST[:-3]
    chunks += b"bext\3\0\0\0abcX" + LIST, b"bext\3\0\0\0abc" + LIST, b"cue \x20\0\0\0ab", b"cue \4"
    files = [WAV + each for each in chunks] + [unstated + each for each in (LIST, ID3V1, APE)]
    assert_same(decode(files), decode([WAV]) * len(files))
    assert_same(decode([odd + LIST, odd[:-1] + LIST, odd[:-1]]), decode([odd]) * 3)
    assert decode([encode_audio(clip(0)) + LIST])[0].shape == (0, 1)


@pytest.mark.usefixtures("silence")
def test_an_rf64_file_that_was_written_to_a_pipe():
    assert_same(decode([RF64[:20] + bytes(24) + RF64[44:]]), decode([RF64]))


def flac_with_length(length):
    return FLAC[:21] + (0xF << 36 | length).to_bytes(5) + FLAC[26:]


def test_stray_bytes_after_a_file_that_states_no_length():
    for file in flac_with_length(0), mpeg(16000, **BARE):
        files = [file + each for each in TRAILERS + STRAYS[:-1]]
        assert_same(decode(files), decode([file]) * len(files))
        # So many may be frames that are damaged.
        assert all(refusals([file + NOISE, file + b"\xff\xf8"]))
    assert_same(decode([FLAC + NOISE, MP3 + NOISE, OGG + NOISE]), decode([FLAC, MP3, OGG]))


@pytest.mark.usefixtures("silence")
def test_a_wav_file_whose_sound_is_as_long_as_the_file():
    def sized(whole, sound):
        return WAV[:4] + struct.pack("<I", whole) + WAV[8:40] + struct.pack("<I", sound) + WAV[44:]

    size = len(WAV)
    files = [sized(size - 8, size), sized(size - 8, size - 8), sized(size, size)]
    files += [files[0] + ID3V1, sized(size - 44, size - 44) + ID3V1]
    assert_same(decode(files), decode([WAV]) * len(files))
    assert all(refusals([WAV[:-44], WAV[:-36], files[0][:-100], files[2][:-2]]))


def test_a_header_that_undercounts():
    xing = MP3.index(b"Xing") + 8
    files = [
        WAV[:4] + struct.pack("<I", 2036) + WAV[8:40] + struct.pack("<I", 2000) + WAV[44:],
        WAV[:40] + struct.pack("<I", 59_990) + WAV[44:] + LIST,
        RF64[:28] + struct.pack("<Q", 2000) + RF64[36:],
        SPHERE.replace(b"-i 30000", b"-i 10000"),
        MP3[:xing] + struct.pack(">I", 20) + MP3[xing + 4 :],
        *(tag + flac_with_length(length) for tag in (b"", ID3) for length in (4096, 5000)),
    ]
    assert all("header declares" in reason for reason in refusals(files))


SIZED = ["WAV", "RF64", "W64", "AIFF", "CAF", "AU", "NIST"]


def stale(values, hidden, format, subtype="PCM_16"):
    """The header is as it was before the last samples were written."""
    whole, earlier = (encode_audio(each, format, subtype) for each in (values, values[:-hidden]))
    start = len(encode_audio(values[:0], format, subtype))
    return earlier[:start] + whole[start:]


@pytest.mark.parametrize("format", SIZED)
def test_a_stale_header_that_hides_little(format):
    files = [
        stale(clip(2000, channels), hidden, format, subtype) + tag
        for subtype, channels in [("PCM_16", 1), ("PCM_24", 2), ("FLOAT", 2), ("ULAW", 1)]
        if soundfile.check_format(format, subtype)
        for hidden in (10, 100)
        for tag in (b"", ID3V1)
    ]
    files += [stale(clip(2000, 2), 1, format), stale(clip(2000, 2), 100, format)[:-1]]
    files.append(stale(np.concatenate([np.zeros(2000), clip(100)]), 100, format))
    assert [i for i, why in enumerate(refusals(files)) if "unfinished" not in (why or "")] == []


@pytest.mark.parametrize("format", SIZED)
def test_a_stale_header_that_hides_silence(format):
    files = [stale(np.pad(clip(2000), (0, n)), k, format) for n, k in [(9000, 9000), (300, 50)]]
    if soundfile.check_format(format, "ULAW"):
        files.append(stale(np.pad(clip(2000), (0, 300)), 50, format, "ULAW"))
    assert all("unfinished" in (why or "") for why in refusals(files))


@pytest.mark.parametrize(("format", "start"), [("WAV", 8), ("AIFF", 8), ("W64", 24)])
def test_zeros_that_the_size_of_the_file_counts_are_silence(format, start):
    values = np.pad(clip(2000), (0, 100))
    file = encode_audio(values, format)[:start] + stale(values, 100, format)[start:]
    assert "unfinished" in refusals([file])[0]


@pytest.mark.parametrize("format", SIZED)
def test_the_usual_tails_are_no_sound(format):
    subtype = "FLOAT" if soundfile.check_format(format, "FLOAT") else None
    for values, encoding in (clip(2001), None), (np.pad(clip(2000), (0, 301)), subtype):
        file = encode_audio(values, format, encoding)
        files = [file + bytes(-len(file) % block) for block in (4, 512, 4096, 65536)]
        files += [files[1] + ID3V1, file + b"\xff" * (-len(file) % 2048)]
        files += [file + each for each in (b"\0", b"\n", b"\r\n", ID3V1, NOISE[:3], NOISE[:300])]
        assert_same(decode(files), decode([file]) * len(files))


@pytest.mark.parametrize("subtype", ["PCM_24", "ULAW", "ALAC_16"])
def test_a_caf_file_may_have_notes_after_a_padded_sound(subtype):
    def with_title(values, title):
        file = io.BytesIO()
        with soundfile.SoundFile(file, "w", 16000, 1, subtype, format="CAF") as sound:
            sound.write(values)
            sound.title = title
        return file.getvalue()

    clips = [np.pad(clip(600), (0, silence)) for silence in range(400, 404)]
    expected = decode([encode_audio(values, "CAF", subtype) for values in clips])
    for title in "abc", "long" * 500:
        assert_same(decode([with_title(values, title) for values in clips]), expected)


def test_joined_files():
    files = [*FILES.values(), flac_with_length(0), WAV[:40] + bytes(4) + WAV[44:]]
    joined = [file + tags + file for file in files for tags in (b"", ID3V1, APE, ID3, bytes(99))]
    bare = mpeg(16000, **BARE)
    joined += [bare + APE + bare, bare + ID3V1 + bare]
    assert [i for i, reason in enumerate(refusals(joined)) if not reason] == []
    assert len(decode([bare + bare])[0]) == 2 * len(decode([bare])[0])


@pytest.mark.parametrize(
    "file",
    [flac_with_length(8192), FLAC + FLAC, FLAC[:-900] + bytes(9) + FLAC[-891:]],
    ids=["stale", "joined", "damaged"],
)
def test_a_part_of_a_bad_flac_file(tmp_path, file):
    found = parts(tmp_path, file, 16000, [(0, 100), (5000, 10**5)])
    assert_same(found, [read_audio(FLAC)[:100]])


def test_a_format_that_changes_midway():
    first = mpeg(16000, **BARE)
    others = mpeg(22050, **BARE), mpeg(16000, 2, **BARE), mpeg(16000, 1, 32, "mp2")
    assert all("change at byte" in reason for reason in refusals([first + o for o in others]))
    # Each file's first frame ends at the second's mark.
    kinds = [(1, "PCM_16", 16000), (2, "PCM_16", 16000), (1, "PCM_16", 8000)]
    head, *tails = (encode_audio(np.zeros((8192, c)), "FLAC", s, r) for c, s, r in kinds)
    files = [head[: head.rindex(b"\xff\xf8")] + each[each.rindex(b"\xff\xf8") :] for each in tails]
    assert all("change after 4096 samples" in reason for reason in refusals(files))


def crc16(data, bits):
    crc, number = 0xFFFF, int.from_bytes(data) >> 8 * len(data) - bits
    for place in reversed(range(bits)):
        crc = crc << 1 & 0xFFFF ^ 0x8005 * (crc >> 15 != number >> place & 1)
    return crc.to_bytes(2)


def with_checksums(file, format):
    """FFmpeg's decoder tells how many bits each must cover. A frame's last two bytes make room."""
    with av.open(io.BytesIO(file), format="mp3") as container:
        frames = [bytes(packet) for packet in container.demux() if packet.size]
    decoder = av.CodecContext.create(format, "r")
    decoder.options = {"err_detect": "crccheck+explode"}

    def protected(frame):
        header = bytes([0xFF, frame[1] & 0xFE]) + frame[2:4]
        for bits in range(16, 340, 1):
            candidate = header + crc16(header[2:] + frame[4:48], bits) + frame[4:-2]
            try:
                decoder.decode(av.Packet(candidate))
            except av.FFmpegError:
                continue
            return candidate
        raise AssertionError("FFmpeg takes no checksum")

    return list(map(protected, frames[:4]))


def unborrowing(rate, channels, kilobits):
    options = {"b": f"{kilobits}k", "reservoir": "0"}
    return encode_with_ffmpeg(clip(5000, channels) * 0, "mp3", "libmp3lame", rate, options, **BARE)


@pytest.mark.parametrize(
    ("format", "make"),
    [
        ("mp1", layer_1),
        *(
            ("mp2", lambda kind=kind: mpeg(*kind, "mp2", 5000))
            for kind in [(48000, 2, 256), (44100, 1, 64), (44100, 1, 96), (44100, 2, 96),
                         (32000, 1, 48), (24000, 2, 64)]
        ),
        *(
            ("mp3", lambda kind=kind: unborrowing(*kind))
            for kind in [(44100, 1, 64), (44100, 2, 128), (16000, 1, 32), (8000, 2, 32)]
        ),
    ],
)  # fmt: skip
def test_the_checksums_of_mpeg_frames(format, make):
    frames = with_checksums(make(), format)
    file, third = b"".join(frames), len(frames[0] + frames[1])
    damaged = [file[:at] + bytes([file[at] ^ 16]) + file[at + 1 :] for at in (third + 5, third + 8)]
    all_wrong = b"".join(f[:4] + bytes([f[4] ^ 1]) + f[5:] for f in frames)
    reason = f"its frame at byte {third:,} fails its checksum"
    assert refusals([file, *damaged, all_wrong]) == [None, reason, reason, None]


def test_mutated_mpeg_frames_and_tags():
    rng = random.Random(0)
    seeds = [mpeg(8000, length=2000) + APE + ID3V1, layer_1(3), mpeg(24000, 2, 32, "mp2", 2000)]
    seeds += [b"".join(with_checksums(unborrowing(8000, 2, 32), "mp3")), WAV[:2044] + LIST + ID3]
    mutants = (mutate_somewhere(seeds[i % len(seeds)], rng) for i in range(MUTANTS // 2))
    for mutant, (found,) in survivors(mutants, lambda file: decode([file])):
        assert len(found), mutant


@pytest.mark.parametrize("codec", ["VORBIS", "OPUS"])
def test_mutated_ogg_pages_with_new_checksums(codec):
    rng, seed = random.Random(0), cut_ogg(encode_audio(clip(40_000), "OGG", codec), 0.5, 1)
    pages = [b"OggS" + page for page in seed.split(b"OggS")[1:]]

    def mutants():
        for i in range(MUTANTS // 10):
            page = bytearray(mutate_fields(pages[i % len(pages)], rng, keep_size=True))
            page[22:26] = bytes(4)
            page[22:26] = ogg.checksum(page).to_bytes(4, "little")
            yield seed.replace(pages[i % len(pages)], page)

    for mutant, (found,) in survivors(mutants(), lambda file: decode([file], max_values=10**6)):
        assert found.ndim == 2, mutant


def test_a_part_of_a_mutated_flac_file_is_right_or_bad(tmp_path):
    rng, whole = random.Random(0), read_audio(FLAC)
    spans = [(start, 3000) for start in range(0, 30_000, 3000)]
    right = {whole[start : start + size].tobytes() for start, size in spans}
    for i in range(MUTANTS // 30):
        seed = flac_with_length(0) if i % 2 else FLAC
        mutant = seed[:42] + mutate_somewhere(seed[42:], rng)
        with contextlib.suppress(Error):  # all are bad
            assert {part.tobytes() for part in parts(tmp_path, mutant, 16000, spans)} <= right


def test_flac_of_32_bits():
    values = clip(9000, 2)
    options = {"strict": "experimental", "bits_per_raw_sample": "32"}
    file = encode_with_ffmpeg(values, "flac", "flac", 48000, options, "s32")
    assert int.from_bytes(file[20:22]) >> 4 & 31 == 31
    assert_same(decode([file], dtype=types.INT32), [(values * 2.0**31).round().astype(np.int32)])


def wav_of(cells, bits, valid=None, mask=0):
    """Of the extensible kind, if it states its valid bits."""
    _, channels, size = cells.shape
    block = channels * size
    format = struct.pack(
        "<HHIIHH", 0xFFFE if valid else 1, channels, 8000, 8000 * block, block, bits
    )
    if valid:
        format += struct.pack("<HHI", 22, valid, mask)
        format += bytes.fromhex("0100000000001000800000aa00389b71")
    chunks = b"WAVEfmt " + struct.pack("<I", len(format)) + format
    chunks += b"data" + struct.pack("<I", cells.size) + cells.tobytes()
    return b"RIFF" + struct.pack("<I", len(chunks)) + chunks


@pytest.mark.usefixtures("silence")
def test_unusual_depths_and_channel_masks():
    def cells(size, bits):
        numbers = (clip(500, 4).astype(float) * 2 ** (bits - 1)).astype("<i4") << 32 - bits
        return numbers[..., None].view(np.uint8)[..., 4 - size :], numbers

    kinds = [
        (2, 12, 12, None),
        (3, 20, 20, None),
        (2, 12, 16, 12),
        (3, 20, 24, 20),
        (4, 24, 32, 24),
    ]
    for size, bits, stated, valid in kinds:
        stored, numbers = cells(size, bits)
        files = [wav_of(stored, stated, valid, mask) for mask in (0, 0x33, 0x60F, 2**31)]
        assert_same(decode(files, dtype=types.INT32), [numbers] * 4)
    assert "where its 24 bits lie" in refusals([wav_of(cells(4, 24)[0], 24)])[0]


def test_floats_beyond_full_scale():
    peaks = np.float32([0.5, 1.25, -1.25])
    files = [encode_audio(each, "WAV", "FLOAT") for each in (peaks, peaks * 20_000, peaks * np.nan)]
    assert_same(decode(files[:2]), [peaks[:, None], peaks[:, None] * 20_000])
    assert decode(files[:1], dtype=types.INT16)[0].ravel().tolist() == [16384, 32767, -32768]
    assert refusals(files, dtype=types.INT16) == [
        None,
        *(f"its values reach {peak}, but integers end at 1" for peak in (25000, "nan")),
    ]


def test_a_lack_of_memory_is_no_bad_sample(monkeypatch):
    library = soundfile._snd
    texts = (soundfile._ffi.string(library.sf_error_number(code)) for code in range(40))
    code = next(code for code, text in enumerate(texts) if b"malloc" in text)

    def fail(*_):
        raise soundfile.LibsndfileError(code)

    monkeypatch.setattr(soundfile.SoundFile, "_open", fail)
    with pytest.raises(DeviceError, match="memory"):
        decode([OGG])
