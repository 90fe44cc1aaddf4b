"""The ways to choose a window, which croppers, resizers and decoders share."""

import numpy as np

from headrace._batch import Array
from headrace._graph import values
from headrace._graph.arguments import Option, PerSample, PerSampleList, require
from headrace._graph.operator import Operator, Seeded, Step, constant_unless
from headrace._primitives.random import random_crops
from headrace._primitives.view import View
from headrace.errors import ArgumentError

# Each axis's start and size.
Window = dict[str, tuple[Array, Array]]

LARGEST_EXTENT = 2**30
_POSITIONS = ("crop_pos_x", "crop_pos_y", "crop_pos_z")


def round_half_away(numbers: Array) -> Array:
    rounded: Array = (numbers + np.copysign(0.5, numbers, dtype=np.float64)).astype(np.int64)
    return rounded


def crop_inside(view: View, window: Window, advice: str) -> None:
    for axis, (start, size) in window.items():
        if (i := view.first_outside(axis, start, size)) is not None:
            spans = ", ".join(
                f"{a} {begin[i]} to {begin[i] + n[i]}" for a, (begin, n) in window.items()
            )
            extents = ", ".join(f"{a}={view.size(a)[i]}" for a in window)
            raise ArgumentError(
                f"The window ({spans}) reaches outside the sample ({extents}).", advice, sample=i
            )
    for axis, (start, size) in window.items():
        view.crop(axis, start, size)


class FixedWindow(Operator):
    crop = PerSampleList(
        float, None, "The window's size: (H, W), or (D, H, W). 0 or less keeps that axis whole."
    )
    crop_w = PerSample(
        float, None, "The window's width. It goes with `crop_h`, in place of `crop`."
    )
    crop_h = PerSample(float, None, "The window's height.")
    crop_d = PerSample(float, None, "The window's depth, or its number of frames in a clip.")
    crop_pos_x = PerSample(float, 0.5, "Where the window lies, from 0 (left) to 1 (right).")
    crop_pos_y = PerSample(float, 0.5, "Where the window lies, from 0 (top) to 1 (bottom).")
    crop_pos_z = PerSample(float, 0.5, "Where the window lies, from 0 (front) to 1 (back).")
    rounding = Option(
        values.one_of("round", "truncate"),
        "round",
        "How the window's corner becomes a whole number.",
    )

    def check(self) -> None:
        super().check()
        self.refuse_together(["crop"], ["crop_w", "crop_h", "crop_d"])
        self.require_together("crop_w", "crop_h")
        if self.given("crop_d"):
            self.require_together("crop_d", "crop_w")

    def has_window(self) -> bool:
        return bool(self.given("crop", "crop_w"))

    @constant_unless("crop", "crop_w", "crop_h", "crop_d")
    def _sizes(self) -> list[Array]:
        """From W backwards."""
        if not self.given("crop"):
            sizes = [
                (name, getattr(self, name)) for name in self.given("crop_d", "crop_h", "crop_w")
            ]
        elif self.crop.shape[1] in (2, 3):
            sizes = [("crop", column) for column in self.crop.T]
        else:
            raise ArgumentError(
                f"`crop` must be (H, W) or (D, H, W), but has length {self.crop.shape[1]}."
            )
        for name, size in sizes:
            require(size <= LARGEST_EXTENT, name, size, "at most 2^30")
        return [np.maximum(size, 0).astype(np.int64) for _, size in reversed(sizes)]

    @constant_unless(*_POSITIONS)
    def _positions(self) -> list[Array]:
        for name in self.given(*_POSITIONS):
            position = getattr(self, name)
            require((position >= 0) & (position <= 1), name, position, "from 0 to 1")
        return [getattr(self, name).astype(np.float64) for name in _POSITIONS]

    def window(self, view: View) -> Window:
        if not self.has_window():
            return {}
        window = {}
        axes = "WHD" if "D" in view.layout else "WHF" if "F" in view.layout else "WH"
        for axis, wanted, position in zip(axes, self._sizes(), self._positions(), strict=False):
            extent = view.size(axis)
            size = wanted if wanted.all() else np.where(wanted, wanted, extent)
            corner = position * (extent - size)
            start = round_half_away(corner) if self.rounding == "round" else corner.astype(np.int64)
            window[axis] = start, size
        return dict(reversed(window.items()))


def _range(value: object) -> tuple[float, float]:
    ends = [float(np.float32(end)) for end in values.list_of(values.real)(value)]
    if len(ends) not in (1, 2) or not 0 <= ends[0] <= ends[-1] < np.inf:
        raise values.WrongValue("a range [low, high] with 0 <= low <= high")
    return ends[0], ends[-1]


class RandomWindow(Seeded):
    random_area = Option(
        _range, _range((0.08, 1.0)), "The range of the window's share of the image."
    )
    random_aspect_ratio = Option(
        _range, _range((0.75, 1.333333)), "The range of the window's width over its height."
    )
    num_attempts = Option(
        values.bounded(0, 1 << 20),
        10,
        "How often to draw before taking the largest window that the ranges allow.",
    )

    def check(self) -> None:
        super().check()
        if self.random_aspect_ratio[0] == 0:
            raise ArgumentError("`random_aspect_ratio` must be above 0.")

    def window(self, view: View, step: Step) -> Window:
        top, left, height, width = random_crops(
            self.setup.key,
            step.positions,
            view.size("H"),
            view.size("W"),
            self.random_area,
            self.random_aspect_ratio,
            self.num_attempts,
        )
        return {"H": (top, height), "W": (left, width)}
