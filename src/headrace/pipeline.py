"""Pipelines: a graph of operators, and what runs it."""

import contextvars
import functools
import inspect
import os
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self, overload

from headrace import _native, _rng
from headrace._batch import Batch
from headrace._enums import CPU_ONLY_DEVICE_ID, DALIDataType
from headrace._graph import values
from headrace._graph.arguments import parse_value
from headrace._graph.nodes import DataNode, Node, as_data_node, recorded_nodes
from headrace._operators.readers import Reader
from headrace._plan.explain import explain
from headrace._plan.planner import Plan
from headrace._primitives.decode import MOST_PIXELS
from headrace._runtime import serialization
from headrace._runtime.bad_samples import POLICIES, BadSample, BadSampleLog, Counters
from headrace._runtime.build import build_plan, nodes_to_run
from headrace._runtime.checkpoint import Checkpoint, Progress, warn_of_unsaved_sources
from headrace._runtime.evaluate import NATIVE_FAILURES, translate
from headrace._runtime.executor import Executor
from headrace._runtime.workers.pickling import Pickler
from headrace._runtime.workers.pool import WorkerOptions, WorkerPool
from headrace._storage import access
from headrace.errors import ArgumentError, ArgumentTypeError, Error, _suggest
from headrace.tensors import TensorListCPU, TensorListGPU

__all__ = ["DataNode", "Pipeline", "pipeline_def"]

# DALI's tuning knobs.
_HINTS = {
    "bytes_per_sample",
    "concurrency",
    "default_cuda_stream_priority",
    "enable_checkpointing",
    "enable_memory_stats",
    "exec_async",
    "exec_dynamic",
    "exec_pipelined",
    "experimental_exec_dynamic",
    "max_streams",
    "set_affinity",
    "stream_policy",
}
_NOT_YET = {"enable_conditionals"}


def _default_threads() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, 8)


def _queue_depth(value: Any) -> int:
    """DALI takes a depth for each device, too."""
    depths = list(value.values()) if isinstance(value, Mapping) else value
    return max(values.list_of(values.bounded(1, 64))(depths), default=2)


def _share(value: Any) -> float:
    if not 0 <= (share := values.real(value)) <= 1:
        raise values.WrongValue("from 0 to 1")
    return share


def _device_id(value: Any) -> int:
    return CPU_ONLY_DEVICE_ID if value == CPU_ONLY_DEVICE_ID else values.bounded(0)(value)


def _saved(data: bytes, filename: Any, what: str) -> bytes:
    if filename is not None:
        access.write_atomically(parse_value("filename", values.path, filename), data, what)
    return data


