"""Epochs, resets and checkpoints, as all frameworks' iterators have them."""

import contextlib
from collections.abc import Sequence
from typing import Any, NoReturn, Self

import numpy as np

from headrace._batch import Array
from headrace._graph import values
from headrace._graph.arguments import parse_value
from headrace._runtime.checkpoint import require_same
from headrace.errors import (
    ArgumentError,
    ArgumentTypeError,
    Error,
    SampleError,
    _hiding_frames,
    _warn,
)
from headrace.pipeline import Pipeline
from headrace.plugin._epochs import (
    CountedEpochs,
    Cursor,
    Epoch,
    LastBatchPolicy,
    ReaderEpochs,
    TakeoverEpochs,
)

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


def _reader_metas(pipelines: Sequence[Pipeline], name: str) -> list[dict[str, int]]:
    metas = [pipeline.reader_meta(name) for pipeline in pipelines]
    for key in metas[0].keys() - {"shard_id"}:
        if len({meta[key] for meta in metas}) > 1:
            raise ArgumentError(
                f"The pipelines' readers must agree on {key}, but have "
                f"{[meta[key] for meta in metas]}.",
                "Give each reader the same data and arguments, apart from `shard_id`.",
            )
    return metas


def _without_dropped(pipeline: Pipeline, slots: int) -> int:
    """How many samples its latest batch has kept from its first slots."""
    return slots - sum(slot < slots for slot in pipeline._dropped_slots)


