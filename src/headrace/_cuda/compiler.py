"""Compiles the kernels with NVRTC, once for each kind of GPU."""

import contextlib
import hashlib
import importlib.util
import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from headrace import _native
from headrace.errors import DeviceError

KERNELS = Path(__file__).parent / "kernels"

# Fused multiply-adds would round differently from the CPU code.
_OPTIONS = ("--std=c++17", "-default-device", "--fmad=false", "--generate-line-info")
_DIGEST_SIZE = hashlib.sha256().digest_size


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
    options = [os.fsencode(o) for o in (*_OPTIONS, f"-arch={target}", f"-I{source.parent}")]
    if nvrtc.nvrtcVersion()[1:] >= (12, 9):
        options.append(b"--no-cache")  # we keep our own
    _, program = nvrtc.nvrtcCreateProgram(source.read_bytes(), os.fsencode(source.name), 0, [], [])

    def fetch(what: str) -> bytes:
        result = bytearray(getattr(nvrtc, f"nvrtcGet{what}Size")(program)[1])
        getattr(nvrtc, f"nvrtcGet{what}")(program, result)
        return bytes(result)

    try:
        if int(nvrtc.nvrtcCompileProgram(program, len(options), options)[0]):
            log = fetch("ProgramLog").decode(errors="replace").rstrip("\0")
            raise DeviceError(f"NVRTC could not compile {source.name} for {target}:\n{log}")
        return fetch("CUBIN" if exact else "PTX")
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def cache_folder() -> Path:
    if chosen := os.environ.get("HEADRACE_CACHE_DIR"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "headrace")


def _cached(source: Path, architecture: int, folder: Path) -> bytes:
    """An entry is the code's digest and then the code, so that a damaged one is never loaded."""
    path = folder / f"{source.stem}.sm_{architecture}"
    with contextlib.suppress(OSError):
        entry = path.read_bytes()
        if hashlib.sha256(entry[_DIGEST_SIZE:]).digest() == entry[:_DIGEST_SIZE]:
            return entry[_DIGEST_SIZE:]
    code = compile_module(source, architecture)
    # A cache that cannot be written costs a few seconds at each start, and nothing else.
    with contextlib.suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=folder, delete=False) as draft:
            draft.write(hashlib.sha256(code).digest() + code)
        os.replace(draft.name, path)
    return code


def modules_for(architecture: int) -> dict[str, bytes]:
    version = hashlib.sha256(repr((_OPTIONS, _native.driver_version())).encode())
    for path in sorted(KERNELS.glob("*.cu*")):
        version.update(path.read_bytes())
    folder = cache_folder() / "kernels" / version.hexdigest()[:20]
    with ThreadPoolExecutor() as pool:
        jobs = {s.stem: pool.submit(_cached, s, architecture, folder) for s in KERNELS.glob("*.cu")}
    return {name: job.result() for name, job in jobs.items()}
