"""The affine matrices of fn.transforms. They are small, so the host computes them."""

import functools
from typing import ClassVar

import numpy as np

from headrace._device.batch import Array, Batch, first_origins
from headrace._device.workspace import Workspace
from headrace._graph import rules, values
from headrace._graph.arguments import (
    Maybe,
    Option,
    PerSample,
    PerSampleList,
    PerSampleTensor,
    require,
)
from headrace._graph.operator import Samplewise, Step, operator
from headrace._operators.common.axes import for_each_axis
from headrace._operators.common.matrix_arguments import flattened, homogeneous, matrices_of
from headrace._operators.common.on_host import on_host
from headrace.errors import ArgumentError


def _vector(doc: str, default: list[float] | None = None, required: bool = False) -> PerSampleList:
    return PerSampleList(
        float,
        default,
        doc,
        required=required,
        per_frame=True,
        must_be=rules.FINITE,
        row_must_be=rules.NOT_EMPTY if required else None,
    )


def _affine(linear: Array, offsets: Array) -> Array:
    return homogeneous(np.concatenate([linear, offsets[..., None]], axis=2))


def _diagonal(rows: Array) -> Array:
    diagonal: Array = rows[:, None] * np.eye(rows.shape[1])
    return diagonal


class _Transform(Samplewise):
    inputs: ClassVar[tuple[str, ...]] = ()
    by_frame = makes_frames = True

    reverse_order = Option(
        values.boolean, False, "Whether the inputs apply last, from right to left."
    )

    def check_values(self) -> None:
        if not self._variables:
            self.own(None)

    def needs_on_own_device(self, index: int) -> bool:
        return False

    def own(self, rank: int | None) -> list[Array]:
        """The square matrices that follow the inputs. `rank` is theirs, if there are any."""
        return []

    def run(self, workspace: Workspace, step: Step, *inputs: Batch) -> list[Batch]:
        rank = None
        if inputs:
            if inputs[0].ndim != 2:
                raise ArgumentError(
                    f"`{self.input_name(0)}` must be a matrix, but is {inputs[0].ndim}-D.",
                    "Pass the output of another of fn.transforms. Points are moved by "
                    "fn.coord_transform.",
                )
            rank = int(inputs[0].shapes[0, 0])
        own = self.own(rank)
        rank = own[0].shape[1] - 1 if own else rank or 0
        chain = [
            homogeneous(
                matrices_of(self.input_name(index), on_host(workspace, batch), rank, rank + 1)
            )
            for index, batch in enumerate(inputs)
        ] + own
        product = functools.reduce(np.matmul, chain if self.reverse_order else chain[::-1])
        origins = first_origins(inputs)
        result = Batch.of_dense(product[:, :-1].astype(np.float32), "**", origins)
        return [workspace.bring(result)]


@operator("transforms.combine")
class Combine(_Transform):
    """Gives the affine matrix that applies the inputs in turn."""

    inputs = ("input_0", "input_1")
    variadic_inputs = "inputs"


@operator("transforms.translation")
class Translation(_Transform):
    """Gives the affine matrix of a shift, applied after the input's if there is one."""

    optional_inputs = ("input",)

    offset = _vector("The shift along each axis.", required=True)

    def own(self, rank: int | None) -> list[Array]:
        return [_affine(_diagonal(np.ones_like(self.offset)), self.offset)]


class _Centred(_Transform):
    optional_inputs = ("input",)

    center = _vector("The fixed point. The default is the origin.")

    def linear(self, rank: int | None) -> Array:
        raise NotImplementedError

    def own(self, rank: int | None) -> list[Array]:
        linear = self.linear(rank)
        if self.center is None:
            return [homogeneous(np.pad(linear, ((0, 0), (0, 0), (0, 1))))]
        center = for_each_axis("center", self.center, linear.shape[1])
        return [_affine(linear, center - np.einsum("nij,nj->ni", linear, center))]


@operator("transforms.scale")
class Scale(_Centred):
    """Gives the affine matrix of a scaling, applied after the input's if there is one."""

    scale = _vector("One factor, or one for each axis.", required=True)
    ndim = Maybe(values.bounded(1, 64), "The number of axes, if nothing else tells it.")

    def check_values(self) -> None:
        if not self.input_count:  # an input decides how many axes one factor is for
            super().check_values()

    def linear(self, rank: int | None) -> Array:
        return _diagonal(
            for_each_axis("scale", self.scale, self.ndim or rank or self.scale.shape[1])
        )


