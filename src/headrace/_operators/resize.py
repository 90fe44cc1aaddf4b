"""Resizing."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from headrace._batch import Array, Batch
from headrace._enums import DALIInterpType
from headrace._graph import values
from headrace._graph.arguments import (
    Hint,
    Maybe,
    Option,
    PerSample,
    PerSampleList,
    Required,
    require,
)
from headrace._graph.operator import Fusable, Step, operator
from headrace._operators.layouts import expect_images, spatial_axes
from headrace._operators.windows import RandomWindow
from headrace._primitives.kinds import Primitive
from headrace._primitives.planes import Filtering
from headrace._primitives.view import View
from headrace.errors import ArgumentError

# Sizes and coordinates are single-precision numbers, which are exact up to here.
_LARGEST = 2**24

_interpolation = values.member_of(DALIInterpType)


def _columns(name: str, numbers: Array, axes: str) -> list[Array]:
    """One column for each axis. A single number serves all."""
    if numbers.shape[1] not in (1, len(axes)):
        raise ArgumentError(
            f"`{name}` must be one number or ({', '.join(axes)}), but has length "
            f"{numbers.shape[1]}."
        )
    return [numbers[:, i % numbers.shape[1]].astype(np.float64) for i in range(len(axes))]


class Resampler(Fusable):
    interp_type = PerSample(int, DALIInterpType.INTERP_LINEAR, "The filter.", _interpolation)
    min_filter = PerSample(
        int, None, "The filter for shrinking, in place of `interp_type`.", _interpolation
    )
    mag_filter = PerSample(
        int, None, "The filter for enlarging, in place of `interp_type`.", _interpolation
    )
    antialias = Option(
        values.boolean, True, "Widens the filter when shrinking, unless it is INTERP_NN."
    )
    dtype = Maybe(values.data_type(), "The output's type, if it is not the input's.")
    minibatch_size = Hint()
    temp_buffer_hint = Hint()

    def primitives(self) -> Sequence[Primitive]:
        return (Primitive.RESAMPLE,)

    def _filter(self, name: str) -> Array:
        chosen = (self.given(name, "interp_type") or ["interp_type"])[0]
        filters: Array = getattr(self, chosen)
        if self.given(chosen):
            require(
                (filters >= 0) & (filters < len(DALIInterpType)),
                chosen,
                filters,
                "one of types.INTERP_*",
            )
        return filters

    def resample(self, view: View, regions: dict[str, tuple[Array, Array, Array]]) -> None:
        """Maps each axis's (start, signed length) in the input to a size."""
        shrinking, enlarging = self._filter("min_filter"), self._filter("mag_filter")
        filterings = {}
        for axis, (start, length, size) in regions.items():
            if not view.size(axis).all():
                raise ArgumentError(
                    f"An empty sample ({axis}=0) cannot be resized.",
                    sample=int(view.size(axis).argmin()),
                )
            step = length / size
            ratio = np.abs(step)
            # The filter follows the rounded ratio, so that sizes that are equal count as equal.
            chosen = np.where(ratio.astype(np.float32) > 1, shrinking, enlarging)
            stretch = np.maximum(ratio, 1) if self.antialias else np.ones_like(ratio)
            filterings[axis] = Filtering(size, start, step, chosen, stretch)
        view.resample(filterings, view.dtype if self.dtype is None else self.dtype)


