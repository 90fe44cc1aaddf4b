"""Samples a second from a parallel external source, in Headrace and in DALI.

python benchmarks/python_sources.py --workers 2
"""

import argparse
import importlib
import statistics
import time

import numpy as np

SAMPLES = {
    "a label": np.zeros(1, np.int32),
    "110 KB (an encoded photo)": np.ones(110_000, np.uint8),
    "600 KB (3x224x224 float32)": np.ones((3, 224, 224), np.float32),
}


def measure(library: str, sample: np.ndarray, options: argparse.Namespace) -> float:
    module = importlib.import_module(library)
    pipe = module.Pipeline(options.batch_size, 2, None, py_num_workers=options.workers)
    with pipe:
        pipe.set_outputs(module.fn.external_source(lambda info: sample, batch=False, parallel=True))
    for _ in range(10):
        pipe.run()
    batches, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < options.seconds:
        pipe.run()
        batches += 1
    return batches * options.batch_size / elapsed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--batch-size", type=int, default=64)
    parser.add_argument("--seconds", type=float, default=1.5)
    options = parser.parse_args()
    print("| Sample | Headrace | DALI |\n|---|---|---|")
    for name, sample in SAMPLES.items():
        rounds = [
            [measure(library, sample, options) for library in ("headrace", "nvidia.dali")]
            for _ in range(3)
        ]
        ours, theirs = map(statistics.median, zip(*rounds, strict=True))
        print(f"| {name} | {ours:,.0f} | {theirs:,.0f} |", flush=True)


if __name__ == "__main__":
    main()
