"""What all frameworks' iterators share, under the names that DALI's subclasses use."""

from collections.abc import Sequence
from typing import Any, NoReturn, Self

import numpy as np

from headrace._base.tracebacks import hiding_frames
from headrace._base.warning import warn
from headrace._device.batch import Array
from headrace._graph import values
from headrace._graph.arguments import parse_value
from headrace._pipeline.running import runner_of
from headrace._runtime.order.epochs import CountedEpochs, LastBatchPolicy, ReaderEpochs
from headrace.errors import ArgumentError, ArgumentTypeError, Error
from headrace.pipeline import Pipeline
from headrace.plugin._accelerate import check_callers
from headrace.plugin._epoch_runner import EpochRunner

__all__ = ["LastBatchPolicy"]


def _auto_reset(value: Any) -> str:
    if value in ("yes", "no"):
        return str(value)
    return "yes" if values.boolean(value or False) else "no"


def _parse_pipelines(given: Any) -> list[Pipeline]:
    pipelines = list(given) if isinstance(given, Sequence) else [given]
    if not pipelines or not all(isinstance(pipeline, Pipeline) for pipeline in pipelines):
        raise ArgumentTypeError(
            f"`pipelines` must be a Pipeline or a list of them, but is {given!r}.",
            "A pipeline_def function gives a Pipeline when it is called.",
        )
    if len(set(map(id, pipelines))) < len(pipelines):
        raise ArgumentError("`pipelines` has one pipeline twice.", "Make one for each shard.")
    if len(sizes := {pipeline.max_batch_size for pipeline in pipelines}) > 1:
        raise ArgumentError(
            f"The pipelines must have one batch size, but have {sorted(sizes)}.",
            "Give each the same `batch_size`.",
        )
    return pipelines


