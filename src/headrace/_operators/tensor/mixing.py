"""MixUp and CutMix, which mix each sample and its label with another of the batch."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from headrace._base.enums import NUMPY_TYPES, DALIDataType
from headrace._base.rng import derive
from headrace._device.batch import Array, Batch, dense_shapes
from headrace._device.workspace import Workspace
from headrace._graph import rules, values
from headrace._graph.arguments import Maybe, Option, PerSample, require
from headrace._graph.data_kinds import DataKind
from headrace._graph.operator import Seeded, Step, operator
from headrace._graph.pixel_movement import PixelMovement
from headrace._native import Memory
from headrace._operators.common.indices import require_within
from headrace._operators.common.layouts import expect_spatial, refuse_encoded
from headrace._operators.common.on_host import on_host
from headrace._primitives.canvas import Regions, paste
from headrace._primitives.expression import Expression
from headrace._primitives.random import Distribution, Kind
from headrace.errors import ArgumentError

# The streams of a sample's draws. A box's centre takes one for each axis.
_SHARE, _IS_MIXED, _CENTER = range(3)


def _blend(own: Expression, other: Expression, shares: Array) -> Expression:
    zero = np.zeros(1)
    return own.affine(shares, zero).apply("add", other.affine(1 - shares, zero))


class _Mixing(Seeded):
    takes = DataKind.IMAGES
    inputs = ("images", "labels")
    moves_pixels = PixelMovement.UNCHECKED

    alpha = PerSample(
        float, 1.0, "A sample's own share is drawn from Beta(alpha, alpha).", must_be=rules.POSITIVE
    )
    num_classes = Maybe(values.bounded(1), "Needed if the labels are class numbers.")
    probability = PerSample(
        float, 1.0, "The probability that a sample is mixed at all.", must_be=rules.SHARE
    )
    label_smoothing = Option(
        values.share, 0.0, "The share of each label that is spread evenly over all classes."
    )

    def output_count(self) -> int:
        return 2

    def needs_on_own_device(self, index: int) -> bool:
        return index == 0

    def mix(
        self, workspace: Workspace, step: Step, images: Batch, partners: Array, shares: Array
    ) -> tuple[Batch, Array]:
        """The mixed images, and the share of itself that each truly keeps."""
        raise NotImplementedError

    def run(self, workspace: Workspace, step: Step, *inputs: Batch) -> Sequence[Batch]:
        images, labels = inputs
        refuse_encoded(images.ndim, images.dtype)
        if (odd := images.first_odd_sample()) is not None:
            raise ArgumentError(
                f"The images must have one shape, but sample 0 has {images.shapes[0].tolist()} and "
                f"this one {images.shapes[odd].tolist()}.",
                "Resize or crop them first.",
                sample=odd,
            )
        alpha, chance = self.alpha, self.probability
        shares = self.draw(workspace, step, _SHARE, Distribution(Kind.BETA, alpha, alpha))
        is_mixed = self.draw(
            workspace, step, _IS_MIXED, Distribution(Kind.BERNOULLI, chance, chance)
        )
        shares[is_mixed == 0] = 1
        samples = np.arange(step.size)
        # A sample that stays as it is must not take on a partner's NaN.
        partners = np.where(is_mixed, (samples - 1) % step.size, samples)
        mixed, shares = self.mix(workspace, step, images, partners, shares)
        own, other = self._rows(workspace, labels, partners)
        soft = _blend(own, other, shares)
        if smoothing := self.label_smoothing:
            soft = soft.affine(np.array(1 - smoothing), smoothing / own.shapes[0])
        return [mixed, soft.compute()]

    def draw(
        self, workspace: Workspace, step: Step, stream: int, distribution: Distribution
    ) -> Array:
        numbers = np.empty(step.size, np.float32)
        key = derive(self.setup.key, stream)
        distribution.fill(workspace.at(Memory.HOST), Batch.of_dense(numbers), key, step.positions)
        return numbers

    def _rows(
        self, workspace: Workspace, labels: Batch, partners: Array
    ) -> tuple[Expression, Expression]:
        """Each sample's label and its partner's, with a number for each class."""
        count, classes = int(labels.counts[0]), self.num_classes
        what = f"the same for all samples ({count})"
        require(labels.counts == count, "len(labels)", labels.counts, what)
        is_float = NUMPY_TYPES[labels.dtype].kind == "f"
        if count != 1 or (is_float and labels.ndim and classes in (None, 1)):
            if labels.ndim != 1 or not count or classes not in (None, count):
                raise ArgumentError(
                    f"A label must be a class number or a row of {classes or 'some'} weights, but "
                    f"has the shape {labels.shapes[0].tolist()}.",
                    "Pass the reader's labels, or the output of fn.one_hot.",
                )
            rows = replace(labels, layout="")
            return Expression.of(workspace, rows), Expression.of(
                workspace, workspace.take(rows, partners)
            )
        if classes is None:
            raise ArgumentError(
                "The labels are class numbers, so `num_classes` must be given.",
                "Pass the number of classes in the data set.",
            )
        numbers = on_host(workspace, labels).flat()
        advice = "Raise `num_classes`, or correct the label."
        require_within("labels", numbers, classes, "the axis of classes", advice)
        require(numbers == np.floor(numbers), "labels", numbers, "a whole number")
        own = Expression.of_rows(workspace, numbers.astype(np.int32), len(labels))
        other = own.per_sample(numbers[partners].astype(np.int32))
        places = replace(own, shapes=dense_shapes((len(labels), classes))).coordinate(0)
        return places.apply("equal", own), places.apply("equal", other)


@operator("mixup")
class MixUp(_Mixing):
    """Blends each image with the one before it in the batch, the first with the last.

    Gives the images, and float32 labels with a weight for each class, blended in the same shares.
    `labels` are class numbers, or such rows already. The images must have one shape.
    """

    dtype = Maybe(values.data_type(), "The images' type, if it is not the input's.")

    def mix(
        self, workspace: Workspace, step: Step, images: Batch, partners: Array, shares: Array
    ) -> tuple[Batch, Array]:
        own, other = (
            Expression.of(workspace, x) for x in (images, workspace.take(images, partners))
        )
        dtype: DALIDataType = images.dtype if self.dtype is None else self.dtype
        return _blend(own, other, shares).cast(dtype).compute(), shares


@operator("cutmix")
class CutMix(_Mixing):
    """Replaces a random box of each image by that of the one before it in the batch.

    Gives the images, and float32 labels with a weight for each class, in the shares of the pixels
    once the box is cut off at the edges. `labels` are class numbers, or such rows already. The
    images must have one shape. A clip has the same box in each frame, and a volume has a 3-D one.
    """

    def mix(
        self, workspace: Workspace, step: Step, images: Batch, partners: Array, shares: Array
    ) -> tuple[Batch, Array]:
        _, (first, rank) = expect_spatial(images, (2, 3))
        shape, size = images.shapes[0], step.size
        # Each sample has two regions: itself, and its partner's box.
        anchors: Array = np.zeros((size, 2, images.ndim), np.int64)
        extents: Array = anchors + shape
        sides, covered = (1 - shares.astype(float)) ** (1 / rank), np.ones(size)
        for axis in range(first, first + rank):
            limit = np.full(size, shape[axis])
            center = self.draw(
                workspace,
                step,
                _CENTER + axis - first,
                Distribution(Kind.UNIFORM, 0 * limit, limit),
            )
            start, end = (
                np.rint(center + half * sides * limit).clip(0, limit) for half in (-0.5, 0.5)
            )
            anchors[:, 1, axis], extents[:, 1, axis] = start, end - start
            covered *= (end - start) / max(shape[axis], 1)
        addresses = images.addresses.repeat(2)
        addresses[1::2] = images.addresses[partners]
        target = workspace.allocate_like(images)
        anchors, extents = anchors.reshape(2 * size, -1), extents.reshape(2 * size, -1)
        shapes = dense_shapes((2 * size, *shape))
        owners = np.arange(size).repeat(2)
        paste(workspace, target, Regions(owners, addresses, shapes, anchors, anchors, extents))
        return target, 1 - covered
