"""Batches as HTML that needs no other file: pictures, plots or numbers, whichever fits."""

import base64
from dataclasses import replace
from html import escape

import numpy as np

from headrace._base.redaction import printable, printable_lines
from headrace._device.batch import Array, Batch
from headrace._device.workspace import Workspace
from headrace._formats.image.header import imagecodecs

_SIDE = 192  # of a picture, in CSS pixels
_MOST_NUMBERS = 24
_MOST_SAMPLES = 8
# From dark blue through green to yellow, for values that are not light.
_HEAT = np.array([(30, 10, 80), (50, 90, 140), (30, 150, 140), (110, 205, 90), (250, 230, 40)])
_ROW = "display:flex;flex-wrap:wrap;gap:12px;align-items:flex-start"
_SMALL = "font:11px/1.4 monospace;overflow-wrap:anywhere;white-space:pre-wrap;margin:0"


def as_text(text: str) -> str:
    """Escapes markup and control characters, and leaves out credentials."""
    return escape(printable_lines(text))


def batch_as_html(batch: Batch) -> str:
    """Shows the first samples of a batch on either device."""
    shown = first_on_host(batch, _MOST_SAMPLES)
    figures = [
        sample_as_html(shown.sample(i), shown.layout, shown.source_info(i))
        for i in range(len(shown))
    ]
    count = f"{len(shown)} of {len(batch)}" if len(shown) < len(batch) else len(batch)
    facts = [f"{count} sample{'s' * (len(batch) != 1)}", batch.dtype.name, batch.layout]
    title = ", ".join(filter(None, [*facts, "on the GPU" if batch.gpu else "on the CPU"]))
    return (
        f'<div><p style="{_SMALL}">{as_text(title)}</p>'
        f'<div style="{_ROW}">{"".join(figures)}</div></div>'
    )


def first_on_host(batch: Batch, limit: int) -> Batch:
    start = replace(batch, shapes=batch.shapes[:limit])
    return Workspace.standalone(batch.gpu).bring(start) if batch.gpu else start


def sample_as_html(sample: Array, layout: str, name: str = "", boxes: Array | None = None) -> str:
    """`boxes` are drawn over a picture: left, top, right and bottom, from 0 to 1."""
    notes = ["x".join(map(str, sample.shape)) + " values" * (sample.ndim == 1)]
    planes = _planes(sample, layout)
    if planes is not None:
        body = _pictures(planes, layout, boxes, notes)
    elif _is_signal(sample):
        body = _plot(sample.reshape(len(sample), -1), notes)
    else:
        body = f'<pre style="{_SMALL}">{as_text(_values(sample))}</pre>'
        notes = notes if sample.size > _MOST_NUMBERS or not sample.size else []
    if sample.dtype.kind == "f" and (odd := sample.size - np.isfinite(sample).sum()):
        notes.append(f"{odd:,} NaN or infinite")
    name = printable(name)
    short = name if len(name) <= 56 else f"…{name[-55:]}"
    caption = "\n".join(filter(None, [short, ", ".join(notes)]))
    return (
        f'<figure style="margin:0;width:{_SIDE}px" title="{as_text(name)}">{body}'
        f'<figcaption style="{_SMALL};opacity:.7">{as_text(caption)}</figcaption></figure>'
    )


def picture_as_html(image: Array, layout: str, boxes: Array | None) -> str:
    """Without a caption."""
    planes = _planes(image, layout)
    return "" if planes is None else _pictures(planes, layout, boxes, [])


def image_size(shape: tuple[int, ...], layout: str) -> tuple[int, int] | None:
    """Height and width, if samples of this shape are shown as images."""
    layout = _guess_layout(shape, layout)
    if "H" in layout and "W" in layout:
        return shape[layout.index("H")], shape[layout.index("W")]
    return None


def _guess_layout(shape: tuple[int, ...], layout: str) -> str:
    if layout or len(shape) < 2:
        return layout
    if len(shape) == 2:
        return "HW" if min(shape) > 8 else ""
    if shape[-1] <= 4 and min(shape[-3:-1]) > 4:
        return "?" * (len(shape) - 3) + "HWC"
    if min(shape[-2:]) > 4:
        return "?" * (len(shape) - 3) + ("CHW" if shape[-3] <= 4 else "?HW")
    return ""


def _planes(sample: Array, layout: str) -> Array | None:
    """Up to four planes, as [plane, row, column, channel], or None for what is no picture."""
    if not sample.size:
        return None
    if layout in ("ft", "tf"):
        return (sample if layout == "ft" else sample.T)[None, ::-1, :, None]
    layout = _guess_layout(sample.shape, layout)
    if "H" not in layout or "W" not in layout:
        return None
    if "C" not in layout:
        sample, layout = sample[..., None], layout + "C"
    sample = np.moveaxis(sample, [layout.index(axis) for axis in "HWC"], [-3, -2, -1])
    outer = sample.shape[:-3]
    total = int(np.prod(outer))
    count = min(total, 4)
    picks = (2 * np.arange(count) + 1) * total // (2 * count)
    planes = np.stack([sample[np.unravel_index(pick, outer)] for pick in picks])
    return planes[..., : 3 if planes.shape[-1] >= 3 else 1]


