import functools
import http.server
import io
import json
import os
import pty
import random
import subprocess
import sys
import tarfile
import threading

import numpy as np
import pytest
from archives import write_recordio, write_tar, write_tfrecord
from audio_files import clip, encode_audio
from click.testing import CliRunner
from helpers import encode, picture, put
from mutated_images import JPEGS, OTHERS, outcomes
from mutations import mutate
from servers import RCLONE, Rclone, use
from video_files import encode_video

from headrace._cli import main
from headrace._cli.check.findings import Findings
from headrace._primitives.decode import EncodedImages

GOOD = encode(picture(40, 60))
CUT = GOOD[:-300]
PNG = encode(picture(20, 30), "PNG")


def invoke(*words, status):
    result = CliRunner().invoke(main, ["check", *map(str, words)], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def check(*words, status=1):
    report = json.loads(invoke("--json", "--device=cpu", *words, status=status).stdout)
    report["bad"] = {os.path.basename(bad["source"]): bad["reason"] for bad in report["bad"]}
    return report


def test_a_sound_folder_is_summed_up(photos, device):
    report = check(photos, "--device", device, status=0)
    assert report["images"] == {
        "count": 10,
        "formats": {"JPEG": 10},
        "channels": {"3": 10},
        "width": {"min": 55, "median": 75, "max": 100},
        "height": {"min": 40, "median": 68, "max": 103},
    }
    assert report["classes"] == {"a": 4, "b": 3, "c": 3}
    assert report["bytes"] == sum(path.stat().st_size for path in photos.glob("*/*"))
    assert (report["samples"], report["device"], report["off_fast_path"]) == (10, device, {})
    assert report["notes"] == []


@pytest.mark.libjpeg
def test_it_refuses_just_what_a_pipeline_does_and_decodes_each_file_once(
    tmp_path, device, monkeypatch
):
    rng, seeds = random.Random(5), JPEGS + OTHERS
    files = [mutate(seeds[i % len(seeds)], rng) for i in range(200)]
    results = enumerate(outcomes(files, "cpu", cropped=False))
    expected = {f"{i}.jpg": result for i, result in results if isinstance(result, str)}
    decoded, decode = [], EncodedImages.decode

    def counting(self, *arguments):
        decoded.extend(map(self.origins.describe, range(len(self.shapes))))
        return decode(self, *arguments)

    monkeypatch.setattr(EncodedImages, "decode", counting)
    put(tmp_path, {f"{i}.jpg": file for i, file in enumerate(files)})
    report = check(tmp_path, "--max-image-pixels=300000", "--device", device)
    assert report["bad"] == expected
    assert 50 < report["images"]["count"] == 200 - len(expected)
    assert len(decoded) == len(set(decoded))


def test_a_folder_with_all_sorts(tmp_path):
    files = {
        "a/good.jpg": GOOD,
        "a/slow.jpg": encode(picture(9, 9), progressive=True),
        "a/really.jpg": PNG,
        "a/deeper/moving.gif": encode(picture(9, 9), "GIF"),
        "a/notes.txt": b"",
        "a/\x1b[2J\n\udcff.jpg": b"<html>",
        "b/empty.png": b"",
        "nothing/notes.txt": b"",
    }
    put(tmp_path, files)
    (tmp_path / "b/gone.jpg").symlink_to("nowhere")
    (tmp_path / "b/round").symlink_to(tmp_path)
    report = check(tmp_path)
    assert report["bad"].keys() == {"\x1b[2J\n\udcff.jpg", "empty.png", "gone.jpg"}
    assert report["images"]["formats"] == {"JPEG": 2, "GIF": 1, "PNG": 1}
    assert report["off_fast_path"].keys() == {"GIF", "progressive JPEG"}
    assert report["off_fast_path"]["GIF"] == {
        "count": 1,
        "example": f"{tmp_path}/a/deeper/moving.gif",
    }
    text = invoke(tmp_path, "--device=cpu", status=1).stdout
    assert f"{tmp_path}/a/\\x1b[2J\\n\\udcff.jpg: the file is an HTML page" in text
    for words in (".txt (2)", "such as nothing"):
        assert words in text
    assert "7 samples, 3 bad." in text


def test_lists_with_and_without_labels(tmp_path):
    put(tmp_path, {"data/0": GOOD, "data/1.jpg": CUT, "data/2.jpg": GOOD})
    (tmp_path / "labels.csv").write_text("0,7\n1.jpg,7\n2.jpg,8\n3.jpg,9\n")
    (tmp_path / "data/names.txt").write_text("0\n1.jpg\n2.jpg\n3.jpg\n")
    report = check(tmp_path / "labels.csv", "--file-root", tmp_path / "data")
    assert report["classes"] == {"7": 2, "8": 1}
    assert report["bad"]["3.jpg"] == "the file does not exist"
    assert report["bad"].keys() == {"1.jpg", "3.jpg"}
    assert check(tmp_path / "data/names.txt")["bad"] == report["bad"]


@pytest.mark.parametrize("name", ["1.jpg", "missing.jpg"])
def test_a_bad_line_in_a_list_is_named(tmp_path, name):
    put(tmp_path, {"1.jpg": GOOD, "list.txt": f"{name} 1\n1.jpg one\n".encode()})
    assert "Line 2 of" in invoke(tmp_path / "list.txt", status=2).stderr


def test_tar_archives(tmp_path):
    members = [(f"{i}.jpg", CUT if i == 1 else GOOD) for i in range(4)]
    members += [(f"{i}.cls", b"%d\n" % (i % 2)) for i in (0, 1, 2, 4)]
    members += [("0.meta.json", b"{"), ("5.jpg", tarfile.SYMTYPE, "nowhere")]
    whole = write_tar(tmp_path / "0.tar", members).read_bytes()
    put(tmp_path, {"1.tar": whole[:1000], "2.tar": b"\x1f\x8b\x08" + bytes(99), "3.tar": b""})
    report = check(tmp_path / "{0..4}.tar")
    expected = {
        "0.tar (1.jpg)": "cut off",
        "0.tar (0.meta.json)": "not valid JSON",
        "0.tar (5.jpg)": "it is a link",
        "0.tar (the sample 4)": "it has no image",
        "1.tar": "cut off inside 0.jpg",
        "3.tar": "empty",
        "4.tar": "No such file",
    }
    assert report["bad"].keys() == expected.keys()
    assert all(words in report["bad"][name] for name, words in expected.items()), report["bad"]
    assert (report["samples"], report["classes"]) == (6, {"0": 3, "1": 1})
    unchecked, missing = report["notes"]
    assert unchecked.startswith(f"Not checked: {tmp_path}/2.tar is compressed with gzip")
    assert missing == f"{tmp_path}/0.tar has no 'cls' for 2 samples, such as 3."


def test_records(tmp_path):
    files = [GOOD, CUT, PNG, b"text", GOOD]
    examples = [{"pixels": f, "name": b"x", "class/label": [i % 2]} for i, f in enumerate(files)]
    path = write_tfrecord(tmp_path / "train-0-of-2", [*examples, {"name": b"y"}])
    data = bytearray(path.read_bytes())
    data[100] ^= 1
    path.write_bytes(data)
    write_tfrecord(tmp_path / "train-1-of-2", [{"pixels": b"all are bad"}])
    report = check(tmp_path / "train-*")
    reasons = " ".join(report["bad"].values())
    assert (report["samples"], len(report["bad"]), report["images"]["count"]) == (7, 5, 2)
    assert all(words in reasons for words in ("checksum", "cut off", "'pixels'", "all are bad"))
    assert report["classes"] == {"0": 2, "1": 2}
    assert "Did you mean `pixels`?" in invoke(path, "--feature=pixel", status=2).stderr
    assert len(check(path, "--feature=name")["bad"]) == 6

    report = check(write_recordio(tmp_path / "a.rec", [(f, i % 2) for i, f in enumerate(files)]))
    assert (len(report["bad"]), report["classes"]) == (2, {"0": 3, "1": 2})


def test_records_without_files_are_held_to_their_checksums(tmp_path):
    path = write_tfrecord(tmp_path / "a.tfrecord", [{"tokens": [1, 2, 3], "id": b"ID3041"}] * 2)
    assert "only the records" in check(path, status=0)["notes"][0]
    path.write_bytes(path.read_bytes().replace(b"\1\2\3", b"\1\2\4", 1))
    assert check(path)["bad"].keys() == {"a.tfrecord (the record at byte 0)"}


def test_audio_in_a_folder_and_in_a_manifest(tmp_path):
    flac, wav = encode_audio(clip(8000, 2), "FLAC"), encode_audio(clip(16000), rate=8000)
    ogg = encode_audio(clip(1600), "OGG")
    files = {"a.flac": flac, "b.flac": flac[:-99], "c.wav": wav, "d.wav": wav[:-2], "e.ogg": ogg}
    put(tmp_path, files | {"f.wav": GOOD})
    lines = (json.dumps({"audio_filepath": name}) for name in (*files, "f.wav"))
    (tmp_path / "manifest.json").write_text("\n".join(lines))
    for report in (check(tmp_path), check(tmp_path / "manifest.json")):
        assert report["bad"].keys() == {"b.flac", "d.wav", "f.wav"}
        assert report["audio"] == {
            "count": 3,
            "formats": {"FLAC": 1, "Ogg": 1, "WAV": 1},
            "channels": {"1": 2, "2": 1},
            "rates": {"16000": 2, "8000": 1},
            "seconds": {"min": 0.1, "median": 0.5, "max": 2.0},
            "total_seconds": 2.6,
        }


def test_videos_and_arrays_as_files_and_as_members(tmp_path):
    video, old = encode_video(frames=10), encode_video("avi", "mpeg4", frames=4)
    np.save(array := io.BytesIO(), np.zeros((2, 3), np.float32))
    files = {"a.mp4": video, "b.mp4": video[:-200], "c.avi": old}
    files |= {"d.npy": array.getvalue(), "e.npy": array.getvalue()[:-1]}
    for path in (put(tmp_path / "files", files), write_tar(tmp_path / "a.tar", files.items())):
        report = check(path)
        assert [name.strip(")")[-5:] for name in report["bad"]] == ["b.mp4", "e.npy"]
        assert report["videos"]["codecs"] == {"h264": 1, "mpeg4": 1}
        assert report["videos"]["frames"] == {"min": 4, "median": 4, "max": 10}
        assert report["arrays"]["types"] == {"2-D float32": 1}
        assert list(report["off_fast_path"]) == ["mpeg4 video, yuv420p"]


def test_files_on_a_web_server(tmp_path, monkeypatch):
    put(tmp_path, {"0.jpg": GOOD, "1.jpg": CUT, "list.txt": b"0.jpg 1\n1.jpg 1\n2.jpg 1\n"})
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        use(monkeypatch, url)
        for name in ("list.txt", "{0..2}.jpg"):
            assert check(f"{url}/{name}")["bad"].keys() == {"1.jpg", "2.jpg"}
        server.shutdown()
    monkeypatch.setenv("HEADRACE_REMOTE_TIMEOUT", "0.05")
    assert "gave no answer" in invoke(f"{url}/0.jpg", status=2).stderr


@pytest.mark.skipif(not RCLONE, reason="needs rclone")
def test_a_bucket(tmp_path, monkeypatch):
    folder = put(tmp_path / "data", {"set/a/0.jpg": GOOD, "set/b/1.jpg": CUT})
    write_tar(folder / "set/0.tar", [("2.jpg", GOOD), ("3.jpg", CUT)])
    write_recordio(folder / "set/1.rec", [(GOOD, 0)])
    server = Rclone(tmp_path).start()
    try:
        use(monkeypatch, server.url)
        report = check("s3://data/set/")
        assert (report["samples"], report["bad"].keys()) == (5, {"1.jpg", "0.tar (3.jpg)"})
        assert check("s3://data/set/*.tar")["bad"].keys() == {"0.tar (3.jpg)"}
        assert "No such object" in invoke("s3://data/other", status=2).stderr
    finally:
        server.kill()


@pytest.mark.parametrize(
    ("name", "complaint"),
    [("missing", "No such file"), ("*.tar", "No file matches"), ("", "No samples were found")],
)
def test_finding_nothing_is_no_success(tmp_path, name, complaint):
    assert complaint in invoke(tmp_path / name, status=2).stderr


def test_a_terminal_gets_a_bar_and_the_report_stays_clean(photos):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "headrace", "check", "--json", "--device=cpu", photos]
    output = subprocess.run(command, stdout=subprocess.PIPE, stderr=theirs, check=True).stdout
    assert json.loads(output)["samples"] == 10
    assert b"10/10" in os.read(ours, 1 << 16)
    os.close(ours), os.close(theirs)


