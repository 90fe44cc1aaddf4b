"""Reads samples out of indexed archives, whether they are files or objects."""

import os
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from headrace import _native
from headrace._batch import Array, Batch, Origins, Workspace
from headrace._enums import DALIDataType
from headrace._storage import access, paths
from headrace._storage.containers import Container
from headrace._storage.file_table import download, opening_files, raise_for
from headrace._storage.indexing import Archive, confirm
from headrace._storage.remote import Client
from headrace._storage.tar import BLOCK

ADVICE = "Restore the archive from a good copy."
EXTENT = np.dtype([("archive", "i4"), ("check", "u4"), ("offset", "i8"), ("size", "i8")])
_NOTHING = np.empty(0, np.uint64)

# Neighbours share a request, up to a length that still spreads a batch over many connections.
_LARGEST_GAP, _LONGEST_REQUEST = 32 << 10, 2 << 20


@dataclass
class _Request:
    archive: int
    begin: int
    end: int
    rows: list[int] = field(default_factory=list)


class Archives:
    def __init__(self, container: Container, archives: Sequence[Archive], table: Array) -> None:
        """`table` has an EXTENT for each [sample, part]."""
        self._container, self._archives, self.table = container, archives, table
        self._native = _native.Archives(
            [(os.fsencode(a.path), a.stamp.size, a.stamp.modified) for a in archives]
        )
        self._are_remote = [paths.is_url(archive.path) for archive in archives]
        self.is_remote = any(self._are_remote)
        # Those whose entries are only what an index file says.
        self._unwalked = {number for number, a in enumerate(archives) if a.index_path}
        self._confirming = threading.Lock()

    def holding(self, index: int) -> Archive:
        return self._archives[int(self.table["archive"][index, 0])]

    def glimpse(self, index: int) -> tuple[int | None, str | None]:
        """Of a sample's largest part."""
        parts = self.table[index]
        _, _, offset, size = parts[parts["size"].argmax()].tolist()
        if offset < 0:  # a member that cannot be read
            return size, None
        return access.glimpse(self.holding(index).path, offset, size)

    def read(
        self,
        workspace: Workspace,
        reader: Callable[..., tuple[list[_native.Buffer], list[tuple[int, str]]]],
        indices: Array,
        outputs: Sequence[tuple[DALIDataType, Origins]],
    ) -> list[Batch]:
        """Calls one of the extension's readers, and gives a 1-D batch for each output."""
        counts = np.empty((len(outputs), len(indices), 1), np.int64)
        memories = list(map(workspace.memory_for, range(len(outputs))))
        _downloads, fetched = self._fetch(workspace, indices, outputs[0][1])
        arguments = workspace.lane, self._native, self.table, indices, fetched, memories, counts
        with opening_files():
            buffers, failures = reader(*arguments)
            if doubts := [i for i, reason in failures if reason == _native.NOT_AS_INDEXED]:
                for sample in doubts:
                    self._confirm(self.table["archive"][indices[sample], 0])
                buffers, failures = reader(*arguments)
        raise_for(failures, outputs[0][1], ADVICE)
        return [
            Batch(buffer, buffer.address, shapes, dtype, origins=origins)
            for buffer, shapes, (dtype, origins) in zip(buffers, counts, outputs, strict=True)
        ]

    def _fetch(
        self, workspace: Workspace, indices: Array, origins: Origins
    ) -> tuple[object, Array]:
        """Downloads what is in object stores. Gives what holds the bytes, and their addresses."""
        if not self.is_remote:
            return None, _NOTHING
        parts = self.table.shape[1]
        rows = self.table[indices].ravel().tolist()
        requests = self._requests(rows)
        results = download(workspace, self._send, requests)
        # Any address will do for a part without bytes.
        addresses = [int(self._are_remote[row[0]]) for row in rows]
        failures: dict[int, str] = {}
        for request, result in zip(requests, results, strict=True):
            if isinstance(result, str):
                failures.update((row // parts, result) for row in request.rows)
                continue
            start = result.ctypes.data - request.begin
            for row in request.rows:
                addresses[row] = start + rows[row][2]
        raise_for(list(failures.items()), origins, ADVICE)
        return results, np.array(addresses, np.uint64)

    def _requests(self, rows: Sequence[tuple[int, int, int, int]]) -> list[_Request]:
        spans = sorted(
            (archive, max(offset - BLOCK * bool(check), 0), offset + size, row)
            for row, (archive, check, offset, size) in enumerate(rows)
            if self._are_remote[archive] and (size or check)
        )
        requests: list[_Request] = []
        for archive, begin, end, row in spans:
            last = requests[-1] if requests else None
            if not (
                last
                and last.archive == archive
                and begin <= last.end + _LARGEST_GAP
                and end <= last.begin + _LONGEST_REQUEST
            ):
                requests.append(last := _Request(archive, begin, end))
            last.end = max(last.end, end)
            last.rows.append(row)
        return requests

    def _send(self, client: Client, request: _Request) -> memoryview:
        archive = self._archives[request.archive]
        size = request.end - request.begin
        return client.read_range(archive.path, archive.stamp, request.begin, size)

    def _confirm(self, number: int) -> None:
        """A stale index is a mistake in the program, and no bad sample, so this raises for it."""
        with self._confirming:
            if number in self._unwalked:
                walked = confirm(self._container, self._archives[number])
                self._unwalked.remove(number)
                # A true index can still name a link, whose header is that of its target.
                if not walked.listing.problem:
                    self.table["check"][self.table["archive"] == number] = 0
