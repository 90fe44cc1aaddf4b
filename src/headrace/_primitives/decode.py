"""A batch of encoded images whose headers have been read."""

import enum
from dataclasses import dataclass
from functools import partial

import numpy as np

from headrace import _native
from headrace._batch import Array, Batch, Workspace
from headrace._codecs import formats
from headrace._codecs.header import BadImage, Header
from headrace._codecs.jpeg import decode_jpeg, libjpeg_problem
from headrace._enums import DATA_TYPES, DALIDataType, DALIImageType
from headrace.errors import ArgumentTypeError, SampleError

_ADVICE = "Replace the file, or take it out of the data set."

# The kernels count an image's pixels in 32 bits.
MOST_PIXELS = 2**31 - 1


class _Kind(enum.IntEnum):
    """JpegKind in jpeg_header.h."""

    OTHER_FORMAT = 0
    BROKEN = 1
    BASELINE = 2
    EIGHT_BIT = 3
    EXOTIC = 4


class _Route(enum.IntEnum):
    """Route in decode.h."""

    GPU_JPEG = 0
    LIBJPEG = 1
    PIXELS = 2


@dataclass(frozen=True)
class DecodeOptions:
    color_space: DALIImageType
    adjust_orientation: bool
    dtype: DALIDataType = DALIDataType.UINT8


class EncodedImages:
    """Knows each image's upright size, so that a plan can ask for just a region of it."""

    def __init__(self, workspace: Workspace, files: Batch, options: DecodeOptions) -> None:
        if files.dtype != DALIDataType.UINT8 or files.ndim != 1:
            raise ArgumentTypeError(
                "The input must be encoded files, one 1-D uint8 tensor each, "
                f"but it is {files.ndim}-D {files.dtype.name.lower()}.",
                "Pass a reader's first output. Images that are decoded already need no decoder.",
            )
        self.files, self.options = files, options
        self._summary = np.empty(len(files), _native.HEADER_SUMMARY)
        self._jpegs = _native.read_jpeg_headers(
            workspace.lane, files.addresses, files.counts, self._summary
        )
        self._others: dict[int, Header] = {}
        height, width, channels, orientation = (
            self._summary[name].astype(np.int64)
            for name in ("height", "width", "components", "orientation")
        )
        failures = []
        for i in (self._summary["kind"] <= _Kind.BROKEN).nonzero()[0].tolist():
            try:
                if self._summary["kind"][i] == _Kind.BROKEN:
                    raise BadImage(self._jpegs.note(i))
                header = self._others[i] = formats.read_header(files.sample(i).data)
                if max(header.height, header.width, header.channels) > MOST_PIXELS:
                    raise BadImage(f"its header declares {header.width}x{header.height} pixels")
            except BadImage as error:
                failures.append((i, str(error)))
                continue
            height[i], width[i] = header.height, header.width
            channels[i], orientation[i] = header.channels, header.orientation
        if failures:
            raise SampleError._of(failures, _ADVICE)

        self._stored_channels = channels
        self._orientation = orientation if options.adjust_orientation else np.ones_like(orientation)
        transposed = self._orientation >= 5
        self.height, self.width = (
            np.where(transposed, width, height),
            np.where(transposed, height, width),
        )
        if options.color_space != DALIImageType.ANY_DATA:
            channels = np.full_like(channels, 1 if options.color_space == DALIImageType.GRAY else 3)
        self.channels = channels

    def limit_pixels(self, limit: int) -> None:
        # Every four channels count as an image, or a header could get around the limit by them.
        pixels = self.height * self.width * np.ceil(self._stored_channels / 4)
        if pixels.max() > limit:
            failures = [
                (
                    i,
                    f"its header declares {self.width[i]}x{self.height[i]} pixels with "
                    f"{self._stored_channels[i]} channels, which is over the limit of {limit:,} "
                    "pixels",
                )
                for i in (pixels > limit).nonzero()[0].tolist()
            ]
            raise SampleError._of(
                failures, "If the image is sound, raise the pipeline's max_image_pixels."
            )

    def decode(
        self,
        workspace: Workspace,
        top: Array,
        left: Array,
        planes: Array,
        recipe: Array,
        only_crops: bool,
    ) -> None:
        """Runs the planes, whose sources are the windows from (top, left) of the images."""
        jobs = np.zeros(len(planes), _native.DECODE_JOB)
        jobs["top"], jobs["left"], jobs["orientation"] = top, left, self._orientation
        kind, route = self._summary["kind"], jobs["route"]
        route[:] = _Route.PIXELS
        if not libjpeg_problem():
            route[(kind == _Kind.BASELINE) | (kind == _Kind.EIGHT_BIT)] = _Route.LIBJPEG
        if workspace.on_gpu:
            route[kind == _Kind.BASELINE] = _Route.GPU_JPEG

        whole_images = self._decode_whole(workspace, (route == _Route.PIXELS).nonzero()[0].tolist())
        for i, pixels in whole_images.items():
            strides = [stride // pixels.itemsize for stride in pixels.strides]
            jobs["pixels"][i] = (
                pixels.ctypes.data,
                strides,
                DATA_TYPES[pixels.dtype],
                pixels.shape[2],
            )
        failures = _native.decode(
            workspace.lane,
            workspace.on_gpu,
            self._jpegs,
            jobs,
            planes,
            recipe,
            self.options.color_space,
            only_crops,
        )
        if failures:
            raise SampleError._of(failures, _ADVICE)

        on_cpu = (route != _Route.GPU_JPEG).nonzero()[0].tolist()
        workspace.counters["decoded", "gpu"] += len(route) - len(on_cpu)
        workspace.counters["decoded", "cpu"] += len(on_cpu)
        if workspace.on_gpu:
            workspace.counters.update(("cpu_fallbacks", self._why_not_gpu(i)) for i in on_cpu)

    def _why_not_gpu(self, i: int) -> str:
        return (
            self._others[i].format if i in self._others else self._jpegs.note(i) or "irregular JPEG"
        )

    def _header(self, i: int) -> Header:
        if i in self._others:
            return self._others[i]
        _, height, width, components, precision, _, has_end = self._summary[i].item()
        gray = self.options.color_space == DALIImageType.GRAY and components < 4 and precision == 8
        data = self.files.sample(i).data
        channels = 1 if gray else components
        return Header(
            "JPEG",
            height,
            width,
            channels,
            partial(decode_jpeg, data, components, precision, has_end, gray),
        )

    def _decode_whole(self, workspace: Workspace, samples: list[int]) -> dict[int, Array]:
        def attempt(i: int) -> Array | str:
            try:
                return formats.decode_upright(self._header(i), self._orientation[i])
            except BadImage as error:
                return str(error)

        run = workspace.python_threads.map if workspace.python_threads else map
        results = dict(zip(samples, run(attempt, samples), strict=True))
        if failures := [(i, result) for i, result in results.items() if isinstance(result, str)]:
            raise SampleError._of(failures, _ADVICE)
        return {i: result for i, result in results.items() if not isinstance(result, str)}