def test_an_interrupted_check_is_neither_sound_nor_bad(photos, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Findings, "absorb", interrupt)
    assert invoke(photos, "--device=cpu", status=130).stdout == ""


def test_an_image_with_tar_in_its_name_is_no_archive(tmp_path):
    (tmp_path / "road.tar.jpg").write_bytes(encode(picture(8, 8)))
    assert check(tmp_path, status=0)["images"]["count"] == 1


def test_an_option_without_effect_gets_a_note(photos):
    notes = check(photos, "--feature=x", "--file-root=y", status=0)["notes"]
    assert [note.split()[0] for note in notes] == ["--feature", "--file-root"]


def test_a_fault_of_the_check_is_not_a_bad_sample(photos, monkeypatch):
    monkeypatch.setattr(EncodedImages, "limit_pixels", lambda *_: 1 / 0)
    assert "ZeroDivisionError" in invoke(photos, "--device=cpu", status=2).stderr


def test_a_label_with_a_byte_order_mark_is_the_same_class(tmp_path):
    members = [("a.jpg", GOOD), ("a.cls", b"3"), ("b.jpg", GOOD), ("b.cls", b"\xef\xbb\xbf3\r\n")]
    assert check(write_tar(tmp_path / "a.tar", members), status=0)["classes"] == {"3": 2}
