"""Blanking regions of images, and pasting them onto a canvas."""

from collections.abc import Sequence

import numpy as np

from headrace._batch import Array, Batch, Workspace
from headrace._enums import NUMPY_TYPES, DALIDataType
from headrace._graph import rules, values
from headrace._graph.arguments import (
    Argument,
    Maybe,
    Option,
    PerSample,
    PerSampleList,
    PerSampleTensor,
    Required,
    require,
)
from headrace._graph.contents import Content
from headrace._graph.operator import Operator, Pointwise, Step, constant_unless, operator
from headrace._operators.indices import require_within
from headrace._operators.layouts import (
    NAME_THE_AXES,
    check_fill,
    expect_layout,
    expect_spatial,
    refuse_encoded,
    usual_layout,
)
from headrace._operators.on_axes import OnAxes
from headrace._primitives.canvas import Regions, erase, paste
from headrace._primitives.conversion import cast, converted
from headrace._primitives.expression import Expression
from headrace.errors import ArgumentError, ArgumentTypeError, _OutOfRangeError


@operator("erase")
class Erase(OnAxes):
    """Fills boxes with a plain value.

    `anchor` and `shape` have a number for each of the axes, for one box after another. A box is cut
    off at the sample's edges, and covers the other axes whole. Without `axes` and `axis_names`, the
    axes are all but C.
    """

    anchor = PerSampleTensor(
        float, [], "Where the boxes start. Fractions are dropped.", must_be=rules.NOT_NAN
    )
    shape = PerSampleTensor(float, [], "Their extents.", must_be=rules.NOT_NAN)
    axis_names: Argument[str | None] = Argument(
        values.text, "HW", "The axes, by their letters. It wins over `axes`."
    )
    fill_value = PerSampleList(
        float,
        [0.0],
        "One number, or one for each channel.",
        any_number=True,
        row_must_be=rules.NOT_EMPTY,
    )
    centered_anchor = Option(values.boolean, False, "Whether an anchor is its box's centre.")
    normalized_anchor = Option(values.boolean, False, "Whether anchors are shares of the extents.")
    normalized_shape = Option(values.boolean, False, "Whether shapes are.")
    normalized = Option(values.boolean, False, "Whether both are.")

    def needs(self) -> Content | None:
        return super().needs() if self.given("axes") else Content.IMAGES

    def check(self) -> None:
        self.refuse_together(["normalized"], ["normalized_anchor", "normalized_shape"])

    def check_values(self) -> None:
        if self._variables.isdisjoint(["anchor", "shape"]):
            named = self.axis_names if self.given("axis_names") else self.axes
            self._check_boxes(len(named) if named else 1)

    def _check_boxes(self, axes: int) -> None:
        counts, advice = self.anchor.counts, "Give each box a start and an extent along each axis."
        require(
            self.shape.counts == counts, "len(shape)", self.shape.counts, "that of `anchor`", advice
        )
        what = f"a multiple of {axes}, the number of axes"
        require(counts % axes == 0, "len(anchor)", counts, what, advice)

    @constant_unless("fill_value")
    def _fills(self, dtype: DALIDataType) -> Array:
        return converted(self.fill_value, dtype)

    def run(self, workspace: Workspace, step: Step, *inputs: Batch) -> Sequence[Batch]:
        (source,) = inputs
        if self.given("axes", "axis_names"):
            axes = self.chosen_axes(source.layout, source.ndim)
        else:
            layout = source.layout or expect_spatial(source)[0].layout
            axes = [axis for axis, name in enumerate(layout) if name != "C"]
        if not axes:
            raise ArgumentError(
                "There must be an axis to erase along.", "Name one in `axes` or `axis_names`."
            )
        self._check_boxes(len(axes))
        check_fill(self.fill_value.shape[1], source)
        erased = erase(
            workspace,
            source,
            axes,
            self.anchor,
            self.shape,
            self._fills(source.dtype),
            relative_anchors=self.normalized or self.normalized_anchor,
            relative_sizes=self.normalized or self.normalized_shape,
            centered=self.centered_anchor,
        )
        return [erased]