class Pipeline:
    """Runs a graph of operators, a batch at a time and ahead of its consumer.

    Args:
        batch_size: The number of samples in a batch. An external source may give fewer.
        num_threads: The threads for work on the CPU. By default one for each core, at most 8.
        device_id: The GPU. By default the current one, or the CPU on a machine that has none.
        seed: Fixes the sample order and every random choice, on any device.
        prefetch_queue_depth: How many batches are prepared ahead, on each device in use.
        output_dtype: The type that the outputs must have: one for all, or a list.
        output_ndim: Likewise their rank.
        output_layout: Likewise their layout.
        on_error: What a sample that cannot be read or decoded does: "raise" an error, "skip" to
            another sample, or "drop" out and leave the batch shorter.
        max_error_rate: The run stops once over 10 samples, and over this share, are bad.
        max_image_pixels: An image that declares more is refused before it is decoded.
        fuse: If False, each operator runs by itself. The results are the same, only slower.
        checkpoint: What `checkpoint()` gave. The pipeline goes on from there, with that seed.
        py_num_workers: The processes for external sources with `parallel`. 0 runs them here.
        py_start_method: How those start: "fork" or "spawn".
        py_callback_pickler: For "spawn", a module with `dumps` and `loads`. By default cloudpickle.

    DALI's tuning arguments, such as `exec_async`, are accepted and have no effect.
    """

    _executor: Executor | None = None

    def __init__(
        self,
        batch_size: int | None = None,
        num_threads: int | None = None,
        device_id: int | None = None,
        seed: int | None = None,
        exec_pipelined: bool = True,
        prefetch_queue_depth: int | Mapping[str, int] = 2,
        exec_async: bool = True,
        *,
        output_dtype: Any = None,
        output_ndim: Any = None,
        output_layout: Any = None,
        on_error: str = "raise",
        max_error_rate: float = 0.01,
        max_image_pixels: int = 2**27,
        fuse: bool = True,
        checkpoint: bytes | str | None = None,
        py_num_workers: int = 1,
        py_start_method: str = "fork",
        py_callback_pickler: Any = None,
        **hints: Any,
    ) -> None:
        for name, value in hints.items():
            if name in _NOT_YET and value:
                raise ArgumentError(f"Headrace does not have `{name}` yet.")
            if name not in _HINTS | _NOT_YET:
                raise ArgumentTypeError(
                    f"Pipeline has no argument `{name}`.", _suggest(name, _PIPELINE_ARGUMENTS)
                )

        def optional(name: str, parse: values.Parser[Any], value: Any) -> Any:
            return None if value is None else parse_value(name, parse, value)

        self._batch_size: int | None = optional("batch_size", values.bounded(1), batch_size)
        chosen_threads: int | None = optional("num_threads", values.bounded(1, 4096), num_threads)
        self._num_threads = chosen_threads or _default_threads()
        self._device_id: int | None = optional("device_id", _device_id, device_id)
        chosen_seed: int | None = optional("seed", values.seed, seed)
        self._seed = _rng.fresh_seed() if chosen_seed is None else chosen_seed
        self._depth = parse_value("prefetch_queue_depth", _queue_depth, prefetch_queue_depth)
        self._max_image_pixels = parse_value(
            "max_image_pixels", values.bounded(1, MOST_PIXELS), max_image_pixels
        )
        self._bad_samples = BadSampleLog(
            parse_value("on_error", values.one_of(*POLICIES), on_error),
            parse_value("max_error_rate", _share, max_error_rate),
        )
        self._dropped_slots: Sequence[int] = ()
        self._fuse = parse_value("fuse", values.boolean, fuse)
        self._declared = {"dtype": output_dtype, "ndim": output_ndim, "layout": output_layout}
        self._worker_options = WorkerOptions(
            parse_value("py_num_workers", values.bounded(0, 4096), py_num_workers),
            parse_value("py_start_method", values.one_of("fork", "spawn"), py_start_method),
            parse_value("py_callback_pickler", Pickler.parse, py_callback_pickler),
        )
        self._workers: WorkerPool | None = None
        # What `serialize` keeps.
        self._arguments: dict[str, Any] = {
            "batch_size": self._batch_size,
            "num_threads": chosen_threads,
            "device_id": self._device_id,
            "seed": chosen_seed,
            "prefetch_queue_depth": self._depth,
            "on_error": on_error,
            "max_error_rate": _share(max_error_rate),
            "max_image_pixels": self._max_image_pixels,
            "fuse": self._fuse,
            **{f"output_{name}": declared for name, declared in self._declared.items()},
        }
        self._restored = None if checkpoint is None else Checkpoint.from_bytes(checkpoint)
        # Where the stream stands while there is no executor.
        self._resting = self._restored.progress if self._restored else Progress()
        if self._restored:
            self._seed = self._restored.seed
            self._bad_samples.restore(self._restored.bad_samples)
        # Gives the state of the iterator that runs this pipeline.
        self._describe_iterator: Callable[[], Mapping[str, Any]] | None = None
        self._checked_sources = False
        self._recorded: list[Node] = []
        self._scopes: list[contextvars.Token[list[Node] | None]] = []
        self._outputs: list[DataNode] = []
        self._plan: Plan | None = None
        self._gpu: _native.Gpu | None = None
        self._starting = threading.RLock()
        self._counters = Counters()
        self._closed = False

    @property
    def max_batch_size(self) -> int:
        if self._batch_size is None:
            raise ArgumentTypeError(
                "The pipeline has no batch_size.",
                "Pass batch_size to Pipeline, to pipeline_def or to its function.",
            )
        return self._batch_size

    @property
    def batch_size(self) -> int:
        return self.max_batch_size

    @property
    def num_threads(self) -> int:
        return self._num_threads

    @property
    def device_id(self) -> int | None:
        """The GPU in use once the pipeline is built, and otherwise the one that was asked for."""
        return self._gpu.id if self._gpu else self._device_id

    @property
    def seed(self) -> int:
        """The seed in use, also if none was given."""
        return self._seed

    @property
    def prefetch_queue_depth(self) -> int:
        return self._depth

    @property
    def py_num_workers(self) -> int:
        return self._worker_options.count

    @property
    def py_start_method(self) -> str:
        return self._worker_options.start_method

    @property
    def is_restored_from_checkpoint(self) -> bool:
        return self._restored is not None

    @property
    def num_outputs(self) -> int:
        return len(self._outputs)

    @property
    def bad_samples(self) -> list[BadSample]:
        """The samples that were skipped or dropped so far, each once."""
        return list(self._bad_samples.by_source.values())

    def __enter__(self) -> Self:
        """Operators that are called inside the block belong to this pipeline."""
        self._scopes.append(recorded_nodes.set(self._recorded))
        return self

    def __exit__(self, *exception: object) -> None:
        recorded_nodes.reset(self._scopes.pop())

    def set_outputs(self, *output_data_nodes: Any) -> None:
        if self._plan or self._workers:
            raise Error("The pipeline is built, so its outputs cannot change.")
        self._outputs = [
            as_data_node(data, f"Output {i}") for i, data in enumerate(output_data_nodes)
        ]

    def build(self) -> None:
        """Chooses the device, finds the files and plans. Whatever needs this calls it."""
        with self._starting:
            if not self._plan:
                self._build()

    def start_py_workers(self) -> None:
        """Starts the processes for parallel external sources. `build` does that too."""
        with self._starting:
            if not self._closed and not (self._workers and self._workers.process == os.getpid()):
                self._workers = WorkerPool(
                    nodes_to_run(self._outputs, self._recorded),
                    self.max_batch_size,
                    _rng.derive(self._seed, 0, self._resting.step),
                    self._worker_options,
                )

    def _build(self) -> None:
        self.start_py_workers()  # while the process is small and has few threads
        for name, declared in self._declared.items():
            if not isinstance(declared, list | tuple):
                self._declared[name] = [declared] * self.num_outputs
            elif len(declared) != self.num_outputs:
                raise ArgumentError(
                    f"`output_{name}` has {len(declared)} entries for {self.num_outputs} outputs."
                )
        self._plan, self._gpu = build_plan(
            self._outputs,
            self._recorded,
            batch_size=self.max_batch_size,
            device_id=self._device_id,
            seed=self._seed,
            max_image_pixels=self._max_image_pixels,
            fuse=self._fuse,
            log=self._bad_samples,
            checkpoint=self._restored,
        )
        if self._restored:
            self._warn_of_unsaved_sources()

    def _built_plan(self) -> Plan:
        self.build()
        assert self._plan is not None
        return self._plan

    def _running(self) -> Executor:
        if self._closed:
            raise Error("The pipeline is closed.")
        if executor := self._executor:
            executor.check_process()
            return executor
        with self._starting:
            plan = self._built_plan()
            self.start_py_workers()
            try:
                self._executor = self._executor or Executor(
                    plan,
                    self._gpu,
                    self.max_batch_size,
                    self._num_threads,
                    self._depth,
                    self._bad_samples,
                    self._workers.crews if self._workers else {},
                    self._resting,
                )
            except NATIVE_FAILURES as failure:
                raise translate(failure) from None
            self._counters = self._executor.counters
            return self._executor

    def run(self, cuda_stream: object = None, /, **pipeline_inputs: Any) -> tuple[Any, ...]:
        """Gives the next batch: a TensorListCPU or TensorListGPU for each output.

        Keyword arguments feed the external sources of those names. The results are complete, so
        `cuda_stream` has nothing to wait for. After an error, the next call gives the next batch;
        after a StorageError, the same one.

        Raises:
            StopIteration: An external source has ended. `reset` starts its next epoch.
        """
        pipeline_inputs.pop("cuda_stream", None)
        for name, data in pipeline_inputs.items():
            self.feed_input(name, data)
        outcome = self._running().next_batch()
        batches, self._dropped_slots = outcome.batches, outcome.dropped_slots
        for index, batch in enumerate(batches):
            self._check_output(index, batch)
        return tuple(
            TensorListGPU._wrap(batch) if batch.gpu else TensorListCPU._wrap(batch)
            for batch in batches
        )

    def _check_output(self, index: int, batch: Batch) -> None:
        for name, declared in self._declared.items():
            wanted, found = declared[index], getattr(batch, name)
            if wanted is not None and wanted is not DALIDataType.NO_TYPE and wanted != found:
                raise ArgumentError(
                    f"Output {index} has {name}={found}, but output_{name} declares {wanted}."
                )

    def feed_input(
        self,
        data_node: str | DataNode,
        data: Any,
        layout: str | None = None,
        cuda_stream: object = None,
        use_copy_kernel: bool = False,
    ) -> None:
        """Copies a batch into the queue of an external source that has no `source`."""
        feeds = self._running().sources.pushed
        wanted = data_node._node if isinstance(data_node, DataNode) else data_node
        for feed in feeds:
            if wanted in (feed.node, feed.node.name):
                feed.put(data, layout, cuda_stream)
                return
        raise ArgumentError(
            f"The pipeline has no input {data_node!r}. Its inputs are "
            f"{[feed.node.name for feed in feeds]}.",
            "An input is an external_source that has no `source` and that the outputs depend on.",
        )

    def reset(self) -> None:
        """After a StopIteration, starts the external sources' next epoch. Readers never stop."""
        if self._executor or (self._resting.sources.ended is not None and not self._closed):
            self._running().reset()

    def _progress(self) -> Progress:
        return executor.progress() if (executor := self._executor) else self._resting

    def _restored_iterator(self) -> Mapping[str, Any] | None:
        restored = self._restored
        unmoved = restored and restored.progress.step == self._progress().step
        return restored.iterator if restored and unmoved else None

    def _warn_of_unsaved_sources(self) -> None:
        if not self._checked_sources:
            self._checked_sources = True
            warn_of_unsaved_sources(self._built_plan().operators)

    def checkpoint(self, filename: Any = None) -> bytes:
        """The state after the batches given so far, for `Pipeline(checkpoint=...)`.

        With `filename`, a path or a URL, it is also written there, whole or not at all.
        """
        operators = self._built_plan().operators
        self._warn_of_unsaved_sources()
        checkpoint = Checkpoint.of(
            operators,
            self._seed,
            self.max_batch_size,
            self._progress(),
            self._bad_samples.state(),
            self._describe_iterator() if self._describe_iterator else self._restored_iterator(),
        )
        return _saved(checkpoint.to_bytes(), filename, "checkpoint")

    def serialize(
        self, define_graph: Callable[[], Any] | None = None, filename: Any = None
    ) -> bytes:
        """The graph and the pipeline's arguments, without its state, for `deserialize`.

        `define_graph` gives the outputs of a pipeline that has none yet.
        """
        if define_graph is not None:
            if self._outputs:
                raise ArgumentError("The pipeline has outputs, so it takes no `define_graph`.")
            self._define(define_graph)
        nodes = nodes_to_run(self._outputs, self._recorded)
        data = serialization.serialize(nodes, self._outputs, self._arguments)
        return _saved(data, filename, "serialized pipeline")

    @classmethod
    def deserialize(
        cls, serialized_pipeline: bytes | str | None = None, filename: Any = None, **kwargs: Any
    ) -> "Pipeline":
        """Builds what `serialize` stored. Keyword arguments replace the stored ones."""
        if (serialized_pipeline is None) == (filename is None):
            raise ArgumentError("Give exactly one of `serialized_pipeline` and `filename`.")
        if filename is not None:
            path = parse_value("filename", values.path, filename)
            serialized_pipeline = access.read_bytes(path, "serialized pipeline")
        definition = serialization.deserialize(serialized_pipeline)
        pipeline = Pipeline(**{**definition.arguments, **kwargs})
        pipeline._adopt(definition)
        return pipeline

    def deserialize_and_build(self, serialized_pipeline: bytes | str) -> None:
        """Builds the stored graph with this pipeline's arguments.

        The stored batch size and seed apply if this pipeline was given none.
        """
        if self._outputs:
            raise ArgumentError("The pipeline has outputs, so it cannot take a stored graph.")
        definition = serialization.deserialize(serialized_pipeline)
        for name in ("batch_size", "seed"):
            if self._arguments[name] is None:
                self._arguments[name] = definition.arguments[name]
        self._batch_size = self._arguments["batch_size"]
        if self._arguments["seed"] is not None and not self._restored:
            self._seed = self._arguments["seed"]
        self._adopt(definition)

    def _adopt(self, definition: serialization.Definition) -> None:
        self._recorded += definition.nodes
        self.set_outputs(*definition.outputs)
        self.build()

    def _define(self, graph: Callable[[], Any]) -> None:
        with self:
            if (outputs := graph()) is not None:
                self.set_outputs(*(outputs if isinstance(outputs, list | tuple) else [outputs]))

    def reader_meta(self, name: str | None = None) -> dict[str, Any]:
        """The size and sharding of the reader of that name, or of all readers by name."""
        readers = {
            node.name or DataNode(node, 0).name: operator.meta()
            for node, operator in self._built_plan().operators.items()
            if isinstance(operator, Reader)
        }
        if name is not None and name not in readers:
            raise ArgumentError(
                f"The pipeline has no reader named {name!r}. Its readers are {list(readers)}.",
                f"Pass name={name!r} to the reader.",
            )
        return readers if name is None else readers[name]

    def epoch_size(self, name: str | None = None) -> Any:
        """The number of samples in all shards, padding included: for one reader, or all by name."""
        if name is not None:
            return self.reader_meta(name)["epoch_size_padded"]
        return {reader: meta["epoch_size_padded"] for reader, meta in self.reader_meta().items()}

    def _device_name(self) -> str:
        self.build()
        return f"GPU {self._gpu.id} ({self._gpu.name})" if self._gpu else "CPU"

    def explain(self) -> str:
        """The plan as text: what runs where, what is fused, and what was pruned."""
        resources = f"{self._device_name()}, {self._num_threads} threads"
        return explain(self._built_plan(), f"Batches of {self.max_batch_size} on {resources}")

    def stats(self) -> dict[str, Any]:
        """Counts for the batches that `run` has returned.

        The keys are `device`, `batches`, `samples`, `decoded` (images by "gpu" and "cpu") and
        `cpu_fallbacks` (the images that a GPU decoder left to the CPU, by reason).
        """

        def group(name: str) -> dict[str, int]:
            return {key: count for (kind, key), count in self._counters.items() if kind == name}

        return {
            "device": self._device_name(),
            "batches": 0,
            "samples": 0,
            **group("delivered"),
            "decoded": {"gpu": 0, "cpu": 0, **group("decoded")},
            "cpu_fallbacks": group("cpu_fallbacks"),
        }

    def close(self) -> None:
        """Stops the threads and workers and returns the memory, as dropping the pipeline does.

        Batches that you still hold stay valid.
        """
        self._resting = self._progress()
        executor, self._executor, self._closed = self._executor, None, True
        if self._workers:
            self._workers.close()
        if executor:
            executor.close()

    def __del__(self) -> None:
        if self._executor and not sys.is_finalizing():
            self._executor.abandon()


