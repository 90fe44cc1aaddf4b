"""Image decoders."""

from collections.abc import Sequence

import numpy as np

from headrace._batch import Array, Batch, Workspace
from headrace._enums import NUMPY_TYPES, DALIDataType, DALIImageType
from headrace._graph import values
from headrace._graph.arguments import Hint, Option, PerSampleList, require
from headrace._graph.operator import Fusable, Operator, Step, operator
from headrace._operators.windows import (
    LARGEST_EXTENT,
    FixedWindow,
    RandomWindow,
    Window,
    crop_inside,
    round_half_away,
)
from headrace._primitives.decode import EncodedImages
from headrace._primitives.kinds import Primitive
from headrace._primitives.view import View
from headrace.errors import ArgumentError

_PIXEL_TYPES = [
    DALIDataType[name] for name in ("UINT8", "UINT16", "INT8", "INT16", "FLOAT16", "FLOAT")
]


class Decoder(Fusable):
    devices = ("cpu", "mixed")

    output_type = Option(
        values.member_of(DALIImageType),
        DALIImageType.RGB,
        "The colour space. Only ANY_DATA keeps the file's own channels, such as alpha.",
    )
    dtype = Option(
        values.data_type(*_PIXEL_TYPES),
        DALIDataType.UINT8,
        "The pixels' type. White is the type's largest value, or 1 for floats.",
    )
    adjust_orientation = Option(values.boolean, True, "Turns the image upright by its EXIF tag.")

    affine = Hint()
    device_memory_padding = Hint()
    device_memory_padding_jpeg2k = Hint()
    host_memory_padding = Hint()
    host_memory_padding_jpeg2k = Hint()
    hw_decoder_load = Hint()
    hybrid_huffman_threshold = Hint()
    jpeg_fancy_upsampling = Hint()
    memory_stats = Hint()
    preallocate_height_hint = Hint()
    preallocate_width_hint = Hint()
    split_stages = Hint()
    use_chunk_allocator = Hint()
    use_fast_idct = Hint()

    def primitives(self) -> Sequence[Primitive]:
        return Primitive.DECODE, Primitive.CROP

    def open(self, workspace: Workspace, first_input: Batch) -> View:
        images = EncodedImages(first_input, self.output_type, self.adjust_orientation, self.dtype)
        images.limit_pixels(self.setup.max_image_pixels)
        return View(workspace, images)


@operator("decoders.image")
class Image(Decoder):
    """Decodes JPEG, PNG, WebP, TIFF, BMP, GIF, PNM and JPEG 2000 files to HWC images.

    With device="mixed" the images end up on the GPU, and baseline JPEG is decoded there.
    """

    cache_batch_copy = Hint()
    cache_debug = Hint()
    cache_size = Hint()
    cache_threshold = Hint()
    cache_type = Hint()

    def primitives(self) -> Sequence[Primitive]:
        return (Primitive.DECODE,)

    def lower(self, view: View, step: Step, *other_inputs: Batch) -> None:
        """Opening the files is all there is to do."""


@operator("decoders.image_crop")
class ImageCrop(FixedWindow, Decoder):
    """Decodes a window of a given size from each image."""

    def lower(self, view: View, step: Step, *other_inputs: Batch) -> None:
        advice = 'Resize first, or use fn.decoders.image and fn.crop(out_of_bounds_policy="pad").'
        crop_inside(view, self.window(view), advice)


@operator("decoders.image_random_crop")
class ImageRandomCrop(RandomWindow, Decoder):
    """Decodes a window of random size, shape and place from each image."""

    def lower(self, view: View, step: Step, *other_inputs: Batch) -> None:
        for axis, (start, size) in self.window(view, step).items():
            view.crop(axis, start, size)


_NAMED_BOUNDS = ("start", "rel_start", "end", "rel_end", "shape", "rel_shape")


