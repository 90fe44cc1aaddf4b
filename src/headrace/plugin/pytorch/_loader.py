"""A stand-in for PyTorch's DataLoader over an ImageFolder."""

import contextlib
import copy
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import torch

from headrace import _rng
from headrace._graph import values
from headrace._graph.arguments import parse_value
from headrace._operators.readers import Reader
from headrace._operators.sample_order import SampleOrder
from headrace._operators.takeover import Takeover, TakeoverOrder
from headrace._runtime.checkpoint import Progress, require_same
from headrace.errors import ArgumentError, Error, SampleError, _hiding_frames
from headrace.pipeline import Pipeline
from headrace.plugin._epochs import LastBatchPolicy, ReaderEpochs, TakeoverEpochs
from headrace.plugin._iterator import capsule
from headrace.plugin.base_iterator import _without_dropped
from headrace.plugin.pytorch._labelled_images import Folder, Tars
from headrace.plugin.pytorch._recipe import Recipe
from headrace.plugin.pytorch.torch_utils import _require_cuda

_READER = "Reader"
_STATE_VERSION = 1
_STATE_ADVICE = "Load it into a loader with the arguments and the data that it was saved from."


@dataclass(frozen=True)
class _DataSet:
    """What training loops ask of `loader.dataset`."""

    _source: Folder | Tars
    _size: int

    def __len__(self) -> int:
        return self._size

    @property
    def classes(self) -> list[str]:
        return self._source.classes

    @property
    def class_to_idx(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self.classes)}


