"""The private operators behind `auto_aug`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from headrace import _native
from headrace._base.enums import NUMPY_TYPES, DALIDataType, DALIInterpType
from headrace._device.batch import Array, Batch
from headrace._device.workspace import Workspace
from headrace._graph import rules, values
from headrace._graph.arguments import Maybe, Option, PerSample, PerSampleList, Required
from headrace._graph.data_kinds import DataKind
from headrace._graph.operator import Samplewise, Seeded, Setup, Step, operator
from headrace._graph.pixel_movement import PixelMovement
from headrace._operators.common.indices import require_within
from headrace._operators.common.layouts import refuse_encoded
from headrace.errors import ArgumentError, ArgumentTypeError

# A recipe is a Change, and then the numbers that augment.cuh explains.
Change = _native.Change
RECIPE_LENGTH = _native.RECIPE_LENGTH
FILTERS = (DALIInterpType.INTERP_NN, DALIInterpType.INTERP_LINEAR)
_WARPS = {Change.SHEAR, Change.SHIFT, Change.SHIFT_BY_SHARE, Change.ROTATE}


_HEIGHT_AND_WIDTH = rules.Rule(
    "a list that starts with a height and a width",
    lambda rows: np.full(len(rows), rows.shape[1] > 1),
)


def _table(dtype: Any = None) -> values.Parser[Array]:
    def parse(value: Any) -> Array:
        table = np.ascontiguousarray(value, dtype)
        if table.ndim < 2 or not table.size:
            raise values.WrongValue("a table")
        return table

    return parse


class _Automatic(Samplewise):
    @classmethod
    def title(cls, constants: Mapping[str, Any]) -> str:
        return "auto_aug"


@operator("_draw_augmentations")
class DrawAugmentations(_Automatic, Seeded):
    """Gives, for each round, twice a random row's setting plus a random sign; or 0, to skip."""

    devices = ("cpu",)
    inputs = ()

    settings = Required(_table(np.int32), "The numbers to choose from, with a column a round.")
    chances = Required(_table(np.float32), "For each of them, how likely it is not to be skipped.")
    keeps_row = Option(values.boolean, False, "Draws one row for all rounds.")

    def check(self) -> None:
        if self.settings.shape != self.chances.shape:
            raise ArgumentError("`settings` and `chances` must have one shape.")

    def output_count(self) -> int:
        return int(self.settings.shape[1])

    def run(self, workspace: Workspace, step: Step, *inputs: Batch) -> Sequence[Batch]:
        drawn = np.empty((self.output_count(), step.size), np.int32)
        _native.draw_augmentations(
            self.setup.key, step.positions, self.settings, self.chances, self.keeps_row, drawn
        )
        return [Batch.of_dense(row) for row in drawn]


@operator("_pick_by_magnitude")
class PickByMagnitude(_Automatic):
    devices = ("cpu",)
    inputs = ()

    table = Required(_table(), "Has an entry for each bin and sign.")
    magnitude_bin = PerSample(int, 0, "The index on the first axis.")
    random_sign = PerSample(int, 0, "The index on the second.")

    def run(self, workspace: Workspace, step: Step, *inputs: Batch) -> Sequence[Batch]:
        for name, count in zip(("magnitude_bin", "random_sign"), self.table.shape, strict=False):
            require_within(name, getattr(self, name), count, "the table of magnitudes")
        return [Batch.of_dense(self.table[self.magnitude_bin, self.random_sign])]


@operator("_augment")
class Augment(_Automatic):
    """Changes each image by a recipe of its own, in one native call."""

    takes = DataKind.IMAGES
    inputs = ("data", "recipe")
    by_frame = True
    moves_pixels = PixelMovement.ANY

    recipes = Required(_table(np.float32), "A row for each: a Change, and its numbers.")
    shape = PerSampleList(
        float,
        [0, 0],
        "Starts with the height and width that shares are of.",
        row_must_be=_HEIGHT_AND_WIDTH,
    )
    fill_value = Maybe(values.bounded(0, 255), "What warps bring in. Without it, the edge.")
    interp_type = Option(values.member_of(DALIInterpType, FILTERS), FILTERS[1], "For warps.")

    def check(self) -> None:
        if self.recipes.shape[1:] != (RECIPE_LENGTH,) or not set(self.recipes[:, 0]) <= set(Change):
            raise ArgumentError("`recipes` must have rows of a Change and nine numbers.")

    def pixel_movement(self) -> PixelMovement:
        return (
            PixelMovement.NONE
            if _WARPS.isdisjoint(self.recipes[:, 0].tolist())
            else PixelMovement.ANY
        )

    def prepare(self, setup: Setup) -> None:
        super().prepare(setup)
        self._changes = set(self.recipes[:, 0].tolist())

    def reads_on_host(self, index: int) -> bool:
        return index == 1

    def run(self, workspace: Workspace, step: Step, *inputs: Batch) -> Sequence[Batch]:
        images, chosen = inputs
        self._expect_images(images)
        if chosen.dtype != DALIDataType.INT32 or chosen.ndim:
            raise ArgumentTypeError("`recipe` must be one int32 for each sample.")
        target = workspace.allocate_like(images)
        _native.augment(
            workspace.lane,
            workspace.on_gpu,
            images,
            target,
            self.recipes,
            chosen.flat(),
            np.ascontiguousarray(self.shape[:, :2]),
            self.interp_type,
            -1 if self.fill_value is None else self.fill_value,
        )
        return [target]

    def _expect_images(self, images: Batch) -> None:
        refuse_encoded(images.ndim, images.dtype)
        if images.dtype != DALIDataType.UINT8:
            raise ArgumentTypeError(
                f"These augmentations need uint8, but `data` is {NUMPY_TYPES[images.dtype]}.",
                "Augment before normalising.",
            )
        if images.ndim != 3 or images.layout not in ("", "HWC"):
            raise ArgumentError(
                "These augmentations need the layout HWC or FHWC, but an image is "
                f"{images.ndim}-D with the layout {images.layout!r}.",
                "Augment before transposing, and name a clip's axes with layout='FHWC'.",
            )
        # Whichever sample draws it: a mistake should not wait for chance.
        channels = images.shapes[:, 2].tolist()
        for change, name, allowed in (
            (Change.MIX_COLORS, "color", [3]),
            (Change.CONTRAST, "contrast", [1, 3]),
        ):
            if change in self._changes and (odd := set(channels).difference(allowed)):
                raise ArgumentError(
                    f"`{name}` needs {' or '.join(map(str, allowed))} channels, but the sample "
                    f"has {min(odd)}.",
                    f"Decode with output_type=types.RGB, or pass excluded=[{name!r}].",
                    sample=channels.index(min(odd)),
                )
