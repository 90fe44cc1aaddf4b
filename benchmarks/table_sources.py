"""The training recipe from Parquet and Arrow, beside tars and beside `datasets` with a DataLoader.

With --start it measures how long a table of so many rows takes to give its first batch.
"""

import functools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

os.environ["HF_HUB_OFFLINE"] = "1"

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from measures.command_line import machine, make_parser
from measures.timing import Job, in_turns, time_batches
from peers.loaders import hugging_face
from recipes import find_jpegs
from recipes.images import EPOCH

from headrace import fn

sys.path.append(str(Path(__file__).parent.parent / "tests/support"))
from archives import write_tar

MOST_REPEATS = 100
# A virtual machine gives free pages back to its host after some seconds, and they then cost ten
# times as much. Without a pause, only a small table would find those of its previous start.
PAUSE_SECONDS = 12
FIRST_BATCH = """
import os, sys
import pyarrow.dataset, pyarrow.parquet
from headrace import fn, pipeline_def

def memory():
    return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) / 1024

@pipeline_def(batch_size=256, num_threads=2, device_id=None)
def rows():
    columns = ["data", "caption", "label"]
    where = [("score", ">", 0.25)]
    return tuple(fn.readers.table(sys.argv[1], columns=columns, where=where, classes="label",
                                  random_shuffle=True).values())

start, before = os.times(), memory()
rows().run()
end = os.times()
print(end.user - start.user, end.system - start.system, memory() - before)
"""


def pack(files, folder):
    """Plain Parquet is what `datasets` writes today, and Snappy in groups of 100 what it did."""
    photos = [Path(path).read_bytes() for path in files]
    parts = ((f"{i}.cls", b"%04d" % i, f"{i}.jpg", data) for i, data in enumerate(photos))
    write_tar(folder / "a.tar", [member for part in parts for member in (part[:2], part[2:])])
    columns = {"image": [{"bytes": data} for data in photos], "label": range(len(photos))}
    features = datasets.Features(image=datasets.Image(), label=datasets.Value("int64"))
    dataset = datasets.Dataset.from_dict(columns, features)
    dataset.to_parquet(folder / "plain.parquet")
    dataset.save_to_disk(folder / "saved")
    pq.write_table(dataset.data.table, folder / "snappy.parquet", 100, compression="snappy")
    return datasets.load_from_disk(folder / "saved")


def readers(folder, dataset):
    """Each file is named many times, so that no window can hold the whole data set."""
    repeats = min(-(-EPOCH // len(dataset)), MOST_REPEATS)

    def rows(source, **arguments):
        return fn.readers.table(source, columns=["image", "label"], **arguments).values()

    tars = [folder / "a.tar"] * repeats
    return {
        "tar": functools.partial(fn.readers.webdataset, paths=tars, ext=["jpg", "cls"]),
        "plain Parquet": functools.partial(rows, [folder / "plain.parquet"] * repeats),
        "Arrow": functools.partial(rows, [folder / "saved"] * repeats),
        "Dataset": functools.partial(rows, datasets.concatenate_datasets([dataset] * repeats)),
        "Snappy Parquet": functools.partial(rows, [folder / "snappy.parquet"] * repeats),
    }


def compare(options, folder):
    dataset = pack(find_jpegs(options.folder), folder)

    def measure_datasets():
        with hugging_face(dataset, options.device, options.batch_size, options.workers) as batches:
            # Or the batches that the workers have ready would count as speed.
            for _ in range(2 * options.workers):
                next(batches)
            return time_batches(batches, options.device, options.seconds)

    arguments = "headrace", {"num_threads": options.threads}, options.seconds
    measures = {
        name: functools.partial(Job(read, options.device, options.batch_size).measure, *arguments)
        for name, read in readers(folder, dataset).items()
        if name not in options.without
    }
    peer = f"datasets, {options.workers} workers"
    runs = in_turns(measures | {peer: measure_datasets}, options.repeats)
    rates = {name: np.array([speed.rate for speed in speeds]) for name, speeds in runs.items()}
    print(machine(options.device))
    for name, own in rates.items():
        # Within each round, since a shared machine's speed drifts.
        share, factor = (np.median(own / rates[other]) for other in ("tar", peer))
        cost = statistics.median(speed.cores / speed.rate for speed in runs[name])
        print(
            f"{name:22} {np.median(own):9,.0f} images/s ({own.min():,.0f} to {own.max():,.0f}), "
            f"{share:.0%} of tar, {factor:.1f}x datasets"
            + f", {cost * 1e6:,.0f} µs of CPU an image"
            * (name != peer)
        )


def measure_start(count, folder, repeats):
    """One file of up to 100,000 rows, under as many names as it takes."""
    rng, rows = np.random.default_rng(0), min(count, 100_000)
    table = {
        "data": [rng.bytes(300) for _ in range(rows)],
        "caption": [f"a photo of thing number {i}" for i in range(rows)],
        "label": [f"class {i % 1000}" for i in range(rows)],
        "score": rng.random(rows),
    }
    folder.mkdir()
    pq.write_table(pa.table(table), folder / "0.parquet", 1000, compression="none")
    for number in range(1, count // rows):
        (folder / f"{number}.parquet").symlink_to("0.parquet")
    environment = os.environ | {"HEADRACE_CACHE_DIR": str(folder / "cache")}
    command = [sys.executable, "-c", FIRST_BATCH, folder]

    def start():
        time.sleep(PAUSE_SECONDS)
        return list(map(float, subprocess.check_output(command, env=environment).split()))

    first, *again = (start() for _ in range(1 + repeats))
    for state, (user, system, memory) in ("new", first), ("cached", np.median(again, axis=0)):
        print(
            f"{count:12,} rows, index {state:6}: {user + system:5.2f} s of CPU, of which "
            f"{system:.2f} s in the kernel, and {memory:,.0f} MiB"
        )


def main():
    parser = make_parser(__doc__)
    parser.add_argument("--batch-size", type=int, default=256)
    parser.add_argument("--workers", type=int, default=16, help="of the DataLoader")
    parser.add_argument("--without", nargs="+", default=[], metavar="SOURCE")
    parser.add_argument("--start", type=int, nargs="+", metavar="ROWS")
    options = parser.parse_args()
    datasets.disable_progress_bars()
    with tempfile.TemporaryDirectory() as folder:
        for count in options.start or ():
            measure_start(count, Path(folder, str(count)), options.repeats)
        if not options.start:
            compare(options, Path(folder))


if __name__ == "__main__":
    main()