_PIPELINE_ARGUMENTS = (
    (inspect.signature(Pipeline).parameters.keys() - {"hints"}) | _HINTS | _NOT_YET
)

_GraphFunction = Callable[..., Any]
_Factory = Callable[..., Pipeline]


@overload
def pipeline_def(fn: _GraphFunction, **pipeline_kwargs: Any) -> _Factory: ...
@overload
def pipeline_def(
    fn: None = None, **pipeline_kwargs: Any
) -> Callable[[_GraphFunction], _Factory]: ...
def pipeline_def(fn: _GraphFunction | None = None, **pipeline_kwargs: Any) -> Any:
    """Turns a function that returns DataNodes into one that returns a Pipeline.

    Pipeline's arguments go to the decorator or to the call; the call wins. One that the function
    itself has as a parameter goes to both.
    """
    if fn is None:
        return functools.partial(pipeline_def, **pipeline_kwargs)
    parameters = inspect.signature(fn).parameters

    @functools.wraps(fn)
    def create(*args: Any, **kwargs: Any) -> Pipeline:
        for_pipeline = {
            name: value for name, value in kwargs.items() if name in _PIPELINE_ARGUMENTS
        }
        for_function = {
            name: value
            for name, value in kwargs.items()
            if name in parameters or name not in for_pipeline
        }
        pipeline = Pipeline(**{**pipeline_kwargs, **for_pipeline})
        pipeline._define(lambda: fn(*args, **for_function))
        return pipeline

    return create
