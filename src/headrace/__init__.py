"""Headrace loads and augments training data on CPU and GPU, with DALI's API."""

from headrace import errors, fn, pipeline, tensors, types
from headrace.errors import Error
from headrace.pipeline import DataNode, Pipeline, pipeline_def

__version__ = "0.1.0"

__all__ = [
    "DataNode",
    "Error",
    "Pipeline",
    "errors",
    "fn",
    "pipeline",
    "pipeline_def",
    "tensors",
    "types",
]
