"""The tables of DALI's names, and every operator's arguments, against the installed DALI."""

import ast
import enum
import inspect
from operator import attrgetter
from pathlib import Path
from types import ModuleType

import numpy as np
import pytest

import headrace
from headrace._dali import arguments, missing, operators
from headrace._graph.arguments import Hint, PerSample
from headrace._surface import signatures
from headrace._surface.namespace import definitions

pytestmark = pytest.mark.parity

SHARED = sorted(operators.NAMES & definitions().keys())
# DALI's ways to write "left out", where a definition here has None.
UNSET = (None, "", [], -1, 0, [0], "NO_TYPE")
# Left out, these follow from other arguments or from the decoder, whatever default DALI lists.
DERIVED = {"axes", "file_filters", "mag_filter", "min_filter"}
# DALI's Python layer has another default than its schema.
OVERRIDDEN = {("dl_tensor_python_function", "batch_processing"): True}


def walk(module, prefix=""):
    for name, value in vars(module).items():
        if name.startswith("_") or name == "hidden":
            continue
        if not isinstance(value, ModuleType):
            yield prefix + name, value
        elif value.__name__ == f"{module.__name__}.{name}":
            yield from walk(value, f"{prefix}{name}.")


@pytest.fixture(scope="module")
def schemas(dali):
    """By name in `fn`. Plugins that other tests import are left out."""
    names = {name: getattr(f, "_schema_name", None) for name, f in walk(dali.fn)}
    names["external_source"] = "ExternalSource"
    return {name: dali.backend.GetSchema(schema) for name, schema in names.items() if schema}


def test_the_table_has_every_operator(dali, schemas):
    assert dali.__version__ == operators.VERSION
    assert schemas.keys() == operators.NAMES | operators.OLD_NAMES.keys()
    for old, new in operators.OLD_NAMES.items():
        successor = schemas[old].DeprecatedInFavorOf() or schemas[old].Name()
        assert dali.backend.GetSchema(successor).Name() == schemas[new].Name(), old
        assert {*schemas[old].GetArgumentNames()} <= {*schemas[new].GetArgumentNames()}, old


def test_class_names(dali, schemas):
    classes = {name for name, value in walk(dali.ops) if isinstance(value, type)} - {"count"}
    assert {operators.class_name(name) for name in schemas} == classes


def test_the_tables_of_modules_and_attributes(dali):
    root = Path(dali.__file__).parent
    for name in missing.MODULES - {"pipeline.experimental"}:
        path = root.joinpath(*name.split("."))
        assert path.is_dir() or any(path.parent.glob(f"{path.name}.*")), name
    for folder, prefix in ((root, ""), (root / "plugin", "plugin.")):
        paths = [*folder.glob("[a-z]*.py"), *(p.parent for p in folder.glob("[a-z]*/__init__.py"))]
        assert {prefix + path.stem for path in paths} - {"internal"} <= missing.MODULES
    for name in missing.ATTRIBUTES:
        assert attrgetter(name)(dali) is not None


def test_old_and_ignored_arguments(schemas):
    for name in sorted(operators.NAMES):
        schema = schemas[name]
        known = schema.GetArgumentNames(include_hidden=True)
        old = {a: schema.DeprecatedArgInfo(a) for a in known if schema.IsDeprecatedArg(a)}
        renamed = {a: info["renamed_to"] for a, info in old.items() if info["renamed_to"]}
        assert arguments.RENAMED.get(name, {}) == renamed, name
        if definition := definitions().get(name):
            removed = {a for a in old if old[a]["removed"]}
            assert removed <= {*signatures.without_effect(definition)}, name
        assert {*arguments.ignored(name)} <= {*known}, name


def dali_default(schema, name):
    if not schema.HasArgumentDefaultValue(name):
        return None
    text = schema.GetArgumentDefaultValueString(name)
    if text.startswith("DALI"):
        return text.partition(".")[2]
    return float(text) if text in ("inf", "-inf", "nan") else ast.literal_eval(text)


def same_default(ours, theirs):
    if ours is None:
        return theirs in UNSET
    if isinstance(ours, enum.Enum):
        return theirs in (ours.name, ours.value)
    ours, theirs = np.ravel(ours), np.ravel(theirs)
    if ours.dtype.kind in "UO" or theirs.dtype.kind in "UO":
        return ours.tolist() == theirs.tolist()
    return ours.shape == theirs.shape and np.allclose(ours, theirs, atol=0, equal_nan=True)


@pytest.mark.parametrize("name", SHARED)
def test_arguments_and_defaults(schemas, name):
    schema, definition = schemas[name], definitions()[name]
    declared = definition.arguments()
    elsewhere = {"preserve", *arguments.ignored(name)}
    elsewhere |= {*arguments.RENAMED.get(name, ())}
    problems = []
    for key in schema.GetArgumentNames():
        if (argument := declared.get(key)) is None:
            problems += [f"{key} is missing"] * (key not in elsewhere)
            continue
        if isinstance(argument, Hint):
            continue
        if schema.IsTensorArgument(key) and not isinstance(argument, PerSample):
            problems.append(f"{key} takes no DataNode")
        if argument.required and schema.IsArgumentOptional(key):
            problems.append(f"{key} is required")
        theirs = OVERRIDDEN.get((name, key), dali_default(schema, key))
        derived = key in DERIVED and argument.default is None
        if theirs is not None and not derived and not same_default(argument.default, theirs):
            problems.append(f"{key} defaults to {argument.default!r}, not {theirs!r}")
    assert problems == []
    assert set(schema.GetSupportedBackends()) <= set(definition.devices)
    assert len(definition.inputs) <= schema.MinNumInput()
    most = len(definition.inputs) + len(definition.optional_inputs)
    assert definition.variadic_inputs or most >= schema.MaxNumInput()


def test_pipeline_has_every_member_and_argument(dali):
    assert {name for name in dir(dali.Pipeline) if name[0] != "_"} <= set(dir(headrace.Pipeline))
    theirs, ours = (inspect.signature(lib.Pipeline).parameters for lib in (dali, headrace))

    def positional(parameters):
        return [(p.name, p.default) for p in parameters.values() if p.kind < p.KEYWORD_ONLY]

    assert positional(ours) == positional(theirs)
    defaults = {name: parameter.default for name, parameter in theirs.items()}
    for given in ({}, {"prefetch_queue_depth": {"cpu_size": 3, "gpu_size": 1}, "exec_dynamic": 0}):
        settings = {**defaults, "batch_size": 2, "num_threads": 1, "seed": 5, **given}
        pipes = dali.Pipeline(**settings), headrace.Pipeline(**settings)
        for name, _ in inspect.getmembers(dali.Pipeline, lambda m: isinstance(m, property)):
            if name not in ("batch_size", "num_outputs", "prefetch_queue_depth"):
                assert getattr(pipes[0], name) == getattr(pipes[1], name), name
