"""Serves the pipeline's epochs, and saves and restores its place."""

import copy
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch

from headrace._base import ranks
from headrace._base.tracebacks import hide_frames, hiding_frames
from headrace._graph import values
from headrace._graph.arguments import parse_value
from headrace._operators.readers.takeover import Takeover
from headrace._pipeline.running import runner_of
from headrace._pipeline.seeking import allow_look, epoch_after, epoch_steps, seek, undo_look
from headrace._runtime.checkpoint.checkpoint import DATA_SET_ADVICE, Progress, require_same
from headrace._runtime.order.epochs import Epoch, LastBatchPolicy, ReaderEpochs
from headrace.errors import ArgumentError, Error
from headrace.pipeline import Pipeline
from headrace.plugin._accelerate import check_callers
from headrace.plugin._epoch_runner import without_dropped
from headrace.plugin._iterator import capsule
from headrace.plugin.pytorch._devices import require_cuda
from headrace.plugin.pytorch._image_loader import rank_seeds
from headrace.plugin.pytorch._image_loader.recipes import Recipe
from headrace.plugin.pytorch._image_loader.sources import Source
from headrace.plugin.pytorch._image_loader.state import (
    VERSION,
    State,
    own_state,
    parse_states,
    resumption,
)

_READER = "Reader"
_STATE_ADVICE = "Load it into a loader with the arguments that it was saved from."


class RankSetup(NamedTuple):
    """What follows from the process's rank."""

    shard_id: int
    num_shards: int
    device_id: int


@dataclass(frozen=True)
class _DataSet:
    """What training loops ask of `loader.dataset`."""

    _source: Source
    _size: int

    def __len__(self) -> int:
        return self._size

    @property
    def classes(self) -> list[str]:
        return self._source.classes

    @property
    def class_to_idx(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self.classes)}


