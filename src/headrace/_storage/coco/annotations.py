"""A data set's annotations, in flat arrays."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from headrace._batch import Array
from headrace._storage.names import Names


class Rows(NamedTuple):
    """The rows of all images back to back, and how many each image has."""

    rows: Array
    counts: Array


class Parts(NamedTuple):
    """Polygons and their vertices, or run-length masks and their runs."""

    # A row is (object, first item, end item), which all count within the image.
    ranges: Rows
    items: Rows

    @classmethod
    def of(
        cls, images: int, owners: Array, objects: Array, lengths: Array, items: Array
    ) -> "Parts":
        """From each part's image, in rising order, its object there, and its number of items."""
        item_counts = np.bincount(owners, lengths, images).astype(np.int64)
        ends = lengths.cumsum() - starts_of(item_counts)[owners]
        ranges = np.column_stack([objects, ends - lengths, ends]).astype(np.int32)
        return cls(Rows(ranges, np.bincount(owners, minlength=images)), Rows(items, item_counts))


def starts_of(counts: Array) -> Array:
    starts: Array = counts.cumsum() - counts
    return starts


@dataclass(frozen=True)
class Annotations:
    """What was not asked for is None."""

    names: Names
    boxes: Rows
    labels: Rows
    ids: Array | None
    polygons: Parts | None
    run_masks: Parts | None
    sizes: Array | None  # each image's height and width
    is_relative: bool  # whether coordinates are fractions of the image's size

    def arrays(self) -> Iterator[Array]:
        yield from (*self.boxes, self.labels.rows)
        for parts in filter(None, (self.polygons, self.run_masks)):
            yield from (*parts.ranges, *parts.items)
        yield from (array for array in (self.ids, self.sizes) if array is not None)


@dataclass(frozen=True)
class Wanted:
    """Which annotations to load, beyond boxes and labels."""

    ids: bool
    polygons: bool
    pixel_masks: bool  # they need the polygons too
