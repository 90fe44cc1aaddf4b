"""The operators, as functions. Each is derived from its definition; `help` shows its arguments."""

from headrace._surface.functions import make_function as _make_function
from headrace._surface.namespace import Namespace as _Namespace

_namespace = _Namespace(__name__, str, _make_function)
