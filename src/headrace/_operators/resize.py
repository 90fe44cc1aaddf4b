"""Resizing."""

from collections.abc import Sequence

import numpy as np

from headrace import _native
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
from headrace._graph.operator import Fusable, Step, constant_unless, operator
from headrace._operators.layouts import expect_images, spatial_axes
from headrace._operators.windows import RandomWindow
from headrace._primitives.kinds import Primitive
from headrace._primitives.view import Filters, View
from headrace.errors import ArgumentError

# In the order of ResizeMode in resize_sizes.h.
_MODES = ("default", "stretch", "not_larger", "not_smaller")

_interpolation = values.member_of(DALIInterpType)


def _for_each_axis(name: str, numbers: Array, axes: str) -> Array:
    """Checks that the rows broadcast to one number for each axis."""
    if numbers.shape[1] not in (1, len(axes)):
        raise ArgumentError(
            f"`{name}` must be one number or ({', '.join(axes)}), but has length "
            f"{numbers.shape[1]}."
        )
    return numbers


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

    @constant_unless("interp_type", "min_filter", "mag_filter")
    def _filters(self) -> Filters:
        return Filters(self._filter("min_filter"), self._filter("mag_filter"), self.antialias)

    def resample(self, view: View, axes: str, stretches: Array) -> None:
        view.resample(
            axes, stretches, self._filters(), view.dtype if self.dtype is None else self.dtype
        )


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
        values.one_of(*_MODES),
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
        stretches = self._requested_sizes(axes, view.samples).copy()
        starts, lengths = stretches[..., 0], stretches[..., 1]
        for column, extent in enumerate(extents):
            lengths[:, column] = extent
        if self.given("roi_start"):
            unit = lengths if self.roi_relative else np.ones(1)
            starts[:] = _for_each_axis("roi_start", self.roi_start, axes) * unit
            lengths[:] = _for_each_axis("roi_end", self.roi_end, axes) * unit - starts
        _native.settle_sizes(stretches, *self._mode_and_bounds(axes), self.subpixel_scale)
        self.resample(view, axes, stretches)
        if not self.save_attrs:
            return []
        return [Batch.of_dense(np.stack(extents, axis=1).astype(np.int32), origins=view.origins)]

    @constant_unless("size", "resize_x", "resize_y", "resize_z", "resize_shorter", "resize_longer")
    def _requested_sizes(self, axes: str, samples: int) -> Array:
        """Stretches in which only the size is set."""
        stretches = np.zeros((samples, len(axes), 3))
        for name in self.given("size", "resize_shorter", "resize_longer"):
            stretches[..., 2] = _for_each_axis(name, getattr(self, name).reshape(samples, -1), axes)
        for column, name in enumerate(("resize_z", "resize_y", "resize_x")[-len(axes) :]):
            if self.given(name):
                stretches[:, column, 2] = getattr(self, name)
        return stretches

    @constant_unless()
    def _mode_and_bounds(self, axes: str) -> tuple[int, list[float]]:
        mode = "not_smaller" if self.given("resize_shorter") else self.mode
        mode = "not_larger" if self.given("resize_longer") else mode
        bounds = _for_each_axis("max_size", np.array([self.max_size or [np.inf]]), axes)
        return _MODES.index(mode), np.broadcast_to(bounds[0], len(axes)).tolist()


def _height_and_width(value: object) -> tuple[int, int]:
    sizes = values.list_of(values.bounded(1, 2**24))(value)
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
        stretches = np.empty((view.samples, 2, 3))
        for column, (start, length) in enumerate(self.window(view, step).values()):
            stretches[:, column, 0], stretches[:, column, 1] = start, length
        stretches[..., 2] = self.size
        self.resample(view, "HW", stretches)
