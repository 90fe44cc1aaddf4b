"""What one batch's operators allocate, copy and wait with."""

import contextlib
from collections import Counter
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from headrace import _native
from headrace._base.enums import NUMPY_TYPES, DALIDataType
from headrace._base.threads import Threads
from headrace._device.batch import Array, Batch, as_type, cached_arange
from headrace._device.budgeted_threads import BudgetedThreads
from headrace._device.origins import Origins, SubsetOrigins

# The counters of the memory that a step has filled, for the executor.
HOST_BYTES, DEVICE_BYTES = ("memory", "host"), ("memory", "gpu")
_ANY_BYTES = 2**64 - 1
_DEVICE = _native.Memory.DEVICE


@dataclass(eq=False)
class _Planned:
    """Stands for the memory of a batch whose work is only recorded."""

    address: int
    # Gives the same on the host, where uploaded boxes and labels are often needed again.
    on_host: Callable[[], Batch] | None = None


def _is_known_on_host(batch: Batch) -> bool:
    return isinstance(batch.owner, _Planned) and bool(batch.owner.on_host)


@dataclass(slots=True)
class Workspace:
    """What one batch's operators work with.

    Calls finish their work, or say otherwise. With a `recording`, those for the GPU only join that.
    """

    lane: _native.Lane
    gpu: _native.Gpu | None = None
    # For codecs that are called from Python, and for the user's operators and readers.
    python_threads: BudgetedThreads | None = None
    # For requests to object stores.
    network_threads: Threads | None = None
    # Where new batches go.
    memory: _native.Memory = _native.Memory.HOST
    counters: Counter[tuple[str, str]] = field(default_factory=Counter)
    # Of an operator's outputs, those that the GPU will fetch.
    fetched_outputs: Container[int] = (0,)
    # What the work that is queued on the lane reads and writes.
    _held: list[object] = field(default_factory=list)
    recording: _native.Recording | None = None

    @classmethod
    def standalone(cls, gpu: _native.Gpu | None) -> "Workspace":
        """For work that needs no `Resources`: it has no threads and keeps no memory."""
        resources = _native.Resources(0, gpu)
        resources.close()
        return cls(_native.Lane(resources), gpu)

    @property
    def on_gpu(self) -> bool:
        return self.memory is _DEVICE

    def at(self, memory: _native.Memory, fetched_outputs: Container[int] = (0,)) -> "Workspace":
        return Workspace(
            self.lane,
            self.gpu,
            self.python_threads,
            self.network_threads,
            memory,
            self.counters,
            fetched_outputs,
            self._held,
            self.recording,
        )

    @contextlib.contextmanager
    def recorded(
        self, recording: _native.Recording, host_bytes: int = _ANY_BYTES
    ) -> Iterator["Workspace"]:
        """Once it has asked for more than `host_bytes`, it is out of memory."""
        _native.record(self.lane, recording, host_bytes)
        try:
            yield replace(self, recording=recording)
        finally:
            _native.record(self.lane, None, _ANY_BYTES)

    def users_code(self, owner: object) -> contextlib.AbstractContextManager[None]:
        """Counts this thread against `num_threads`, for code that takes one batch at a time.

        Later batches wait for such code, so it goes before all other work.
        """
        if not (threads := self.python_threads):
            return contextlib.nullcontext()
        return _native.Place(self.lane, threads.for_users_code(owner).gauge, goes_first=True)

    def hold(self, owner: object) -> None:
        """For memory that recorded work reads, and that is no batch of the native call."""
        if self.recording and self.on_gpu:
            self.recording.hold(owner)

    def memory_for(self, output: int) -> _native.Memory:
        is_needless = self.memory is _native.Memory.PINNED and output not in self.fetched_outputs
        return _native.Memory.HOST if is_needless else self.memory

    def beside(self, batch: Batch) -> "Workspace":
        return self.at(_DEVICE if batch.gpu else _native.Memory.HOST)

    def allocate(
        self, shapes: Array, dtype: DALIDataType, layout: str = "", origins: Origins | None = None
    ) -> Batch:
        itemsize, gpu = NUMPY_TYPES[dtype].itemsize, self.gpu if self.on_gpu else None
        if gpu and self.recording:
            address = self.recording.reserve(shapes, itemsize)
            return Batch(_Planned(address), address, shapes, dtype, layout, gpu, origins)
        buffer = self.lane.allocate(self.memory, _native.count_elements(shapes) * itemsize)
        return Batch(buffer, buffer.address, shapes, dtype, layout, gpu, origins)

    def allocate_like(self, batch: Batch) -> Batch:
        return self.allocate(batch.shapes, batch.dtype, batch.layout, batch.origins)

    def copy(
        self, target: Array | int, source: Array | int, size: Array | int, on_gpu: bool
    ) -> None:
        """With `on_gpu`, each range may lie anywhere, and takes a call to the driver."""
        copies = np.empty((np.size(size), 3), np.int64)
        copies[:, 0], copies[:, 1], copies[:, 2] = target, source, size
        _native.copy(self.lane, on_gpu, copies)

    def gather(self, target: Batch, sources: Array, sizes: Array) -> None:
        """Fills the target with ranges that all lie on this workspace's device, in one launch."""
        _native.gather(self.lane, self.on_gpu, target, sources, sizes)

    def clone(self, batch: Batch) -> Batch:
        """A copy in this workspace's memory."""
        result = self.allocate_like(batch)
        if result.gpu:
            _native.copy_to_gpu(self.lane, batch, result)
            if isinstance(result.owner, _Planned) and not batch.gpu:
                result.owner.on_host = lambda: batch
        else:
            self.copy(result.address, batch.address, batch.nbytes, bool(batch.gpu))
        return result

    def join(
        self, parts: Sequence[tuple[Batch, Array, Array]], layout: str, origins: Origins | None
    ) -> Batch:
        """Each part is a batch on this device, the samples to pick from it, and their new indices.

        On the GPU the copies are only queued. The lane's next work follows them, and anything else
        must `settle` first.
        """
        first = parts[0][0]
        shapes = np.empty((sum(len(picks) for _, picks, _ in parts), first.ndim), np.int64)
        buffer, address = _native.join_samples(self.lane, self.memory, parts, shapes)
        if self.on_gpu and buffer:
            self._held += (buffer, *(batch.owner for batch, _, _ in parts))
        owner = buffer or _Planned(address)
        if isinstance(owner, _Planned) and all(_is_known_on_host(batch) for batch, _, _ in parts):
            host = self.at(_native.Memory.HOST)
            owner.on_host = lambda: host.join(
                [(host.bring(b), i, j) for b, i, j in parts], "", None
            )
        return Batch(owner, address, shapes, first.dtype, layout, first.gpu, origins)

    def release_finished(self) -> None:
        if self._held and not self.lane.has_queued_work:
            self._held.clear()

    def settle(self) -> None:
        """Waits for the work that is queued."""
        try:
            if self.lane.has_queued_work:
                self.lane.wait()
        finally:
            self._held.clear()

    def pick(self, batch: Batch, samples: Sequence[int] | Array) -> Batch:
        """Copies of some samples, on the batch's device, and queued as those of `join` are."""
        chosen = as_type(np.asarray(samples, np.int64), np.int64)
        origins = SubsetOrigins(batch.origins, chosen) if batch.origins else None
        parts = [(batch, chosen, cached_arange(len(chosen)))]
        return self.beside(batch).join(parts, batch.layout, origins)

    def take(self, batch: Batch, samples: Sequence[int] | Array) -> Batch:
        """As `pick`, but it waits."""
        result = self.pick(batch, samples)
        self.settle()
        return result

    def bring(self, batch: Batch) -> Batch:
        """The batch on this workspace's device."""
        if self.on_gpu == bool(batch.gpu):
            return batch
        if isinstance(planned := batch.owner, _Planned) and planned.on_host:
            original = planned.on_host()
            address = original.address + (batch.address - planned.address)
            return replace(batch, owner=original.owner, address=address, gpu=None)
        return self.clone(batch)
