"""The state behind each external source."""

import contextlib
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from headrace._batch import Batch, Workspace
from headrace._graph.nodes import Node, blaming
from headrace._native import Memory
from headrace._operators.external_source import ExternalSource
from headrace._primitives import gather
from headrace._runtime.callbacks import Callback, Place
from headrace._runtime.evaluate import NATIVE_FAILURES, translate
from headrace.errors import ArgumentError, Error
from headrace.tensors import _origins_of, _stream_handle, _Tensor, _TensorList


@dataclass(eq=False)
class Feed:
    """Turns the user's data into batches, and holds it to what the source declares."""

    node: Node
    source: ExternalSource
    _workspace: Workspace
    _memory: Memory

    def __post_init__(self) -> None:
        self._workspace = self._workspace.at(self._memory)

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
            if data._batch.gpu in (None, workspace.gpu):
                self._check_size(len(data))
                return workspace.clone(data._batch)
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


@dataclass(eq=False)
class PullFeed(Feed):
    """Calls or iterates over the `source`."""

    place: Place

    def __post_init__(self) -> None:
        super().__post_init__()
        self._callback = Callback(self.source, self.source.setup.batch_size)
        # The batch under way. It outlasts a Ctrl-C.
        self._samples: list[list[Any] | Exception] = []
        self._outputs: Sequence[Any] | None = None

    def start_epoch(self) -> None:
        self.place = replace(self.place, epoch=self.place.epoch + 1, iteration=0)

    def take(self) -> list[Batch]:
        try:
            batches = self._take()
        except Exception:
            self._advance()
            raise
        self._advance()
        return batches

    def _take(self) -> list[Batch]:
        with blaming(self.node.title, self.node.site):
            self._outputs = self._outputs or self._produce()
        return [self.convert(data, index) for index, data in enumerate(self._outputs)]

    def _advance(self) -> None:
        place, callback = self.place, self._callback
        self.place = Place(place.epoch, place.iteration + 1, callback.calls, callback.failed_calls)
        self._outputs = None

    def _produce(self) -> Sequence[Any]:
        """After a failure the rest of the batch is still drawn, as it is from other sources."""
        callback, epoch, iteration = self._callback, self.place.epoch, self.place.iteration
        callback.resume(self.place)
        if callback.gives_batches:
            return callback.batch(epoch, iteration)
        for slot in range(len(self._samples), callback.batch_size):
            try:
                parts = callback.sample(epoch, iteration, slot)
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
            return gather.snapshot(self._workspace, gather.unwrap(sample))


class PushFeed(Feed):
    """Queues what `feed_input` is given, from any thread."""

    def __post_init__(self) -> None:
        super().__post_init__()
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
