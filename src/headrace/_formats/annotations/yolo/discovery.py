"""From what the user names to a data set's settings, whether or not it has a data.yaml."""

import posixpath
import re
from dataclasses import replace

from headrace._formats.annotations.yolo.places import Places, within
from headrace._formats.annotations.yolo.settings import SPLIT_NAME, Settings
from headrace._formats.folders.listing import of_kinds
from headrace._formats.registry import FileKind
from headrace._storage import access, paths
from headrace._storage.text import whole_text
from headrace.errors import ArgumentError

YAML_ENDINGS = (".yaml", ".yml")
# Where labelImg, Label Studio, Darknet and CVAT write the classes' names, one on each line.
CLASS_LISTS = ("classes.txt", "obj.names", "classes.names")
_USUAL_NAME = "data.yaml"
_HAS_CLASSES = re.compile(r"^(?:names|nc)\s*:", re.MULTILINE)


def _load(path: str) -> Settings:
    from headrace._formats.annotations.yolo import data_yaml  # only this needs the YAML library

    return data_yaml.load(path)


def yaml_in(folder: str, places: Places) -> str | None:
    _, files = places.content(folder)
    if _USUAL_NAME in files:
        return within(folder, _USUAL_NAME)
    others = (within(folder, name) for name in files if name.lower().endswith(YAML_ENDINGS))
    found = [path for path in others if _HAS_CLASSES.search(whole_text(path, "YAML file"))]
    if len(found) > 1:
        raise ArgumentError(
            f"Both {found[0]} and {found[1]} describe a data set.", "Name the one to read."
        )
    return found[0] if found else None


def _splits_in(folder: str, places: Places) -> dict[str, list[str]]:
    folders, files = places.listing(folder)
    if names := list(filter(SPLIT_NAME.fullmatch, places.content(within(folder, "images"))[0])):
        return {name: [f"images/{name}"] for name in names}
    if names := list(filter(SPLIT_NAME.fullmatch, folders)):
        return {name: [_images_in(within(folder, name), places)] for name in names}
    # `test.txt` may as well be the label file of `test.jpg`.
    if not any(map(of_kinds([FileKind.IMAGE]), files)):
        lists = (name.removesuffix(".txt") for name in files if name.endswith(".txt"))
        if names := list(filter(SPLIT_NAME.fullmatch, lists)):
            return {name: [f"{name}.txt"] for name in names}
    return {"": [_images_in(folder, places)]}


def _images_in(folder: str, places: Places) -> str:
    return within(folder, "images") if "images" in places.listing(folder)[0] else folder


def _yaml_above(folder: str) -> str | None:
    """For one split's folder: `train`, `train/images` or `images/train`."""
    for _ in range(2):
        folder, name = posixpath.split(folder)
        if name != "images" and not SPLIT_NAME.fullmatch(name):
            break
        if access.exists(path := within(folder, _USUAL_NAME)):
            return path
    return None


def _without_yaml(source: str, folder: str, splits: dict[str, list[str]]) -> Settings:
    lists = (within(folder, place + name) for place in ("", "labels/") for name in CLASS_LISTS)
    path = next(filter(access.exists, lists), None)
    lines = whole_text(path, "list of classes").split("\n") if path else []
    names = list(filter(None, map(str.strip, lines)))
    return Settings(
        source, folder, splits, class_names=names, class_count=len(names), has_yaml=False
    )


def discover(source: str, places: Places) -> Settings:
    """`source` is a YAML file, a folder or a list of images."""
    source = paths.absolute(source)
    if source.lower().endswith(YAML_ENDINGS):
        return _load(source)
    source = within(source, "")
    if places.is_folder(source):
        if path := yaml_in(source, places):
            return _load(path)
        folder, splits = source, _splits_in(source, places)
        path = _yaml_above(source)
    elif source.lower().endswith(".txt"):
        folder, splits = paths.folder_of(source), {"": [source]}
        path = yaml_in(folder, places)
    else:
        with access.reporting("data set", source):
            access.stamp(source)
        raise ArgumentError(
            f"{source} is not a YAML file, a folder or a .txt list of images.",
            "Name the data set's data.yaml. If it is in an archive, unpack that.",
        )
    if path:
        return replace(_load(path), source=source, folder=folder, splits=splits, root=None)
    return _without_yaml(source, folder, splits)