@operator("resize")
class Resize(Resampler):
    """Resizes images, clips or volumes. Beyond its edges, a sample repeats its edge pixels.

    A size of 0 counts as not given, and a negative one also mirrors.
    """

    size = PerSampleList(
        float, None, "The output's (H, W) or (D, H, W). One number serves all axes."
    )
    resize_x = PerSample(float, None, "The output's width.")
    resize_y = PerSample(float, None, "The output's height.")
    resize_z = PerSample(float, None, "The output's depth.")
    resize_shorter = PerSample(
        float, None, "The size of the shorter side. The others keep their proportion."
    )
    resize_longer = PerSample(
        float, None, "The size of the longer side. The others keep their proportion."
    )
    mode = Option(
        values.one_of("default", "stretch", "not_larger", "not_smaller"),
        "default",
        'An axis without a size follows the others ("default") or stays as it is ("stretch"). '
        '"not_larger" and "not_smaller" keep the proportions and take the size as a bound.',
    )
    max_size = Maybe(
        values.list_of(values.real), "A bound on the output's size: one, or one for each axis."
    )
    subpixel_scale = Option(
        values.boolean, True, "Keeps the exact scale of a fractional size, about the centre."
    )
    roi_start = PerSampleList(
        float, None, "Where the region to resize starts. It mirrors if that is after its end."
    )
    roi_end = PerSampleList(float, None, "Where the region ends.")
    roi_relative = Option(
        values.boolean, False, "Takes the region as shares of the input, not as pixels."
    )
    save_attrs = Option(values.boolean, False, "Adds an output with the input's size.")
    image_type = Hint()

    def check(self) -> None:
        ways = (
            ["size"],
            ["resize_x", "resize_y", "resize_z"],
            ["resize_shorter"],
            ["resize_longer"],
        )
        self.refuse_together(*ways)
        self.refuse_together(["mode"], ["resize_shorter", "resize_longer"])
        self.require_together("roi_start", "roi_end")
        if not any(self.given(*way) for way in ways):
            raise ArgumentError(
                "No size is given.",
                "Pass size, resize_x or resize_y, resize_shorter, or resize_longer.",
            )
        if self.max_size is not None and not all(bound > 0 for bound in self.max_size):
            raise ArgumentError(f"`max_size` must be above 0, but is {self.max_size}.")

    def output_count(self) -> int:
        return 1 + self.save_attrs

    def lower(self, view: View, step: Step, *other_inputs: Batch) -> Sequence[Batch]:
        expect_images(view)
        axes = spatial_axes(view)
        extents = [view.size(axis) for axis in axes]
        starts, lengths = self._region(axes, extents)
        requested = self._requested(axes, view.samples)
        exact_sizes = self._exact_sizes(
            axes, [np.abs(r) for r in requested], [np.abs(n) for n in lengths]
        )
        regions = {}
        for axis, start, length, asked, exact in zip(
            axes, starts, lengths, requested, exact_sizes, strict=True
        ):
            require(exact <= _LARGEST, f"the output's {axis}", exact, "at most 2^24")
            exact = exact.astype(np.float32).astype(np.float64)
            size = np.maximum((exact + 0.5).astype(np.int64), 1)
            kept = np.where(asked < 0, -length, length)
            if self.subpixel_scale:
                # A size far below one pixel would ask for an endless filter.
                kept = kept * (size / np.maximum(exact, 1 / 32))
            regions[axis] = start + (length - kept) / 2, kept, size
        self.resample(view, regions)
        if not self.save_attrs:
            return []
        return [Batch.of_dense(np.stack(extents, axis=1).astype(np.int32), origins=view.origins)]

    def _region(self, axes: str, extents: list[Array]) -> tuple[list[Array], list[Array]]:
        """Each axis's start and signed length."""
        if not self.given("roi_start"):
            return [np.zeros(len(e)) for e in extents], [np.maximum(e, 1e-3) for e in extents]
        corners = []
        for name in ("roi_start", "roi_end"):
            columns = _columns(name, getattr(self, name), axes)
            if self.roi_relative:
                columns = [column * extent for column, extent in zip(columns, extents, strict=True)]
            for column in columns:
                require(
                    np.abs(column) <= _LARGEST, name, getattr(self, name), "within 2^24 pixels of 0"
                )
            corners.append(columns)
        lengths = [end - start for start, end in zip(*corners, strict=True)]
        return corners[0], [np.copysign(np.maximum(np.abs(n), 1e-3), n) for n in lengths]

    def _requested(self, axes: str, samples: int) -> list[Array]:
        for name in self.given("size", "resize_shorter", "resize_longer"):
            return _columns(name, getattr(self, name).reshape(samples, -1), axes)
        names = ("resize_z", "resize_y", "resize_x")[-len(axes) :]
        return [
            getattr(self, n).astype(np.float64) if self.given(n) else np.zeros(samples)
            for n in names
        ]

    def _exact_sizes(self, axes: str, requested: list[Array], lengths: list[Array]) -> list[Array]:
        """The sizes before rounding. A request of 0 is open."""
        mode = {"resize_shorter": "not_smaller", "resize_longer": "not_larger"}.get(
            "".join(self.given("resize_shorter", "resize_longer")), self.mode
        )
        bounds = _columns("max_size", np.array([self.max_size or [np.inf]]), axes)
        scales = [size / length for size, length in zip(requested, lengths, strict=True)]
        if mode in ("not_larger", "not_smaller"):
            pick = np.minimum if mode == "not_larger" else np.maximum
            open_scale = np.inf if mode == "not_larger" else -np.inf
            scale = reduce(pick, [np.where(s == 0, open_scale, s) for s in scales])
            scale = np.where(reduce(np.add, scales) == 0, 1, scale)
            scale = reduce(np.minimum, [b / n for b, n in zip(bounds, lengths, strict=True)], scale)
            return [scale * length for length in lengths]
        sizes = requested
        if not all(size.all() for size in requested):
            common: Array | float = 1.0
            if mode == "default":
                known = np.maximum(sum(s != 0 for s in scales), 1)
                common = reduce(np.multiply, [np.where(s == 0, 1, s) for s in scales]) ** (
                    1 / known
                )
            sizes = [
                np.where(size == 0, common * n, size)
                for size, n in zip(sizes, lengths, strict=True)
            ]
        return [np.minimum(size, bound) for size, bound in zip(sizes, bounds, strict=True)]


def _height_and_width(value: object) -> tuple[int, int]:
    sizes = values.list_of(values.bounded(1, _LARGEST))(value)
    if len(sizes) not in (1, 2):
        raise values.WrongValue("one number or (H, W)")
    return sizes[0], sizes[-1]


@operator("random_resized_crop")
class RandomResizedCrop(RandomWindow, Resampler):
    """Resizes a window of random size, shape and place. All frames of a clip share it."""

    size = Required(_height_and_width, "The output's (H, W). One number serves both.")

    def lower(self, view: View, step: Step, *other_inputs: Batch) -> None:
        expect_images(view)
        if "D" in view.layout:
            raise ArgumentError(
                f"The operator takes images and clips, but the input's layout is {view.layout!r}."
            )
        window = self.window(view, step)
        sizes = (np.full(view.samples, size) for size in self.size)
        self.resample(
            view, {axis: (*window[axis], size) for axis, size in zip("HW", sizes, strict=True)}
        )