@hiding_frames
class _DaliBaseIterator:
    """Steps through the epochs of some pipelines. A subclass writes `__next__`.

    Programs subclass DALI's class of this name, so the private names that they use are kept.
    `_epoch_runner` decides where the iterator stands; `_counter`, `_size` and the rest mirror it.
    """

    # A batch that a subclass has taken from the pipelines and not handed out yet.
    _first_batch: Any = None
    # Loading starts in the background, so a subclass has no need to take such a batch.
    _prepare_first_batch = False
    _ever_consumed = False
    _has_told_of_loop = False

    def __init__(
        self,
        pipelines: Pipeline | Sequence[Pipeline],
        size: int = -1,
        reader_name: str | None = None,
        auto_reset: bool | str | None = False,
        fill_last_batch: bool | None = None,
        last_batch_padded: bool = False,
        last_batch_policy: LastBatchPolicy | None = None,
        prepare_first_batch: bool = True,
    ) -> None:
        self._pipes = _parse_pipelines(pipelines)
        self._runners = list(map(runner_of, self._pipes))
        self._num_gpus = len(self._pipes)
        self.batch_size: int = self._pipes[0].max_batch_size
        self._auto_reset = parse_value("auto_reset", _auto_reset, auto_reset)
        if fill_last_batch is not None:
            last_batch_policy = LastBatchPolicy.FILL if fill_last_batch else LastBatchPolicy.PARTIAL
        if not isinstance(last_batch_policy, LastBatchPolicy | None):
            raise ArgumentTypeError(
                f"`last_batch_policy` must be a LastBatchPolicy, but is {last_batch_policy!r}.",
                "Pass LastBatchPolicy.FILL, DROP or PARTIAL.",
            )
        self._given_policy = last_batch_policy
        self._given_size = parse_value("size", values.integer, size)
        self._reader_name, self._given_padded = reader_name, bool(last_batch_padded)
        for runner in self._runners:
            runner.plan()
            runner.follow_group()
        self._start()
        if prepare_first_batch:
            self._schedule_runs()

    def _start(self) -> None:
        self._check_pipelines()
        self._epoch_runner = EpochRunner(
            self._runners,
            self._given_size,
            self._reader_name,
            self._given_padded,
            self._given_policy,
            self._has_fixed_shapes(),
        )
        self._last_batch_policy, self._last_batch_padded = (
            self._epoch_runner.policy,
            self._given_padded,
        )
        # A loop that takes up a restored epoch is meant to.
        self._looped_at = self._epoch_runner.cursor.batch_index
        self._mirror_epoch()

    def _check_pipelines(self) -> None:
        """A subclass's chance to refuse the built pipelines, before they start."""

    def _has_fixed_shapes(self) -> bool:
        """If so, an evaluation's last batch is filled too."""
        return False

    def checkpoints(self) -> list[bytes]:
        """A checkpoint for each pipeline. An iterator over the restored pipelines goes on here."""
        if self._first_batch is not None:
            raise Error(
                "The iterator holds a batch that it has not handed out, and a checkpoint would "
                "skip it.",
                "Take the checkpoint after next(), and before any peek().",
            )
        self._catch_up()
        return [pipeline.checkpoint() for pipeline in self._pipes]

    def _reported_size(self) -> int:
        """As DALI's iterators give it."""
        epochs, rule = self._epoch_runner, self._epoch_runner.rule
        if not (rule and epochs.epoch):
            return -1
        if isinstance(rule, ReaderEpochs):
            if self._reader_name is None:
                return self._given_size
            is_exact = epochs.is_evaluation or rule.metas[0]["pad_last_batch"]
            if not (is_exact or rule.policy is LastBatchPolicy.DROP):
                return epochs.epoch.batches * self.batch_size
        return epochs.epoch.size

    def _mirror_epoch(self) -> None:
        cursor, rule = self._epoch_runner.cursor, self._epoch_runner.rule
        self._counter_start = (
            rule.borrowed(cursor.batches_before) if isinstance(rule, CountedEpochs) else 0
        )
        self._counter_step = self.batch_size * (1 if self._reader_name else self._num_gpus)
        self._size = self._mirrored_size = self._reported_size()
        self._mirror_counter()
        if not (isinstance(rule, ReaderEpochs) and self._reader_name):
            return
        meta = rule.metas[0]
        self._size_no_pad, self._shards_num = meta["epoch_size"], meta["number_of_shards"]
        self._last_batch_padded = bool(meta["pad_last_batch"])
        self._is_stick_to_shard = bool(meta["stick_to_shard"])
        turns = 0 if self._is_stick_to_shard else cursor.epoch_number
        self._shards_id = np.array([m["shard_id"] + turns for m in rule.metas]) % self._shards_num
        self._shard_sizes_per_gpu_initial = np.array(rule.shard_sizes(0))
        self._shard_sizes_per_gpu = np.array(rule.shard_sizes(cursor.epoch_number))
        self._counter_per_gpu = np.zeros(self._shards_num, np.int64)

    def _mirror_counter(self) -> None:
        cursor, epoch = self._epoch_runner.cursor, self._epoch_runner.epoch
        steps = cursor.batch_index
        if cursor.ended and epoch:
            steps = max(steps, epoch.batches + epoch.skipped)
        self._counter = self._mirrored_counter = self._counter_start + steps * self._counter_step

    def _catch_up(self) -> None:
        """Acts on a process group that has begun, and on what a subclass has written."""
        if [runner for runner in self._runners if runner.follow_group()]:
            self._first_batch = None
            self._start()
        epochs = self._epoch_runner
        if self._counter < self._mirrored_counter:
            self._start_epoch()
        elif self._counter > self._mirrored_counter:
            steps = -((self._counter_start - int(self._counter)) // self._counter_step)
            if epochs.epoch:
                steps = min(steps, epochs.epoch.batches)
            epochs.cursor.batch_index = max(epochs.cursor.batch_index, steps)
            self._mirrored_counter = self._counter
        if self._size != self._mirrored_size:
            size = parse_value("_size", values.bounded(1), int(self._size))
            pipelines = self._num_gpus if self._reader_name else 1
            epochs.count_epochs(size * pipelines, self._last_batch_padded)
            self._mirror_epoch()

    @property
    def size(self) -> int:
        self._catch_up()
        return self._size

    def __len__(self) -> int:
        """The number of batches in the current epoch."""
        self._catch_up()
        if (length := self._epoch_runner.length()) is None:
            raise ArgumentTypeError(
                "The iterator has no length.", "Pass it `reader_name` or `size`."
            )
        return length

    def __bool__(self) -> bool:
        return True

    def _batches_given(self) -> int:
        return self._epoch_runner.cursor.batch_index - (self._first_batch is not None)

    def __iter__(self) -> Self:
        if self._is_at_end() and self._first_batch is None:
            self._mark_end()
            self.reset()
        elif (given := self._batches_given()) > self._looped_at and not self._has_told_of_loop:
            self._has_told_of_loop = True
            warn(
                f"This loop goes on with an epoch that has given {given} of its batches already. "
                "To start the next epoch instead, call reset() first."
            )
        return self

    def __next__(self) -> Any:
        raise NotImplementedError

    def next(self) -> Any:
        return next(self)

    def _is_at_end(self) -> bool:
        self._catch_up()
        return self._epoch_runner.is_at_end

    def _mark_end(self) -> None:
        self._epoch_runner.cursor.ended = True
        self._mirror_counter()

    def _end_iteration(self) -> NoReturn:
        self._mark_end()
        if self._auto_reset in ("yes", True):
            self.reset()
        raise StopIteration

    def _get_outputs(self) -> list[tuple[Any, ...]]:
        """Each pipeline's outputs for the next step. It raises StopIteration after the last."""
        self._epoch_runner.under_way = None
        if self._is_at_end():
            self._end_iteration()
        self._ever_consumed = True
        if not self._batches_given():
            for reader in self._epoch_runner.readers:
                check_callers(reader.meta()["number_of_shards"])
        try:
            return self._epoch_runner.run()
        except StopIteration:
            self._end_iteration()

    def _schedule_runs(self, release_outputs: bool = True) -> None:
        self._epoch_runner.run_ahead()

    def _advance_and_check_drop_last(
        self, dry_run: bool = False, end_iteration: bool = True
    ) -> bool:
        """Counts the step. A batch to drop never gets this far; a dry run tells if one is next."""
        if dry_run:
            return self._last_batch_policy is LastBatchPolicy.DROP and self._is_at_end()
        self._mirror_counter()
        return False

    def _remove_padded(self) -> tuple[Array | bool, Array | int]:
        """Whether each pipeline's latest batch must be cut short, and to how many samples."""
        if self._last_batch_policy is not LastBatchPolicy.PARTIAL:
            return False, -1
        counts = np.array([count or 0 for count in self._epoch_runner.real_samples()])
        return counts < self.batch_size, counts

    def reset(self) -> None:
        """Starts the next epoch, unless this one has not given a batch yet."""
        if (self._is_at_end() and self._first_batch is None) or self._batches_given():
            self._first_batch = None
            self._start_epoch()
        else:
            for runner in self._runners:
                runner.reset()  # past a source that could not be replayed

    def _start_epoch(self) -> None:
        self._epoch_runner.start_epoch()
        self._looped_at = self._epoch_runner.cursor.batch_index
        self._mirror_epoch()
