"""The state behind each external source."""

import contextlib
import inspect
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from headrace._batch import Batch, Workspace
from headrace._graph.nodes import Node, blaming
from headrace._native import Memory
from headrace._operators.external_source import ExternalSource
from headrace._primitives import gather
from headrace._runtime.evaluate import NATIVE_FAILURES, translate
from headrace.errors import ArgumentError, Error
from headrace.tensors import TensorGPU, _origins_of, _stream_handle, _Tensor, _TensorList


@dataclass(frozen=True)
class SampleInfo:
    """Tells a per-sample callable which sample is wanted."""

    idx_in_epoch: int
    idx_in_batch: int
    iteration: int
    epoch_idx: int


@dataclass(frozen=True)
class BatchInfo:
    """Tells a batch callable which batch is wanted."""

    iteration: int
    epoch_idx: int


class Feed:
    """Turns the user's data into batches, and holds it to what the source declares."""

    def __init__(
        self, node: Node, source: ExternalSource, workspace: Workspace, memory: Memory
    ) -> None:
        self.node, self.source = node, source
        self._workspace = workspace.at(memory)

    @contextlib.contextmanager
    def _reading(self, stream: Any = None) -> Iterator[None]:
        """GPU data is read after the stream's queued work, and errors name this source."""
        stream = self.source.cuda_stream if stream is None else stream
        with blaming(self.node.title, self.node.site):
            try:
                if stream is not None and self._workspace.gpu:
                    self._workspace.lane.follow(_stream_handle(stream))
                yield
            except NATIVE_FAILURES as failure:
                raise translate(failure) from None

    def convert(
        self, data: Any, output: int = 0, layout: str | None = None, stream: Any = None
    ) -> Batch:
        with self._reading(stream):
            declared = self.source.declared("layout", output)
            if layout and declared and layout != declared:
                raise ArgumentError(
                    f"The data's layout is {layout!r}, but the source declares {declared!r}."
                )
            batch = self._copy(gather.unwrap(data))
            for name, found in (("dtype", batch.dtype), ("ndim", batch.ndim)):
                if (wanted := self.source.declared(name, output)) not in (None, found):
                    raise ArgumentError(
                        f"The source declares {name}={wanted}, but the data has {name}={found}."
                    )
            return batch.with_layout(layout or declared or batch.layout)

    def _copy(self, data: Any) -> Batch:
        workspace = self._workspace
        if isinstance(data, _TensorList):
            data = list(data)
        if isinstance(data, list | tuple):
            self._check_size(len(data))
            batch = gather.gather_samples(workspace, data, _origins_of(data))
            return batch.with_layout(data[0].layout()) if isinstance(data[0], _Tensor) else batch
        batch = gather.view_dense(gather.borrow(workspace, data), workspace.gpu)
        self._check_size(len(batch))
        return workspace.clone(batch)

    def _check_size(self, size: int) -> None:
        most = self.source.setup.batch_size
        if not 0 < size <= most:
            advice = "If the source gives one sample at a time, pass batch=False." if size else None
            raise ArgumentError(
                f"The batch has {size} samples, but must have 1 to batch_size={most}.", advice
            )


