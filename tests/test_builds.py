"""Other builds of the same source: emulated GPU, sanitizers, a wheel, no libjpeg, Arm."""

import platform
import shutil
import sys
import sysconfig

import nanobind
import pytest
from helpers import ROOT, python, shell

from headrace._cuda.compiler import KERNELS

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="they use the Linux loader"),
]

PIP = (sys.executable, "-m", "pip", "--disable-pip-version-check")
CXX = ("-std=c++17", "-ffp-contract=off", "-fno-strict-aliasing", f"-I{KERNELS}")


def build_emulator(folder, *flags):
    source = ROOT / "tests/emulator/driver.cpp"
    shell("g++", *CXX, *flags, "-shared", "-fPIC", source, "-o", folder / "libcuda.so.1")
    return {"LD_LIBRARY_PATH": folder, "HEADRACE_REQUIRE_GPU": 1}


def build_settings(build_folder, *options):
    defines = (f"-Ccmake.define.{option}" for option in options)
    return "--no-deps", "--no-build-isolation", f"-Cbuild-dir={build_folder}", *defines


def install(folder, build_folder, *options):
    shell(
        *PIP, "install", "--target", folder / "site", *build_settings(build_folder, *options), ROOT
    )
    return {"PYTHONPATH": f"{folder / 'site'}:{sysconfig.get_path('platlib')}"}


@pytest.fixture(scope="module")
def plain_build(tmp_path_factory):
    """libjpeg is called from a library of its own, so builds with and without it share the rest."""
    return tmp_path_factory.mktemp("build")


def run_tests(*arguments, **environment):
    # Without the site module, an editable install cannot get ahead of PYTHONPATH.
    flags = ["-S"] if "PYTHONPATH" in environment else []
    output = shell(
        sys.executable,
        *flags,
        "-m",
        "pytest",
        "-q",
        "-x",
        "-p",
        "no:cacheprovider",
        *arguments,
        **environment,
    )
    assert " passed" in output.splitlines()[-1]


def test_the_gpu_tests_pass_on_the_emulator(tmp_path):
    run_tests("-m", "gpu", **build_emulator(tmp_path, "-O2"))


def test_no_bytes_lead_out_of_bounds_on_either_device(tmp_path):
    libraries = (
        shell("g++", f"-print-file-name={n}").strip() for n in ("libasan.so", "libstdc++.so")
    )
    python(
        "from headrace._cuda.compiler import modules_for; modules_for(90)",
        **build_emulator(tmp_path),
    )
    run_tests(
        "--capture=sys",
        "tests/test_mutations.py",
        "tests/test_parser_mutations.py",
        "tests/test_jpeg.py",
        "tests/test_plan.py",
        "tests/test_records.py",
        "tests/test_arithmetic.py",
        "-m",
        "not real_gpu",
        **install(tmp_path, tmp_path / "build", "HEADRACE_SANITIZE=ON"),
        **build_emulator(
            tmp_path,
            "-O1",
            "-g1",
            "-fsanitize=address,undefined",
            "-fno-sanitize-recover=all",
            "--param=asan-stack=0",
        ),
        LD_PRELOAD=" ".join(libraries),
        ASAN_OPTIONS="detect_leaks=0",
        HEADRACE_EXACT_ALLOCATIONS=1,
    )


def test_without_libjpeg_it_still_decodes_and_says_so(tmp_path, plain_build):
    environment = install(tmp_path, plain_build, "HEADRACE_LIBJPEG=OFF")
    run_tests(
        "tests/test_jpeg.py",
        "tests/test_bad_images.py",
        "-k",
        "not gpu",
        "-m",
        "not real_gpu",
        **environment,
    )
    code = "from helpers import *; decode([encode(picture(8, 8))], 'cpu')"
    output = shell(sys.executable, "-S", "-c", code, cwd=ROOT / "tests", **environment)
    assert "built without libjpeg-turbo's headers" in output


CHECKSUM = """
import hashlib, sys
from headrace import _native, fn, pipeline_def, types
@pipeline_def(batch_size=10, seed=1)
def graph():
    x = fn.decoders.image(fn.readers.file(file_root=sys.argv[1])[0])
    x = fn.random_resized_crop(x, size=33, interp_type=types.INTERP_LANCZOS3, dtype=types.FLOAT)
    return x, fn.crop_mirror_normalize(x, mean=99, std=7, dtype=types.FLOAT16)
data = b"".join(output.as_array().tobytes() for output in graph().run())
print(_native.simd_level(), hashlib.sha256(data).hexdigest())
"""


def test_a_wheel_works_in_a_new_environment_on_any_processor(tmp_path, plain_build, photos):
    shell(*PIP, "wheel", "-w", tmp_path, *build_settings(plain_build, "HEADRACE_LIBJPEG=ON"), ROOT)
    shell(sys.executable, "-m", "venv", tmp_path / "venv")
    installed = tmp_path / "venv/bin/python"
    shell(installed, "-m", "pip", "install", *tmp_path.glob("*.whl"))
    expected = shell(sys.executable, "-c", CHECKSUM, photos).split()[-1]
    output = shell(
        installed, "-c", CHECKSUM, photos, cwd=tmp_path, HEADRACE_SIMD="portable", PYTHONPATH=""
    )
    assert output.split()[-2:] == ["portable", expected]
    (kernels,) = (tmp_path / "venv").rglob("_cuda/kernels")
    assert {path.name for path in kernels.iterdir()} == {path.name for path in KERNELS.iterdir()}


@pytest.mark.skipif(
    platform.machine() == "aarch64" or not shutil.which("aarch64-linux-gnu-g++"),
    reason="needs a cross compiler",
)
def test_the_source_compiles_for_arm(tmp_path):
    sources = [*(ROOT / "native").glob("*.cpp"), *(ROOT / "native/python").glob("*.cpp")]
    includes = (KERNELS.parent, nanobind.include_dir(), sysconfig.get_path("include"))
    # Debian keeps a few headers for each architecture. The host's will do for compiling.
    host_headers = ("-idirafter", f"/usr/include/{platform.machine()}-linux-gnu")
    flags = (
        "-Wall",
        "-Wextra",
        "-Werror",
        *(f"-isystem{path}" for path in includes),
        *host_headers,
    )
    shell("aarch64-linux-gnu-g++", *CXX, *flags, "-c", *sources, cwd=tmp_path)
    # ELF's number for AArch64.
    assert {path.read_bytes()[18] for path in tmp_path.glob("*.o")} == {183}
