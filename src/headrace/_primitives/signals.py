"""Filters, spectra and silence detection on float32 batches. Both devices give the same bits."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from headrace import _native
from headrace._base.enums import DALIDataType
from headrace._device.batch import Array, Batch
from headrace._device.workspace import Workspace
from headrace._native import SINC_PHASES, SINC_STRANDS, SignalFilter

# Signal in signal.cuh. The extension fills in the two addresses.
_INTEGERS = ("input", "output", "outer", "length", "inner", "out_length", "table")
_SIGNAL = np.dtype([*((name, np.int64) for name in _INTEGERS), ("parameter", np.float64)])
_NO_WEIGHTS = np.empty(0, np.float32)
_NO_BANDS = np.empty((0, 3), np.int32)

# The transforms count in 32 bits.
LONGEST_FFT = 2**26


@dataclass(frozen=True)
class Bands:
    """Matrices, one below the other, without the zeros at the ends of their rows."""

    rows: Array  # the first column, the number of columns and the first weight
    weights: Array

    @classmethod
    def of(cls, matrices: Sequence[Array]) -> "Bands":
        rows, weights, total = [], [_NO_WEIGHTS], 0
        for row in (row for matrix in matrices for row in matrix):
            used = np.flatnonzero(row)
            first, end = (used[0], used[-1] + 1) if len(used) else (0, 0)
            rows.append((first, end - first, total))
            weights.append(row[first:end])
            total += end - first
        return cls(
            np.array(rows, np.int32).reshape(-1, 3), np.concatenate(weights, dtype=np.float32)
        )


def _flat(source: Batch) -> Array:
    signals = np.zeros(len(source), _SIGNAL)
    signals["outer"] = signals["inner"] = 1
    signals["length"] = signals["out_length"] = source.counts
    return signals


def _along(
    workspace: Workspace, source: Batch, axis: int, lengths: Array | int
) -> tuple[Array, Batch]:
    """Allocates a result with other lengths on the axis."""
    shapes = source.shapes.copy()
    shapes[:, axis] = lengths
    target = workspace.allocate(shapes, source.dtype, source.layout, source.origins)
    signals = _flat(source)
    signals["outer"], signals["inner"] = shapes[:, :axis].prod(1), shapes[:, axis + 1 :].prod(1)
    signals["length"], signals["out_length"] = source.shapes[:, axis], lengths
    return signals, target


def _filter(
    workspace: Workspace,
    source: Batch,
    target: Batch,
    signals: Array,
    kind: SignalFilter,
    setting: int = 0,
    weights: Array = _NO_WEIGHTS,
    bands: Array = _NO_BANDS,
    maxima: Batch | None = None,
) -> None:
    _native.filter_signals(
        workspace.lane,
        workspace.on_gpu,
        source,
        target,
        signals,
        kind,
        setting,
        weights,
        bands,
        maxima,
    )


def preemphasize(workspace: Workspace, source: Batch, factors: Array, before: int | None) -> Batch:
    """`before` is the index of the value that stands in before the first. None is a zero."""
    target = workspace.allocate_like(source)
    signals = _flat(source)
    signals["parameter"] = factors
    _filter(
        workspace,
        source,
        target,
        signals,
        SignalFilter.PREEMPHASIS,
        -1 if before is None else before,
    )
    return target


def decibels(
    workspace: Workspace, source: Batch, reference: Batch | float, multiplier: float, least: float
) -> Batch:
    """Among a batch of references, one that is not positive counts as 1."""
    target = workspace.allocate_like(source)
    maxima, number = (reference, 1) if isinstance(reference, Batch) else (None, reference)
    weights = np.array([max(least, 2.0**-126), multiplier, number], np.float32)
    _filter(
        workspace, source, target, _flat(source), SignalFilter.DECIBELS, 0, weights, maxima=maxima
    )
    return target


def multiply(
    workspace: Workspace,
    source: Batch,
    axis: int,
    bands: Bands,
    first_rows: Array | int,
    rows: Array | int,
) -> Batch:
    """Multiplies each line along the axis by its sample's rows of the matrices."""
    signals, target = _along(workspace, source, axis, rows)
    signals["table"] = first_rows
    _filter(
        workspace,
        source,
        target,
        signals,
        SignalFilter.BANDS,
        weights=bands.weights,
        bands=bands.rows,
    )
    return target


