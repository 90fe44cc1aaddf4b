"""What the frameworks' iterators share."""

import contextlib
from collections.abc import Sequence
from typing import Any, Generic, Self, TypeVar

from headrace._graph import values
from headrace._graph.arguments import parse_value
from headrace._runtime.checkpoint import require_same
from headrace.errors import ArgumentError, ArgumentTypeError, SampleError, _warn
from headrace.pipeline import Pipeline
from headrace.plugin._epochs import CountedEpochs, Cursor, Epoch, LastBatchPolicy, ReaderEpochs

__all__ = ["LastBatchPolicy"]

_Array = TypeVar("_Array")


def _auto_reset(value: Any) -> bool:
    return value == "yes" if value in ("yes", "no") else values.boolean(value or False)


def _reader_metas(pipelines: Sequence[Pipeline], name: str) -> list[dict[str, int]]:
    metas = [pipeline.reader_meta(name) for pipeline in pipelines]
    for key in metas[0].keys() - {"shard_id"}:
        if len({meta[key] for meta in metas}) > 1:
            raise ArgumentError(
                f"The pipelines' readers must agree on {key}, but have "
                f"{[meta[key] for meta in metas]}."
            )
    return metas


class _Iterator(Generic[_Array]):
    """Gives, for each step, a list with one dict of outputs for each pipeline.

    Args:
        pipelines: A pipeline, or a list of them with one batch size.
        output_map: A name for each output.
        size: The samples in an epoch, over all pipelines. Without it or `reader_name`, an epoch
            ends when an external source does.
        reader_name: The reader whose size and sharding define the epoch.
        auto_reset: Starts the next epoch as soon as one ends. A new `for` loop does that anyway.
        fill_last_batch: An old way to choose FILL (True) or PARTIAL (False).
        dynamic_shape: Accepted for DALI's sake. Shapes may always change between batches.
        last_batch_padded: With `size`, whether the source pads its last batch itself.
        last_batch_policy: What to do when an epoch does not end with a whole batch.
        prepare_first_batch: Starts loading at once, not at the first step.
    """

    def __init__(
        self,
        pipelines: Pipeline | Sequence[Pipeline],
        output_map: Sequence[str],
        size: int = -1,
        reader_name: str | None = None,
        auto_reset: bool | str | None = False,
        fill_last_batch: bool | None = None,
        dynamic_shape: bool = False,
        last_batch_padded: bool = False,
        last_batch_policy: LastBatchPolicy = LastBatchPolicy.FILL,
        prepare_first_batch: bool = True,
    ) -> None:
        self._pipes = list(pipelines) if isinstance(pipelines, Sequence) else [pipelines]
        self.output_map = parse_value("output_map", values.list_of(values.text), output_map)
        self._check_pipelines()
        self.batch_size: int = self._pipes[0].max_batch_size
        self._auto_reset = parse_value("auto_reset", _auto_reset, auto_reset)
        if fill_last_batch is not None:
            last_batch_policy = LastBatchPolicy.FILL if fill_last_batch else LastBatchPolicy.PARTIAL
        if not isinstance(last_batch_policy, LastBatchPolicy):
            raise ArgumentTypeError(
                f"`last_batch_policy` must be a LastBatchPolicy, but is {last_batch_policy!r}."
            )
        self._last_batch_policy = last_batch_policy
        size = parse_value("size", values.integer, size)
        self._epochs = self._choose_epochs(size, reader_name, last_batch_padded)
        self._cursor = Cursor(
            {
                "size": max(size, -1),
                "reader_name": reader_name,
                "last_batch_padded": bool(last_batch_padded),
                "last_batch_policy": last_batch_policy.name,
            }
        )
        self._epoch = self._current_epoch()
        if self._epoch and self._epoch.batches == 0:
            raise ArgumentError(
                f"An epoch of {self._epoch.size} samples has no whole batch of {self.batch_size}, "
                "so LastBatchPolicy.DROP leaves nothing."
            )
        self._resume()
        for pipeline in self._pipes:
            pipeline.build()
            pipeline._describe_iterator = self._cursor.state
            if prepare_first_batch:
                pipeline._running().run_ahead()

    def _current_epoch(self) -> Epoch | None:
        if self._epochs is None:
            return None
        return self._epochs.epoch(self._cursor.epoch_number, self._cursor.batches_before)

    def _resume(self) -> None:
        """Takes up the epoch that the pipelines' checkpoints were taken in."""
        if not any(pipeline.is_restored_from_checkpoint for pipeline in self._pipes):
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
            self._epoch = self._current_epoch()
            return
        # No iterator took this checkpoint. Stand where one would after as many steps.
        cursor, left = self._cursor, steps[0]
        while self._epoch and left >= (length := self._epoch.batches + self._epoch.skipped):
            cursor.batch_index, left = length, left - length
            cursor.start_epoch()
            self._epoch = self._current_epoch()
        cursor.batch_index = left
        cursor.skipped = max(left - self._epoch.batches, 0) if self._epoch else 0

    def checkpoints(self) -> list[bytes]:
        """A checkpoint for each pipeline. An iterator over the restored pipelines goes on here."""
        return [pipeline.checkpoint() for pipeline in self._pipes]

    def _check_pipelines(self) -> None:
        if not self._pipes or not all(isinstance(pipeline, Pipeline) for pipeline in self._pipes):
            raise ArgumentTypeError(
                f"`pipelines` must be a Pipeline or a list of them, but is {self._pipes!r}.",
                "A pipeline_def function gives a Pipeline when it is called.",
            )
        if len(sizes := {pipeline.max_batch_size for pipeline in self._pipes}) > 1:
            raise ArgumentError(
                f"The pipelines must have one batch size, but have {sorted(sizes)}."
            )
        if len(set(self.output_map)) < len(self.output_map):
            raise ArgumentError(
                f"The names in `output_map` must differ, but are {self.output_map}."
            )
        for pipeline in self._pipes:
            if pipeline.num_outputs != len(self.output_map):
                raise ArgumentError(
                    f"`output_map` is {self.output_map}, but the pipeline has "
                    f"{pipeline.num_outputs} outputs."
                )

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
            return ReaderEpochs(_reader_metas(self._pipes, reader_name), self.batch_size, policy)
        if size == 0:
            raise ArgumentError("`size` cannot be 0.")
        if size > 0:
            return CountedEpochs(size, len(self._pipes), self.batch_size, policy, padded)
        if len(self._pipes) > 1:
            raise ArgumentError(
                "Several pipelines need `reader_name` or `size`, to end their epochs together."
            )
        if self._pipes[0].reader_meta() and not self._pipes[0]._running().sources.pulled:
            _warn(
                "A reader never stops, so without `reader_name` or `size` this iterator's epoch "
                "never ends."
            )
        return None

    def _to_framework(self, tensor: Any, samples: int | None) -> _Array:
        """The framework's array over a tensor, or over its first samples."""
        raise NotImplementedError

    @property
    def size(self) -> int:
        return self._epoch.size if self._epoch else -1

    def __len__(self) -> int:
        """The number of batches in the current epoch."""
        if self._epoch is None:
            raise ArgumentTypeError(
                "The iterator has no length.", "Pass it `reader_name` or `size`."
            )
        return self._epoch.batches

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Self:
        if self._is_at_end():
            self.reset()
        return self

    def _is_at_end(self) -> bool:
        cursor, epoch = self._cursor, self._epoch
        return cursor.ended or (epoch is not None and cursor.batch_index >= epoch.batches)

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
            if before != [pipeline._progress().step for pipeline in self._pipes] or any(
                isinstance(failure, StopIteration) for failure in failures
            ):
                self._cursor.batch_index += 1
                self._cursor.skipped += skipping
        if failures:
            raise failures[0]
        return results

    def __next__(self) -> list[dict[str, _Array]]:
        try:
            if self._is_at_end():
                raise StopIteration
            results = self._run_pipelines()
        except StopIteration:
            self._cursor.ended = True
            if self._auto_reset:
                self.reset()
            raise
        counts: Sequence[int | None] = [self.batch_size] * len(results)
        if self._epochs and self._last_batch_policy is LastBatchPolicy.PARTIAL:
            counts = self._epochs.real_samples(
                self._cursor.epoch_number, self._cursor.batch_index - 1
            )
        return [
            self._name(outputs, count - sum(slot < count for slot in pipeline._dropped_slots))
            for pipeline, outputs, count in zip(self._pipes, results, counts, strict=True)
            if count is not None
        ]

    def _name(self, outputs: Sequence[Any], count: int) -> dict[str, _Array]:
        named = {}
        for name, output in zip(self.output_map, outputs, strict=True):
            tensor = output._as_one(output._dense_shape(f"The output {name!r}"), "")
            named[name] = self._to_framework(tensor, count if count < len(output) else None)
        return named

    def next(self) -> list[dict[str, _Array]]:
        return next(self)

    def reset(self) -> None:
        """Starts the next epoch. In the middle of one it only warns."""
        if not self._is_at_end():
            if self._cursor.batch_index:
                _warn("reset() does nothing in the middle of an epoch.")
            return
        for _ in range(self._cursor.skipped, self._epoch.skipped if self._epoch else 0):
            # Nobody would have seen these samples.
            with contextlib.suppress(SampleError, StopIteration):
                self._run_pipelines(skipping=True)
        self._cursor.start_epoch()
        self._epoch = self._current_epoch()
        for pipeline in self._pipes:
            # A source that ends here must have been asked once more to show it.
            pipeline._running().run_ahead()
            pipeline.reset()
