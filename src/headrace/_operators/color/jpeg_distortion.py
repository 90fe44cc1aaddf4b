"""The artefacts of JPEG compression."""

from headrace import _native
from headrace._device.batch import Batch
from headrace._device.workspace import Workspace
from headrace._graph.arguments import PerSample
from headrace._graph.data_kinds import DataKind
from headrace._graph.operator import Samplewise, Step, operator
from headrace._graph.pixel_movement import PixelMovement
from headrace._operators.common.layouts import expect_channels, expect_spatial, expect_uint8
from headrace._primitives.expression import Expression


@operator("jpeg_compression_distortion")
class JpegCompressionDistortion(Samplewise):
    """Gives the pixels that saving an RGB image as a 4:2:0 JPEG and loading it again would."""

    takes = DataKind.IMAGES
    moves_pixels = PixelMovement.NONE
    takes_labelled = True

    quality = PerSample(int, 50, "From 1, the worst, to 100. Other values are clamped.")

    def run(self, workspace: Workspace, step: Step, *inputs: Batch) -> list[Batch]:
        images, _ = expect_spatial(inputs[0])
        expect_channels(Expression.of(workspace, images), 3)
        expect_uint8(images)
        target = workspace.allocate_like(images)
        _native.distort_as_jpeg(workspace.lane, workspace.on_gpu, images, target, self.quality)
        return [target]
