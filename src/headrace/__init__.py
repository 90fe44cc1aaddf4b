"""Headrace loads and augments training data on CPU and GPU, with DALI's API."""

import importlib as _importlib
import typing as _typing

if _typing.TYPE_CHECKING:
    from headrace import errors, fn, pickling, pipeline, tensors, tfrecord, types
    from headrace.errors import Error
    from headrace.pipeline import DataNode, Pipeline, pipeline_def

__version__ = "0.1.0"

__all__ = [
    "DataNode",
    "Error",
    "Pipeline",
    "errors",
    "fn",
    "pickling",
    "pipeline",
    "pipeline_def",
    "tensors",
    "tfrecord",
    "types",
]

# The other public names are modules.
_DEFINED_IN = {
    "DataNode": "pipeline",
    "Error": "errors",
    "Pipeline": "pipeline",
    "pipeline_def": "pipeline",
}


def __getattr__(name: str) -> object:
    # Names load on first use: NumPy alone takes a tenth of a second to import.
    if name not in __all__:
        raise AttributeError(f"module 'headrace' has no attribute {name!r}")
    module = _importlib.import_module(f"headrace.{_DEFINED_IN.get(name, name)}")
    return getattr(module, name) if name in _DEFINED_IN else module


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