def _levels(planes: Array, is_spectrum: bool, notes: list[str]) -> Array:
    """Values from 0 to 255. Whatever is not an 8-bit image is stretched, and the notes say so."""
    if planes.dtype == np.uint8 and (planes.shape[-1] == 3 or planes.max() > 31):
        return planes.astype(np.float32)
    values = planes.astype(np.float64)
    finite = values[np.isfinite(values)]
    low, high = (finite.min(), finite.max()) if finite.size else (0.0, 0.0)
    notes.append(f"{low:.4g} to {high:.4g}")
    values = np.nan_to_num(values, nan=low, posinf=high, neginf=low)
    if is_spectrum and low >= 0 and high > 0:
        notes.append("shown in dB")
        values, low, high = np.log10(np.maximum(values / high, 1e-8)), -8.0, 0.0
    # Halves, since the difference of two finite doubles can overflow.
    return np.asarray((values / 2 - low / 2) / ((high / 2 - low / 2) or 1) * 255, np.float32)


def _shrink(plane: Array, side: int) -> Array:
    """Averages runs of pixels, until no axis has many more than a screen can show."""
    for axis in (0, 1):
        if (run := plane.shape[axis] // side) > 1:
            starts = np.arange(0, plane.shape[axis], run)
            counts = np.diff(starts, append=plane.shape[axis]).reshape(-1, *[1] * (2 - axis))
            plane = np.add.reduceat(plane, starts, axis) / counts
    return plane


def _pictures(planes: Array, layout: str, boxes: Array | None, notes: list[str]) -> str:
    is_spectrum = layout in ("ft", "tf")
    side = _SIDE if len(planes) == 1 else _SIDE // 2 - 1
    height, width = planes.shape[1:3]
    size = [max(round(side * n / max(height, width)), 8) for n in (width, height)]
    width, height = (side, side // 2) if is_spectrum else size
    pictures = []
    for plane in _levels(planes, is_spectrum, notes):
        pixels = _shrink(plane, side)
        if is_spectrum:
            stops = np.linspace(0, 255, len(_HEAT))
            pixels = np.concatenate([np.interp(pixels, stops, tone) for tone in _HEAT.T], axis=2)
        png = imagecodecs().png_encode(np.ascontiguousarray(np.rint(pixels), np.uint8))
        sharp = ";image-rendering:pixelated" if max(pixels.shape[:2]) < side else ""
        pictures.append(
            '<div style="position:relative">'
            f'<img alt="" style="display:block;width:{width}px;height:{height}px{sharp}" '
            f'src="data:image/png;base64,{base64.b64encode(png).decode()}">'
            f"{'' if boxes is None else _outlines(boxes, width, height)}</div>"
        )
    return f'<div style="display:flex;flex-wrap:wrap;gap:2px">{"".join(pictures)}</div>'


def _outlines(boxes: Array, width: int, height: int) -> str:
    corners = boxes[np.isfinite(boxes).all(axis=1)][:100] * (width, height, width, height)
    paths = "".join(f"M{x:.1f} {y:.1f}H{r:.1f}V{b:.1f}H{x:.1f}Z" for x, y, r, b in corners)
    return (
        f'<svg width="{width}" height="{height}" style="position:absolute;left:0;top:0" '
        f'fill="none"><path d="{paths}" stroke="#000" stroke-width="3.5"/>'
        f'<path d="{paths}" stroke="#3f6" stroke-width="1.5"/></svg>'
    )


def _is_signal(sample: Array) -> bool:
    """Long rows of floats or of 16-bit integers, in up to two channels."""
    return (
        (sample.ndim == 1 or (sample.ndim == 2 and sample.shape[1] in (1, 2)))
        and len(sample) > 64
        and (sample.dtype.kind == "f" or sample.dtype == np.int16)
    )


def _plot(signal: Array, notes: list[str]) -> str:
    """The least and the greatest value under each column of pixels."""
    values = np.nan_to_num(signal.astype(np.float64), posinf=0, neginf=0)
    notes.append(f"{values.min():.4g} to {values.max():.4g}")
    starts = np.unique(np.arange(_SIDE) * len(values) // _SIDE)
    tops = np.maximum.reduceat(values.max(axis=1), starts)
    bottoms = np.minimum.reduceat(values.min(axis=1), starts)
    xs = starts * _SIDE / len(values)
    ys = 32 - np.concatenate([tops, bottoms[::-1]]) / (np.abs(values).max() or 1) * 31
    points = " ".join(f"{x:.1f},{y:.1f}" for x, y in zip([*xs, *xs[::-1]], ys, strict=True))
    return (
        f'<svg width="{_SIDE}" height="64" style="display:block">'
        f'<polygon points="{points}" fill="#3b82c4" stroke="#3b82c4"/></svg>'
    )


def _values(sample: Array) -> str:
    if sample.dtype == np.uint8 and sample.ndim == 1 and sample.size:
        start = sample[:160].tobytes()
        more = "…" * (len(start) < sample.size)
        # The cut may fall inside a character.
        text = start.decode(errors="replace").rstrip("\ufffd" * bool(more))
        if len(text) > 3 and "\ufffd" not in text and "".join(text.split()).isprintable():
            return f"“{text}{more}”"
        if sample.size > _MOST_NUMBERS:
            return f"{start[:8].hex(' ')} …"
    return np.array2string(
        sample, max_line_width=29, precision=3, threshold=_MOST_NUMBERS, edgeitems=2
    )
