"""Compiles the kernels with NVRTC, once for each kind of GPU."""

import atexit
import ctypes
import functools
import hashlib
import importlib.util
import os
import threading
from concurrent.futures import Future, wait
from pathlib import Path
from typing import Any

from headrace import _native
from headrace._disk import cache_folder, load_cached, store_cached
from headrace.errors import DeviceError

KERNELS = Path(__file__).parent / "kernels"

# Fused multiply-adds would round differently from the CPU code.
_OPTIONS = ("--std=c++17", "-default-device", "--fmad=false", "--generate-line-info")
_USUAL_MODULES = (
    "jpeg_blocks",
    "jpeg_color",
    "jpeg_entropy",
    "jpeg_tables",
    "jpeg_unstuff",
    "transform",
)

# The compilations under way, by their place in the cache. They outlast a Ctrl-C.
_jobs: dict[Path, Future[bytes]] = {}
os.register_at_fork(after_in_child=_jobs.clear)


@atexit.register
def _leave_jobs_behind() -> None:
    """NVRTC cannot be stopped, and crashes if its destructors run while it compiles.

    So the process ends once Python has, with its own status, before the C library calls them.
    """
    if _jobs and hasattr(libc := ctypes.CDLL(None), "on_exit"):
        libc.on_exit(libc._exit, None)


def missing_extra(detail: str) -> DeviceError:
    extra = "cu13" if _native.driver_version() >= 13000 else "cu12"
    return DeviceError(
        f"This machine has a GPU, but Headrace's CUDA extra is not installed ({detail}).",
        f'Run `pip install "headrace[{extra}]"` (in a checkout, `pip install ".[{extra}]"`), '
        "or set HEADRACE_DEVICE=cpu to run on the CPU.",
    )


def require_extra() -> None:
    """Checks without importing, which would cost more than loading cached kernels does."""
    try:
        found = importlib.util.find_spec("cuda.bindings")
    except ImportError:
        found = None
    if found is None:
        raise missing_extra("the package cuda-bindings is missing")


def _load_nvrtc() -> Any:
    try:
        from cuda.bindings import nvrtc

        nvrtc.nvrtcVersion()
    except (ImportError, RuntimeError, OSError) as error:
        raise missing_extra("the NVRTC library cannot be loaded") from error
    return nvrtc


def compile_module(source: Path, architecture: int) -> bytes:
    return compile_source(source.name, source.read_bytes(), architecture)


def compile_source(name: str, text: bytes, architecture: int) -> bytes:
    """Gives machine code, or PTX for a GPU that is newer than the compiler."""
    nvrtc = _load_nvrtc()
    known = nvrtc.nvrtcGetSupportedArchs()[1]
    if architecture < min(known):
        raise DeviceError(
            f"This GPU (sm_{architecture}) is too old for the installed CUDA compiler.",
            'Install "headrace[cu12]" in place of cu13, or set HEADRACE_DEVICE=cpu.',
        )
    exact = architecture in known
    target = (
        f"sm_{architecture}" if exact else f"compute_{max(k for k in known if k < architecture)}"
    )
    options = [os.fsencode(o) for o in (*_OPTIONS, f"-arch={target}", f"-I{KERNELS}")]
    if nvrtc.nvrtcVersion()[1:] >= (12, 9):
        options.append(b"--no-cache")  # we keep our own
    _, program = nvrtc.nvrtcCreateProgram(text, os.fsencode(name), 0, [], [])

    def fetch(what: str) -> bytes:
        result = bytearray(getattr(nvrtc, f"nvrtcGet{what}Size")(program)[1])
        getattr(nvrtc, f"nvrtcGet{what}")(program, result)
        return bytes(result)

    try:
        if int(nvrtc.nvrtcCompileProgram(program, len(options), options)[0]):
            log = fetch("ProgramLog").decode(errors="replace").rstrip("\0")
            raise DeviceError(f"NVRTC could not compile {name} for {target}:\n{log}")
        return fetch("CUBIN" if exact else "PTX")
    finally:
        nvrtc.nvrtcDestroyProgram(program)


@functools.cache
def _version() -> str:
    version = hashlib.sha256(repr((_OPTIONS, _native.driver_version())).encode())
    for path in sorted(KERNELS.glob("*.cu*")):
        version.update(path.read_bytes())
    return version.hexdigest()[:20]


def _start(name: str, architecture: int, text: str | None = None) -> Future[bytes]:
    """Compiles on another thread, since no signal ends NVRTC's work."""
    path = cache_folder() / "kernels" / _version() / f"{name}.sm_{architecture}"
    job: Future[bytes] = Future()

    def work() -> None:
        try:
            try:
                if text is None:
                    code = compile_module(KERNELS / f"{name}.cu", architecture)
                else:
                    code = compile_source(name, text.encode(), architecture)
                store_cached(path, code)
            finally:
                del _jobs[path]
        except BaseException as failure:
            job.set_exception(failure)
        else:
            job.set_result(code)

    if (cached := load_cached(path)) is not None:
        job.set_result(cached)
    elif (earlier := _jobs.setdefault(path, job)) is not job:
        return earlier
    else:
        try:
            threading.Thread(target=work, name="headrace-compiler", daemon=True).start()
        except RuntimeError:  # no thread was started, so nobody must wait for one
            del _jobs[path]
            raise
    return job


def _result(job: Future[bytes]) -> bytes:
    # A signal that another thread receives would not end one long wait.
    while not wait([job], 0.1).done:
        pass
    return job.result()


def module_for(name: str, architecture: int, text: str | None = None) -> bytes:
    """One of our modules, or that of a text whose digest is in the name."""
    return _result(_start(name, architecture, text))


def modules_for(architecture: int) -> dict[str, bytes]:
    """Those that nearly every pipeline needs. The others are compiled when they are first used."""
    jobs = {name: _start(name, architecture) for name in _USUAL_MODULES}
    return {name: _result(job) for name, job in jobs.items()}
