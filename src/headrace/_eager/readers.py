"""Readers as objects. Each is a pipeline of its own, so it reads ahead and can be resumed."""

import contextvars
import inspect
from collections.abc import Iterator
from dataclasses import dataclass, replace
from inspect import Parameter
from typing import Any, ClassVar

from headrace._base import rng
from headrace._base.enums import CPU_ONLY_DEVICE_ID
from headrace._base.tracebacks import hiding_frames
from headrace._eager import operators
from headrace._eager.calls import BATCH_SIZE
from headrace._eager.capture import Capture
from headrace._eager.containers import Batch, Tensor
from headrace._eager.context import EvalContext, entering
from headrace._eager.devices import gpu_for
from headrace._eager.partners import Pairing
from headrace._eager.reporting import Reporting
from headrace._eager.rng import get_default_rng
from headrace._graph.arguments import parse_value
from headrace._graph.nodes import DataNode
from headrace._graph.operator import Operator
from headrace._operators.readers.files import WholeFileReader
from headrace._pipeline.delivering import Handover, delivering
from headrace._pipeline.running import Runner, runner_of
from headrace._pipeline.seeking import allow_look, begin_whole_epochs, epoch_steps, undo_look
from headrace._runtime.checkpoint.checkpoint import Checkpoint
from headrace._surface import signatures
from headrace._surface.calls import invoke
from headrace.errors import ArgumentError
from headrace.pipeline import Pipeline


@hiding_frames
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
        self._seed, self._worker = get_default_rng()(), rng.loader_worker()
        self._pipeline: Pipeline | None = None
        self._state: str | bytes | None = None
        self._pairing: Pairing | None = None
        if issubclass(self._definition, WholeFileReader):
            self._pairing = Pairing(self._outputs()[0]._node, self._runner_for)

    def _outputs(self) -> list[DataNode]:
        nodes = [self._nodes] if isinstance(self._nodes, DataNode) else self._nodes
        return list(nodes.values() if isinstance(nodes, dict) else nodes)

    def _runner_for(self, size: int) -> Runner:
        return runner_of(self._pipeline or self._built(size))

    def _built(self, size: int) -> Pipeline:
        """The batch size can change only until the first step, since padding depends on it."""
        if self._pipeline and self._pipeline.max_batch_size == size:
            return self._pipeline
        if self._pipeline and runner_of(self._pipeline).progress().step:
            raise ArgumentError(
                f"The reader has given {self._pipeline.max_batch_size} samples at a time, so it "
                f"cannot go on with {size}.",
                "Keep one `batch_size`, or make another reader.",
            )
        threads = EvalContext.current().num_threads
        pipeline = Pipeline(size, threads, self._device_id, self._seed, checkpoint=self._state)
        runner_of(pipeline).loader_worker = self._worker
        pipeline.set_outputs(*self._outputs())
        pipeline.build()
        if self._pairing:
            self._pairing.follow_partner(runner_of(pipeline))
        self._pipeline = pipeline
        return pipeline

    def _chosen_size(self, batch_size: int | None) -> int | None:
        return (
            self._size if batch_size is None else parse_value("batch_size", BATCH_SIZE, batch_size)
        )

    @delivering
    def __call__(self, *, batch_size: int | None = None) -> Handover:
        """The next samples: one output by itself, several as a tuple, and named ones as a dict."""
        handover = self._peek(batch_size)
        if isinstance(self._nodes, DataNode):
            (handover.outputs,) = handover.outputs
        return handover

    def _peek(self, batch_size: int | None, kept: int | None = None) -> Handover:
        with self._reporting:
            size = self._chosen_size(batch_size)
            handover = runner_of(self._built(size or 1)).peek()
        if self._pairing:
            self._pairing.is_used = True
        batches = [each._batch for each in handover.outputs]
        if kept is not None:
            batches = [replace(each, shapes=each.shapes[:kept]) for each in batches]
        outputs: Any = tuple((Batch if size else Tensor)._wrap(each) for each in batches)
        if isinstance(self._nodes, dict):
            outputs = dict(zip(self._nodes, outputs, strict=True))
        handover.outputs = outputs
        return handover

    def get_metadata(self, batch_size: int | None = None) -> dict[str, int]:
        """The data set's size and sharding, as `Pipeline.reader_meta` gives them."""
        with self._reporting:
            size = self._chosen_size(batch_size)
            (meta,) = (self._pipeline or self._built(size or 1)).reader_meta().values()
        return dict(meta)

    def next_epoch(
        self, batch_size: int | None = None, ctx: EvalContext | None = None, capture: bool = False
    ) -> Iterator[Any]:
        """Iterates over the shard's next epoch. Each step is a tuple of outputs, or a dict.

        After a restore, or if the reader has so far only been called, it gives the rest of the
        current epoch. The last batch is shorter, unless the reader shuffles or pads. The iterator
        goes on after an error. With `capture`, the calls that the loop's body repeats are computed
        one step ahead, with the same results.
        """
        with self._reporting, entering(ctx):
            size = self._chosen_size(batch_size)
            runner = runner_of(self._built(size or 1))
            if runner.follow_group() and self._pairing:
                self._pairing.follow_partner(runner)
            (reader,) = runner.readers().values()
            is_first = not runner.has_served_epochs
            if not (is_first or runner.is_at_checkpoint()):
                undo_look(runner)
            step = runner.progress().step
            # Samples that come one by one need no filling, even to keep ranks in step.
            is_unfilled = not (size or reader.buckets or reader.ordering["pad_last_batch"])
            if is_unfilled and reader.has_whole_epochs and not reader.left_in_epoch(step):
                runner.peek().commit()
            epoch = begin_whole_epochs(runner, reader, goes_on=is_first)
            end, start = epoch_steps(reader, epoch).stop, runner.progress().step
            if is_unfilled:
                end = start + reader.left_in_epoch(start)
            if is_first and runner.restored:
                allow_look(runner, reader, end if runner.is_at_checkpoint() else 0)
            kept = reader.left_in_epoch((end - 1) * size) if size and reader.is_evaluation else size
            return _Epoch(self, size, end, kept, Capture() if capture else None)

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
            if not saved.progress.step:  # any batch size may follow
                self._state, self._seed = None, saved.seed


