"""The class that Ray runs in each worker process."""

from typing import Any

import ray

import headrace
from headrace._runtime.cluster.failures import own_name
from headrace._runtime.cluster.host import Host
from headrace._runtime.cluster.protocol import Reply, Request


class HeadraceWorker:
    """Its name and `report` must stay as they are, so that two releases can tell they differ."""

    def __init__(self) -> None:
        self._host: Host | None = None

    def report(self, version: str, job: list[Any]) -> tuple[str, str, Reply | None]:
        """Takes up the job if that is still to do. In a list, the job is fetched only then."""
        reply = None
        if version == headrace.__version__ and not self._host:
            reply = (host := Host()).start(ray.get(job[0]))
            self._host = None if reply.failure else host
        return headrace.__version__, own_name(), reply

    def serve(self, request: Request) -> Reply | None:
        """None if Ray has started the process anew since its last report."""
        return self._host.serve(request) if self._host else None
