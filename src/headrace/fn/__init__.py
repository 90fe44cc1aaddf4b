"""The operators, as functions. Each is derived from its definition; `help` shows its arguments."""

from typing import Any as _Any

from headrace.fn import _namespace

_namespace.populate(__name__)


def __getattr__(name: str) -> _Any:
    raise _namespace.unknown_operator(__name__, name)
