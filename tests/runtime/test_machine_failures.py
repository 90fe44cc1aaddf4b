"""A failure of the machine costs no sample and marks none as bad. A file's own fault still does."""

import contextlib
import errno
import faulthandler
import os
import shutil

import numpy as np
import pytest
from archives import reading, write_recordio, write_tar
from helpers import npy, python, samples, shell
from video_files import encode_video

from headrace import Pipeline, fn
from headrace.errors import SampleError, StorageError

COUNT = 4

# While FAIL has an errno, reading below DATA fails. As on NFS, that descriptor never recovers.
# While SLOW is set, reading and closing sleep.
SHIM = """
#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
static int failed[4096];
extern "C" int close(int file) {
  if (file >= 0 && file < 4096) failed[file] = 0;
  if (getenv("SLOW")) usleep(1000);
  return ((int (*)(int))dlsym(RTLD_NEXT, "close"))(file);
}
extern "C" ssize_t pread(int file, void* to, size_t size, off_t at) {
  if (getenv("SLOW")) usleep(1000);
  char link[64], path[4096] = "";
  snprintf(link, sizeof link, "/proc/self/fd/%d", file);
  if (getenv("FAIL") && readlink(link, path, 4095) > 0 && strstr(path, getenv("DATA")))
    failed[file] = atoi(getenv("FAIL"));
  if (failed[file]) return errno = failed[file], -1;
  return ((ssize_t (*)(int, void*, size_t, off_t))dlsym(RTLD_NEXT, "pread"))(file, to, size, at);
}
extern "C" ssize_t pread64(int file, void* to, size_t size, off_t at) {
  return pread(file, to, size, at);
}
"""


def write_data(root):
    (root / "class").mkdir(parents=True)
    video = encode_video()
    for n in range(COUNT):
        (root / f"class/{n}.jpg").write_bytes(b"%d" % n)
        (root / f"class/{n}.npy").write_bytes(npy(np.full(2, n)))
        (root / f"class/{n}.mp4").write_bytes(video)
        write_tar(root / f"class/{n}.tar", [(f"sub/{n}.bin", b"%d" % n)])
        write_recordio(root / f"class/{n}.rec", [(b"%d" % n, n)])
    return root


def named(root, extension):
    return [f"{root}/class/{n}.{extension}" for n in range(COUNT)]


def read_paths(root):
    paths = [np.frombuffer(path.encode(), np.uint8) for path in named(root, "jpg")]
    return fn.io.file.read(
        fn.external_source(lambda info: paths[info.idx_in_epoch % COUNT], batch=False)
    )


READERS = {
    "folder": lambda root: fn.readers.file(file_root=root, file_filters="*.jpg")[0],
    "files": lambda root: fn.readers.file(files=named(root, "jpg"))[0],
    "numpy": lambda root: fn.readers.numpy(files=named(root, "npy")),
    "tar": lambda root: fn.readers.webdataset(paths=named(root, "tar"), ext="bin"),
    "recordio": lambda root: fn.readers.mxnet(path=named(root, "rec"))[0],
    "video": lambda root: fn.readers.video(
        filenames=named(root, "mp4"), sequence_length=1, step=1000, device="cpu"
    ),
    "io.file.read": read_paths,
}


def pipeline(reader, root):
    with Pipeline(1, 1, None, on_error="skip") as pipe:
        pipe.set_outputs(READERS[reader](root))
    pipe.build()
    return pipe


def next_of(pipe):
    (batch,) = pipe.run()
    return batch[0].source_info(), samples(batch)[0].tobytes()


def assert_nothing_is_lost(reader, root, begin, end, message):
    if reader == "io.file.read":  # it learns of a folder only by reading
        with contextlib.closing(pipeline(reader, root)) as earlier:
            earlier.run(), earlier.run()
    pipe = pipeline(reader, root)
    begin()
    for _ in range(2):
        with pytest.raises(StorageError, match=message):
            pipe.run()
    end()
    plain = pipeline(reader, root)
    assert [next_of(pipe) for _ in range(COUNT)] == [next_of(plain) for _ in range(COUNT)]
    assert pipe.bad_samples == []
    pipe.close(), plain.close()


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("away", ["", "class"])
@pytest.mark.parametrize("leaves_mount_point", [False, True])
def test_a_folder_that_is_away_is_an_outage(reader, away, leaves_mount_point, tmp_path):
    root = write_data(tmp_path / "data (1)")

    def begin():
        (root / away).rename(tmp_path / "elsewhere")
        if leaves_mount_point:
            (root / away).mkdir()

    def end():
        (tmp_path / "elsewhere").rename(root / away)

    assert_nothing_is_lost(reader, root, begin, end, "had files, and now is missing or empty")