def downmix(workspace: Workspace, source: Batch) -> Batch:
    """The mean of the channels, which are the second of two axes."""
    counts, first_rows = np.unique(source.shapes[:, 1], return_inverse=True)
    bands = Bands.of([np.full((1, count), 1 / count) for count in counts])
    mixed = multiply(workspace, source, 1, bands, first_rows, 1)
    return replace(mixed, shapes=mixed.shapes[:, :1].copy())


@functools.lru_cache(16)
def _sinc_table(quality: float) -> Array:
    """[phase, tap] of a sinc under a Hann window. The first phase copies exactly."""
    lobes = int(0.007 * quality**2 - 0.09 * quality + 3.5)
    taps = -(-2 * lobes // SINC_STRANDS) * SINC_STRANDS
    x = np.arange(taps) - taps // 2 + 1 - np.arange(SINC_PHASES + 1)[:, None] / SINC_PHASES
    window = 0.5 + 0.5 * np.cos(np.pi * x / (lobes + 0.5 / SINC_PHASES))
    table: Array = np.where(x % 1 == 0, x == 0, np.sinc(x) * window * (abs(x) < lobes))
    return table.astype(np.float32)


def resampled_lengths(lengths: Array, in_rates: Array, out_rates: Array) -> Array:
    """As floats, since they may be of any size."""
    result: Array = np.ceil(lengths * out_rates.astype(np.float64) / in_rates)
    return result


def resample(
    workspace: Workspace, source: Batch, lengths: Array, steps: Array, quality: float
) -> Batch:
    """Along the first axis. Output i lies at input i * step."""
    signals, target = _along(workspace, source, 0, lengths)
    signals["parameter"] = steps
    table = _sinc_table(quality)
    _filter(workspace, source, target, signals, SignalFilter.RESAMPLE, table.shape[1], table)
    return target


def spectrum(workspace: Workspace, source: Batch, axis: int, nfft: Array, power: int) -> Batch:
    """Of each line along the axis, which is cut or padded to its sample's nfft."""
    signals, target = _along(workspace, source, axis, nfft // 2 + (nfft > 0))
    signals["parameter"] = np.maximum(nfft, 1)
    _native.compute_spectra(
        workspace.lane,
        workspace.on_gpu,
        source,
        target,
        signals,
        _NO_WEIGHTS,
        0,
        0,
        False,
        power == 1,
    )
    return target


def spectrogram(
    workspace: Workspace,
    source: Batch,
    window: Array,
    *,
    nfft: int,
    step: int,
    centered: bool,
    reflects: bool,
    power: int,
    layout: str,
) -> Batch:
    """`layout` is "ft" or "tf"."""
    lengths, is_time_first = source.counts, layout == "tf"
    frames = np.maximum((lengths - (0 if centered else len(window))) // step + 1, 0) * (lengths > 0)
    shapes = np.full((len(source), 2), nfft // 2 + 1, np.int64)
    shapes[:, layout.index("t")] = frames
    target = workspace.allocate(shapes, source.dtype, layout, source.origins)
    signals = _flat(source)
    signals["outer" if is_time_first else "inner"] = frames
    signals["out_length"], signals["parameter"] = nfft // 2 + 1, nfft
    padding = len(window) // 2 * centered
    _native.compute_spectra(
        workspace.lane,
        workspace.on_gpu,
        source,
        target,
        signals,
        window,
        step,
        padding,
        reflects,
        power == 1,
    )
    return target


def find_sound(
    workspace: Workspace, source: Batch, window: int, ratio: float, reference: float
) -> Sequence[Batch]:
    """The start and the length of what windows with a power of ratio * reference or more cover.

    A reference of 0 stands for the power of each clip's loudest window.
    """
    scalars = np.empty((len(source), 0), np.int64)
    begins, lengths = (
        workspace.allocate(scalars, DALIDataType.INT32, origins=source.origins) for _ in range(2)
    )
    _native.find_sound(
        workspace.lane,
        workspace.on_gpu,
        source,
        _flat(source),
        begins,
        lengths,
        window,
        ratio,
        reference,
    )
    return begins, lengths
