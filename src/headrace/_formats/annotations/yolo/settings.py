"""What a data.yaml says, or what a folder shows without one."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from headrace._formats.annotations.description import MOST_JOINTS
from headrace._formats.folders.classes import SPLITS

SPLIT_NAME = re.compile(rf"(?:mini)?(?:{SPLITS})+(?:[-_0-9].*)?", re.IGNORECASE)


class KeypointShape(NamedTuple):
    joints: int = 0
    numbers: int = 0  # for each joint

    @property
    def is_valid(self) -> bool:
        return 1 <= self.joints <= MOST_JOINTS and self.numbers in (2, 3)


@dataclass(frozen=True)
class Settings:
    source: str  # the file that they are from, or else the folder or the list
    folder: str
    # Each one's folders, lists and images, as they are written. A set without splits has "".
    splits: Mapping[str, list[str]]
    root: str | None = None  # the file's `path`
    class_names: list[str] = field(default_factory=list)  # with "" for an unused number
    class_count: int = 0  # or 0 if it is not known
    keypoint_shape: KeypointShape = field(default_factory=KeypointShape)
    flip_order: list[int] | None = None
    is_from_roboflow: bool = False
    has_yaml: bool = True
