"""Reads samples out of indexed archives, whether they are files or objects."""

import os
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from headrace import _native
from headrace._batch import Array, Batch, Origins, Workspace
from headrace._enums import DALIDataType
from headrace._storage import paths
from headrace._storage.containers import Container
from headrace._storage.file_table import download, opening_files, raise_for
from headrace._storage.indexing import Archive, confirm
from headrace._storage.remote import Client

ADVICE = "Restore the archive from a good copy."

# Neighbours share a request, up to a length that still spreads a batch over many connections.
_LARGEST_GAP, _LONGEST_REQUEST = 32 << 10, 2 << 20


@dataclass
class _Request:
    archive: int
    begin: int
    end: int
    rows: list[int] = field(default_factory=list)


class Archives:
    def __init__(self, container: Container, archives: Sequence[Archive]) -> None:
        self._container, self._archives = container, archives
        self._native = _native.Archives(
            [(os.fsencode(a.path), a.stamp.size, a.stamp.modified) for a in archives]
        )
        self._are_remote = np.array([paths.is_url(archive.path) for archive in archives])
        self.is_remote = bool(self._are_remote.any())
        # Those whose entries are only what an index file says.
        self.unconfirmed = np.array([archive.index_path is not None for archive in archives])
        self._walked: set[int] = set()
        self._confirming = threading.Lock()

    def __getitem__(self, number: int) -> Archive:
        return self._archives[number]

    def fetch(self, workspace: Workspace, extents: Array, origins: Origins) -> object:
        """Downloads what is in object stores, and keeps it for as long as the result lives.

        `extents` is int64 [..., sample, (archive, offset, size, address)]. It gets the addresses.
        """
        if not self.is_remote:
            return None
        rows, samples = extents.reshape(-1, 4), extents.shape[-2]
        requests = self._requests(rows)
        results = download(workspace, self._send, requests)
        failures: dict[int, str] = {}
        for request, result in zip(requests, results, strict=True):
            if isinstance(result, str):
                failures.update((row % samples, result) for row in request.rows)
                continue
            start = result.ctypes.data - request.begin
            for row in request.rows:
                rows[row, 3] = start + rows[row, 1]
        raise_for(list(failures.items()), origins, ADVICE)
        return results

    def _requests(self, rows: Array) -> list[_Request]:
        wanted = np.flatnonzero(self._are_remote[rows[:, 0]] & (rows[:, 2] > 0))
        requests: list[_Request] = []
        for (archive, offset, size), row in sorted(
            zip(rows[wanted, :3].tolist(), wanted.tolist(), strict=True)
        ):
            last = requests[-1] if requests else None
            if not (
                last
                and last.archive == archive
                and offset <= last.end + _LARGEST_GAP
                and offset + size <= last.begin + _LONGEST_REQUEST
            ):
                requests.append(last := _Request(archive, offset, offset))
            last.end = max(last.end, offset + size)
            last.rows.append(row)
        return requests

    def _send(self, client: Client, request: _Request) -> memoryview:
        archive = self._archives[request.archive]
        size = request.end - request.begin
        return client.read_range(archive.path, archive.stamp, request.begin, size)

    def read(
        self,
        workspace: Workspace,
        reader: Callable[..., tuple[list[_native.Buffer], list[tuple[int, str]]]],
        arguments: Sequence[Any],
        extents: Array,
        dtypes: Sequence[DALIDataType],
        origins: Origins,
    ) -> list[Batch]:
        """Calls one of the extension's readers, and gives a 1-D batch for each type."""
        counts = np.empty((len(dtypes), len(extents), 1), np.int64)
        with opening_files():
            buffers, failures = reader(workspace.lane, self._native, extents, counts, *arguments)
        for sample, reason in failures:
            if reason == _native.NOT_AS_INDEXED:
                self._confirm(extents[sample, 0])
        raise_for(failures, origins, ADVICE)
        return [
            Batch(buffer, buffer.address, shapes, dtype, origins=origins)
            for buffer, shapes, dtype in zip(buffers, counts, dtypes, strict=True)
        ]

    def _confirm(self, number: int) -> None:
        """A stale index is a mistake in the program, and no bad sample, so this raises for it."""
        with self._confirming:
            if self.unconfirmed[number] and number not in self._walked:
                walked = confirm(self._container, self._archives[number])
                self._walked.add(number)
                self.unconfirmed[number] = bool(walked.listing.problem)
