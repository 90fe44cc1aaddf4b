"""Draws the README's chart, as SVG, from the files that the benchmarks' --json wrote."""

import argparse
import json
import math
from html import escape
from pathlib import Path

SECTIONS = {
    "Recipes": {
        "main": "Training recipe, batch 256",
        "batch_32": "The same at batch 32",
        "busy_thread": "The same beside a busy Python thread",
        "cpu": "The same on the CPU alone",
        "validation": "Validation",
        "randaugment": "RandAugment",
        "two_views": "Two views",
        "multi_crop": "Ten views",
        "rotated": "Rotation and HSV at 384 pixels",
        "ssd": "SSD",
        "yolo": "YOLO, with mosaics",
        "with_masks": "Photos with PNG masks",
    },
    "Formats": {
        "large_photos": "12-megapixel JPEG",
        "progressive": "Progressive JPEG",
        "png": "PNG photos",
        "png_frames": "2-megapixel PNG frames",
        "webp": "WebP",
        "web_mix": "JPEG, PNG and WebP mixed",
        "unet3d": "Patches of NumPy volumes",
        "speech": "FLAC speech to mel features",
        "video": "H.264 clips",
    },
    "Video frames by time": {
        "video_frames_cpu, 2": "Key frame every 2, on the CPU",
        "video_frames_cpu, 30": "Key frame every 30, on the CPU",
        "video_frames, 2": "Key frame every 2, on NVDEC",
        "video_frames, 30": "Key frame every 30, on NVDEC",
    },
    "Later epochs, with fn.cache": {
        "train_cached": "Training recipe, on 4 cores",
        "unet3d_cached": "Patches of NumPy volumes",
    },
    "In the place of PyTorch's DataLoader": {
        "timm, folder": "timm's recipe",
        "timm, own": "The same with your own Dataset",
        "two_views, folder": "Two views",
        "two_views, own": "The same with your own Dataset",
    },
}
PEERS = {
    "nvidia.dali": "DALI",
    "pytorch": "PyTorch",
    "torchvision": "torchvision",
    "albumentations": "Albumentations",
    "pyav": "PyAV",
}
BLUE, GREY = "#1864ab", "#5c636a"
WIDTH, TOP, ROW, BAR = 860, 40, 20, 13
BARS_LEFT, LONGEST_BAR = 270, 290


def _text(x, y, words, attributes=""):
    return f'<text x="{x:.0f}" y="{y}" {attributes}>{escape(words)}</text>'


def _rates(result):
    """Ours, and the name and rate of the fastest peer."""
    theirs = {PEERS[name]: result[name]["images_per_second"] for name in PEERS if name in result}
    if not theirs:
        return None
    peer = max(theirs, key=theirs.get)
    return result["headrace"]["images_per_second"], peer, theirs[peer]


def _elements(machine, sections):
    """A bar's length is the ratio to the peer, whose own speed is at the dashed line."""
    ratios = [ours / theirs for rows in sections.values() for _, (ours, _, theirs) in rows]
    unit, y = LONGEST_BAR / math.ceil(max(ratios)), TOP
    yield _text(12, 24, f"Times the speed of the best peer ({machine})", 'font-weight="bold"')
    yield _text(WIDTH - 12, 24, "Samples a second", f'text-anchor="end" fill="{GREY}"')
    for heading, rows in sections.items():
        yield _text(12, (y := y + ROW + 6) - 7, heading, 'font-weight="bold"')
        top = y
        for title, (ours, peer, theirs) in rows:
            length, line = unit * ours / theirs, y + BAR - 2
            yield _text(24, line, title)
            size = f'width="{length:.1f}" height="{BAR}"'
            yield f'<rect x="{BARS_LEFT}" y="{y}" {size} fill="{BLUE}"/>'
            yield _text(BARS_LEFT + max(length, unit) + 6, line, f"{ours / theirs:.1f}x")
            figures = f"Headrace {ours:,.0f}, {peer} {theirs:,.0f}"
            yield _text(WIDTH - 12, line, figures, f'text-anchor="end" fill="{GREY}"')
            y += ROW
        path = f"M{BARS_LEFT + unit:.1f} {top - 3}V{y - 4}"
        yield f'<path d="{path}" stroke="#f08c00" stroke-width="1.5" stroke-dasharray="3 2"/>'


def draw(reports):
    results = {name: result for report in reports for name, result in report["results"].items()}
    sections = {
        heading: rows
        for heading, titles in SECTIONS.items()
        if (rows := [(titles[n], rates) for n in titles if (rates := _rates(results.get(n, {})))])
    }
    if not sections:
        raise SystemExit("The files have no peer's speeds. Run headline.py with DALI installed.")
    height = TOP + sum(ROW * (len(rows) + 1) + 6 for rows in sections.values())
    start = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" '
        f'viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="13">'
    )
    background = '<rect width="100%" height="100%" fill="white"/>'
    return "\n".join([start, background, *_elements(reports[0]["machine"], sections), "</svg>"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="+")
    print(draw([json.loads(file.read_text()) for file in parser.parse_args().files]))


if __name__ == "__main__":
    main()