@operator("decoders.image_slice")
class ImageSlice(Decoder):
    """Decodes a window that is given by its start, and its end or shape.

    The window comes either from the two further inputs or from the named arguments, with one
    number for each of `axis_names`.
    """

    inputs = ("data",)
    optional_inputs = ("anchor", "shape_input")

    axis_names = Option(
        values.one_of("WH", "HW", "W", "H"), "WH", "The axes that the numbers are for."
    )
    axes = PerSampleList(int, None, "In place of `axis_names`: 0 for H and 1 for W.")
    start = PerSampleList(int, None, "The start, in pixels.")
    rel_start = PerSampleList(float, None, "The start, as a share of the image.")
    end = PerSampleList(int, None, "The end, in pixels.")
    rel_end = PerSampleList(float, None, "The end, as a share of the image.")
    shape = PerSampleList(int, None, "The size, in pixels.")
    rel_shape = PerSampleList(float, None, "The size, as a share of the image.")
    normalized_anchor = Option(
        values.boolean, True, "Whether a float `anchor` input is a share of the image."
    )
    normalized_shape = Option(
        values.boolean, True, "Whether a float `shape_input` is a share of the image."
    )

    def check(self) -> None:
        self.refuse_together(["axes"], ["axis_names"])
        self.refuse_together(["start"], ["rel_start"])
        self.refuse_together(["end"], ["rel_end"], ["shape"], ["rel_shape"])
        if self.input_count != (1 if self.given(*_NAMED_BOUNDS) else 3):
            raise ArgumentError(
                "The window comes either from two more inputs, anchor and shape, or from named "
                f"arguments ({', '.join(_NAMED_BOUNDS)}): one of the two, and not both."
            )

    def lower(self, view: View, step: Step, *other_inputs: Batch) -> None:
        crop_inside(view, self._window(view, other_inputs), "Keep the window inside the image.")

    def _axis_indices(self, samples: int) -> Array:
        if not self.given("axes"):
            return np.tile(["HW".index(name) for name in self.axis_names], (samples, 1))
        valid = (self.axes >= -2) & (self.axes < 2)
        valid[:, 1:] &= np.diff(np.sort(self.axes % 2), axis=1) != 0
        require(valid, "axes", self.axes, "0 (H), 1 (W) or both")
        return self.axes % 2

    def _bounds(self, inputs: Sequence[Batch]) -> dict[str, Array]:
        """The window in terms of the named arguments."""
        bounds = {name: getattr(self, name) for name in self.given(*_NAMED_BOUNDS)}
        normalized = (self.normalized_anchor, self.normalized_shape)
        for name, batch, relative in zip(("start", "shape"), inputs, normalized, strict=False):
            numbers = PerSampleList(float, None, "")
            numbers.name = "anchor" if name == "start" else "shape_input"
            relative &= NUMPY_TYPES[batch.dtype].kind == "f"
            bounds[f"rel_{name}" if relative else name] = numbers.of_batch(batch)
        return bounds

    def _window(self, view: View, inputs: Sequence[Batch]) -> Window:
        axes = self._axis_indices(view.samples)
        image = np.stack([view.size("H"), view.size("W")], axis=1)
        extents = np.take_along_axis(image, axes, axis=1)
        exact: dict[str, Array] = {}
        pixels: dict[str, Array] = {}
        for name, numbers in self._bounds(inputs).items():
            if numbers.shape != axes.shape:
                raise ArgumentError(
                    f"`{name}` needs one number for each of the {axes.shape[1]} axes, but has "
                    f"{numbers.shape[1]}."
                )
            require(np.abs(numbers) <= LARGEST_EXTENT, name, numbers, "within 2^30 of 0")
            exact[name] = numbers.astype(np.float64) * (extents if name.startswith("rel_") else 1)
            # DALI scales a named share in single precision, which decides how a half rounds.
            pixels[name.removeprefix("rel_")] = exact[name].astype(
                np.float64 if inputs else np.float32
            )
        start = pixels.get("start", np.zeros(axes.shape)).astype(np.float64)
        end = start + pixels["shape"] if "shape" in pixels else pixels.get("end", extents)
        require(end >= start, "end - start", end - start, "at least 0")
        if "rel_start" in exact and "rel_shape" in exact:
            end = exact["rel_start"] + exact["rel_shape"]
        first, last = np.zeros_like(image), image.copy()
        np.put_along_axis(first, axes, round_half_away(start), axis=1)
        np.put_along_axis(last, axes, round_half_away(np.maximum(end, start)), axis=1)
        return {axis: (first[:, i].copy(), last[:, i] - first[:, i]) for i, axis in enumerate("HW")}


@operator("peek_image_shape")
class PeekImageShape(Operator):
    """Gives the (H, W, C) that decoding would, from the file's header alone."""

    devices = ("cpu",)

    image_type = Option(
        values.member_of(DALIImageType), DALIImageType.RGB, "The decoder's `output_type`."
    )
    adjust_orientation = Option(values.boolean, True, "Gives the shape of the upright image.")
    dtype = Option(values.data_type(), DALIDataType.INT64, "The type of the three numbers.")

    def run(self, workspace: Workspace, step: Step, *inputs: Batch) -> Sequence[Batch]:
        shapes = EncodedImages(inputs[0], self.image_type, self.adjust_orientation).shapes
        converted = shapes.astype(NUMPY_TYPES[self.dtype])
        require(converted == shapes, "shape", shapes, f"small enough for {self.dtype.name}")
        return [Batch.of_dense(converted, origins=inputs[0].origins)]
