"""Runs all comparisons with other loaders, one after the other, and draws the chart.

Each script's output is kept in the folder of results. One that has ended well is not run again.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
CORES = len(os.sched_getaffinity(0))
SCRIPTS = ("dataloader", "yolo", "table_sources", "video_frames", "headline", "streaming")
# The others give their figures only as text.
CHARTED = ("headline", "dataloader", "yolo", "video_frames")


def run(script, arguments, results):
    if script in CHARTED:
        arguments = [*arguments, "--json", results / f"{script}.json"]
    if script == "streaming":  # against the CPU's path, with cores to spare for the server
        arguments = [*arguments, "--device", "cpu", "--threads", str(max(CORES // 4, 1))]
        arguments += ["--window", str(2**28)]
    with open(partial := results / f"{script}.partial", "w") as output:
        command = [sys.executable, "-u", HERE / f"{script}.py", *arguments]
        # The peers' warnings would bury the figures.
        ended = subprocess.run(command, stdout=output, stderr=subprocess.PIPE, text=True)
    if ended.returncode:
        print(f"{script}.py has failed:\n{ended.stderr[-2000:]}", flush=True)
    else:
        print(partial.rename(results / f"{script}.txt").read_text(), flush=True)
    return ended.returncode == 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="any folder with JPEG files in or below it")
    parser.add_argument("results", type=Path, help="the folder for the figures and the chart")
    parser.add_argument("--only", nargs="+", choices=SCRIPTS, default=SCRIPTS)
    parser.add_argument("--seconds", default="1", help="the length of one measurement")
    options = parser.parse_args()
    options.results.mkdir(parents=True, exist_ok=True)
    arguments = [options.folder, "--seconds", options.seconds, "--repeats", "3"]
    due = [name for name in options.only if not (options.results / f"{name}.txt").exists()]
    succeeded = [run(script, arguments, options.results) for script in due]
    reports = [path for name in CHARTED if (path := options.results / f"{name}.json").exists()]
    chart = subprocess.check_output([sys.executable, HERE / "chart.py", *reports])
    (options.results / "chart.svg").write_bytes(chart)
    sys.exit(not all(succeeded))


if __name__ == "__main__":
    main()