class PullFeed(Feed):
    """Calls or iterates over the `source`."""

    def __init__(
        self, node: Node, source: ExternalSource, workspace: Workspace, memory: Memory
    ) -> None:
        super().__init__(node, source, workspace, memory)
        self._iterator: Iterator[Any] | None = None
        self._takes_argument = not source.is_iterable and _takes_argument(source.source)
        self._epoch = self._iteration = 0
        # The batch under way. It outlasts a Ctrl-C.
        self._samples: list[list[Any] | Exception] = []

    def start_epoch(self) -> None:
        self._epoch, self._iteration = self._epoch + 1, 0

    def take(self) -> list[Batch]:
        try:
            outputs = self._next_batch() if self.source.gives_batches else self._next_samples()
        except Exception:
            self._iteration += 1
            raise
        self._iteration += 1
        return [self.convert(data, index) for index, data in enumerate(outputs)]

    def _next_batch(self) -> Sequence[Any]:
        info = BatchInfo(self._iteration, self._epoch)
        return self._next(info if self.source.batch_info else info.iteration)

    def _next_samples(self) -> Sequence[Any]:
        """After a failure the rest of the batch is still drawn, as it is from other sources."""
        size, iteration = self.source.setup.batch_size, self._iteration
        for i in range(len(self._samples), size):
            try:
                parts = self._next(SampleInfo(iteration * size + i, i, iteration, self._epoch))
                self._samples.append([self._snapshot(part) for part in parts])
            except Exception as failure:
                self._samples.append(failure)
                if isinstance(failure, StopIteration):
                    break
        samples, self._samples = self._samples, []
        for sample in samples:
            if isinstance(sample, Exception):
                raise sample
        return list(zip(*samples, strict=True))

    def _snapshot(self, sample: Any) -> Any:
        """A source may fill and return the same array each time."""
        if isinstance(sample, _Tensor):
            return sample
        with self._reading():
            sample = gather.unwrap(sample)
            if not gather.is_on_gpu(sample):
                return gather.host_array(sample).copy()
            return TensorGPU._wrap(
                gather.gather_samples(self._workspace.at(Memory.DEVICE), [sample])
            )

    def _next(self, argument: object) -> Sequence[Any]:
        function: Any = self.source.source
        if self.source.is_iterable:
            item = self._next_item()
        else:
            item = function(argument) if self._takes_argument else function()
        count = self.source.num_outputs
        if count is None:
            return [item]
        has_parts = isinstance(item, list | tuple) or (
            isinstance(item, np.ndarray) and item.ndim > 0
        )
        length = len(item) if has_parts else None
        if length != count:
            found = f"a {type(item).__name__}" if length is None else f"{length} items"
            with blaming(self.node.title, self.node.site):
                raise ArgumentError(
                    f"With num_outputs={count} the source must give a tuple of {count}, but gave "
                    f"{found}."
                )
        return list(item)

    def _next_item(self) -> Any:
        source: Any = self.source.source
        fresh = self._iterator is None
        if self._iterator is None:
            self._iterator = source() if inspect.isgeneratorfunction(source) else iter(source)
        try:
            return next(self._iterator)
        except StopIteration:
            if self.source.cycle != "no":
                self._iterator = None
            if self.source.cycle != "quiet" or fresh:
                raise
        return self._next_item()


def _takes_argument(function: Any) -> bool:
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:
        return False
    return any(p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD) for p in parameters)


class PushFeed(Feed):
    """Queues what `feed_input` is given, from any thread."""

    def __init__(
        self, node: Node, source: ExternalSource, workspace: Workspace, memory: Memory
    ) -> None:
        super().__init__(node, source, workspace, memory)
        self._queue: deque[Batch] = deque()
        self._last: Batch | None = None
        self._arrival = threading.Condition()
        self._closed = False

    def close(self) -> None:
        with self._arrival:
            self._closed = True
            self._arrival.notify_all()

    def put(self, data: Any, layout: str | None, stream: Any) -> None:
        with self._arrival:
            self._queue.append(self.convert(data, 0, layout, stream))
            self._arrival.notify()

    def has_new_data(self) -> bool:
        return bool(self._queue)

    def require_data(self) -> None:
        with self._arrival:
            if self._queue or self._last is not None:
                return
            if self.source.blocking:
                self._arrival.wait_for(lambda: self._queue or self._closed)
                if self._closed:
                    raise Error("The pipeline was closed while it waited for data.")
                return
        target = repr(self.node.name) if self.node.name else "node"
        with blaming(self.node.title, self.node.site):
            raise ArgumentError(
                "The source has no data for this batch.",
                f"Call pipe.feed_input({target}, batch) before each run().",
            )

    def take(self) -> list[Batch]:
        batch = self._queue.popleft() if self._queue else self._last
        assert batch is not None
        if not self.source.repeat_last:
            return [batch]
        self._last = batch
        # The user may change what comes out of the pipeline.
        with self._arrival, self._reading():
            return [self._workspace.clone(batch)]
