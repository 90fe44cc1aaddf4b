"""Readers."""

import os
from collections.abc import Sequence

import numpy as np

from headrace._batch import Array, Batch, Workspace
from headrace._graph import values
from headrace._graph.arguments import Hint, Maybe, Option
from headrace._graph.operator import Seeded, Setup, Step, operator
from headrace._operators.sample_order import SampleOrder
from headrace._storage.file_list import read_file_list
from headrace._storage.file_table import FileTable, Labels
from headrace._storage.folders import list_classes
from headrace.errors import ArgumentError

# Ranks often have seeds of their own, yet they must cut the data set into the same shards.
_SHARED_SEED = 0x4865616472616365


class Reader(Seeded):
    """Sharding, shuffling and padding. A subclass finds its samples and reads them by index."""

    devices = ("cpu",)
    inputs = ()

    num_shards = Option(values.bounded(1), 1, "The number of parts that the data set is cut into.")
    shard_id = Option(values.bounded(0), 0, "The part that the first epoch reads.")
    stick_to_shard = Option(
        values.boolean, False, "Reads the same part in every epoch, not the next one."
    )
    pad_last_batch = Option(
        values.boolean,
        False,
        "Repeats an epoch's last sample until all parts have as many whole batches.",
    )
    random_shuffle = Option(values.boolean, False, "Shuffles the whole part, anew in each epoch.")
    shuffle_after_epoch = Option(
        values.boolean, False, "Shuffles the whole data set before each epoch, alike on all ranks."
    )
    shuffle_after_epoch_seed = Maybe(
        values.integer, "The seed for that. It must be the same on all ranks."
    )

    dont_use_mmap = Hint()
    initial_fill = Hint()
    lazy_init = Hint()
    prefetch_queue_depth = Hint()
    read_ahead = Hint()
    skip_cached_images = Hint()
    tensor_init_bytes = Hint()

    def check(self) -> None:
        if self.shard_id >= self.num_shards:
            raise ArgumentError(
                f"`shard_id` is {self.shard_id}, but must be below num_shards={self.num_shards}."
            )
        if self.shuffle_after_epoch and (self.random_shuffle or self.stick_to_shard):
            raise ArgumentError(
                "`shuffle_after_epoch` cannot go with `random_shuffle` or `stick_to_shard`."
            )

    def find_samples(self) -> int:
        """Called once. Gives their number."""
        raise NotImplementedError

    def read(self, workspace: Workspace, indices: Array) -> Sequence[Batch]:
        raise NotImplementedError

    def prepare(self, setup: Setup) -> None:
        super().prepare(setup)
        size = self.find_samples()
        if size < self.num_shards:
            raise ArgumentError(f"{size} samples are too few for num_shards={self.num_shards}.")
        batches = -(-size // (self.num_shards * setup.batch_size))
        own_seed = self.shuffle_after_epoch_seed if self.shuffle_after_epoch else None
        shuffles = self.random_shuffle or self.shuffle_after_epoch
        self.order = SampleOrder(
            size,
            self.num_shards,
            self.shard_id,
            stick_to_shard=self.stick_to_shard or self.shuffle_after_epoch,
            padded_length=batches * setup.batch_size if self.pad_last_batch else None,
            global_key=(_SHARED_SEED if own_seed is None else own_seed) if shuffles else None,
            reshuffle_globally=self.shuffle_after_epoch,
            shard_key=setup.key if self.random_shuffle else None,
        )

    def meta(self) -> dict[str, int]:
        size, shards = self.order.size, self.num_shards
        return {
            "epoch_size": size,
            "epoch_size_padded": -(-size // shards) * shards if self.pad_last_batch else size,
            "number_of_shards": shards,
            "shard_id": self.shard_id,
            "pad_last_batch": self.pad_last_batch,
            "stick_to_shard": self.order.stick_to_shard,
        }

    def run(self, workspace: Workspace, step: Step, *inputs: Batch) -> Sequence[Batch]:
        indices = self.order.indices(step.first_position, step.size)
        for slot, attempt in step.attempts.items():
            if step.replace_within_batch:
                position = step.first_position + step.stand_in(slot)
            else:
                position = self.order.replacement(step.first_position + slot, attempt)
            indices[slot] = self.order.indices(position, 1)[0]
        return self.read(workspace, indices)


_EXTENSIONS = "jpg jpeg png bmp tif tiff pnm ppm pgm pbm jp2 webp flac ogg wav"


@operator("readers.file")
class File(Reader):
    """Reads whole files, and gives their bytes and their labels.

    The files come from `files`, from `file_list`, or from the subfolders of `file_root`, which are
    numbered as classes in byte order.
    """

    file_root = Maybe(values.path, "The folder to list, or the one that relative names start from.")
    file_list = Maybe(
        values.path,
        "A text file with a name and its labels on each line. Names start from its folder.",
    )
    files = Maybe(values.list_of(values.path), "The files' names.")
    labels = Maybe(
        values.list_of(values.label),
        "The labels of `files`. Without it, a file's label is its index.",
    )
    file_filters = Option(
        values.list_of(values.text),
        [f"*.{extension}" for extension in _EXTENSIONS.split()],
        "Glob patterns for the files to list.",
    )
    dir_filters = Maybe(values.list_of(values.text), "Glob patterns for the subfolders to list.")
    case_sensitive_filter = Option(
        values.boolean, False, "Whether the patterns tell upper case from lower."
    )

    def check(self) -> None:
        super().check()
        self.refuse_together(["files"], ["file_list"])
        if not self.given("file_root", "file_list", "files"):
            raise ArgumentError("No files are named.", "Pass file_root, file_list or files.")
        if self.files == []:
            raise ArgumentError("`files` is empty.")
        if self.labels is not None and len(self.labels) != len(self.files or ()):
            raise ArgumentError(
                f"There are {len(self.labels)} `labels` for {len(self.files or ())} `files`."
            )

    def output_count(self) -> int:
        return 2

    def find_samples(self) -> int:
        root = self.file_root or ""
        if self.files is not None:
            labels = np.array(self.labels or range(len(self.files)))
            labels = labels.astype(np.float32 if labels.dtype.kind == "f" else np.int32)
            self._table = FileTable(
                root, [os.fsencode(name) for name in self.files], Labels(labels)
            )
        elif self.file_list is not None:
            self._table = read_file_list(self.file_list, self.file_root)
        else:
            self._table = list_classes(
                root or ".", self.file_filters, self.dir_filters or (), self.case_sensitive_filter
            )
        return len(self._table)

    def read(self, workspace: Workspace, indices: Array) -> Sequence[Batch]:
        return self._table.read(workspace, indices)
