"""Readers as objects. Each is a pipeline of its own, so it reads ahead and can be resumed."""

import contextvars
import inspect
import itertools
from collections.abc import Iterator
from inspect import Parameter
from typing import Any, ClassVar

from headrace._eager import operators
from headrace._eager.calls import BATCH_SIZE
from headrace._eager.containers import Batch, Tensor
from headrace._eager.context import EvalContext, entering
from headrace._eager.devices import gpu_for
from headrace._eager.reporting import Reporting
from headrace._eager.rng import get_default_rng
from headrace._enums import CPU_ONLY_DEVICE_ID
from headrace._graph.arguments import parse_value
from headrace._graph.nodes import DataNode
from headrace._graph.operator import Operator
from headrace._operators.sample_order import shard_start
from headrace._runtime.checkpoint import Checkpoint
from headrace._surface import signatures
from headrace._surface.calls import invoke
from headrace.errors import ArgumentError, _hiding_frames
from headrace.pipeline import Pipeline


@_hiding_frames
class Reader:
    """Gives a data set's samples as Tensors, or as Batches of one size."""

    _definition: ClassVar[type[Operator]]
    _reporting: ClassVar[Reporting]

    def __init__(
        self,
        max_batch_size: int | None = None,
        name: str | None = None,
        device: Any = "cpu",
        *,
        enable_checkpointing: bool = False,
        **arguments: Any,
    ) -> None:
        with self._reporting:
            given = max_batch_size is not None
            self._size = (
                parse_value("max_batch_size", BATCH_SIZE, max_batch_size) if given else None
            )
            gpu = gpu_for(device, None)
            self._device_id = gpu.id if gpu else CPU_ONLY_DEVICE_ID
            arguments = operators.plain_arguments(self._definition, arguments)
            arguments |= {"name": name, "device": "gpu" if gpu else "cpu"}
            # A pipeline that is being defined must not record the node.
            self._nodes = contextvars.Context().run(invoke, self._definition, (), arguments)
        self._seed = get_default_rng()()
        self._pipeline: Pipeline | None = None
        self._state: str | bytes | None = None
        self._steps = 0

    def _built(self, size: int) -> Pipeline:
        """The batch size can change only until the first step, since padding depends on it."""
        if self._pipeline and self._pipeline.max_batch_size == size:
            return self._pipeline
        if self._pipeline and self._steps:
            raise ArgumentError(
                f"The reader has given {self._pipeline.max_batch_size} samples at a time, so it "
                f"cannot go on with {size}.",
                "Keep one `batch_size`, or make another reader.",
            )
        threads, nodes = EvalContext.current().num_threads, self._nodes
        pipeline = Pipeline(size, threads, self._device_id, self._seed, checkpoint=self._state)
        nodes = [nodes] if isinstance(nodes, DataNode) else nodes
        pipeline.set_outputs(*(nodes.values() if isinstance(nodes, dict) else nodes))
        pipeline.build()
        self._pipeline = pipeline
        return pipeline

    def _chosen_size(self, batch_size: int | None) -> int | None:
        return (
            self._size if batch_size is None else parse_value("batch_size", BATCH_SIZE, batch_size)
        )

    def __call__(self, *, batch_size: int | None = None) -> Any:
        """The next samples: one output by itself, several as a tuple, and named ones as a dict."""
        outputs = self._step(batch_size)
        return outputs[0] if isinstance(self._nodes, DataNode) else outputs

    @_hiding_frames
    def _step(self, batch_size: int | None) -> Any:
        with self._reporting:
            size = self._chosen_size(batch_size)
            pipeline = self._built(size or 1)
            try:
                outputs = [
                    (Batch if size else Tensor)._wrap(each._batch) for each in pipeline.run()
                ]
            finally:
                self._steps = pipeline._progress().step
        if isinstance(self._nodes, dict):
            return dict(zip(self._nodes, outputs, strict=True))
        return tuple(outputs)

    def get_metadata(self, batch_size: int | None = None) -> dict[str, int]:
        """The data set's size and sharding, as `Pipeline.reader_meta` gives them."""
        with self._reporting:
            size = self._chosen_size(batch_size)
            (meta,) = (self._pipeline or self._built(size or 1)).reader_meta().values()
        return dict(meta)

    def _steps_in_epoch(self, size: int) -> int:
        """Of the epoch that the next step belongs to. Shards take turns, and differ in length."""
        meta = self.get_metadata(size)
        total, shards, first = meta["epoch_size"], meta["number_of_shards"], meta["shard_id"]
        if meta["pad_last_batch"]:
            return -(-total // (shards * size))
        turns = [(first + turn) % shards for turn in range(1 if meta["stick_to_shard"] else shards)]
        lengths = (shard_start(total, shards, s + 1) - shard_start(total, shards, s) for s in turns)
        counts = [-(-length // size) for length in lengths]
        step = self._steps % sum(counts)
        while step >= counts[0]:
            step -= counts.pop(0)
        return counts[0]

    def next_epoch(
        self, batch_size: int | None = None, ctx: EvalContext | None = None, capture: bool = False
    ) -> Iterator[Any]:
        """As many steps as the shard has. The last batch is filled as in a pipeline.

        Each is a tuple of outputs, or a dict. The iterator goes on after an error.
        `capture` has no effect.
        """
        with self._reporting, entering(ctx):
            size = self._chosen_size(batch_size)
            self._built(size or 1)
            return map(self._step, itertools.repeat(size, self._steps_in_epoch(size or 1)))

    def get_state(self, *, cuda_stream: Any = None) -> str:
        """The position after the samples given so far, as a pipeline's checkpoint."""
        with self._reporting:
            return (self._pipeline or self._built(self._size or 1)).checkpoint().decode()

    def set_state(self, state: str | bytes) -> None:
        """Goes on from what `get_state` gave. Another data set or sharding is refused."""
        with self._reporting:
            saved, before = Checkpoint.from_bytes(state), dict(vars(self))
            self._pipeline, self._state = None, state
            try:
                self._built(saved.batch_size)
            except BaseException:
                vars(self).update(before)
                raise
            self._steps = saved.progress.step
            if not self._steps:  # any batch size may follow
                self._state, self._seed = None, saved.seed


def parameters(definition: type[Operator]) -> list[Parameter]:
    own = list(inspect.signature(Reader).parameters.values())[:-1]
    return [
        *(parameter.replace(annotation=Parameter.empty) for parameter in own),
        *(
            parameter
            for parameter in signatures.argument_parameters(definition)
            if parameter.name not in (*operators.GRAPH_ONLY, "device")
        ),
    ]


def make_class(definition: type[Operator], module: str, name: str) -> type[Reader]:
    members = {
        "__module__": module,
        "__doc__": operators.docstring(definition),
        "__signature__": inspect.Signature(parameters(definition)),
        "_definition": definition,
        "_reporting": Reporting(f"ndd.readers.{name}"),
    }
    return type(name, (Reader,), members)