@dataclass
class _Epoch(Iterator[Any]):
    reader: Reader
    batch_size: int | None
    end: int
    # The samples of the last batch that belong to the epoch.
    kept: int | None
    capture: Capture | None

    def __length_hint__(self) -> int:
        step = runner_of(self.reader._built(self.batch_size or 1)).progress().step
        return max(self.end - step, 0)

    @delivering
    def __next__(self) -> Handover:
        if not (left := self.__length_hint__()):
            self.capture = None
            raise StopIteration
        is_short = left == 1 and self.kept != self.batch_size
        kept = (self.kept or 1) if is_short else None  # a model cannot run on an empty batch
        handover = self.reader._peek(self.batch_size, kept)
        if self.capture:
            outputs: Any = handover.outputs
            read = outputs.values() if isinstance(outputs, dict) else outputs
            following = handover.following() if left > 1 else None
            self.capture.begin_step([each._batch for each in read], following)
        return handover


class _WithFirstArgument(Reader):
    """A mix takes reader objects there, and leaves them as they are."""

    @hiding_frames
    def __init__(self, first: Any = None, /, **arguments: Any) -> None:
        name = self._definition.first_argument or ""
        if isinstance(first := arguments.pop(name, first), list | tuple):
            first = [each._nodes if isinstance(each, Reader) else each for each in first]
        super().__init__(**{name: first, **arguments})


def parameters(definition: type[Operator]) -> list[Parameter]:
    own = [
        parameter.replace(annotation=Parameter.empty)
        for parameter in list(inspect.signature(Reader).parameters.values())[:-1]
    ]
    first = [definition.first_argument] if definition.first_argument else []
    arguments = [
        parameter
        for parameter in signatures.argument_parameters(definition, first)
        if parameter.name not in (*operators.GRAPH_ONLY, "device")
    ]
    if first:
        own = [arguments.pop(0), *(each.replace(kind=each.KEYWORD_ONLY) for each in own)]
    return own + arguments


def make_class(definition: type[Operator], module: str, name: str) -> type[Reader]:
    members = {
        "__module__": module,
        "__doc__": operators.docstring(definition),
        "__signature__": inspect.Signature(parameters(definition)),
        "_definition": definition,
        "_reporting": Reporting(f"ndd.readers.{name}"),
    }
    return type(name, (_WithFirstArgument if definition.first_argument else Reader,), members)
