"""Builds a pipeline's plan, and owns all that runs it."""

import functools
import os
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from headrace import _native
from headrace._base import ranks, rng
from headrace._base.enums import DALIDataType
from headrace._base.threads import close_from_collector
from headrace._device.batch import Batch
from headrace._device.cuda.capture import fence_dropped_batches
from headrace._graph.nodes import DataNode
from headrace._operators.python.external_source import ExternalSource
from headrace._operators.readers.reader import Reader
from headrace._pipeline.definition import Graph
from headrace._pipeline.delivering import Answer, Handover, tensor_lists
from headrace._pipeline.settings import Settings
from headrace._plan.planner import Plan
from headrace._plan.remote_cut import is_movable_source
from headrace._runtime import forks
from headrace._runtime.build import build_plan
from headrace._runtime.cache.rewrite import stores_of
from headrace._runtime.checkpoint.checkpoint import Checkpoint, Progress, warn_of_unsaved_sources
from headrace._runtime.cluster.link import RemoteWorkers
from headrace._runtime.executor.bad_samples import BadSampleLog, Outcome
from headrace._runtime.executor.executor import Executor, RunHistory
from headrace._runtime.executor.pending import Claim
from headrace._runtime.native_failures import NATIVE_FAILURES, translate
from headrace._runtime.order.resharding import own_checkpoint
from headrace._runtime.sources.feeds import PushFeed
from headrace._runtime.sources.workers.pool import WorkerPool
from headrace._storage.remote import builds
from headrace.errors import ArgumentError, Error


def _check_outputs(declared: Mapping[str, Sequence[Any]], batches: Sequence[Batch]) -> None:
    for name, each in declared.items():
        for index, (batch, wanted) in enumerate(zip(batches, each, strict=True)):
            if wanted is None or wanted is DALIDataType.NO_TYPE:
                continue
            if wanted != (found := getattr(batch, name)):
                raise ArgumentError(
                    f"Output {index} has {name}={found}, but output_{name} declares {wanted}."
                )


def runner_of(pipeline: Any) -> "Runner":
    """The one way from a Pipeline to its parts, for the iterators, eager mode and the commands."""
    runner: Runner = pipeline._runner
    return runner