@_hiding_frames
class ImageLoader:
    """What `image_loader` gives. Each `for` loop over it is an epoch of `(images, labels)`.

    The reader pads every epoch to one length, so the pipeline's step tells the epoch and the batch.

    Attributes:
        batch_size: The samples in a whole batch.
        dataset: Has `classes`, `class_to_idx` and, as its length, the samples in all shards.
        pipeline: The Pipeline, for its `bad_samples`, `stats()` and `explain()`.
    """

    batch_sampler = None  # Lightning reads it from whatever has a `sampler`

    def __init__(
        self,
        source: Folder | Tars,
        recipe: Recipe,
        drop_last: bool,
        shard: tuple[int, int],
        seed: int,
        pipeline_arguments: Mapping[str, Any],
    ) -> None:
        self._source, self._recipe, self.drop_last = source, recipe, drop_last
        self._shard_id, self._num_shards = shard
        self._seed, self._pipeline_arguments = seed, pipeline_arguments
        self.pipeline = self._build(seed)
        self.batch_size = self.pipeline.max_batch_size
        meta = self.pipeline.reader_meta(_READER)
        self.dataset = _DataSet(source, meta["epoch_size"])
        policy = LastBatchPolicy.DROP if drop_last else LastBatchPolicy.PARTIAL
        self._epochs = ReaderEpochs([meta], self.batch_size, policy)
        usual = self._epochs.epoch(0, 0)
        self._period = usual.batches + usual.skipped
        if not usual.batches:
            raise ArgumentError(
                f"An epoch of {usual.size} samples has no whole batch of {self.batch_size}, "
                "so drop_last=True leaves nothing.",
                "Lower `batch_size`, or pass drop_last=False.",
            )
        self._is_restored = False
        self._chosen_epoch: int | None = None
        self._loops = 0

    def _build(self, seed: int) -> Pipeline:
        pipeline = Pipeline(seed=(seed + self._shard_id) % 2**64, **self._pipeline_arguments)
        with pipeline:
            files, labels = self._source.read(
                name=_READER,
                random_shuffle=self._recipe.train,
                stick_to_shard=not self._recipe.train,
                pad_last_batch=True,
                shard_id=self._shard_id,
                num_shards=self._num_shards,
            )
            images = self._recipe.apply(files)
            pipeline.set_outputs(images, labels.gpu() if self._recipe.on_gpu else labels)
        pipeline.build()
        if pipeline._gpu:
            _require_cuda()
        return pipeline

    @property
    def classes(self) -> list[str]:
        """The classes' names, in the order of their labels."""
        return self._source.classes

    @property
    def sampler(self) -> Any:
        """Lightning and distributed training loops call `loader.sampler.set_epoch`."""
        return SimpleNamespace(set_epoch=self.set_epoch)

    def set_epoch(self, epoch: int) -> None:
        """Chooses the epoch that the next loop gives. Without it, one follows another."""
        epoch = parse_value("epoch", values.bounded(0), epoch)
        self._chosen_epoch = epoch if self._recipe.train else None

    def __len__(self) -> int:
        """The batches in a whole epoch, also if a restored loop has fewer left."""
        return self._epochs.epoch(0, 0).batches

    def __iter__(self) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        return _Loop(self)

    def _step(self) -> int:
        return self.pipeline._progress().step

    def _seek(self, step: int, takeover: Takeover | None = None) -> None:
        pipeline, reader = self.pipeline, self._reader()
        # A takeover that lies behind has no bearing on the batches to come.
        is_behind = reader.takeover and reader.takeover.epoch < step // self._period
        keeps_order = takeover == reader.takeover or (is_behind and not takeover)
        if keeps_order and step == self._step() + 1:  # cheaper than to drop what was prefetched
            with contextlib.suppress(SampleError):
                pipeline.run()
        if step != self._step() or not keeps_order:
            executor, pipeline._executor = pipeline._executor, None
            pipeline._resting = Progress(step, step * self.batch_size)
            if executor:
                executor.close()
            reader.take_over(takeover)

    def _span(self, epoch: int) -> tuple[int, ReaderEpochs]:
        """The epoch's first step, and how to count its batches."""
        usual, takeover = self._epochs, self._reader().takeover
        if takeover and takeover.epoch == epoch:
            return takeover.step, TakeoverEpochs(
                usual.metas, usual.batch_size, usual.policy, takeover
            ).first
        return epoch * self._period, usual

    def _end_of(self, epoch: int) -> int:
        first, rule = self._span(epoch)
        return first + rule.epoch(0, 0).batches

    def _start_loop(self) -> int:
        """Gives the step at which the loop ends."""
        epoch, index = divmod(self._step(), self._period)
        is_unfinished = self._is_restored and self._step() < self._end_of(epoch)
        if not (is_unfinished and self._chosen_epoch in (None, epoch)):
            epoch = epoch + (index > 0) if self._chosen_epoch is None else self._chosen_epoch
            self._seek(epoch * self._period)
        self._is_restored, self._chosen_epoch = False, None
        self._loops += 1
        return self._end_of(epoch)

    def _next_batch(self) -> tuple[torch.Tensor, torch.Tensor]:
        step = self._step()
        images, labels = (output._batch for output in self.pipeline.run())
        count = len(labels)
        if (step + 1) % self._period == 0:
            first, rule = self._span(step // self._period)
            # In training a smaller shard repeats a sample, so that no rank has an empty batch.
            slots = (
                rule.epoch(0, 0).size - (step - first) * self.batch_size
                if self._recipe.train
                else rule.real_samples(0, step - first)[0] or 0
            )
            count = min(count, _without_dropped(self.pipeline, slots))
        return self._recipe.tensor(images, count), torch.from_dlpack(capsule(labels, [count]))

    def _settings(self) -> dict[str, Any]:
        return {
            "batch_size": self.batch_size,
            "train": self._recipe.train,
            "num_shards": self._num_shards,
        }

    def _reader(self) -> Reader:
        return self.pipeline._readers()[_READER]

    def _resumption(self, state: Mapping[str, Any]) -> tuple[int, Takeover | None]:
        """The step to go on from, and what is taken over from other shards or batch sizes."""
        step, settings = state["step"], state["settings"]
        takeover = Takeover.from_state(state["takeover"]) if state.get("takeover") else None
        if settings == self._settings():
            return step, takeover
        batch_size, earlier = settings["batch_size"], []
        for shard in range(settings["num_shards"]):
            ordering = self._reader().ordering | {
                "shard_id": shard,
                "num_shards": settings["num_shards"],
            }
            key = _rng.derive(state["seed"] + shard, 1)  # the reader is the first random operator
            order = SampleOrder.of(len(self.dataset), batch_size, ordering, key, is_weighted=False)
            earlier.append(TakeoverOrder(order, takeover, batch_size) if takeover else order)
        takeover = Takeover.of(earlier, step * batch_size, self._num_shards, self.batch_size)
        return takeover.step, takeover

    def state_dict(self) -> dict[str, Any]:
        """Where the loader stands, as plain values. One rank's state serves all ranks."""
        takeover = self._reader().takeover
        return {
            "version": _STATE_VERSION,
            "seed": self._seed,
            "step": self._step(),
            "settings": self._settings(),
            "data_set": copy.deepcopy(self._reader().identity()),
            "shard_id": self._shard_id,
            "takeover": takeover and takeover.state(),
            "bad_samples": self.pipeline._bad_samples.state(),
        }

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Makes the next loop give the batches that would have followed `state_dict()`.

        With another number of shards or another batch size, it gives the rest of the epoch.
        """
        keys = {"version", "seed", "step", "settings", "data_set", "shard_id", "bad_samples"}
        if not isinstance(state_dict, Mapping) or not keys <= state_dict.keys():
            raise ArgumentError("The state does not come from an image_loader's state_dict().")
        if state_dict["version"] > _STATE_VERSION:
            raise ArgumentError("The state was saved by a later Headrace.", "Upgrade Headrace.")
        require_same(
            "train=", state_dict["settings"].get("train"), self._recipe.train, _STATE_ADVICE
        )
        if difference := self._reader().difference_from(state_dict["data_set"]):
            raise ArgumentError(f"The state is from another data set: {difference}.", _STATE_ADVICE)
        if (seed := state_dict["seed"]) != self._seed:
            former, self.pipeline, self._seed = self.pipeline, self._build(seed), seed
            former.close()
        self._seek(*self._resumption(state_dict))
        if state_dict["shard_id"] == self._shard_id:
            self.pipeline._bad_samples.restore(state_dict["bad_samples"])
        self._is_restored = True
        self._loops += 1

    def close(self) -> None:
        """Stops the threads and returns the memory, as dropping the loader does."""
        self.pipeline.close()


@_hiding_frames
class _Loop(Iterator[tuple[torch.Tensor, torch.Tensor]]):
    """One epoch. It begins at the first batch, since Lightning sets the epoch after `iter`."""

    def __init__(self, loader: ImageLoader) -> None:
        self._loader = loader
        self._number: int | None = None
        self._is_over = False

    def __len__(self) -> int:
        return len(self._loader)

    def __next__(self) -> tuple[torch.Tensor, torch.Tensor]:
        loader = self._loader
        if self._is_over:
            raise StopIteration
        if self._number is None:
            self._end = loader._start_loop()
            self._number = loader._loops
        if self._number != loader._loops:
            raise Error(
                "The loader has left this loop's epoch, for another loop or for a loaded state.",
                "Make a second loader for a second loop at the same time.",
            )
        try:
            return loader._next_batch()
        finally:
            self._is_over = loader._step() >= self._end
