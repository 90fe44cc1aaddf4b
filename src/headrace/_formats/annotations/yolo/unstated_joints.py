"""Finds key points that no kpt_shape states, since they would pass for polygons."""

import contextlib
import re
from collections.abc import Iterator, Sequence

import numpy as np

from headrace._device.batch import Array
from headrace._storage.fingerprint import spread
from headrace._storage.text import whole_text
from headrace.errors import ArgumentError, Error

_FILES_LOOKED_AT = 16
_BOX_NUMBERS = 5
# Annotators draw a box a little too tight, or let a few joints stick out.
_SLACK, _MOST = 0.02, 0.75


def _fields(line: str) -> list[str]:
    """A comma is a decimal mark by the rule of yolo.cpp."""
    if "." not in line and len(re.findall(r"[ \t;]", line)) >= _BOX_NUMBERS - 1:
        line = re.sub(r"(?<=\d),(?=\d)", ".", line)
    return re.findall(r"[^\s,;]+", line)


def _long_lines(paths: Sequence[str]) -> Iterator[Array]:
    for index in spread(len(paths), _FILES_LOOKED_AT):
        with contextlib.suppress(Error, ValueError):  # it is a bad sample when its turn comes
            for line in whole_text(paths[index], "label file").splitlines():
                fields = _fields(line.partition("#")[0])
                if len(fields) > _BOX_NUMBERS:
                    yield np.array(fields, float)


def _numbers_for_each_joint(lines: Array) -> int:
    rest = lines[:, _BOX_NUMBERS:]
    has_visibility = rest.shape[1] % 3 == 0 and np.isin(rest[:, 2::3], (0, 1, 2)).all()
    return 3 if has_visibility else 2


def _is_box_around_joints(line: Array, per_joint: int) -> bool:
    centre, half, joints = line[1:3], line[3:5] / 2, line[_BOX_NUMBERS:].reshape(-1, per_joint)
    joints = joints[joints[:, 2:].all(axis=1), :2]  # the visible ones
    joints = joints[(joints >= 0).all(axis=1) & joints.any(axis=1)]
    are_inside = (np.abs(joints - centre) <= half + _SLACK).all(axis=1)
    is_in_image = (np.abs(centre - 0.5) + half <= 0.5 + _SLACK).all()
    are_spread = len(joints) < 2 or (np.ptp(joints, axis=0) >= half / 2).any()
    return bool(is_in_image and are_spread and are_inside.sum() >= _MOST * len(joints))


def refuse_unstated_joints(paths: Sequence[str]) -> None:
    """Polygons differ in length, and their first two points seldom make a box around the rest."""
    lines = list(_long_lines(paths)) if paths else []
    if len({len(line) for line in lines}) != 1 or len(lines[0]) % 2 == 0:
        return
    per_joint = _numbers_for_each_joint(np.array(lines))
    if sum(_is_box_around_joints(line, per_joint) for line in lines) >= _MOST * len(lines):
        joints = (len(lines[0]) - _BOX_NUMBERS) // per_joint
        raise ArgumentError(
            f"The lines in {paths[0]} and the other label files may be polygons, but look like "
            f"boxes with {joints} key points. There is no data.yaml to tell.",
            f"For key points, pass keypoint_shape=[{joints}, {per_joint}]. For polygons, give the "
            "data set a data.yaml without a kpt_shape.",
        )