class Runner:
    """The plan is built, and the executor started, when something first needs them.

    Attributes:
        restored: The checkpoint that it resumes from.
        describe_iterator: Gives the state of the iterator that serves it, for its checkpoints.
        has_served_epochs: Whether an iterator has served it.
        has_restarted_epoch: Whether an epoch has been started again since one was last finished.
        resumed_steps: What was left of the epoch at a resume, while a look there can be undone.
        loader_worker: The worker of a DataLoader that its keys were made for.
        uses_caches: If not, the plan has the operators as they were written.
    """

    _executor: Executor | None = None
    _remote_workers: RemoteWorkers | None = None

    def __init__(self, settings: Settings, graph: Graph) -> None:
        self.settings, self.graph = settings, graph
        self.threads = settings.num_threads or ranks.usable_cores()
        self.seed = rng.fresh_seed() if settings.seed is None else settings.seed
        self.history = RunHistory(BadSampleLog(settings.on_error, settings.max_error_rate))
        self.gpu: _native.Gpu | None = None
        self.restored: Checkpoint | None = None
        self.describe_iterator: Callable[[], Mapping[str, Any]] | None = None
        self.has_served_epochs, self.uses_caches = False, True
        self.has_restarted_epoch, self.resumed_steps = False, range(0)
        self.loader_worker = rng.loader_worker()
        self._plan: Plan | None = None
        self._workers: WorkerPool | None = None
        # Where the stream stands while there is no executor.
        self._resting = Progress()
        self._starting, self._this_thread = threading.RLock(), threading.local()
        self._is_closed = self._has_own_checkpoint = self._has_warned_of_sources = False
        # Whether a reader's shard_id="auto" was worked out before any process group had begun.
        self._awaits_group = False
        if settings.checkpoints:
            # Which is this rank's shows only in the graph. Until then, the first stands in.
            self._restore(settings.checkpoints[0])

    @property
    def batch_size(self) -> int:
        return self.settings.required_batch_size()

    def _restore(self, checkpoint: Checkpoint) -> None:
        self.restored, self.seed, self._resting = checkpoint, checkpoint.seed, checkpoint.progress
        self.resumed_steps = range(checkpoint.progress.step, sys.maxsize)
        self.history.log.restore(checkpoint.bad_samples)

    def _choose_checkpoint(self) -> None:
        settings, saved = self.settings, self.settings.checkpoints
        if saved and not self._has_own_checkpoint:
            is_resized = saved[0].is_of_all_shards and saved[0].batch_size != self.batch_size
            if settings.has_all_checkpoints or is_resized:
                operators = {node: node.instantiate() for node in self.graph.nodes_to_run()}
                self._restore(own_checkpoint(saved, operators, self.batch_size, settings.seed))
            self._has_own_checkpoint = True

    def start_workers(self) -> None:
        """The processes for parallel external sources."""
        with self._starting:
            self._choose_checkpoint()
            if self._is_closed or (self._workers and self._workers.process == os.getpid()):
                return
            remote, nodes = self.settings.remote, self.graph.nodes_to_run()
            self._workers = WorkerPool(
                [node for node in nodes if not (remote and is_movable_source(node))],
                self.batch_size,
                self.seed,
                self._resting.step,
                self.settings.workers,
            )
            self.graph.is_final = True

    def build(self, define_graph: Callable[[], Any] | None = None) -> Plan:
        with self._starting:
            self.graph.complete(define_graph)
            plan = self._plan or self._make_plan()
            if self._remote_workers and self._remote_workers.is_outdated():
                self._close_remote_workers()
            if (remote := self.settings.remote) and not (self._remote_workers or self._is_closed):
                self._remote_workers = RemoteWorkers(remote, plan, self.settings.fuse, self.seed)
            return plan

    def _make_plan(self) -> Plan:
        self.start_workers()  # while the process is small and has few threads
        settings, graph = self.settings, self.graph
        settings.declared_for(len(graph.outputs))
        builds.note_new()
        plan, self.gpu = build_plan(
            graph.outputs,
            graph.recorded,
            batch_size=self.batch_size,
            device_id=settings.device_id,
            seed=self.seed,
            max_image_pixels=settings.max_image_pixels,
            fuse=settings.fuse,
            log=self.history.log,
            checkpoint=self.restored,
            threads=self.threads,
            has_workers=settings.remote is not None,
            uses_caches=self.uses_caches,
        )
        self._plan = plan
        is_auto = any(reader.shard_id == "auto" for reader in self.readers().values())
        self._awaits_group = is_auto and not ranks.has_group()
        if self.restored:
            self._warn_of_unsaved_sources()
        return plan

    def plan(self) -> Plan:
        if not self._plan:
            self.graph.pipeline().build()  # a subclass may add to it
        return self._plan or self.build()

    def replace_plan(self, plan: Plan | None) -> None:
        """Before the first batch. After None, it is built again."""
        self._plan = plan

    def device_name(self) -> str:
        self.plan()
        return f"GPU {self.gpu.id} ({self.gpu.name})" if self.gpu else "CPU"

    def readers(self) -> dict[str, Reader]:
        return {
            node.name or DataNode(node, 0).name: operator
            for node, operator in self.plan().operators.items()
            if isinstance(operator, Reader)
        }

    def reader(self, name: str) -> Reader:
        if name not in (readers := self.readers()):
            raise ArgumentError(
                f"The pipeline has no reader named {name!r}. Its readers are {list(readers)}.",
                f"Pass name={name!r} to the reader.",
            )
        return readers[name]

    def has_sources(self) -> bool:
        """If not, every batch follows from its step alone."""
        return any(isinstance(each, ExternalSource) for each in self.plan().operators.values())

    @property
    def started_executor(self) -> Executor | None:
        return self._executor

    def executor(self) -> Executor:
        if self._is_closed:
            raise Error("The pipeline is closed.")
        if executor := self._executor:
            executor.check_process()
            return executor
        with self._starting:
            self.plan()
            plan = self.build()
            if self.gpu:
                forks.check_gpu_is_usable()
            if (worker := rng.loader_worker()) and worker != self.loader_worker:
                if not self.restored:
                    forks.set_keys_apart(plan.operators.values(), worker)
                self.loader_worker = worker
            self.start_workers()
            try:
                self._executor = self._executor or self._new_executor(plan)
            except NATIVE_FAILURES as failure:
                raise translate(failure) from None
            return self._executor

    def _new_executor(self, plan: Plan) -> Executor:
        settings, pipeline = self.settings, self.graph.pipeline
        declared = settings.declared_for(len(plan.outputs))
        given = {n: each for n, each in declared.items() if settings.declared[n] is not None}
        return Executor(
            plan,
            self.gpu,
            self.batch_size,
            self.threads,
            settings.queue_depth,
            self.history,
            self._workers.worker_groups if self._workers else {},
            self._resting,
            (lambda: pipeline().iter_setup()) if self.graph.is_overridden("iter_setup") else None,
            bool(settings.hints["exec_pipelined"]),
            offload=self._remote_workers,
            check_outputs=functools.partial(_check_outputs, given),
        )

    def progress(self) -> Progress:
        return executor.progress() if (executor := self._executor) else self._resting

    def next_step(self) -> int:
        """That of `progress`, for those who ask at each batch."""
        return (executor.next_turn() if (executor := self._executor) else self._resting).step

    def rest_at(self, progress: Progress) -> None:
        """Drops the batches under way. The next one is computed from there."""
        executor, self._executor, self._resting = self._executor, None, progress
        if executor:
            executor.close()

    def is_at_checkpoint(self) -> bool:
        """Whether it stands where its checkpoint has put it."""
        return bool(self.restored and self.restored.progress.step == self.progress().step)

    def restored_iterator(self) -> Mapping[str, Any] | None:
        return self.restored.iterator if self.restored and self.is_at_checkpoint() else None

    def checkpoint(self) -> Checkpoint:
        operators = self.plan().operators
        self._warn_of_unsaved_sources()
        return Checkpoint.of(
            operators,
            self.seed,
            self.batch_size,
            self.progress(),
            self.history.log.state(),
            self.describe_iterator() if self.describe_iterator else self.restored_iterator(),
        )

    def _warn_of_unsaved_sources(self) -> None:
        if not self._has_warned_of_sources:
            self._has_warned_of_sources = True
            warn_of_unsaved_sources(self.plan().operators)

    def follow_group(self) -> bool:
        """Starts anew if a process group has begun since the build, and gives another shard."""
        if not (self._awaits_group and ranks.has_group()):
            return False
        self._awaits_group = False
        if all(
            (each.ordering["shard_id"], each.ordering["num_shards"]) == ranks.own_shard(None)
            for each in self.readers().values()
            if each.shard_id == "auto"
        ):
            return False
        self.rest_at(self.restored.progress if self.restored else Progress())
        self._close_remote_workers()
        self._plan, self._has_own_checkpoint, self.has_served_epochs = None, False, False
        self.build()
        return True

    def input(self, data_node: str | DataNode) -> PushFeed:
        feeds = self.executor().sources.pushed
        wanted = data_node._node if isinstance(data_node, DataNode) else data_node
        for feed in feeds:
            if wanted in (feed.node, feed.node.name):
                return feed
        raise ArgumentError(
            f"The pipeline has no input {data_node!r}. Its inputs are "
            f"{[feed.node.name for feed in feeds]}.",
            "An input is an external_source that has no `source` and that the outputs depend on.",
        )

    def _executor_for_batch(self) -> Executor:
        """The steps that it starts next may reuse what the consumer has dropped."""
        executor = self.executor()
        if self.gpu:
            fence_dropped_batches(self.gpu)
        return executor

    def peek(self) -> Handover:
        """Waits for the next batch without consuming it. An error may use up its step."""
        if self._awaits_group:
            self.follow_group()
        executor = self._executor_for_batch()
        pending = executor.peek()
        handover = Handover(executor, Claim(pending))
        handover.outputs = self._outputs_of(pending.outcome())
        return handover

    def answer(self, inputs: Mapping[str, Any]) -> Handover:
        """A video fills many batches, so it joins its input's queue, once the rest is accepted."""
        given = {self.input(name): data for name, data in inputs.items()}
        request = {
            f: f.accept_request(data) for f, data in given.items() if not f.source.is_fed_files
        }
        for feed in given.keys() - request.keys():
            feed.put(given[feed], None, None)
        if not request:
            return self.peek()
        return Answer(self._executor_for_batch(), request, self._outputs_of)

    @property
    def dropped_slots(self) -> Sequence[int]:
        """Of the batch that the calling thread has had last."""
        return getattr(self._this_thread, "dropped_slots", ())

    def _outputs_of(self, outcome: Outcome) -> tuple[Any, ...]:
        self._this_thread.dropped_slots = outcome.dropped_slots
        return tensor_lists(outcome.batches)

    def reset(self) -> None:
        """Starts the external sources' next epoch, if they have ended this one."""
        if self._executor or (self._resting.sources.ended is not None and not self._is_closed):
            self.executor().reset()

    def _close_remote_workers(self) -> None:
        workers, self._remote_workers = self._remote_workers, None
        if workers:
            workers.close()

    def close(self) -> None:
        self._resting = self.progress()
        executor, self._executor, self._is_closed = self._executor, None, True
        if executor:
            executor.stop()  # first, so that a thread in `run` knows why its workers end
        try:
            if self._workers:
                self._workers.close()
            self._close_remote_workers()
        finally:
            if executor:
                executor.close()
            for store in stores_of(self._plan) if self._plan else ():
                store.close()
            for operator in self._plan.operators.values() if self._plan else ():
                operator.release_resources()

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        """While Python exits, this module's names may be gone already."""
        if is_finalizing():
            return
        if self._executor:
            self._executor.abandon()
        if self._remote_workers:
            close_from_collector(self._remote_workers.close)
