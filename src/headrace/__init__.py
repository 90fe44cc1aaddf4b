"""Headrace loads and augments training data on CPU and GPU, with DALI's API."""

import importlib as _importlib
import typing as _typing

if _typing.TYPE_CHECKING:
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


def __getattr__(name: str) -> object:
    # Names load on first use: NumPy alone takes a tenth of a second to import.
    if name not in __all__:
        raise AttributeError(f"module 'headrace' has no attribute {name!r}")
    if name.islower() and name != "pipeline_def":
        return _importlib.import_module(f"headrace.{name}")
    return getattr(__getattr__("errors" if name == "Error" else "pipeline"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
