"""Microseconds for small eager calls, beside DALI's dynamic mode if that is installed."""

import argparse
import importlib
import importlib.util
import time

import numpy as np

CALLS = [
    "t + 1",
    "t * t",
    "t[3]",
    "t[2:6, ::2]",
    "ndd.flip(t)",
    "ndd.resize(t, size=(4, 4))",
    "ndd.resize(b, size=(4, 4))",
    "ndd.brightness(t, brightness=next(fresh))",
    "ndd.random.uniform(batch_size=8, device=device)",
    "ndd.as_tensor(array)",
]


def microseconds(ndd, call, device, repeats):
    """The best of five rounds. Each result is complete before the next call starts."""
    array = np.zeros((8, 8, 3), np.uint8)
    names = {
        "ndd": ndd,
        "array": array,
        "device": device,
        "t": ndd.tensor(array, layout="HWC", device=device),
        "b": ndd.batch([array] * 8, layout="HWC", device=device),
        "fresh": iter(np.linspace(0.5, 1.5, 5 * repeats).tolist()),
    }
    function, rounds = eval(f"lambda: ({call}).evaluate()", names), []
    with ndd.EvalMode.sync_full:
        for _ in range(5):
            start = time.perf_counter(), time.process_time()
            for _ in range(repeats):
                function()
            rounds.append((time.perf_counter() - start[0], time.process_time() - start[1]))
    return np.min(rounds, axis=0) * 1e6 / repeats


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "gpu"], default="cpu")
    parser.add_argument("--repeats", type=int, default=300)
    options = parser.parse_args()
    has_dali = importlib.util.find_spec("nvidia") and importlib.util.find_spec("nvidia.dali")
    libraries = ["headrace", *["nvidia.dali"] * bool(has_dali)]
    modules = [importlib.import_module(f"{name}.experimental.dynamic") for name in libraries]
    print(f"{'µs a call: wall (CPU)':50}", *(f"{name:>16}" for name in libraries))
    for call in CALLS:
        times = (microseconds(ndd, call, options.device, options.repeats) for ndd in modules)
        print(f"{call:50}", *(f"{wall:8.0f} ({cpu:5.0f})" for wall, cpu in times))


if __name__ == "__main__":
    main()