@operator("grid_mask")
class GridMask(Pointwise):
    """Sets the squares of a regular grid to 0."""

    takes = Content.IMAGES

    tile = PerSample(
        int, 100, "The distance from one square to the next, in pixels.", must_be=rules.at_least(1)
    )
    ratio = PerSample(float, 0.5, "A square's side, as a share of `tile`.", must_be=rules.FINITE)
    angle = PerSample(
        float, 0.0, "The grid's turn about the top left corner, in radians.", must_be=rules.FINITE
    )
    shift_x = PerSample(
        float, 0.0, "Its shift to the right, along its own turned axis.", must_be=rules.FINITE
    )
    shift_y = PerSample(float, 0.0, "Its shift down.", must_be=rules.FINITE)

    def express(self, step: Step, *inputs: Expression) -> Expression:
        (images,) = inputs
        refuse_encoded(images.ndim, images.dtype)
        layout = images.layout or usual_layout(images.ndim)
        if not {"H", "W"} <= set(layout):
            raise ArgumentError(
                f"The operator needs the axes H and W, but the input is {images.ndim}-D with the "
                f"layout {images.layout!r}.",
                NAME_THE_AXES,
            )
        y, x = (images.coordinate(layout.index(name)) for name in "HW")
        cosine, sine, size = np.cos(self.angle), np.sin(self.angle), self.tile.astype(np.float32)
        tile, side = images.per_sample(size), images.per_sample(size * self.ratio)

        def is_in_gap(of_x: Array, of_y: Array, shift: Array) -> Expression:
            place = x.affine(of_x, -shift).apply("add", y.affine(of_y, np.zeros(1)))
            start = place.apply("divide", tile).apply("floor").apply("multiply", tile)
            return side.apply("at_most", place.apply("subtract", start))

        is_kept = is_in_gap(cosine, -sine, self.shift_x).apply(
            "or", is_in_gap(sine, cosine, self.shift_y)
        )
        return images.apply("select", images.number(0, NUMPY_TYPES[images.dtype]), is_kept)


@operator("paste")
class Paste(Operator):
    """Puts each HWC image on a larger canvas of one colour."""

    takes = Content.IMAGES
    by_frame = True

    ratio = PerSample(
        float,
        None,
        "The canvas's size over the image's, at least 1.",
        required=True,
        must_be=rules.between(1, 2**24 - 1, "from 1 to 2^24"),
    )
    fill_value = Required(values.list_of(values.real), "One number, or one for each channel.")
    paste_x = PerSample(
        float, 0.5, "From 0, at the left edge, to 1, at the right.", must_be=rules.SHARE
    )
    paste_y = PerSample(float, 0.5, "From 0, at the top, to 1, at the bottom.", must_be=rules.SHARE)
    min_canvas_size = PerSample(
        float,
        0.0,
        "The least height and width of the canvas.",
        must_be=rules.between(0, 2**31, "from 0 to 2^31"),
    )
    n_channels = Option(values.bounded(1), 3, "Has no effect: the images say how many they have.")

    def run(self, workspace: Workspace, step: Step, *inputs: Batch) -> Sequence[Batch]:
        images = expect_layout(inputs[0], "HWC")
        check_fill(len(self.fill_value), images)
        ratio, least = self.ratio, self.min_canvas_size
        shapes, anchors = images.shapes.copy(), np.zeros_like(images.shapes)
        for axis, name in enumerate(("paste_y", "paste_x")):
            share, extents = getattr(self, name), images.shapes[:, axis]
            shapes[:, axis] = np.maximum(ratio * extents.astype(np.float32), least)
            anchors[:, axis] = share * (shapes[:, axis] - extents).astype(np.float32)
        target = workspace.allocate(shapes, images.dtype, images.layout, images.origins)
        regions = Regions(
            np.arange(len(images)),
            images.addresses,
            images.shapes,
            np.zeros_like(anchors),
            anchors,
            images.shapes,
        )
        paste(workspace, target, regions, converted(np.array(self.fill_value), images.dtype))
        return [target]


def _per_region(kind: type[int] | type[float], doc: str) -> PerSampleTensor:
    rule = rules.SHARE if kind is float else rules.for_index(rules.at_least(0))
    return PerSampleTensor(kind, None, doc, per_frame=True, must_be=rule)


