"""Random numbers."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from headrace._batch import Batch, Workspace
from headrace._enums import DALIDataType
from headrace._graph import values
from headrace._graph.arguments import Maybe, PerSample, PerSampleList, PerSampleRagged, require
from headrace._graph.operator import Seeded, Step, constant_unless, operator
from headrace._primitives.random import Distribution, Kind
from headrace.errors import ArgumentError


class Generator(Seeded):
    inputs = ()
    optional_inputs = ("shape_like",)
    default_type: ClassVar[DALIDataType] = DALIDataType.FLOAT

    shape = PerSampleList(
        int, None, "Each sample's shape. Without it or an input, a sample is one number."
    )
    dtype = Maybe(values.data_type(), "The type that the numbers are rounded to.")

    def check(self) -> None:
        if self.input_count and self.given("shape"):
            raise ArgumentError("The shape comes from either `shape` or the input, not both.")

    def distribution(self) -> Distribution:
        raise NotImplementedError

    def run(self, workspace: Workspace, step: Step, *inputs: Batch) -> Sequence[Batch]:
        if self.given("shape"):
            require(self.shape >= 0, "shape", self.shape, "at least 0")
            shapes = self.shape
        else:
            shapes = inputs[0].shapes if inputs else np.empty((step.size, 0), np.int64)
        target = workspace.allocate(shapes, self.default_type if self.dtype is None else self.dtype)
        self.distribution().fill(workspace, target, self.setup.key, step.positions)
        return [target]


@operator("random.coin_flip")
class CoinFlip(Generator):
    """Draws 1 with a given probability, and otherwise 0."""

    default_type = DALIDataType.INT32

    probability = PerSample(float, 0.5, "The probability of 1.")

    @constant_unless("probability")
    def distribution(self) -> Distribution:
        chance = self.probability
        require((chance >= 0) & (chance <= 1), "probability", chance, "from 0 to 1")
        return Distribution(Kind.BERNOULLI, chance, chance)


@operator("random.uniform")
class Uniform(Generator):
    """Draws evenly from a range, or from a list of values."""

    range = PerSampleList(
        float, [-1.0, 1.0], "[low, high). Rounding to an integer `dtype` can reach high."
    )
    values = PerSampleRagged(float, None, "The values to choose from, in place of `range`.")

    def check(self) -> None:
        super().check()
        self.refuse_together(["range"], ["values"])

    @constant_unless("range", "values")
    def distribution(self) -> Distribution:
        if self.given("values"):
            counts = np.ma.count(self.values, axis=1)
            require(counts > 0, "len(values)", counts, "at least 1")
            return Distribution(
                Kind.CHOICE, counts.cumsum() - counts, counts, np.ma.compressed(self.values)
            )
        if self.range.shape[1] != 2:
            raise ArgumentError(
                f"`range` must be [low, high], but has length {self.range.shape[1]}."
            )
        low, high = self.range.T
        require(
            (low <= high) & np.isfinite(low) & np.isfinite(high),
            "range",
            self.range,
            "finite, with low <= high",
        )
        return Distribution(Kind.UNIFORM, low, high)


@operator("random.normal")
class Normal(Generator):
    """Draws from a normal distribution."""

    mean = PerSample(float, 0.0, "The distribution's mean.")
    stddev = PerSample(float, 1.0, "Its standard deviation.")

    @constant_unless("mean", "stddev")
    def distribution(self) -> Distribution:
        require(self.stddev >= 0, "stddev", self.stddev, "at least 0")
        return Distribution(Kind.NORMAL, self.mean, self.stddev)
