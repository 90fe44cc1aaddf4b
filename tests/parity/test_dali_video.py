"""DALI decodes only VP8, VP9 and MJPEG on the CPU."""

import pytest
from helpers import assert_same, encode, picture, run
from video_files import encode_video, epoch, reader_pipeline, video, write

import headrace

pytestmark = pytest.mark.parity


@pytest.fixture(scope="module")
def small():
    return encode_video("webm", "libvpx-vp9", frames=23)


def compare_decoders(dali, data, **arguments):
    ours, theirs = (
        run(lambda x, fn=library.fn: fn.decoders.video(x, **arguments), [data], library=library)
        for library in (headrace, dali)
    )
    assert_same(ours, theirs, 1)


def compare_readers(dali, reader, **arguments):
    ours, theirs = (
        epoch(reader_pipeline(reader(library.fn), 2, library, **arguments))
        for library in (headrace, dali)
    )
    assert_same(ours[0], theirs[0], 1)
    for mine, other in zip(ours[1:], theirs[1:], strict=True):
        assert_same(mine, other, 1e-9)


@pytest.mark.parametrize("kind", ["vp8", "vp9", "mjpeg"])
def test_pixels(dali, kind):
    compare_decoders(dali, video(kind), stride=6)


@pytest.mark.parametrize("pad_mode", ["none", "constant", "repeat", "reflect_101", "reflect_1001"])
def test_the_decoders_choice_of_frames(dali, small, pad_mode):
    padding = {"pad_mode": pad_mode, "fill_value": [9, 8, 7]}
    compare_decoders(dali, small, start_frame=15, sequence_length=6, stride=3, **padding)
    compare_decoders(dali, small, start_frame=18, end_frame=27, stride=2, **padding)
    compare_decoders(dali, small, frames=[9, 1, 22 if pad_mode == "none" else 50], **padding)


@pytest.mark.parametrize(
    "arguments",
    [
        {"stride": 2},
        {"stride": 3, "step": 5, "pad_mode": "edge"},
        {"stride": 5, "pad_mode": "constant", "fill_value": 77},
        {"stride": 5, "pad_mode": "symmetric", "enable_frame_num": "scalar"},
        {"uniform_sample": True},
        {"num_shards": 3, "shard_id": 1, "pad_last_batch": True},
    ],
)
def test_the_reader(dali, small, tmp_path, arguments):
    write(tmp_path, small, "b/1.webm")
    write(tmp_path, encode_video("webm", "libvpx-vp9", times=range(9, 35)), "a/2.webm")
    arguments = {"enable_frame_num": "sequence", "enable_timestamps": True, **arguments}
    compare_readers(
        dali,
        lambda fn: fn.experimental.readers.video,
        file_root=str(tmp_path),
        sequence_length=4,
        **arguments,
    )


@pytest.mark.parametrize(
    "rounding", ["start_down_end_up", "start_up_end_down", "all_up", "all_down"]
)
@pytest.mark.parametrize(
    ("unit", "spans"), [("frames", ["2 9", "-6 -2", "1.5 6.5"]), ("timestamps", ["0.1 0.3"])]
)
def test_ranges(dali, small, tmp_path, unit, spans, rounding):
    path = write(tmp_path, small, "v.webm")
    lines = "".join(f"{path} {label} {span}\n" for label, span in enumerate(spans))
    compare_readers(
        dali,
        lambda fn: fn.experimental.readers.video,
        file_list=write(tmp_path, lines.encode(), "list.txt"),
        file_list_format=unit,
        file_list_rounding=rounding,
        sequence_length=3,
        pad_mode="edge",
        enable_frame_num="sequence",
    )


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_sequences_of_images(dali, tmp_path):
    for i in range(13):
        write(tmp_path, encode(picture(8, 9, seed=i), "PNG"), f"{i // 8}/{i:02}.png")
    arguments = {"file_root": str(tmp_path), "sequence_length": 3, "stride": 2, "step": 3}
    compare_readers(dali, lambda fn: fn.readers.sequence, **arguments)
