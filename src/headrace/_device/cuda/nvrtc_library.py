"""Finds an NVRTC that suits the driver and the GPU, whichever package has brought it."""

import glob
import os
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from headrace import _native
from headrace._base.suggestions import install_advice
from headrace._device.cuda import nvrtc_call
from headrace.errors import DeviceError

OLDEST_CUDA = 12
# The kernels' `__grid_constant__` parameters need Volta.
_OLDEST_ARCHITECTURE = 70
_OLDEST_ARCHITECTURE_OF_CUDA_13 = 75
_NEWEST_EXTRA = 13
# auditwheel puts a digest into a library's name.
_NAME = re.compile(r"libnvrtc(?:-[0-9a-f]{8})?\.so\.(\d+)")
_ON_CPU = "set HEADRACE_DEVICE=cpu to run on the CPU, with the same results"


@dataclass(frozen=True)
class Library:
    major: int
    # A path, or a name that the loader finds.
    file: str


class MissingCompiler(DeviceError):
    """Installing `extra_for(architecture)` mends it."""


def _matches(folder: Path, pattern: str) -> list[Path]:
    """Unlike `Path.glob`, it passes over a folder that cannot be searched."""
    return [(folder / name).absolute() for name in sorted(glob.glob(pattern, root_dir=folder))]


def _package_folders() -> Iterator[Path]:
    for entry in sys.path:
        yield from _matches(Path(entry), "nvidia/*/lib")
        yield Path(entry, "torch/lib")
    yield Path(sys.base_prefix, "lib")  # conda's


def _toolkit_folders() -> Iterator[Path]:
    for home in (os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda"):
        if home:
            yield Path(home, "lib64")


def _libraries_in(folders: Iterator[Path]) -> list[Library]:
    """The newest first."""
    found = [
        Library(int(name[1]), str(path))
        for folder in folders
        for path in _matches(folder, "libnvrtc*.so.*")
        if (name := _NAME.fullmatch(path.name))
    ]
    return sorted(found, key=lambda library: -library.major)


def installed() -> Iterator[Library]:
    """The environment's come before the system's. Only the last resort loads anything."""
    yield from _libraries_in(_package_folders())
    yield from _libraries_in(_toolkit_folders())
    for major in range(max(_driver_major(), _NEWEST_EXTRA), OLDEST_CUDA - 1, -1):
        try:
            nvrtc_call.load(name := f"libnvrtc.so.{major}")
        except OSError:
            continue
        yield Library(major, name)


def _driver_major() -> int:
    """Kernels may be compiled without a driver."""
    return _native.driver_version() // 1000 or _NEWEST_EXTRA


def _newest_usable(architecture: int) -> int:
    """A driver cannot load what a later major version has compiled."""
    return _driver_major() if architecture >= _OLDEST_ARCHITECTURE_OF_CUDA_13 else OLDEST_CUDA


def extra_for(architecture: int) -> str:
    return f"cu{min(_newest_usable(architecture), _NEWEST_EXTRA)}"


def _capability(architecture: int) -> str:
    return "compute capability {}.{}".format(*divmod(architecture, 10))


def too_old(architecture: int) -> DeviceError:
    return DeviceError(
        f"This GPU, with {_capability(architecture)}, is too old for Headrace's kernels. They need "
        f"{_capability(_OLDEST_ARCHITECTURE)} (Volta) or later.",
        f"Use a newer GPU, or {_ON_CPU}.",
    )


def missing(architecture: int, reason: str) -> MissingCompiler:
    install = install_advice(extra_for(architecture)).removesuffix(".")
    return MissingCompiler(reason, f"{install}, or {_ON_CPU}.")


def find(architecture: int) -> Library:
    if architecture < _OLDEST_ARCHITECTURE:
        raise too_old(architecture)
    if _driver_major() < OLDEST_CUDA:
        raise DeviceError(
            f"The NVIDIA driver is for CUDA {_driver_major()}, which is too old for Headrace.",
            f"Install a driver for CUDA {OLDEST_CUDA} or later, or {_ON_CPU}.",
        )
    others = []
    for library in installed():
        if OLDEST_CUDA <= library.major <= _newest_usable(architecture):
            return library
        others.append(library.major)
    if not others:
        detail = "it is not installed"
    elif others[0] < OLDEST_CUDA:
        detail = f"the installed version {others[0]} is too old"
    elif others[0] > _driver_major():
        detail = f"the installed version {others[0]} is newer than the driver"
    else:
        detail = f"a GPU with {_capability(architecture)} is too old for version {others[0]}"
    raise missing(architecture, f"The GPU needs NVRTC, CUDA's compiler, but {detail}.")


def version_of(library: Library, architecture: int) -> tuple[int, int]:
    """It loads the library, and raises if that fails."""
    try:
        return nvrtc_call.version_of(nvrtc_call.load(library.file))
    except OSError as error:
        raise missing(architecture, f"NVRTC, CUDA's compiler, cannot be loaded: {error}.") from None