@hiding_frames
class ImageLoader:
    """What `image_loader` gives. Each `for` loop over it is an epoch of `(images, labels)`.

    Attributes:
        batch_size: The samples in a whole batch.
        dataset: Has `classes`, `class_to_idx` and, as its length, the samples in all shards.
        pipeline: The Pipeline, for its `bad_samples`, `stats()` and `explain()`.
    """

    # The reader pads every epoch to one length, so the pipeline's step tells the epoch and batch.

    batch_sampler = None  # Lightning reads it from whatever has a `sampler`

    def __init__(
        self,
        source: Source,
        recipe: Recipe,
        drop_last: bool,
        find_rank_setup: Callable[[], RankSetup],
        seed: int | None,
        pipeline_arguments: Mapping[str, Any],
    ) -> None:
        self._source, self._recipe, self.drop_last = source, recipe, drop_last
        self._find_rank_setup, self._given_seed = find_rank_setup, seed
        self._pipeline_arguments = pipeline_arguments
        self._has_group = ranks.has_group()
        # What was loaded, until a loop has begun on it.
        self._loaded: Sequence[State] = ()
        self._loaded_seeds_differ: bool | None = None
        self._chosen_epoch: int | None = None
        self._loops = 0
        self._use_rank_setup(find_rank_setup())

    def _use_rank_setup(self, setup: RankSetup) -> None:
        self._rank_setup, seed = setup, self._given_seed
        if seed is None:
            draws = self._recipe.train and setup.num_shards == 1
            seed = int(torch.randint(2**62, (), device="cpu")) if draws else 0
        self._use(self._build(seed), seed)
        self._announce_seed()

    def _use(self, pipeline: Pipeline, seed: int) -> None:
        self.pipeline, self._seed, self.batch_size = pipeline, seed, pipeline.max_batch_size
        self._runner = runner_of(pipeline)
        self._reader = self._runner.reader(_READER)
        self.dataset = _DataSet(self._source, self._reader.meta()["epoch_size"])
        usual = self._epoch(-1)
        self._period = usual.batches + usual.skipped
        if not usual.batches:
            raise ArgumentError(
                f"An epoch of {usual.size} samples has no whole batch of {self.batch_size}, "
                "so drop_last=True leaves nothing.",
                "Lower `batch_size`, or pass drop_last=False.",
            )

    def _announce_seed(self) -> None:
        if self._recipe.train:
            rank_seeds.announce(len(self.dataset), *self._rank_setup[:2], self._seed)

    def _seeds_differ(self) -> bool:
        if self._loaded_seeds_differ is not None:
            return self._loaded_seeds_differ
        return rank_seeds.next_shard_has_another(
            len(self.dataset),
            *self._rank_setup[:2],
            self._seed,
            is_given=self._given_seed is not None,
        )

    def _follow_group(self) -> None:
        """Lightning, for one, starts the process group after the loaders were made."""
        if self._has_group or not ranks.has_group():
            return
        setup, former, self._has_group = self._find_rank_setup(), self.pipeline, True
        if setup[:2] != self._rank_setup[:2] or (setup != self._rank_setup and not self._step()):
            self._use_rank_setup(setup)
            former.close()
            if self._loaded:
                self.load_state_dict(self._loaded)
        else:
            self._announce_seed()

    def _build(self, seed: int) -> Pipeline:
        shard_id, num_shards, device_id = self._rank_setup
        pipeline = Pipeline(
            seed=(seed + shard_id) % 2**64, device_id=device_id, **self._pipeline_arguments
        )
        with pipeline:
            files, labels = self._source.read(
                name=_READER,
                random_shuffle=self._recipe.train,
                stick_to_shard=not self._recipe.train,
                pad_last_batch=True,
                shard_id=shard_id,
                num_shards=num_shards,
            )
            images = self._recipe.apply(files)
            pipeline.set_outputs(images, labels.gpu() if self._recipe.on_gpu else labels)
        pipeline.build()
        if runner_of(pipeline).gpu:
            require_cuda()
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
        self._follow_group()
        return self._epoch(-1).batches

    def __iter__(self) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        return _Loop(self)

    def _step(self) -> int:
        return self._runner.next_step()

    def _epoch(self, number: int) -> Epoch:
        """-1 stands for any usual one."""
        policy = LastBatchPolicy.DROP if self.drop_last else LastBatchPolicy.PARTIAL
        reader = self._reader
        return ReaderEpochs([reader.meta()], self.batch_size, policy, reader.takeover).epoch(number)

    def _seek(self, step: int, takeover: Takeover | None = None) -> None:
        reader = self._reader
        # A takeover that lies behind has no bearing on the batches to come.
        is_behind = reader.takeover and reader.takeover.epoch < step // self._period
        if takeover == reader.takeover or (is_behind and not takeover):
            seek(self._runner, step)
        else:
            self._runner.rest_at(Progress(step, step * self.batch_size))
            reader.take_over(takeover)

    def _end_of(self, epoch: int) -> int:
        return epoch_steps(self._reader, epoch).start + self._epoch(epoch).batches

    def _start_loop(self) -> int:
        """Gives the step at which the loop ends. After a Ctrl-C it can be called again."""
        self._follow_group()
        check_callers(self._rank_setup.num_shards)
        goes_on = self._loaded or undo_look(self._runner)
        epoch, index = divmod(self._step(), self._period)
        is_unfinished = self._step() < self._end_of(epoch)
        if not (index and is_unfinished):
            self._runner.has_restarted_epoch = False
        if goes_on and is_unfinished and self._chosen_epoch in (None, epoch):
            return self._end_of(epoch)
        if self._chosen_epoch is not None:
            epoch = self._chosen_epoch
        elif index:
            epoch = epoch_after(self._runner, self._reader, epoch) if is_unfinished else epoch + 1
        self._seek(epoch * self._period)
        return self._end_of(epoch)

    def _tensors(self, step: int, outputs: Sequence[Any]) -> tuple[torch.Tensor, torch.Tensor]:
        images, labels = (output._batch for output in outputs)
        count = len(labels)
        if (step + 1) % self._period == 0:
            epoch = step // self._period
            given = (step - epoch_steps(self._reader, epoch).start) * self.batch_size
            # In training a smaller shard repeats a sample, so that no rank has an empty batch.
            slots = (
                self._epoch(epoch).size - given
                if self._recipe.train
                else self._reader.left_in_epoch(step * self.batch_size)
            )
            count = min(count, without_dropped(self._runner, slots))
        return self._recipe.tensor(images, count), torch.from_dlpack(capsule(labels, [count]))

    def _settings(self) -> dict[str, Any]:
        return {
            "batch_size": self.batch_size,
            "train": self._recipe.train,
            "num_shards": self._rank_setup.num_shards,
        }

    def state_dict(self) -> dict[str, Any]:
        """Where the loader stands, as plain values. One rank's serves all that share its seed."""
        self._follow_group()
        takeover = self._reader.takeover
        return {
            "version": VERSION,
            "seed": self._seed,
            "seeds_differ": self._recipe.train and self._seeds_differ(),
            "step": self._step(),
            "settings": self._settings(),
            "data_set": copy.deepcopy(self._reader.identity()),
            "shard_id": self._rank_setup.shard_id,
            "takeover": takeover and takeover.state(),
            "stream": self._reader.stream_state(self._step() * self.batch_size),
            "bad_samples": self._runner.history.log.state(),
        }

    def load_state_dict(self, state_dict: State | Sequence[State]) -> None:
        """Makes the next loop give the batches that would have followed `state_dict()`.

        With another number of shards or another batch size, it gives the rest of the epoch.
        Ranks that had different seeds need their own states, or each a list of all.
        """
        self._follow_group()
        states, settings = parse_states(state_dict), self._settings()
        require_same("train=", states[0]["settings"].get("train"), settings["train"], _STATE_ADVICE)
        own = own_state(states, settings, self._rank_setup.shard_id, self._given_seed)
        if own["seed"] != self._seed or self._reader.difference_from(own["data_set"]):
            former = self.pipeline
            self._use(self._build_for(own), own["seed"])
            former.close()
        if self._reader.is_streamed:
            self._runner.rest_at(self._runner.progress())
        self._seek(*resumption(states, settings, self._reader))
        if own["shard_id"] == self._rank_setup.shard_id:
            self._runner.history.log.restore(own["bad_samples"])
        self._loaded = states
        allow_look(self._runner, self._reader, self._end_of(self._step() // self._period))
        self._loaded_seeds_differ = self._rank_setup.num_shards > 1 and any(
            each["seed"] != own["seed"] or each.get("seeds_differ") for each in states
        )
        self._loops += 1

    def _build_for(self, state: State) -> Pipeline:
        pipeline = self._build(state["seed"])
        reader = runner_of(pipeline).reader(_READER)
        if reader.difference_from(saved := state["data_set"]):
            reader.saved_data_set = saved
            reader.prepare(reader.setup)
        if difference := reader.difference_from(saved):
            pipeline.close()
            raise ArgumentError(
                f"The state is from another data set: {difference}.", DATA_SET_ADVICE
            )
        return pipeline

    def close(self) -> None:
        """Stops the threads and returns the memory, as dropping the loader does."""
        self.pipeline.close()


class _Loop(Iterator[tuple[torch.Tensor, torch.Tensor]]):
    """One epoch. It begins at the first batch, since Lightning sets the epoch after `iter`."""

    def __init__(self, loader: ImageLoader) -> None:
        self._loader = loader
        self._number: int | None = None
        self._is_over, self._beginning = False, threading.Lock()

    def __len__(self) -> int:
        return len(self._loader)

    def __next__(self) -> tuple[torch.Tensor, torch.Tensor]:
        """No wrapper may enclose it, since that could be interrupted with the batch in hand."""
        loader, handover = self._loader, None
        if self._is_over:
            raise StopIteration
        try:
            self._begin()
            while True:
                handover, step = loader._runner.peek(), loader._step()
                if step >= self._end:  # another thread has taken the last batch
                    raise StopIteration
                tensors = loader._tensors(step, handover.outputs)
                if handover.commit():
                    self._is_over = step + 1 >= self._end
                    return tensors
        except KeyboardInterrupt:
            if handover:
                handover.undo()
            raise
        except Exception as failure:
            self._is_over = self._number == loader._loops and loader._step() >= self._end
            hide_frames(failure)
            raise

    def _begin(self) -> None:
        loader = self._loader
        with self._beginning:
            if self._number is None:
                self._end: int = loader._start_loop()
                self._number = loader._loops = loader._loops + 1
                loader._loaded, loader._chosen_epoch = (), None
        if self._number != loader._loops:
            raise Error(
                "The loader has left this loop's epoch, for another loop or for a loaded state.",
                "Make a second loader for a second loop at the same time.",
            )