@operator("transforms.rotation")
class Rotation(_Centred):
    """Gives the affine matrix of a rotation, applied after the input's if there is one."""

    angle = PerSample(
        float,
        None,
        "In degrees. In 2-D, it turns x towards y.",
        required=True,
        per_frame=True,
        must_be=rules.FINITE,
    )
    axis = _vector("The (x, y, z) to turn about, of any length. It makes the matrix 3-D.")

    def linear(self, rank: int | None) -> Array:
        radians = np.radians(self.angle, dtype=float)[:, None, None]
        if self.axis is None:
            return np.asarray(np.cos(radians) * np.eye(2) + np.sin(radians) * [[0, -1], [1, 0]])
        if self.axis.shape[1] not in (1, 3):
            raise ArgumentError(
                f"`axis` must have 3 values, but has {self.axis.shape[1]}.",
                "Give (x, y, z), or leave it out for a turn in 2-D.",
            )
        axis = for_each_axis("axis", self.axis, 3)
        length = np.linalg.norm(axis.astype(float), axis=1, keepdims=True)
        require(length > 0, "axis", self.axis, "longer than 0")
        cross = np.cross(np.eye(3), (axis / length)[:, None])
        return np.asarray(
            np.eye(3) + np.sin(radians) * cross + (1 - np.cos(radians)) * (cross @ cross)
        )


@operator("transforms.shear")
class Shear(_Centred):
    """Gives the affine matrix of a shear, applied after the input's if there is one."""

    shear = PerSampleTensor(
        float,
        None,
        "The entries beside the diagonal: (xy, yx), or (xy, xz, yx, yz, zx, zy).",
        per_frame=True,
        must_be=rules.FINITE,
    )
    angles = PerSampleTensor(
        float,
        None,
        "The angles whose tangents those are, in degrees.",
        per_frame=True,
        must_be=rules.between(-90, 90),
    )

    def check(self) -> None:
        if len(self.given("shear", "angles")) != 1:
            raise ArgumentError(
                "Exactly one of `shear` and `angles` must be given.",
                "Pass one of them, as in angles=[10, 0].",
            )

    def linear(self, rank: int | None) -> Array:
        (name,) = self.given("shear", "angles")
        factors = flattened(name, getattr(self, name))
        if factors.shape[1] not in (2, 6):
            raise ArgumentError(
                f"`{name}` must have 2 or 6 values, but has {factors.shape[1]}.",
                "Give 2 for images, and 6 for volumes.",
            )
        if name == "angles":
            factors = np.tan(np.radians(factors, dtype=float))
        rank = 2 if factors.shape[1] == 2 else 3
        linear = np.ones((len(factors), rank, rank))
        linear[:, ~np.eye(rank, dtype=bool)] = factors
        return linear


@operator("transforms.crop")
class Crop(_Transform):
    """Gives the affine matrix that maps one box onto another, after the input's if there is one."""

    optional_inputs = ("input",)

    from_start = _vector("The first box's lower corner. One value stands for all axes.", [0.0])
    from_end = _vector("Its upper corner.", [1.0])
    to_start = _vector("Where the lower corner goes.", [0.0])
    to_end = _vector("Where the upper corner goes.", [1.0])
    absolute = Option(
        values.boolean, False, "Whether to swap a start and an end that are out of order."
    )

    def own(self, rank: int | None) -> list[Array]:
        corners = {
            name: getattr(self, name) for name in ("from_start", "from_end", "to_start", "to_end")
        }
        rank = rank or max(1, *(rows.shape[1] for rows in corners.values()))
        start, end, new_start, new_end = (
            for_each_axis(
                name, rows if rows.size else np.full((len(rows), 1), "end" in name), rank
            ).astype(float)
            for name, rows in corners.items()
        )
        require(end != start, "from_end", end, "unlike `from_start` on every axis")
        if self.absolute:
            start, end = np.sort([start, end], axis=0)
            new_start, new_end = np.sort([new_start, new_end], axis=0)
        scale = (new_end - new_start) / (end - start)
        return [_affine(_diagonal(scale), new_start - scale * start)]
