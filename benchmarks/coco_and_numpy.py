"""Compares the NumPy and COCO readers with DALI's on the CPU, on files that it makes.

python benchmarks/coco_and_numpy.py FOLDER [numpy] [coco]
"""

import importlib
import json
import multiprocessing
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

THREADS = 2
SECONDS = 1.5
CUBE = {"roi_start": [40, 50, 60], "roi_shape": [128, 128, 128]}
# For each folder: the number of files, their shape, and their memory order.
ARRAYS = {
    "small": (2000, (32, 32), "C"),
    "volumes": (8, (256, 256, 256), "C"),
    "fortran": (4, (256, 256, 256), "F"),
}
# The folder, the batch size and the arguments.
NUMPY_CASES = {
    "4 KB arrays": ("small", 256, {}),
    "64 MB volumes": ("volumes", 2, {}),
    "128^3 regions of them": ("volumes", 4, CUBE),
    "64 MB volumes in Fortran order": ("fortran", 2, {}),
}
COCO_CASES = {"boxes": {}, "polygons": {"polygon_masks": True}}


def make_arrays(root):
    for name, (count, shape, order) in ARRAYS.items():
        if not (root / name).exists():
            (root / name).mkdir(parents=True)
            array = np.asarray(np.random.default_rng(0).random(shape, np.float32), order=order)
            for i in range(count):
                np.save(root / name / f"{i}.npy", array)


def make_annotations(root, images=118_287, annotations=860_001):
    """As large as instances_train2017.json."""
    if (root / "coco.json").exists():
        return
    rng = np.random.default_rng(0)
    root.mkdir(parents=True, exist_ok=True)
    (root / "image.jpg").write_bytes(b"never decoded")
    listed = [
        {"id": i, "file_name": "image.jpg", "height": 480, "width": 640} for i in range(images)
    ]
    head = {"images": listed, "categories": [{"id": i} for i in range(80)]}
    polygons = [rng.uniform(0, 480, 2 * n).round(2).tolist() for n in rng.integers(4, 50, 1000)]
    shapes = [f'"segmentation": [{p}], "bbox": {p[:4]}, "area": {p[0] * p[1]}' for p in polygons]
    entries = (
        f'{{{shapes[i % 1000]}, "iscrowd": 0, "image_id": {image}, "category_id": {i % 80}, '
        f'"id": {i}}}'
        for i, image in enumerate(rng.integers(images, size=annotations).tolist())
    )
    with open(root / "coco.json", "w") as file:
        file.write(f'{json.dumps(head)[:-1]}, "annotations": [{next(entries)}')
        file.writelines(f", {entry}" for entry in entries)
        file.write("]}")


def pipeline(library, reader, batch_size, **arguments):
    pipe = library.Pipeline(batch_size=batch_size, num_threads=THREADS, device_id=None)
    with pipe:
        outputs = getattr(library.fn.readers, reader)(**arguments)
        pipe.set_outputs(*(outputs if isinstance(outputs, list) else [outputs]))
    return pipe


def time_numpy(library, root, case):
    folder, batch_size, arguments = NUMPY_CASES[case]
    pipe = pipeline(library, "numpy", batch_size, file_root=str(root / folder), **arguments)

    def consume():
        # DALI maps whole files, and reads nothing until their data is used.
        batch = pipe.run()[0]
        return [np.asarray(batch[i]).max() for i in range(batch_size)]

    for _ in range(8):
        consume()
    start, batches = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < SECONDS:
        consume()
        batches += 1
    return f"{batches * batch_size / elapsed:,.0f} samples/s"


def time_coco(library, root, case):
    start = time.perf_counter()
    files = {"file_root": str(root), "annotations_file": str(root / "coco.json")}
    pipeline(library, "coco", 8, **files, **COCO_CASES[case]).run()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    return f"{time.perf_counter() - start:.1f} s to the first batch, {peak:.1f} GiB"


def measure(timer, name, root, case):
    return timer(importlib.import_module(name), root, case)


def main(folder, *chosen):
    suites = {
        "numpy": (make_arrays, time_numpy, NUMPY_CASES),
        "coco": (make_annotations, time_coco, COCO_CASES),
    }
    for make, timer, cases in (suites[name] for name in chosen or suites):
        make(Path(folder))
        for case in cases:
            for name in ("headrace", "nvidia.dali"):
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                    result = process.submit(measure, timer, name, Path(folder), case).result()
                print(f"{case:32} {name:12} {result}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
