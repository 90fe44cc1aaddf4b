"""Takes an iterator's pipelines through their epochs, together."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

from headrace._base.warning import warn
from headrace._operators.readers.choosing.bucket_order import BucketOrder
from headrace._operators.readers.reader import Reader
from headrace._operators.readers.sample_order import EpochStart
from headrace._pipeline.delivering import Delivered, Handover
from headrace._pipeline.running import Runner
from headrace._pipeline.seeking import (
    allow_look,
    begin_whole_epochs,
    epoch_after,
    epoch_steps,
    fill_buckets,
    fill_epochs,
    seek,
    undo_look,
)
from headrace._runtime.checkpoint.checkpoint import require_same
from headrace._runtime.order.epochs import (
    BucketEpochs,
    CountedEpochs,
    Cursor,
    Epoch,
    LastBatchPolicy,
    ReaderEpochs,
)
from headrace.errors import ArgumentError, SampleError


def without_dropped(runner: Runner, slots: int) -> int:
    """How many samples its latest batch has kept from its first slots."""
    return slots - sum(slot < slots for slot in runner.dropped_slots)


def _way_to_peek(runner: Runner) -> Callable[[], Handover]:
    pipeline = runner.graph.pipeline
    if runner.graph.is_overridden("run"):
        return lambda: Delivered(pipeline().run())
    return runner.peek


def _named_readers(runners: Sequence[Runner], name: str) -> list[Reader]:
    readers = [runner.reader(name) for runner in runners]
    metas = [reader.meta() for reader in readers]
    for key in set().union(*metas) - {"shard_id"}:
        if len({meta.get(key) for meta in metas}) > 1:
            raise ArgumentError(
                f"The pipelines' readers must agree on {key}, but have "
                f"{[meta.get(key) for meta in metas]}.",
                "Give each reader the same data and arguments, apart from `shard_id`.",
            )
    return readers


def _readers_of_size(runners: Sequence[Runner], size: int) -> list[Reader]:
    """Older programs name no reader, and pass the size of its shards instead."""
    found = []
    for runner in runners:
        for reader in () if runner.has_sources() else runner.readers().values():
            if not reader.has_epochs:
                continue
            samples, shards = (reader.meta()[key] for key in ("epoch_size", "number_of_shards"))
            if samples // shards <= size / len(runners) <= -(-samples // shards):
                found.append(reader)
                break
    shapes = {(each.meta()["epoch_size"], each.meta()["number_of_shards"]) for each in found}
    return found if len(found) == len(runners) and len(shapes) == 1 else []


def _may_be_in_step_with_a_source(runner: Runner, reader: Reader) -> bool:
    """Then its stream must stay as it is. Any part of that as long as the shard is an epoch."""
    if reader.shuffles or reader.has_whole_epochs or not runner.has_sources():
        return False
    meta = reader.meta()
    shards = meta["number_of_shards"]
    if (
        shards > 1
        and not meta["stick_to_shard"]
        and meta["epoch_size"] % (shards * runner.batch_size)
    ):
        raise ArgumentError(
            "The reader moves on to another shard in each epoch, and its epochs do not end with a "
            "batch. Filling them would put it out of step with the pipeline's external source.",
            "Pass the reader stick_to_shard=True, or pad_last_batch=True if the source allows for "
            "that or is independent of it.",
        )
    return True


class EpochRunner:
    """An epoch is a reader's, a number of samples, or whatever the external sources give."""

    def __init__(
        self,
        runners: Sequence[Runner],
        size: int,
        reader_name: str | None,
        is_padded: bool,
        policy: LastBatchPolicy | None,
        has_fixed_shapes: bool,
    ) -> None:
        self.runners, self._batch_size = runners, runners[0].batch_size
        self._peeks = list(map(_way_to_peek, runners))
        self.readers = self._find_readers(size, reader_name, is_padded)
        self.is_evaluation = (
            policy is None
            and not has_fixed_shapes
            and bool(self.readers)
            and all(reader.is_evaluation for reader in self.readers)
        )
        stated = policy or LastBatchPolicy.FILL
        self._needs_whole_batches = policy is LastBatchPolicy.DROP or has_fixed_shapes
        self.policy = LastBatchPolicy.PARTIAL if self.is_evaluation else stated
        self.rule: ReaderEpochs | CountedEpochs | None = None
        if self.readers:
            metas, takeover = [reader.meta() for reader in self.readers], self.readers[0].takeover
            self.rule = ReaderEpochs(metas, self._batch_size, self.policy, takeover)
            if isinstance(order := self.readers[0].order, BucketOrder):
                self.rule = BucketEpochs(**vars(self.rule), order=order)
                for runner in runners:
                    fill_buckets(runner, policy is LastBatchPolicy.FILL or has_fixed_shapes)
        elif size > 0:
            self.rule = CountedEpochs(size, len(runners), self._batch_size, stated, is_padded)
        if self.rule and not (usual := self.rule.epoch(-1, 0)).batches:
            raise ArgumentError(
                f"An epoch of {usual.size} samples has no whole batch of "
                f"{self._batch_size}, so LastBatchPolicy.DROP leaves nothing.",
                "Lower `batch_size`, or use LastBatchPolicy.PARTIAL.",
            )
        # Whether the readers' positions tell where each epoch begins.
        self._follows_readers = bool(self.readers) and not any(
            map(_may_be_in_step_with_a_source, runners, self.readers)
        )
        self.cursor = Cursor(
            {
                "size": max(size, -1),
                "reader_name": reader_name,
                "last_batch_padded": is_padded,
                "last_batch_policy": stated.name,
            }
        )
        self._latest_epoch: tuple[object, Epoch | None] = None, None
        # The latest step's batches and its place in the epoch, until the user has them.
        self.under_way: tuple[list[Handover], int] | None = None
        self._take_up_position()
        for runner in runners:
            runner.describe_iterator = self.cursor.state

    def _find_readers(self, size: int, name: str | None, is_padded: bool) -> list[Reader]:
        first = self.runners[0]
        if name is not None:
            if size >= 0 or is_padded:
                raise ArgumentError(
                    "With `reader_name`, the reader decides `size` and `last_batch_padded`. Leave "
                    "them out."
                )
            return _named_readers(self.runners, name)
        if size == 0:
            raise ArgumentError(
                "`size` cannot be 0.", "Pass the number of samples in an epoch, or `reader_name`."
            )
        if size > 0:
            readers = _readers_of_size(self.runners, size)
            if not readers and any(reader.takeover for reader in first.readers().values()):
                raise ArgumentError(
                    "The pipeline finishes an epoch of another number of ranks, whose length "
                    "`size` cannot tell.",
                    "Pass `reader_name` in its place.",
                )
            return readers
        if len(self.runners) > 1:
            raise ArgumentError(
                "Several pipelines need `reader_name` or `size`, to end their epochs together.",
                'Give the reader name="Reader", and pass reader_name="Reader".',
            )
        if first.readers() and not first.executor().sources.pulled:
            warn(
                "A reader never stops, so without `reader_name` or `size` this iterator's epoch "
                "never ends."
            )
        return []

    def _steps(self) -> list[int]:
        return list(map(Runner.next_step, self.runners))

    def _saved_cursor(self) -> Cursor | None:
        """That of the iterator whose checkpoints the pipelines were restored from."""
        if len(set(steps := self._steps())) > 1:
            raise ArgumentError(
                f"The pipelines must resume from the same step, but are at {steps}.",
                "Give each its own entry from one call of checkpoints().",
            )
        if not (saved := self.runners[0].restored_iterator()):
            return None
        for name, value in saved["settings"].items():
            require_same(
                f"an iterator with {name}=",
                value,
                self.cursor.settings[name],
                "Give the iterator the arguments that it had.",
            )
        return Cursor(**saved)

    def _take_up_position(self) -> None:
        is_restored = any(runner.restored for runner in self.runners)
        is_first = not self.runners[0].has_served_epochs
        for runner in self.runners:
            if self._follows_readers and not runner.is_at_checkpoint():
                undo_look(runner)
        saved = self._saved_cursor() if is_restored else None
        if self._follows_readers:
            self._stand_with_readers(saved)
            if is_first:
                self._allow_look()
        elif saved:
            self.cursor = saved
        elif is_restored:
            self._stand_after(self._steps()[0])

    def _allow_look(self) -> None:
        left = self.epoch.batches - self.cursor.batch_index if self.epoch else 0
        for runner, reader in zip(self.runners, self.readers, strict=True):
            if runner.is_at_checkpoint():
                allow_look(runner, reader, runner.next_step() + left)

    def _undo_look(self) -> bool:
        before = self._steps()[0]
        if self._follows_readers and not self.is_at_end:
            for runner in self.runners:
                undo_look(runner)
        self.cursor.batch_index -= (undone := before - self._steps()[0])
        return undone > 0

    def _stand_with_readers(self, saved: Cursor | None) -> None:
        first, reader, cursor = self.runners[0], self.readers[0], self.cursor
        if saved and saved.settings["last_batch_policy"] != "FILL":
            self._end_drifted_epoch(saved)
        number, *_ = map(begin_whole_epochs, self.runners, self.readers)
        index = first.progress().step - epoch_steps(reader, number).start
        if saved and saved.batch_index and not index and number:
            # It had given an epoch's last batch, and had not been reset.
            number -= 1
            index = len(epoch_steps(reader, number))
        cursor.epoch_number, cursor.batch_index = number, index
        cursor.ended = bool(saved and saved.ended and self.is_at_end)

    def _end_drifted_epoch(self, saved: Cursor) -> None:
        """In version 1, only FILL kept to a reader's epochs. The others had their own count."""
        self.cursor.has_drifted = saved.has_drifted
        for runner, reader in zip(self.runners, self.readers, strict=True):
            if self.epoch and not (reader.has_whole_epochs or reader.takeover):
                is_begun = saved.batch_index > 0
                left = (self.epoch.batches + self.epoch.skipped - saved.batch_index) * is_begun
                position = runner.progress().position + left * self._batch_size
                fill_epochs(runner, reader, EpochStart(saved.epoch_number + is_begun, position))
                self.cursor.has_drifted = is_begun

    def _stand_after(self, steps: int) -> None:
        """Where an iterator would stand, for a checkpoint that none has taken."""
        cursor = self.cursor
        while (epoch := self.epoch) and steps >= epoch.batches + epoch.skipped:
            cursor.batch_index = epoch.batches + epoch.skipped
            steps -= cursor.batch_index
            cursor.start_epoch()
        cursor.batch_index = steps
        cursor.skipped = max(steps - epoch.batches, 0) if epoch else 0

    @property
    def epoch(self) -> Epoch | None:
        key = self.rule, self.cursor.epoch_number, self.cursor.batches_before
        if key != self._latest_epoch[0]:  # it is asked for several times a step
            self._latest_epoch = key, self.rule.epoch(*key[1:]) if self.rule else None
        return self._latest_epoch[1]

    def length(self) -> int | None:
        """The batches of this epoch or, once a loop has found its end, of the next."""
        cursor, epoch = self.cursor, self.epoch
        if self.rule and epoch and cursor.ended:
            before = cursor.batches_before + epoch.batches + epoch.skipped
            epoch = self.rule.epoch(cursor.epoch_number + 1, before)
        return epoch.batches if epoch else None

    def count_epochs(self, size: int, is_padded: bool) -> None:
        """From now on, an epoch has so many samples, over all pipelines."""
        count = len(self.runners)
        self.rule = CountedEpochs(size, count, self._batch_size, self.policy, is_padded)
        self._follows_readers = False

    @property
    def is_at_end(self) -> bool:
        cursor, epoch = self.cursor, self.epoch
        return cursor.ended or (epoch is not None and cursor.batch_index >= epoch.batches)

    def run_ahead(self) -> None:
        for runner in self.runners:
            runner.executor().run_ahead()

    def run(self, skipping: bool = False) -> list[tuple[Any, ...]]:
        """A batch that fails still counts, on every pipeline, so that epochs stay aligned.

        What does not use up a step, such as an outage or Ctrl-C, shows before any batch is taken.
        """
        for runner in self.runners if len(self.runners) > 1 else ():
            runner.executor().wait()
        taken: list[Handover] = []
        before, index, failures = self._steps(), self.cursor.batch_index, []
        self.under_way = None if skipping else (taken, index)
        for peek in self._peeks:
            try:
                taken.append(peek())
                while not taken[-1].commit():  # another thread has taken it
                    taken[-1] = peek()
            except Exception as failure:
                self.under_way = None
                failures.append(failure)
        if taken or before != self._steps() or any(isinstance(f, StopIteration) for f in failures):
            self.cursor.batch_index, self.cursor.skipped = index + 1, self.cursor.skipped + skipping
        if failures:
            raise failures[0]
        if self._needs_whole_batches and not skipping and self._has_source_run_out():
            self.under_way = None
            return self.run()  # which finds the epoch's end
        return [handover.outputs for handover in taken]

    def _has_source_run_out(self) -> bool:
        """Whether the latest batch is short, since a source of samples has ended inside it."""
        sources = (runner.progress().sources for runner in self.runners)
        return any(place.is_spent for each in sources for place in each.places)

    def put_back(self) -> None:
        """After a Ctrl-C, the step that was under way comes again."""
        if self.under_way:
            (taken, self.cursor.batch_index), self.under_way = self.under_way, None
            for handover in taken:
                handover.undo()

    def real_samples(self) -> list[int | None]:
        """How many samples of each pipeline's latest batch belong to the epoch.

        None stands for a pipeline that takes no part in the step.
        """
        least = int(self.is_evaluation)  # a model cannot run on an empty batch
        return [
            None if slots is None else without_dropped(runner, max(slots, least))
            for runner, slots in zip(self.runners, self._real_slots(), strict=True)
        ]

    def _real_slots(self) -> Sequence[int | None]:
        rule, size, index = self.rule, self._batch_size, self.cursor.batch_index - 1
        if isinstance(rule, CountedEpochs):
            return rule.real_samples(index)
        if not (rule and (self.is_at_end or isinstance(rule, BucketEpochs))):
            return [size] * len(self.runners)
        if self._follows_readers and not self.cursor.has_drifted:
            latest = zip(self.readers, self._steps(), strict=True)
            return [reader.left_in_epoch((step - 1) * size) for reader, step in latest]
        sizes = rule.shard_sizes(self.cursor.epoch_number)
        return [max(sizes[meta["shard_id"]] - index * size, 0) for meta in rule.metas]

    def _next_epoch_number(self) -> int:
        number = self.cursor.epoch_number
        if self.is_at_end or not self._follows_readers or self.cursor.has_drifted:
            for runner in self.runners:
                runner.has_restarted_epoch = False
            return number + 1
        both = zip(self.runners, self.readers, strict=True)
        return max(epoch_after(runner, reader, number) for runner, reader in both)

    def start_epoch(self) -> None:
        """Leaves out what remains of this one, unless it was only looked at after a resume."""
        if self._undo_look():
            return
        cursor, epoch, is_served = self.cursor, self.epoch, self.is_at_end
        is_short = self._has_source_run_out()
        number = self._next_epoch_number()
        if self._follows_readers:
            for runner, reader in zip(self.runners, self.readers, strict=True):
                runner.reset()  # past a source that could not be replayed
                seek(runner, epoch_steps(reader, number).start)
        elif is_served:
            for _ in range(cursor.skipped, epoch.skipped if epoch else 0):
                with contextlib.suppress(SampleError, StopIteration):  # nobody would have seen it
                    self.run(skipping=True)
        else:
            cursor.batches_before = cursor.batch_index = 0  # so the next epoch is a whole one
            for runner in () if self.readers else self.runners:
                runner.executor().abandon_epoch()
        if is_short:
            cursor.batches_before = cursor.batch_index = 0  # nothing has filled the last batch
        cursor.start_epoch()
        cursor.epoch_number = number
        for runner in self.runners:
            # A source that ends here must have been asked once more to show it.
            runner.executor().run_ahead()
            runner.graph.pipeline().reset()  # a subclass may add to it
