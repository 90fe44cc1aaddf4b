"""Samples a second through the PyTorch iterator, for Headrace and for DALI in the same run.

Headrace runs with its defaults. DALI's settings are searched, and its best one is measured in turn
with Headrace. Every image is read and decoded anew each time it comes up.
"""

import argparse
import gc
import importlib.util
import itertools
import json
import os
import statistics
import tempfile
import time
from pathlib import Path

import torch
from recipes import RECIPES, find_jpegs, make_iterator


def measure(package, files, options, setting, seconds):
    """Gives images a second and the cores kept busy."""
    _, iterator = make_iterator(
        package,
        files,
        options.device,
        recipe=options.recipe,
        batch_size=options.batch_size,
        **setting,
    )
    batches = itertools.chain.from_iterable(itertools.repeat(iterator))

    def run_for(duration):
        start, cpu_start, images = time.perf_counter(), time.process_time(), 0
        while time.perf_counter() - start < duration or images < 5 * options.batch_size:
            images += len(next(batches)[0]["data"])
        if options.device == "gpu":
            torch.cuda.synchronize()
        elapsed = time.perf_counter() - start
        return images / elapsed, (time.process_time() - cpu_start) / elapsed

    run_for(min(seconds, 0.5))
    return run_for(seconds)


def best_dali_setting(options, trial):
    """Tries each of one knob's values with the best of the others so far."""
    knobs = {"prefetch_queue_depth": (2, 4), "num_threads": [options.threads]}
    if options.device == "gpu":
        # On the GPU, DALI may use every core if that makes it faster.
        knobs["num_threads"] = sorted({options.threads, len(os.sched_getaffinity(0))})[::-1]
        if RECIPES[options.recipe].decodes:
            knobs = {
                "decoder": [{"hw_decoder_load": load} for load in (0.8, 0.65, 0.9, 1.0)],
                **knobs,
            }
    best, rates = {knob: choices[0] for knob, choices in knobs.items()}, {}
    for knob, choices in knobs.items():
        settings = [{**best, knob: choice} for choice in choices]
        for setting in settings:
            if repr(setting) not in rates:
                rates[repr(setting)] = rate = trial(setting)
                print(f"  DALI trial {rate:9,.0f} images/s  {setting}", flush=True)
        best = max(settings, key=lambda setting: rates[repr(setting)])
    return best


def compare(options, data):
    def run(package, setting, seconds):
        gc.collect()
        return measure(package, data, options, setting, seconds)

    contenders = {"headrace": {"num_threads": options.threads}}
    if not options.without_dali:
        contenders["nvidia.dali"] = best_dali_setting(
            options, lambda setting: run("nvidia.dali", setting, options.seconds / 2)[0]
        )
    runs = {package: [] for package in contenders}
    for _, (package, setting) in itertools.product(range(options.repeats), contenders.items()):
        runs[package].append(run(package, setting, options.seconds))

    results = {}
    for package, measured in runs.items():
        rates, cores = zip(*measured, strict=True)
        rate, busy = statistics.median(rates), statistics.median(cores)
        results[package] = {
            "images_per_second": rate,
            "runs": rates,
            "cores": busy,
            "setting": contenders[package],
        }
        print(
            f"{package:12} {rate:9,.0f} images/s ({min(rates):,.0f} to {max(rates):,.0f}), "
            f"{busy:.1f} cores, {1e6 * busy / rate:,.0f} µs of CPU an image  {contenders[package]}"
        )
    if len(results) == 2:
        ours, theirs = (result["images_per_second"] for result in results.values())
        print(f"Headrace is {ours / theirs:.2f}x DALI", flush=True)
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="any folder with JPEG files in or below it")
    parser.add_argument(
        "--device", choices=["gpu", "cpu"], default="gpu" if torch.cuda.is_available() else "cpu"
    )
    parser.add_argument(
        "--recipe", dest="recipes", nargs="+", choices=list(RECIPES), default=["train"]
    )
    parser.add_argument("--batch-size", type=int, help="the default is the recipe's own")
    parser.add_argument("--threads", type=int, default=8)
    parser.add_argument("--seconds", type=float, default=3, help="the length of one measurement")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--without-dali", action="store_true")
    parser.add_argument("--json", help="also write the results to this file")
    options = parser.parse_args()
    if not options.without_dali and not (
        importlib.util.find_spec("nvidia") and importlib.util.find_spec("nvidia.dali")
    ):
        parser.error(
            "DALI is missing: `pip install nvidia-dali-cuda130==2.4.0`, or pass --without-dali"
        )

    files = find_jpegs(options.folder)
    machine = torch.cuda.get_device_name() if options.device == "gpu" else "the CPU"
    results = {}
    for name in options.recipes:
        batch_size = options.batch_size or RECIPES[name].batch_size
        print(f"{name} recipe, {len(files):,} files, batch {batch_size}, on {machine}")
        own = argparse.Namespace(**{**vars(options), "recipe": name, "batch_size": batch_size})
        with tempfile.TemporaryDirectory() as folder:
            results[name] = compare(own, RECIPES[name].make_data(Path(folder), files))
    if options.json:
        with open(options.json, "w") as file:
            json.dump({"machine": machine, **vars(options), "results": results}, file, indent=2)


if __name__ == "__main__":
    main()
