"""Builds `fn` and its submodules from the operator definitions."""

import inspect
import sys
import textwrap
from collections.abc import Callable
from types import ModuleType
from typing import Any

import headrace._operators  # noqa: F401  (registers the operators)
from headrace._graph.arguments import Hint, PerSample
from headrace._graph.nodes import call
from headrace._graph.operator import OPERATORS, Operator
from headrace._operators.external_source import ExternalSource, external_source
from headrace.errors import _suggest

_Parameter = inspect.Parameter


def _docstring(definition: type[Operator]) -> str:
    entries = [
        f"device: {' or '.join(map(repr, definition.devices))}.",
        "name: Lets other calls refer to this operator.",
        "preserve: Runs the operator even if nothing uses its outputs.",
    ]
    hints = []
    for name, argument in definition.arguments().items():
        if isinstance(argument, Hint):
            hints.append(name)
        else:
            entries.append(
                f"{name}: {argument.doc}" + " May be a DataNode." * isinstance(argument, PerSample)
            )
    listed = "\n".join(
        textwrap.fill(e, 96, initial_indent="    ", subsequent_indent="        ") for e in entries
    )
    ignored = textwrap.fill(f"Accepted for DALI's sake, without effect: {', '.join(hints)}.", 96)
    return f"{inspect.getdoc(definition)}\n\nKeyword Args:\n{listed}\n\n{ignored}"


def _signature(definition: type[Operator], by_position: tuple[str, ...]) -> inspect.Signature:
    defaults = {
        name: _Parameter.empty if a.required else a.default
        for name, a in definition.arguments().items()
    }
    defaults = {"device": None, "name": None, "preserve": False, **defaults}
    variadic = [definition.variadic_inputs] if definition.variadic_inputs else []
    return inspect.Signature(
        [
            *(_Parameter(name, _Parameter.POSITIONAL_ONLY) for name in definition.inputs),
            *(
                _Parameter(name, _Parameter.POSITIONAL_ONLY, default=None)
                for name in definition.optional_inputs
            ),
            *(
                _Parameter(name, _Parameter.POSITIONAL_OR_KEYWORD, default=None)
                for name in by_position
            ),
            *(_Parameter(name, _Parameter.VAR_POSITIONAL) for name in variadic),
            *(
                _Parameter(n, _Parameter.KEYWORD_ONLY, default=d)
                for n, d in defaults.items()
                if n not in by_position
            ),
        ]
    )


def _caller(definition: type[Operator]) -> Callable[..., Any]:
    def function(*inputs: Any, **arguments: Any) -> Any:
        outputs = call(definition, inputs, arguments)
        if outputs and (names := outputs[0]._node.instantiate().output_names()):
            return dict(zip(names, outputs, strict=True))
        return outputs[0] if len(outputs) == 1 else outputs

    return function


def _submodule(parent: ModuleType, name: str) -> ModuleType:
    full_name = f"{parent.__name__}.{name}"
    if full_name not in sys.modules:

        def missing(attribute: str) -> Any:
            raise unknown_operator(full_name, attribute)

        module = sys.modules[full_name] = ModuleType(full_name)
        vars(module)["__getattr__"] = missing
        setattr(parent, name, module)
    return sys.modules[full_name]


def _publish(
    root: str, definition: type[Operator], function: Any, by_position: tuple[str, ...] = ()
) -> None:
    *packages, name = definition.name.split(".")
    module = sys.modules[root]
    for package in packages:
        module = _submodule(module, package)
    function.__name__ = function.__qualname__ = name
    function.__module__ = module.__name__
    function.__doc__ = _docstring(definition)
    function.__signature__ = _signature(definition, by_position)
    setattr(module, name, function)


def populate(root: str) -> None:
    for definition in OPERATORS.values():
        _publish(root, definition, _caller(definition))
    _publish(root, ExternalSource, external_source, by_position=("source", "num_outputs"))


def unknown_operator(module: str, name: str) -> AttributeError:
    wanted = f"{module.removeprefix('headrace.')}.{name}"
    known = [f"fn.{operator}" for operator in (*OPERATORS, ExternalSource.name)]
    return AttributeError(
        f"Headrace has no operator `{wanted}`. {_suggest(wanted, known) or ''}".strip()
    )
