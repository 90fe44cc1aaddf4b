"""The operators, as classes: DALI's older style. Arguments go to the constructor or to the call."""

from headrace._dali.operators import class_name as _class_name
from headrace._surface.classes import Compose as Compose
from headrace._surface.classes import make_class as _make_class
from headrace._surface.namespace import Namespace as _Namespace

_namespace = _Namespace(__name__, _class_name, _make_class)
