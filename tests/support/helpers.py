"""Inputs that the tests make, and a short way to run a graph on them."""

import collections
import io
import os
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

import headrace

ROOT = Path(__file__).parents[2]
SUPPORT = ROOT / "tests/support"


def picture(height, width, channels=3, seed=0, noise=12):
    """Gradients, edges and noise, so that every part of a codec or a filter has work to do."""
    rng = np.random.default_rng(seed)
    y, x = np.mgrid[:height, :width][..., None]
    a, b, phase = rng.uniform(0.02, 0.3, (3, channels))
    waves = 80 * np.sin(a * y + 20 * phase) * np.cos(b * x)
    squares = 45 * ((y // 11 + x // 13 + np.arange(channels)) % 3 - 1)
    return np.clip(128 + waves + squares + rng.normal(0, noise, waves.shape), 0, 255).astype(
        np.uint8
    )


def encode(image, format="JPEG", orientation=None, **options):
    if isinstance(image, np.ndarray):
        image = Image.fromarray(image[..., 0] if image.shape[2:] == (1,) else image)
    if orientation:
        options["exif"] = Image.Exif()
        options["exif"][274] = orientation
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def npy(array, version=None):
    np.lib.format.write_array(file := io.BytesIO(), np.asarray(array), version)
    return file.getvalue()


def npz():
    np.savez(file := io.BytesIO(), a=[1])
    return file.getvalue()


def put(root, files):
    """Writes each name's bytes or text under the root."""
    for name, content in files.items():
        (path := Path(root, name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return root


def pillow_decode(data, mode="RGB"):
    return np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(data))).convert(mode))


def decoder_device(device):
    return "mixed" if device == "gpu" else "cpu"


def samples(tensor_list):
    host = tensor_list.as_cpu()
    return [np.array(host[i]) for i in range(len(host))]


def build(graph, *batches, layout=None, device="cpu", library=headrace, batch_size=None, **options):
    """A pipeline that gives `graph` one node for each batch. The first is put on `device`."""
    options = {"num_threads": 2, "device_id": None, "seed": 1, "prefetch_queue_depth": 1, **options}
    pipe = library.Pipeline(batch_size=batch_size or len(batches[0]), **options)
    with pipe:
        nodes = []
        for batch in batches:
            arrays = [
                np.frombuffer(s, np.uint8) if isinstance(s, bytes) else np.asarray(s) for s in batch
            ]
            nodes.append(
                library.fn.external_source([arrays], cycle=True, layout=None if nodes else layout)
            )
        if device == "gpu":
            nodes[0] = nodes[0].gpu()
        outputs = graph(*nodes)
        pipe.set_outputs(*(outputs if isinstance(outputs, list | tuple) else [outputs]))
    return pipe


def run(graph, *batches, **options):
    """The samples of the graph's first output."""
    return samples(build(graph, *batches, **options).run()[0])


def outputs(graph, *batches, **options):
    """The samples of each output."""
    return [samples(output) for output in build(graph, *batches, **options).run()]


def decode(files, device, **arguments):
    return run(
        lambda x: headrace.fn.decoders.image(x, device=decoder_device(device), **arguments), files
    )


def calls_of_busiest_function(graph, files, folder, copies):
    """The most calls of one function on a pipeline's threads, in a few batches that each have so
    many copies of each file."""
    names = [str(folder / str(i)) for i in range(len(files))]
    for name, file in zip(names, files, strict=True):
        Path(name).write_bytes(file)

    def from_reader():
        return graph(headrace.fn.readers.file(files=names * copies)[0])

    return most_calls_in_pipeline(lambda: build(from_reader, batch_size=len(files) * copies))


def most_calls_in_pipeline(make):
    calls = collections.Counter()

    def count(frame, event, argument):
        if event in ("call", "c_call"):
            calls[frame.f_code, getattr(argument, "__name__", None)] += 1

    threading.setprofile(count)
    try:
        pipe = make()
        pipe.run()
        calls.clear()
        pipe.run()
        pipe.run()
        pipe.close()
    finally:
        threading.setprofile(None)
    return max(calls.values())


def assert_same(actual, expected, tolerance=0):
    assert len(actual) == len(expected)
    for index, (a, b) in enumerate(zip(actual, expected, strict=True)):
        assert (a.shape, a.dtype) == (b.shape, b.dtype), f"sample {index}"
        if tolerance:
            np.testing.assert_allclose(
                a.astype(float), b.astype(float), rtol=0, atol=tolerance, err_msg=f"sample {index}"
            )
        else:
            np.testing.assert_array_equal(a, b, err_msg=f"sample {index}")


def assert_same_outputs(actual, expected):
    """For what two pipelines' `run` gave."""
    for a, b in zip(actual, expected, strict=True):
        assert a.layout() == b.layout()
        assert_same(samples(a), samples(b))


def assert_like_cpu(device, graph, *batches, **options):
    assert_same_outputs(
        *(build(graph, *batches, device=d, **options).run() for d in (device, "cpu"))
    )


def shell(*command, cwd=ROOT, status=0, **environment):
    """Runs a command that must end with that status, and gives its output."""
    result = subprocess.run(
        [str(word) for word in command],
        cwd=cwd,
        env={**os.environ, **{name: str(value) for name, value in environment.items()}},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert result.returncode == status, result.stdout[-6000:]
    return result.stdout


def python(code, **environment):
    """The code may import the helpers, and any test module by its name."""
    folders = [str(folder) for folder in (ROOT / "tests").iterdir() if folder.is_dir()]
    code = f"import sys; sys.path += {folders!r}\n{code}"
    return shell(sys.executable, "-c", code, cwd=SUPPORT, **environment)


def apart(function, *arguments, **environment):
    """Calls a test module's function in a process of its own, with literals as its arguments."""
    module, name = function.__module__, function.__name__
    return python(f"import {module}; {module}.{name}(*{arguments!r})", **environment)


def bytes_read():
    """By all threads of this process."""
    return int(Path("/proc/self/io").read_text().split()[1])


def stored(name):
    """What a release has written."""
    return (ROOT / f"tests/stored/{name}.json").read_text()
