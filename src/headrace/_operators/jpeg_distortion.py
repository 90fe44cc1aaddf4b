"""The artefacts of JPEG compression."""

from headrace import _native
from headrace._batch import Batch, Workspace
from headrace._enums import NUMPY_TYPES, DALIDataType
from headrace._graph.arguments import PerSample
from headrace._graph.contents import Content
from headrace._graph.operator import Operator, Step, operator
from headrace._operators.colors import expect_channels
from headrace._operators.grids import expect_spatial
from headrace._primitives.expression import Expression
from headrace.errors import ArgumentTypeError


@operator("jpeg_compression_distortion")
class JpegCompressionDistortion(Operator):
    """Gives the pixels that saving an RGB image as a 4:2:0 JPEG and loading it again would."""

    takes = Content.IMAGES

    quality = PerSample(int, 50, "From 1, the worst, to 100. Other values are clamped.")

    def run(self, workspace: Workspace, step: Step, *inputs: Batch) -> list[Batch]:
        images, _ = expect_spatial(inputs[0])
        expect_channels(Expression.of(workspace, images), 3)
        if images.dtype != DALIDataType.UINT8:
            raise ArgumentTypeError(
                f"JPEG needs uint8, but the input is {NUMPY_TYPES[images.dtype]}.",
                "Scale it to 0 to 255, and add fn.cast(..., dtype=types.UINT8).",
            )
        target = workspace.allocate(images.shapes, images.dtype, images.layout, images.origins)
        _native.distort_as_jpeg(
            workspace.lane,
            workspace.on_gpu,
            images.shapes,
            images.address,
            target.address,
            self.quality,
        )
        return [target]