def test_so_is_the_folder_that_links_lead_to(tmp_path):
    real, gone = write_data(tmp_path / "real"), tmp_path / "gone"
    shutil.copytree(real, tmp_path / "links", copy_function=os.symlink)
    moves = lambda: real.rename(gone), lambda: gone.rename(real)
    assert_nothing_is_lost("folder", tmp_path / "links", *moves, "real/class had files")


def cases(root, place="."):
    for n in range(20):
        (folder := root / f"case{n:02}" / place).mkdir(parents=True)
        (folder / "image.jpg").write_bytes(b"%d" % n)
    return pipeline("folder", root)


@pytest.mark.parametrize("place", [".", "deep/er"])
def test_a_folder_that_stays_missing_among_others_has_bad_samples(tmp_path, place):
    pipe = cases(tmp_path, place)
    shutil.rmtree(tmp_path / "case00")
    with pytest.raises(StorageError, match="case00"):
        pipe.run()
    assert pipe.bad_samples == []
    assert {int(next_of(pipe)[1]) for _ in range(40)} == set(range(1, 20))
    assert [bad.reason for bad in pipe.bad_samples] == ["the file does not exist"]


def test_a_root_beside_another_stays_an_outage(tmp_path):
    cases(tmp_path / "val").close()
    pipe = cases(tmp_path / "train")
    shutil.rmtree(tmp_path / "train")
    for _ in range(3):
        with pytest.raises(StorageError, match="put any file in it"):
            pipe.run()


def test_the_advice_for_an_emptied_folder_works(tmp_path):
    pipe = pipeline("folder", write_data(tmp_path))
    shutil.rmtree(tmp_path / "class")
    with pytest.raises(StorageError, match="put any file in it"):
        pipe.run()
    (tmp_path / "class").mkdir()
    (tmp_path / "class/1.jpg").write_bytes(b"1")
    assert next_of(pipe)[1] == b"1"
    assert "0.jpg" in pipe.bad_samples[0].source


def fail_each_reader(root):
    for reader in READERS:
        for code in (errno.EIO, errno.ESTALE, errno.ETIMEDOUT, errno.ENOTCONN, errno.ENOMEM):
            moves = lambda code=code: os.putenv("FAIL", str(code)), lambda: os.unsetenv("FAIL")
            assert_nothing_is_lost(reader, root, *moves, f"class/0.*: {os.strerror(code)}")
    os.putenv("FAIL", str(errno.EIO))
    with pytest.raises(StorageError, match="Input/output error"):
        reading(fn.readers.webdataset, paths=f"{root}/unindexed.tar", ext="bin").build()
    os.unsetenv("FAIL")
    fail_on_slow_storage(root)


def fail_on_slow_storage(root):
    """A thread gives up its place while it closes a failed file, so it must hold no lock."""
    faulthandler.dump_traceback_later(60, exit=True)
    with Pipeline(32, 1, None) as pipe:
        pipe.set_outputs(READERS["tar"](root))
    pipe.run()
    os.putenv("SLOW", "1"), os.putenv("FAIL", str(errno.EIO))
    for _ in range(12):
        with contextlib.suppress(StorageError):
            pipe.run()
    os.unsetenv("FAIL")
    assert len({bytes(each) for each in samples(pipe.run()[0])}) == COUNT
    pipe.close()


def test_an_error_of_the_disk_or_the_mount_is_an_outage(tmp_path):
    root = write_data(tmp_path / "data")
    shutil.copy(root / "class/0.tar", root / "unindexed.tar")
    (tmp_path / "shim.cpp").write_text(SHIM)
    shell("c++", "-shared", "-fPIC", "shim.cpp", "-o", "shim.so", "-ldl", cwd=tmp_path)
    code = f"import test_machine_failures as tests; tests.fail_each_reader({str(root)!r})"
    preloaded = f"{os.environ.get('LD_PRELOAD', '')} {tmp_path}/shim.so"
    python(code, LD_PRELOAD=preloaded, DATA=root)


@pytest.mark.parametrize(
    ("reader", "extension"), [("folder", "jpg"), ("numpy", "npy"), ("tar", "tar"), ("video", "mp4")]
)
def test_a_file_that_is_missing_among_others_is_a_bad_sample(reader, extension, tmp_path):
    pipe = pipeline(reader, write_data(tmp_path))
    (tmp_path / f"class/0.{extension}").unlink()
    pipe.run()
    assert [bad.reason for bad in pipe.bad_samples] == ["the file does not exist"]


@pytest.mark.parametrize("name", ["alone/a.npy", "never/there.npy"])
def test_so_is_the_only_file_of_a_folder_and_one_in_a_folder_that_never_was(name, tmp_path):
    (tmp_path / "alone").mkdir()
    (tmp_path / "alone/a.npy").touch()
    (pipe := reading(fn.readers.numpy, files=[str(tmp_path / name)])).build()
    (tmp_path / "alone/a.npy").unlink()
    with pytest.raises(SampleError, match=r"(?s)does not exist.*Put the file there"):
        pipe.run()
