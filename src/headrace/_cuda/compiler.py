"""Compiles the kernels with NVRTC, once for each kind of GPU."""

import functools
import hashlib
import importlib.util
import os
from pathlib import Path
from typing import Any

from headrace import _native
from headrace._disk import cache_folder, load_cached, store_cached
from headrace._threads import Threads
from headrace.errors import DeviceError

KERNELS = Path(__file__).parent / "kernels"

# Fused multiply-adds would round differently from the CPU code.
_OPTIONS = ("--std=c++17", "-default-device", "--fmad=false", "--generate-line-info")
_USUAL_MODULES = ("jpeg_entropy", "jpeg_pixels", "jpeg_unstuff", "transform")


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


def module_for(name: str, architecture: int, text: str | None = None) -> bytes:
    """One of our modules, or that of a text whose digest is in the name."""
    path = cache_folder() / "kernels" / _version() / f"{name}.sm_{architecture}"
    if (code := load_cached(path)) is None:
        if text is None:
            code = compile_module(KERNELS / f"{name}.cu", architecture)
        else:
            code = compile_source(name, text.encode(), architecture)
        store_cached(path, code)
    return code


def modules_for(architecture: int) -> dict[str, bytes]:
    """Those that nearly every pipeline needs. The others are compiled when they are first used."""
    with Threads(len(_USUAL_MODULES), "compiler") as pool:
        jobs = {name: pool.submit(module_for, name, architecture) for name in _USUAL_MODULES}
    return {name: job.result() for name, job in jobs.items()}