@operator("multi_paste")
class MultiPaste(Operator):
    """Pastes regions of HWC images onto a black canvas, later ones over earlier ones.

    An output sample has a region from each of its `in_ids`, or else one from its own sample of each
    input. Anchors and shapes have a row (y, x) for each region.
    """

    takes = Content.IMAGES
    inputs = ("input",)
    variadic_inputs = "inputs"
    by_frame = True

    in_ids = PerSampleTensor(int, None, "The samples of the one input that the regions are from.")
    in_anchors = _per_region(int, "Where the regions start in their images. Without it, at 0.")
    in_anchors_rel = _per_region(float, "The same, as shares of the images' extents.")
    out_anchors = _per_region(int, "Where they start on the canvas. Without it, at 0.")
    out_anchors_rel = _per_region(float, "The same, as shares of the canvas's extents.")
    shapes = _per_region(int, "Their extents. Without it, they reach the image's end.")
    shapes_rel = _per_region(float, "The same, as shares of the images' extents.")
    output_size = PerSampleList(
        int,
        None,
        "(height, width). Without it, that of all the images.",
        must_be=rules.at_least(0),
        row_must_be=rules.of_length("(height, width)", 2),
    )
    dtype = Maybe(values.data_type(), "The output's type, if it is not the input's.")

    def check(self) -> None:
        for name in ("in_anchors", "out_anchors", "shapes"):
            self.refuse_together([name], [f"{name}_rel"])
        if self.given("in_ids") and self.input_count > 1:
            raise ArgumentError(
                f"`in_ids` goes with one input, but there are {self.input_count}.",
                "Leave it out, or pass one input.",
            )

    def run(self, workspace: Workspace, step: Step, *inputs: Batch) -> Sequence[Batch]:
        batches = [expect_layout(batch, "HWC") for batch in inputs]
        first = batches[0]
        if odd := next((batch for batch in batches if batch.dtype != first.dtype), None):
            raise ArgumentTypeError(
                f"The inputs must have one type, but there are {NUMPY_TYPES[first.dtype]} and "
                f"{NUMPY_TYPES[odd.dtype]}.",
                "Give them one, with fn.cast.",
            )
        all_shapes = np.concatenate([batch.shapes for batch in batches])
        counts, sources = self._sources(step, len(batches))
        owners, source_shapes = np.arange(step.size).repeat(counts), all_shapes[sources]
        shapes = self._canvases(all_shapes, step.size)
        shapes[owners, 2] = source_shapes[:, 2]

        def expect(
            holds: Array,
            name: str,
            rows: Array,
            what: str,
            error: type[ArgumentError] = _OutOfRangeError,
        ) -> None:
            if not holds.all():
                region = int(holds.reshape(len(holds), -1).all(axis=1).argmin())
                raise error(
                    f"A region must {what}, but one has {name} {rows[region].tolist()}.",
                    f"It has {extents[region, :2].tolist()} pixels, its image has the shape "
                    f"{source_shapes[region].tolist()}, and the canvas "
                    f"{shapes[owners[region]].tolist()}.",
                    sample=int(owners[region]),
                )

        starts = self._pairs("in_anchors", counts, source_shapes, np.floor, 0)
        anchors = self._pairs("out_anchors", counts, shapes[owners], np.floor, 0)
        extents = self._pairs("shapes", counts, source_shapes, np.ceil, source_shapes - starts)
        is_alike = extents[:, 2] == shapes[owners, 2]
        expect(is_alike, "the channels", extents[:, 2], "match the others", ArgumentError)
        is_inside = (starts >= 0) & (extents >= 0) & (extents <= source_shapes - starts)
        expect(is_inside, "`in_anchors`", starts[:, :2], "lie in its image")
        is_inside = (anchors >= 0) & (extents <= shapes[owners] - anchors)
        expect(is_inside, "`out_anchors`", anchors[:, :2], "lie on the canvas")
        addresses = np.concatenate([batch.addresses for batch in batches])[sources]
        target = workspace.allocate(shapes, first.dtype, first.layout, first.origins)
        regions = Regions(owners, addresses, source_shapes, starts, anchors, extents)
        paste(workspace, target, regions, np.zeros(1, NUMPY_TYPES[first.dtype]))
        dtype = first.dtype if self.dtype is None else self.dtype
        return [cast(workspace, target, dtype)]

    def _sources(self, step: Step, inputs: int) -> tuple[Array, Array]:
        """How many regions each sample has, and each region's image among those of all inputs."""
        if not self.given("in_ids"):
            images = np.arange(inputs * step.size).reshape(inputs, -1).T.ravel()
            return np.full(step.size, inputs), images
        counts, ids = self.in_ids.counts, self.in_ids.flat()
        frames = np.ones(step.size, np.int64) if step.frame_counts is None else step.frame_counts
        owners = np.arange(step.size).repeat(counts)
        clips, firsts = np.arange(len(frames)).repeat(frames)[owners], frames.cumsum() - frames
        advice = "Draw them with fn.batch_permutation."
        require_within("in_ids", ids, len(frames), "the batch", advice, samples=owners)
        if (odd := frames[ids] != frames[clips]).any():
            raise ArgumentError(
                f"`in_ids` names a clip of {frames[ids[odd][0]]} frames for one of "
                f"{frames[clips[odd][0]]}.",
                "Give all clips one length.",
                sample=int(owners[odd][0]),
            )
        return counts, firsts[ids] + owners - firsts[clips]

    def _canvases(self, all_shapes: Array, samples: int) -> Array:
        shapes = all_shapes[:samples].copy()
        if self.given("output_size"):
            shapes[:, :2] = self.output_size
        elif (odd := (all_shapes[:, :2] != shapes[0, :2]).any(axis=1)).any():
            raise ArgumentError(
                f"The images differ in shape: {shapes[0].tolist()} and "
                f"{all_shapes[odd][0].tolist()}.",
                "Give `output_size`.",
                sample=int(odd.argmax()) % samples,
            )
        return shapes

    def _pairs(
        self, name: str, counts: Array, shapes: Array, to_whole: np.ufunc, usual: Array | int
    ) -> Array:
        """An argument's row for each region, in pixels. `usual` has what is not given."""
        rows = np.full_like(shapes, usual)
        for given in self.given(name, f"{name}_rel"):
            batch: Batch = getattr(self, given)
            what = "(regions, 2)"
            require(batch.counts == 2 * counts, f"{given}.shape", batch.shapes, what)
            pairs = batch.flat().reshape(-1, 2)
            if given != name:
                pairs = to_whole(pairs * shapes[:, :2].astype(np.float32))
            rows[:, :2] = pairs
        return rows
