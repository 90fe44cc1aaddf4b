"""DALI's way to ask for a batch and to fetch it in separate calls."""

import contextlib
from typing import Any

from headrace._dali.lacking import lacks
from headrace._pipeline.running import Running
from headrace.errors import Error, _hiding_frames


@_hiding_frames
class Scheduling(Running):
    """The executor runs ahead by itself, so these methods mostly keep count."""

    # The batches that `schedule_run` has promised. None before its first call.
    _batches_owed: int | None = None
    # Whether the next `schedule_run` is the first of an epoch, which fills the whole queue.
    _fills_queue = True

    def schedule_run(self) -> None:
        """Asks for a batch; the first call in an epoch, for `prefetch_queue_depth` of them."""
        executor = self._running()
        executor.run_ahead()
        asked = self._queue_depth if self._fills_queue and self.exec_pipelined else 1
        self._batches_owed = executor.available((self._batches_owed or 0) + asked)
        self._fills_queue = False

    def share_outputs(self, cuda_stream: object = None) -> tuple[Any, ...]:
        """Gives the oldest batch that was asked for. It stays valid for as long as it is held.

        Raises:
            StopIteration: None is left, or an external source has ended.
        """
        if self._batches_owed is None:
            # An iterator's subclass leaves the scheduling to its base class.
            return self._next_outputs()
        if not self._batches_owed:
            raise StopIteration
        step = self._progress().step
        try:
            return self._next_outputs()
        except StopIteration:
            self._batches_owed, self._fills_queue = 0, not self._running().sources.ended
            raise
        finally:
            self._batches_owed -= self._progress().step - step

    def outputs(self, cuda_stream: object = None) -> tuple[Any, ...]:
        """The same as `share_outputs`."""
        return self.share_outputs(cuda_stream)

    def release_outputs(self) -> None:
        """Has no effect: a batch's memory is reused once nothing refers to it."""

    def empty(self) -> bool:
        """Whether every batch that `schedule_run` asked for has been fetched."""
        return not self._batches_owed

    def reset(self) -> None:
        ended = self._progress().sources.ended is not None
        super().reset()
        self._fills_queue |= ended and self._progress().sources.ended is None

    def input_feed_count(self, input_name: str) -> int:
        """How many batches fed before the first run fill the queue. One is enough to run."""
        self._input(input_name)
        return self._queue_depth if self.exec_pipelined else 1

    def output_stream(self) -> None:
        """None: a batch is complete when it is given out, so no stream has to be waited for."""

    def enable_api_check(self, enable: bool) -> None:
        """Has no effect: `run`, `schedule_run` and iterators may be mixed."""

    def _check_api_type_scope(self, type: object) -> contextlib.AbstractContextManager[None]:
        """Iterators that were modelled on DALI's call this."""
        return contextlib.nullcontext()

    def executor_statistics(self) -> Any:
        raise Error(lacks("Pipeline.executor_statistics"))

    def external_source_shm_statistics(self) -> Any:
        raise Error(lacks("Pipeline.external_source_shm_statistics"))
