"""The extension's own calls of FFmpeg, against those through PyAV."""

import io
import logging
import os
import random
import sys
import threading
import time

import av
import numpy as np
import pytest
from helpers import apart, assert_same, samples
from mutations import MUTANTS
from video_files import decoded, encode_video, video, write, x264

from headrace import Pipeline, _native, fn
from headrace._formats.video import direct, idle_decoders, software
from headrace._primitives import decode_video, video_files
from headrace.errors import SampleError

pytestmark = pytest.mark.skipif(
    av.library_versions["libavcodec"][0] not in (62, 63), reason="it needs FFmpeg 8 or 9"
)

_USUAL = ["b_frames", "open_gop", "variable_rate", "edit_list", "fragmented", "cropped"]
_USUAL += ["hevc", "hevc_10_bits", "vp8", "vp9", "av1", "odd_size"]


def frame_reader():
    pipe = Pipeline(1, 1, prefetch_queue_depth=1)
    path, times = fn.external_source(name="path"), fn.external_source(name="times")
    pipe.set_outputs(fn.decoders.video_frames(path, timestamps=times, tolerance=10))

    def read(path, times):
        text = np.frombuffer(os.fsencode(path), np.uint8)
        return samples(pipe.run(path=[text], times=[np.float64(times)])[0])[0]

    return read


def only_pyav(patch):
    patch.setattr(direct, "setup_for", lambda *_: None)


def no_pyav(patch):
    patch.setattr(software, "decode", lambda *_: pytest.fail("PyAV was asked to decode"))


@pytest.mark.parametrize("kind", _USUAL)
def test_usual_videos_need_no_python_for_their_packets(tmp_path, monkeypatch, kind):
    path, times = write(tmp_path, video(kind)), [0.9, 0.04, 0.5, 0.04, 0.28]
    results = []
    for choose in (only_pyav, no_pyav):
        with monkeypatch.context() as patch:
            choose(patch)
            results.append([frame_reader()(path, times), *decoded([video(kind)])[0]])
    assert_same(*results)


@pytest.mark.parametrize("kind", ["b_frames", "hevc", "vp9", "av1"])
def test_damaged_packets_get_the_same_frames_or_verdicts(tmp_path, monkeypatch, kind):
    rng, read, data = random.Random(kind), frame_reader(), video(kind)
    packets = [bytes(each) for each in av.open(io.BytesIO(data)).demux() if each.size]

    def outcome(path, times):
        try:
            return read(path, times).tobytes()
        except SampleError as error:
            return error.reason

    outcomes = set()
    for number in range(MUTANTS // 15):
        mutant, packet = bytearray(data), rng.choice(packets)
        mutant[data.index(packet) + rng.randrange(len(packet))] ^= 1 << rng.randrange(8)
        path, times = write(tmp_path, mutant, str(number)), np.arange(rng.randrange(4), 26, 4) / 25
        with monkeypatch.context() as patch:
            only_pyav(patch)
            expected = outcome(path, times)
        assert outcome(path, times) == expected
        outcomes.add(expected)
    assert len(outcomes) > 1


def test_a_known_file_is_opened_again_only_when_it_changes(tmp_path, monkeypatch):
    def mark(_, __, text, ___, ____, marks):  # the real one gives none to so new a file
        marks[:] = os.stat(bytes(text)).st_ino

    opened, open_each = [], video_files.open_each
    monkeypatch.setattr(_native, "stamp_files", mark)
    monkeypatch.setattr(video_files, "open_each", lambda *a: opened.append(1) or open_each(*a))
    other = encode_video(options=x264(), seed=5)
    path, read = write(tmp_path, video("b_frames"), "a.mp4"), frame_reader()
    assert_same([read(path, [0])], [read(path, [0])])
    assert len(opened) == 1
    os.replace(write(tmp_path, other), path)
    expected = decoded([other])[0][0][:1]
    assert_same([read(path, [0])], [expected])
    no_pyav(monkeypatch)
    assert_same([read(path, [0])], [expected])
    assert len(opened) == 2


def exit_while_ffmpeg_logs(path):
    class Slow:
        def __del__(self, sleep=time.sleep):
            sleep(0.05)

    def stay(_):
        while isinstance(threading.current_thread(), threading._DummyThread):  # a native one
            is_logging.set()
            time.sleep(0.001)

    is_logging, sys.slow_to_end = threading.Event(), Slow()
    logging.getLogger("libav.h264").addFilter(stay)
    logging.getLogger("libav").setLevel(1)
    av.logging.set_level(av.logging.DEBUG)
    pipe = Pipeline(1, 1)
    pipe.set_outputs(fn.readers.video(device="cpu", filenames=path, sequence_length=2))
    pipe.schedule_run()
    is_logging.wait()
    sys.last_value = KeyboardInterrupt()  # after which the exit waits only briefly for threads


def test_an_exit_while_ffmpeg_logs_is_no_crash(tmp_path):
    apart(exit_while_ffmpeg_logs, str(write(tmp_path, video("b_frames"), "a.mp4")))


def test_idle_decoders_are_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(idle_decoders, "_MOST_PIXELS", 2 * 48 * 64)
    decoders = idle_decoders.native_decoders()
    monkeypatch.setattr(decode_video, "native_decoders", lambda: decoders)
    read = frame_reader()
    for kind in ["b_frames", "open_gop", "variable_rate", "intra_refresh"]:
        read(write(tmp_path, video(kind), kind), [0])
    assert decoders.idle_count == 2