@_hiding_frames
class _DaliBaseIterator:
    """Steps through the epochs of some pipelines. A subclass writes `__next__`.

    Programs subclass DALI's class of this name, so the private names that they use are kept.
    `_cursor` decides where the iterator stands; `_counter`, `_size` and the rest mirror it.
    """

    # A batch that a subclass has taken from the pipelines and not handed out yet.
    _first_batch: Any = None
    # Loading starts in the background, so a subclass has no need to take such a batch.
    _prepare_first_batch = False
    _ever_consumed = False

    def __init__(
        self,
        pipelines: Pipeline | Sequence[Pipeline],
        size: int = -1,
        reader_name: str | None = None,
        auto_reset: bool | str | None = False,
        fill_last_batch: bool | None = None,
        last_batch_padded: bool = False,
        last_batch_policy: LastBatchPolicy = LastBatchPolicy.FILL,
        prepare_first_batch: bool = True,
    ) -> None:
        self._pipes = _parse_pipelines(pipelines)
        self._num_gpus = len(self._pipes)
        self.batch_size: int = self._pipes[0].max_batch_size
        self._auto_reset = parse_value("auto_reset", _auto_reset, auto_reset)
        if fill_last_batch is not None:
            last_batch_policy = LastBatchPolicy.FILL if fill_last_batch else LastBatchPolicy.PARTIAL
        if not isinstance(last_batch_policy, LastBatchPolicy):
            raise ArgumentTypeError(
                f"`last_batch_policy` must be a LastBatchPolicy, but is {last_batch_policy!r}.",
                "Pass LastBatchPolicy.FILL, DROP or PARTIAL.",
            )
        self._last_batch_policy = last_batch_policy
        self._reader_name, self._last_batch_padded = reader_name, bool(last_batch_padded)
        size = parse_value("size", values.integer, size)
        for pipeline in self._pipes:
            pipeline.build()
        self._check_pipelines()
        self._epoch_rule = self._choose_epochs(size, reader_name, last_batch_padded)
        self._cursor = Cursor(
            {
                "size": max(size, -1),
                "reader_name": reader_name,
                "last_batch_padded": bool(last_batch_padded),
                "last_batch_policy": last_batch_policy.name,
            }
        )
        self._this_epoch = self._current_epoch()
        is_takeover = isinstance(self._epoch_rule, TakeoverEpochs)
        usual = self._epoch_rule and self._epoch_rule.epoch(int(is_takeover), 0)
        if usual and usual.batches == 0:
            raise ArgumentError(
                f"An epoch of {usual.size} samples has no whole batch of "
                f"{self.batch_size}, so LastBatchPolicy.DROP leaves nothing.",
                "Lower `batch_size`, or use LastBatchPolicy.PARTIAL.",
            )
        self._resume()
        self._mirror_epoch()
        for pipeline in self._pipes:
            pipeline._describe_iterator = self._cursor.state
        if prepare_first_batch:
            self._schedule_runs()

    def _check_pipelines(self) -> None:
        """A subclass's chance to refuse the built pipelines, before they start."""

    def _choose_epochs(
        self, size: int, reader_name: str | None, padded: bool
    ) -> ReaderEpochs | CountedEpochs | None:
        policy = self._last_batch_policy
        if reader_name is not None:
            if size >= 0 or padded:
                raise ArgumentError(
                    "With `reader_name`, the reader decides `size` and `last_batch_padded`. Leave "
                    "them out."
                )
            metas = _reader_metas(self._pipes, reader_name)
            if takeover := self._pipes[0]._readers()[reader_name].takeover:
                return TakeoverEpochs(metas, self.batch_size, policy, takeover)
            return ReaderEpochs(metas, self.batch_size, policy)
        if size == 0:
            raise ArgumentError(
                "`size` cannot be 0.", "Pass the number of samples in an epoch, or `reader_name`."
            )
        if size > 0 and any(reader.takeover for reader in self._pipes[0]._readers().values()):
            raise ArgumentError(
                "The pipeline finishes an epoch of another number of ranks, whose length `size` "
                "cannot tell.",
                "Pass `reader_name` in its place.",
            )
        if size > 0:
            return CountedEpochs(size, len(self._pipes), self.batch_size, policy, padded)
        if len(self._pipes) > 1:
            raise ArgumentError(
                "Several pipelines need `reader_name` or `size`, to end their epochs together.",
                'Give the reader name="Reader", and pass reader_name="Reader".',
            )
        if self._pipes[0].reader_meta() and not self._pipes[0]._running().sources.pulled:
            _warn(
                "A reader never stops, so without `reader_name` or `size` this iterator's epoch "
                "never ends."
            )
        return None

    def _current_epoch(self) -> Epoch | None:
        if self._epoch_rule is None:
            return None
        return self._epoch_rule.epoch(self._cursor.epoch_number, self._cursor.batches_before)

    def _warn_if_out_of_step(self) -> None:
        """Padding is cut off by counting, so the epochs must start where the reader's do."""
        rule, epoch = self._epoch_rule, self._this_epoch
        if not (epoch and isinstance(rule, ReaderEpochs) and rule.metas[0]["pad_last_batch"]):
            return
        for pipeline in self._pipes:
            if taken := pipeline._progress().step % (epoch.batches + epoch.skipped):
                _warn(
                    f"The pipeline has already given {taken} of an epoch's batches, so this "
                    "iterator's epochs will miss some samples and repeat others. Give it a new "
                    "pipeline."
                )
                return

    def _resume(self) -> None:
        """Takes up the epoch that the pipelines' checkpoints were taken in."""
        if not any(pipeline.is_restored_from_checkpoint for pipeline in self._pipes):
            self._warn_if_out_of_step()
            return
        steps = [pipeline._progress().step for pipeline in self._pipes]
        if len(set(steps)) > 1:
            raise ArgumentError(
                f"The pipelines must resume from the same step, but are at {steps}.",
                "Give each its own entry from one call of checkpoints().",
            )
        if saved := self._pipes[0]._restored_iterator():
            for name, value in saved["settings"].items():
                require_same(
                    f"an iterator with {name}=",
                    value,
                    self._cursor.settings[name],
                    "Give the iterator the arguments that it had.",
                )
            self._cursor = Cursor(**saved)
            self._this_epoch = self._current_epoch()
            return
        # No iterator took this checkpoint. Stand where one would after as many steps.
        cursor, left = self._cursor, steps[0]
        if isinstance(self._epoch_rule, TakeoverEpochs):
            left -= self._epoch_rule.takeover.step
        while self._this_epoch and left >= (
            length := self._this_epoch.batches + self._this_epoch.skipped
        ):
            cursor.batch_index, left = length, left - length
            cursor.start_epoch()
            self._this_epoch = self._current_epoch()
        cursor.batch_index = left
        cursor.skipped = max(left - self._this_epoch.batches, 0) if self._this_epoch else 0

    def checkpoints(self) -> list[bytes]:
        """A checkpoint for each pipeline. An iterator over the restored pipelines goes on here."""
        if self._first_batch is not None:
            raise Error(
                "The iterator holds a batch that it has not handed out, and a checkpoint would "
                "skip it.",
                "Take the checkpoint after next(), and before any peek().",
            )
        self._follow_subclass()
        return [pipeline.checkpoint() for pipeline in self._pipes]

    def _mirror_epoch(self) -> None:
        cursor, epochs = self._cursor, self._epoch_rule
        borrowed = epochs.borrowed(cursor.epoch_number, cursor.batches_before) if epochs else [0]
        self._counter_start = min(borrowed)
        self._counter_step = self.batch_size * (1 if self._reader_name else self._num_gpus)
        self._size = self._mirrored_size = self._this_epoch.size if self._this_epoch else -1
        self._mirror_counter()
        if not isinstance(epochs, ReaderEpochs):
            return
        meta = epochs.metas[0]
        self._size_no_pad, self._shards_num = meta["epoch_size"], meta["number_of_shards"]
        self._last_batch_padded = bool(meta["pad_last_batch"])
        self._is_stick_to_shard = bool(meta["stick_to_shard"])
        turns = 0 if self._is_stick_to_shard else cursor.epoch_number
        self._shards_id = np.array([m["shard_id"] + turns for m in epochs.metas]) % self._shards_num
        self._shard_sizes_per_gpu_initial = np.array(epochs.shard_sizes(0))
        self._shard_sizes_per_gpu = np.array(epochs.shard_sizes(cursor.epoch_number))
        self._counter_per_gpu = np.array(borrowed)

    def _mirror_counter(self) -> None:
        steps = self._cursor.batch_index
        if self._cursor.ended and self._this_epoch:
            steps = max(steps, self._this_epoch.batches + self._this_epoch.skipped)
        self._counter = self._mirrored_counter = self._counter_start + steps * self._counter_step

    def _follow_subclass(self) -> None:
        """Acts on what a subclass has written to `_counter` or `_size`."""
        if self._counter < self._mirrored_counter:
            self._start_epoch()
        elif self._counter > self._mirrored_counter:
            steps = -((self._counter_start - int(self._counter)) // self._counter_step)
            if self._this_epoch:
                steps = min(steps, self._this_epoch.batches)
            self._cursor.batch_index = max(self._cursor.batch_index, steps)
            self._mirrored_counter = self._counter
        if self._size != self._mirrored_size:
            size = int(self._size) * (self._num_gpus if self._reader_name else 1)
            self._epoch_rule = self._choose_epochs(size, None, self._last_batch_padded)
            self._this_epoch = self._current_epoch()
            self._mirror_epoch()

    @property
    def size(self) -> int:
        return self._size

    def __len__(self) -> int:
        """The number of batches in the current epoch."""
        self._follow_subclass()
        if self._this_epoch is None:
            raise ArgumentTypeError(
                "The iterator has no length.", "Pass it `reader_name` or `size`."
            )
        return self._this_epoch.batches

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Self:
        if self._first_batch is None and self._is_at_end():
            self._mark_end()
            self.reset()
        return self

    def __next__(self) -> Any:
        raise NotImplementedError

    def next(self) -> Any:
        return next(self)

    def _is_at_end(self) -> bool:
        self._follow_subclass()
        cursor, epoch = self._cursor, self._this_epoch
        return cursor.ended or (epoch is not None and cursor.batch_index >= epoch.batches)

    def _mark_end(self) -> None:
        self._cursor.ended = True
        self._mirror_counter()

    def _end_iteration(self) -> NoReturn:
        self._mark_end()
        if self._auto_reset in ("yes", True):
            self.reset()
        raise StopIteration

    def _run_pipelines(self, skipping: bool = False) -> list[tuple[Any, ...]]:
        """A batch that fails still counts, on every pipeline, so that epochs stay aligned.

        What does not use up a step, such as an outage or Ctrl-C, shows before any batch is taken.
        """
        for pipeline in self._pipes if len(self._pipes) > 1 else ():
            pipeline._running().wait()
        before = [pipeline._progress().step for pipeline in self._pipes]
        results, failures = [], []
        try:
            for pipeline in self._pipes:
                try:
                    results.append(pipeline.run())
                except Exception as failure:
                    failures.append(failure)
        finally:
            if (
                results
                or before != [pipeline._progress().step for pipeline in self._pipes]
                or any(isinstance(failure, StopIteration) for failure in failures)
            ):
                self._cursor.batch_index += 1
                self._cursor.skipped += skipping
        if failures:
            raise failures[0]
        return results

    def _get_outputs(self) -> list[tuple[Any, ...]]:
        """Each pipeline's outputs for the next step. It raises StopIteration after the last."""
        if self._is_at_end():
            self._end_iteration()
        self._ever_consumed = True
        try:
            return self._run_pipelines()
        except StopIteration:
            self._end_iteration()

    def _schedule_runs(self, release_outputs: bool = True) -> None:
        for pipeline in self._pipes:
            pipeline._running().run_ahead()

    def _advance_and_check_drop_last(
        self, dry_run: bool = False, end_iteration: bool = True
    ) -> bool:
        """Counts the step. A batch to drop never gets this far; a dry run tells if one is next."""
        if dry_run:
            return self._last_batch_policy is LastBatchPolicy.DROP and self._is_at_end()
        self._mirror_counter()
        return False

    def _real_samples(self) -> list[int | None]:
        """How many samples of each pipeline's latest batch belong to the epoch.

        None stands for a pipeline that takes no part in the step.
        """
        if self._epoch_rule is None:
            return [self.batch_size] * self._num_gpus
        counts = self._epoch_rule.real_samples(
            self._cursor.epoch_number, self._cursor.batch_index - 1
        )
        return [
            None if count is None else _without_dropped(pipeline, count)
            for pipeline, count in zip(self._pipes, counts, strict=True)
        ]

    def _remove_padded(self) -> tuple[Array | bool, Array | int]:
        """Whether each pipeline's latest batch must be cut short, and to how many samples."""
        if self._last_batch_policy is not LastBatchPolicy.PARTIAL:
            return False, -1
        counts = np.array([count or 0 for count in self._real_samples()])
        return counts < self.batch_size, counts

    def reset(self) -> None:
        """Starts the next epoch. In the middle of one it only warns."""
        if self._first_batch is None and self._is_at_end():
            self._start_epoch()
        elif self._cursor.batch_index:
            _warn("reset() does nothing in the middle of an epoch.")

    def _start_epoch(self) -> None:
        epoch, cursor = self._this_epoch, self._cursor
        is_served = epoch and (cursor.ended or cursor.batch_index >= epoch.batches)
        for _ in range(cursor.skipped, epoch.skipped if epoch and is_served else 0):
            # Nobody would have seen these samples.
            with contextlib.suppress(SampleError, StopIteration):
                self._run_pipelines(skipping=True)
        self._cursor.start_epoch()
        self._this_epoch = self._current_epoch()
        self._mirror_epoch()
        for pipeline in self._pipes:
            # A source that ends here must have been asked once more to show it.
            pipeline._running().run_ahead()
            pipeline.reset()
