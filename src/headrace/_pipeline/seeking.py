"""Moving a pipeline to another place in its stream, for those who serve it epoch by epoch."""

import contextlib

from headrace._operators.readers.choosing.bucket_order import BucketOrder
from headrace._operators.readers.reader import Reader
from headrace._operators.readers.sample_order import EpochStart, whole_batches
from headrace._pipeline.running import Runner
from headrace._runtime.checkpoint.checkpoint import Progress
from headrace.errors import SampleError

# Up to this many batches are cheaper to take than it is to drop what was prefetched.
_FEW_STEPS = 2
# A loop that ends after so few batches may only have looked at them.
_MOST_STEPS_OF_A_LOOK = 2


def seek(runner: Runner, step: int) -> None:
    """External sources cannot jump, so with those it runs through the batches in between."""
    distance = step - runner.progress().step
    if runner.has_sources() or 0 <= distance <= _FEW_STEPS:
        for _ in range(distance):
            with contextlib.suppress(SampleError, StopIteration):  # nobody would have seen it
                runner.peek().commit()
    else:
        for reader in runner.readers().values():
            reader.skip(runner.progress().position, step * runner.batch_size)
        runner.rest_at(Progress(step, step * runner.batch_size))


def epoch_steps(reader: Reader, epoch: int) -> range:
    """For a reader with whole epochs."""
    meta, takeover, batch_size = reader.meta(), reader.takeover, reader.setup.batch_size
    end = reader.order.start_of(epoch + 1) // batch_size
    if reader.buckets:
        return range(reader.order.start_of(epoch) // batch_size, end)
    size = takeover.size if takeover and takeover.epoch == epoch else meta["epoch_size"]
    return range(end - whole_batches(size, meta["number_of_shards"], batch_size), end)


def epoch_after(runner: Runner, reader: Reader, epoch: int) -> int:
    """The epoch to begin when this one is left unfinished.

    One rank alone may have looked at an epoch's start, while the others have yet to read it. So
    this rank's next epoch must have the same shard.
    """
    steps, meta = epoch_steps(reader, epoch), reader.meta()
    taken, shards = runner.progress().step - steps.start, meta["number_of_shards"]
    if shards == 1 or 2 * taken > len(steps) or runner.has_sources():
        return epoch + 1
    if reader.has_fixed_shards and not (reader.takeover and reader.takeover.epoch == epoch):
        return epoch + (1 if meta["stick_to_shard"] else shards)
    # Only this very epoch fits the other ranks'. A loop that always ends early must still move on.
    if taken > _MOST_STEPS_OF_A_LOOK or runner.has_restarted_epoch:
        return epoch + 1
    runner.has_restarted_epoch = True
    return epoch


def allow_look(runner: Runner, reader: Reader, end: int) -> None:
    """For a resumed epoch that is about to be served up to that step. A lone rank just moves on."""
    is_sharded = reader.meta()["number_of_shards"] > 1
    runner.resumed_steps = range(runner.next_step(), end if is_sharded else 0)


def undo_look(runner: Runner) -> bool:
    """Goes back to where it was resumed, as the other ranks stand there. It does so only once."""
    steps, runner.resumed_steps = runner.resumed_steps, range(0)
    if runner.next_step() not in steps[: _MOST_STEPS_OF_A_LOOK + 1] or runner.has_sources():
        return False
    seek(runner, steps.start)
    return True


def begin_whole_epochs(runner: Runner, reader: Reader, goes_on: bool = False) -> int:
    """Gives each of the reader's epochs batches of its own, and tells which epoch is next.

    A restored pipeline goes on with its epoch. One that has only been looked at starts it again,
    and so stays in line with the other ranks.
    """
    goes_on |= runner.is_at_checkpoint()
    if not reader.has_whole_epochs:
        assert not isinstance(reader.order, BucketOrder)
        position = runner.progress().position
        start = reader.order.next_start(position, runner.batch_size) if goes_on else None
        fill_epochs(runner, reader, start)
    step = runner.progress().step
    epoch: int = reader.order.epoch_at(step * runner.batch_size)
    if step == epoch_steps(reader, epoch).start:
        runner.has_restarted_epoch = False
    elif step > epoch_steps(reader, epoch).start and not goes_on:
        # Starting again for each new iterator would never get beyond the epoch's start.
        if runner.has_served_epochs or runner.has_sources():
            epoch = epoch_after(runner, reader, epoch)
        seek(runner, epoch_steps(reader, epoch).start)
    runner.has_served_epochs = True
    return epoch


def fill_buckets(runner: Runner, is_filled: bool) -> None:
    """Decides whether a bucket's last batch is filled. Steps keep their places either way."""
    for reader in runner.readers().values():
        if reader.fills_buckets != is_filled:
            runner.rest_at(runner.progress())
            reader.fills_buckets = is_filled


def fill_epochs(runner: Runner, reader: Reader, start: EpochStart | None) -> None:
    """From `start` on, or else from the first epoch."""
    progress, executor, ahead = runner.progress(), runner.started_executor, 0
    if start or runner.settings.remote or not runner.has_sources():
        runner.rest_at(progress)
    elif executor:
        ahead = executor.steps_ahead
    if not start and runner.has_sources():
        # What the sources have given cannot be drawn again, so those steps are let pass.
        start = EpochStart(0, progress.position + ahead * runner.batch_size)
    for other in runner.readers().values():
        # Such as the masks of these images, which must stay in step with them.
        is_alike = other.has_epochs and all(
            other.meta()[k] == reader.meta()[k] for k in ("epoch_size", "number_of_shards")
        )
        if is_alike and not other.has_whole_epochs:
            other.fill_epochs(start or EpochStart())
    seek(runner, progress.step + ahead)
