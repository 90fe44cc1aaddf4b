"""Reading data sets in YOLO's layout."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from headrace._base.enums import DALIImageType
from headrace._base.warning import warn
from headrace._device.batch import Array, Batch
from headrace._device.workspace import Workspace
from headrace._formats.annotations.description import MOST_JOINTS, distinct
from headrace._formats.annotations.yolo.discovery import discover
from headrace._formats.annotations.yolo.images import ImageSearch, choose_split
from headrace._formats.annotations.yolo.label_files import LabelFiles, Objects
from headrace._formats.annotations.yolo.pairing import Pairs, pair
from headrace._formats.annotations.yolo.places import Places
from headrace._formats.annotations.yolo.settings import KeypointShape, Settings
from headrace._formats.annotations.yolo.unstated_joints import refuse_unstated_joints
from headrace._graph import values
from headrace._graph.arguments import Maybe, Required
from headrace._graph.operator import operator
from headrace._operators.readers.annotated import AnnotationReader, name_box_form
from headrace._operators.readers.dataset import Dataset, Files, SampleDigest
from headrace._primitives.decode import EncodedImages
from headrace._storage import access
from headrace._storage.file_stamps import UNKNOWN, FileStamps
from headrace._storage.file_table import FileTable
from headrace._storage.names import Names
from headrace.errors import ArgumentError, SampleError

# An odd factor loses no bit of a stamp, and keeps equal changes to both files from cancelling.
_STAMP_FACTOR = np.uint64(0x9E3779B97F4A7C15)


def _keypoint_shape(value: Any) -> tuple[int, int]:
    numbers = values.list_of(values.integer)(value)
    if len(numbers) != 2 or not KeypointShape(*numbers).is_valid:
        raise values.WrongValue(f"the number of joints, up to {MOST_JOINTS:,}, and then 2 or 3")
    return numbers[0], numbers[1]


def image_shapes(files: Batch, is_upright: bool) -> Array:
    """As a decoder will give them, from the files' headers."""
    try:
        return EncodedImages(files, DALIImageType.RGB, is_upright).shapes
    except SampleError as error:
        error._name_sources(files.describe)
        raise


class YoloImages(Files):
    """A label file is read with its image, so a large data set starts as soon as it is listed."""

    def __init__(
        self,
        root: str,
        images: Sequence[str],
        labels: Sequence[str | None],
        settings: Settings,
        is_upright: bool = True,
        gives_keypoints: bool = False,
    ) -> None:
        start = root.rstrip("/") + "/"
        super().__init__(FileTable(root, Names.of(path.removeprefix(start) for path in images)))
        names = [path and path.removeprefix(start) for path in labels]
        self._labels = LabelFiles(root, names, settings)
        self._is_upright, self._gives_keypoints = is_upright, gives_keypoints

    def read_objects(self, workspace: Workspace, indices: Array) -> tuple[Batch, Objects]:
        files = self.table.read(workspace, indices)
        shapes = image_shapes(files, self._is_upright)
        return files, self._labels.read(workspace, indices, shapes, self.origins(indices, 1))

    def read(self, workspace: Workspace, indices: Array) -> Sequence[Batch]:
        files, objects = self.read_objects(workspace, indices)
        return files, objects.boxes, objects.labels, *[objects.keypoints] * self._gives_keypoints

    @functools.cached_property
    def _label_stamps(self) -> FileStamps:
        return FileStamps(self._labels.table)

    def stamps(self, workspace: Workspace, indices: Array) -> Array:
        stamps = super().stamps(workspace, indices)
        slots, numbers = self._labels.files_of(indices)
        own, theirs = stamps[slots], self._label_stamps.of(workspace, numbers)
        are_known = (own != UNKNOWN) & (theirs != UNKNOWN)
        stamps[slots] = np.where(are_known, own + theirs * _STAMP_FACTOR, UNKNOWN)
        return stamps

    def identity(self) -> Iterable[Any]:
        meaning = repr((self._labels.form, self._is_upright)).encode()
        return *super().identity(), meaning, self._labels.gaps

    def sample_digest(self, index: int) -> SampleDigest:
        size, digest = super().sample_digest(index)
        if (number := self._labels.numbers[index]) < 0:
            return size, digest
        label_size, label_digest = access.sample_digest(self._labels.table.path(number))
        if label_size == 0:  # it says what no file does
            return size, digest
        return size, digest and label_digest and digest + label_digest


def why_unlabelled(folder: str, expected: str) -> str:
    where = "beside them" if expected == folder else f"in {expected} or beside them"
    return f"The images in {folder} have no label files, which would be {where}."


@operator("readers.yolo")
class Yolo(AnnotationReader):
    """Reads images and their label files in YOLO's layout.

    The outputs are the files' bytes, the boxes and the labels. A box is left, top, right and
    bottom, in pixels of the decoded image. An image without a label file has no objects.
    """

    first_argument = "source"
    box_form = name_box_form(is_ltrb=True, is_relative=False)

    source = Required(values.path, "The data.yaml, the data set's folder, or a list of images.")
    split = Maybe(values.text, 'The part to read, such as "val". The default is "train".')
    file_root = Maybe(
        values.path, "The folder that the splits' paths start from, in place of the file's `path`."
    )
    keypoint_shape = Maybe(
        _keypoint_shape,
        "The number of joints and of numbers for each, in place of the file's `kpt_shape`.",
    )

    def output_count(self) -> int:
        return 3 + self.keypoints

    def _settings(self, places: Places) -> Settings:
        settings = discover(self.source, places)
        if self.keypoint_shape:
            settings = replace(settings, keypoint_shape=KeypointShape(*self.keypoint_shape))
        if self.keypoints and not settings.keypoint_shape.joints:
            raise ArgumentError(
                f"keypoints=True needs to know the joints, but {settings.source} has no kpt_shape.",
                "Add it to the data.yaml, or pass it as in keypoint_shape=[17, 3].",
            )
        return settings

    def _gives_labels(self) -> bool:
        return not set(range(1, self.output_count())) <= self.usage.unused_outputs

    def _expect_labels(self, pairs: Pairs, example: str) -> None:
        """Images whose labels are somewhere else would be taught as background."""
        if not self._gives_labels():
            return
        advice = "If they show only background, give one of them an empty label file."
        if any(pairs.labels):
            if pairs.unlabelled:
                warn(f"{why_unlabelled(*pairs.unlabelled[0])} {advice}")
        elif pairs.strays:
            raise ArgumentError(
                f"No label file is named after an image. One of them is {pairs.strays[0]}.",
                "Give each the name of its image, with .txt as the extension.",
            )
        elif pairs.unlabelled:
            raise ArgumentError(why_unlabelled(*pairs.unlabelled[0]), advice)
        else:
            raise ArgumentError(f"Neither {example} nor any other image has a label file.", advice)

    def find_samples(self) -> Dataset:
        settings = self._settings(places := Places())
        split = choose_split(settings, self.split)
        search = ImageSearch(settings, self.file_root, places)
        images = search.images(split)
        self._expect_labels(pairs := pair(images, places), images[0])
        if self._gives_labels() and not (settings.has_yaml or settings.keypoint_shape.joints):
            refuse_unstated_joints(list(filter(None, pairs.labels)))
        self.class_names = {2: distinct(settings.class_names)}
        return YoloImages(
            search.root, images, pairs.labels, settings, self.is_upright, self.keypoints
        )
