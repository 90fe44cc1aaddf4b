"""Draws the README's chart, as SVG, from the file that `headline.py --json` wrote."""

import argparse
import json
from html import escape
from pathlib import Path

TITLES = {
    "main": "Training recipe, batch 256",
    "batch_32": "Batch 32",
    "busy_thread": "Beside a busy Python thread",
    "large_photos": "12-megapixel photos",
    "web_mix": "JPEG, PNG and WebP mixed",
    "cpu": "On the CPU alone",
}
OURS, THEIRS = "#1864ab", "#adb5bd"
WIDTH, TOP, ROW, BAR = 760, 44, 46, 16
BARS_LEFT, LONGEST_BAR = 210, 380


def _text(x, y, words, attributes=""):
    return f'<text x="{x:.0f}" y="{y}" {attributes}>{escape(words)}</text>'


def _bar(y, length, colour, label):
    yield f'<rect x="{BARS_LEFT}" y="{y}" width="{length:.1f}" height="{BAR}" fill="{colour}"/>'
    yield _text(BARS_LEFT + length + 6, y + BAR - 3, label)


def _elements(machine, rates):
    """DALI's bar has one length in all rows, so that ours shows the ratio."""
    unit = LONGEST_BAR / max(1, *(ours / theirs for ours, theirs in rates.values()))
    yield '<rect width="100%" height="100%" fill="white"/>'
    yield _text(12, 24, f"Images a second ({machine})", 'font-weight="bold"')
    for row, (title, (ours, theirs)) in enumerate(rates.items()):
        y, ratio = TOP + ROW * row, ours / theirs
        yield _text(12, y + BAR + 5, title)
        yield from _bar(y, unit * ratio, OURS, f"Headrace {ours:,.0f} ({ratio:.1f}x)")
        yield from _bar(y + BAR + 2, unit, THEIRS, f"DALI {theirs:,.0f}")


def draw(report):
    rates = {
        title: [result[package]["images_per_second"] for package in ("headrace", "nvidia.dali")]
        for name, title in TITLES.items()
        if "nvidia.dali" in (result := report["results"].get(name, {}))
    }
    if not rates:
        raise SystemExit("The file has no speeds of DALI's. Run headline.py with DALI installed.")
    start = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" '
        f'height="{TOP + ROW * len(rates)}" font-family="sans-serif" font-size="13">'
    )
    return "\n".join([start, *_elements(report["machine"], rates), "</svg>"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    print(draw(json.loads(parser.parse_args().file.read_text())))


if __name__ == "__main__":
    main()
