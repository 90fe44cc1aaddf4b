"""Works out which samples the conditions of `fn.keep_if` hold for."""

import os
from collections.abc import Mapping, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass
from typing import cast

import numpy as np

from headrace._base.threads import is_stopping
from headrace._device.batch import Array
from headrace._device.workspace import Workspace
from headrace._operators.readers.streaming.sifting import KEPT, REJECTED, UNJUDGED
from headrace._runtime.order.conditions import Condition, Readable
from headrace.errors import Error, SampleError

# What is judged at once when all samples are.
_SCAN_BYTES, _SCAN_SAMPLES = 16 << 20, 1 << 16


def remark_on(conditions: Sequence[Condition]) -> str:
    sites = (f"{os.path.basename(each.site.filename)}:{each.site.line}" for each in conditions)
    return f"gives only what fn.keep_if ({', '.join(sites)}) keeps"


@dataclass(frozen=True)
class Verdicts:
    conditions: Sequence[Condition]
    readers: Mapping[int, Readable]
    # One for each place. They are filled in.
    known: Array

    def judge(self, workspace: Workspace, places: Array) -> int:
        """Gives the bytes that it has read. An error numbers a sample by its index in `places`."""
        pending, total = np.flatnonzero(self.known[places] == UNJUDGED), 0
        for condition in self.conditions:
            if not len(pending):
                break
            try:
                holds, read = condition.judge(workspace, self.readers, places[pending])
            except Error as error:
                error._renumber(pending)
                raise
            self.known[places[pending[~holds]]] = REJECTED
            pending, total = pending[holds], total + read
        self.known[places[pending]] = KEPT
        return total

    def _judge_good(self, workspace: Workspace, places: Array) -> int:
        """A failure loses the others' verdicts too, so those are tried again in halves."""
        try:
            return self.judge(workspace, places)
        except SampleError as error:
            if error.sample is None:
                raise
            places = np.delete(places, [cast(int, each.sample) for each in (error, *error.others)])
        return sum(self._judge_good(workspace, half) for half in np.array_split(places, 2))

    def judge_all(self, workspace: Workspace, count: int = 1) -> None:
        """It begins with so many at once. Bad samples stay unjudged."""
        start, size = 0, len(self.known)
        while start < size:
            if is_stopping():  # after Ctrl-C or closing
                raise CancelledError
            places, start = np.arange(start, min(start + count, size)), start + count
            read = self._judge_good(workspace, places)
            count = max(min(2 * count, _SCAN_SAMPLES, count * _SCAN_BYTES // (read + 1)), 1)
