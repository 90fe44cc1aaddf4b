"""Preprocessing on a Ray cluster: remote workers for a trainer, and pipelines in Ray Data."""

import importlib.util

if importlib.util.find_spec("ray") is None:
    raise ModuleNotFoundError(
        "headrace.plugin.ray needs Headrace's ray extra. "
        'Run `pip install "headrace[ray]"` (in a checkout, `pip install ".[ray]"`).',
        name="ray",
    )

from headrace.plugin.ray._cluster import connect
from headrace.plugin.ray._mapper import BatchMapper
from headrace.plugin.ray._workers import Workers

__all__ = ["BatchMapper", "Workers", "connect"]
