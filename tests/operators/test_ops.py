"""The `ops` classes, lists of inputs, old names, and the errors for what only DALI has."""

import inspect
import pickle
from operator import attrgetter

import numpy as np
import pytest
from helpers import assert_same, outputs, picture, python, run, samples

from headrace import Pipeline, fn, ops, types
from headrace._dali import operators
from headrace._surface.namespace import definitions
from headrace.errors import ArgumentError, ArgumentTypeError

IMAGES = [picture(20, 30), picture(25, 18, seed=1)]


def image():
    return fn.external_source()


def test_every_operator_has_a_function_a_class_and_its_old_names():
    for name, definition in definitions().items():
        made = attrgetter(name)(fn), attrgetter(operators.class_name(name))(ops)
        for each in made:
            assert definition.arguments().keys() <= inspect.signature(each).parameters.keys()
            assert pickle.loads(pickle.dumps(each)) is each
        for old in (old for old, new in operators.OLD_NAMES.items() if new == name):
            assert (attrgetter(old)(fn), attrgetter(operators.class_name(old))(ops)) == made
    assert {"Compose", "FileReader", "Resize", "readers"} <= set(dir(ops))


def test_an_operator_that_is_registered_later_appears():
    code = """
from headrace import fn, ops
from headrace._graph.operator import Operator, operator
operator("mine.new_bbox")(type("New", (Operator,), {}))
operator("fire")(type("Fire", (Operator,), {}))
operator("_private")(type("Private", (Operator,), {}))
from headrace.ops import *
print(fn.mine.new_bbox.__name__, mine.NewBBox.__name__, Fire.__name__, hasattr(fn, "_private"))
"""
    assert python(code).split() == ["new_bbox", "NewBBox", "Fire", "False"]


def test_arguments_come_from_both_places_and_an_object_serves_twice(device):
    def graph(x):
        crop = ops.Crop(device=device, crop_h=4, output_dtype=types.INT16, image_type=types.RGB)
        return crop(x, crop_w=5, crop_pos_x=0, crop_pos_y=0), crop(x, crop_w=2, seed=3)

    corner, middle = outputs(graph, IMAGES, layout="HWC")
    assert_same(corner, [each[:4, :5].astype(np.int16) for each in IMAGES])
    assert middle[0].shape == (4, 2, 3)


def test_compose_moves_data_and_gives_keywords_to_the_first(device):
    flips = ops.Compose([ops.Flip(horizontal=0), ops.Flip(device=device)])
    chain = ops.Compose([flips, ops.Cast(dtype=types.FLOAT)])
    result = run(lambda x: chain(x, vertical=1), IMAGES, layout="HWC")
    assert_same(result, [each[::-1, ::-1].astype(np.float32) for each in IMAGES])


def test_lists_of_inputs_share_their_random_choices(device):
    def graph(x):
        crop = ops.RandomResizedCrop(size=8)
        return *crop([x, x], name="views"), *crop([x, x]), crop([x])

    a, twin, b, b_twin, c = outputs(graph, IMAGES, layout="HWC", device=device)
    assert_same(a + b, twin + b_twin)
    assert len({np.array(each).tobytes() for each in (a, b, c)}) == 3
    stored = Pipeline(2, seed=1).serialize(
        lambda: graph(fn.external_source(name="x", layout="HWC"))
    )
    assert_same(samples(Pipeline.deserialize(stored).run(x=IMAGES)[1]), a)
    assert not np.array_equal(run(graph, IMAGES, layout="HWC", seed=2), a)


def test_each_output_becomes_a_list_and_a_single_input_goes_to_every_set():
    def graph(a, b, c):
        sums, differences = fn.python_function(
            [a, b], c, function=lambda x, y: (x + y, x - y), num_outputs=2
        )
        return *sums, *differences

    assert outputs(graph, [10], [20], [1]) == [[11], [21], [9], [19]]


@pytest.mark.parametrize(
    ("mistake", "kind", "complaint"),
    [
        (lambda: ops.Resize(resize_shortr=3), ArgumentTypeError, "Did you mean `resize_shorter`"),
        (lambda: ops.Cast(dtype="float"), ArgumentTypeError, r"(?s)`dtype` must.*ops\.Cast"),
        (lambda: ops.Flip(device="mixed"), ArgumentError, "one of 'cpu', 'gpu'"),
        (lambda: ops.Flip(image()), ArgumentTypeError, "no arguments by position"),
        (lambda: ops.PythonFunction(len, function=len), ArgumentError, "by position and by name"),
        (lambda: ops.Cast()(image()), ArgumentTypeError, "`dtype` is missing"),
        (lambda: ops.Crop(dtype=0)(image(), output_dtype=0), ArgumentError, "and to the call"),
        (lambda: ops.Crop(dtype=0, output_dtype=0), ArgumentError, "old name for `dtype`"),
        (lambda: ops.Flip(image_type=types.RGB), ArgumentTypeError, "no argument `image_type`"),
        (lambda: ops.Compose([ops.Flip]), ArgumentTypeError, "must be an operator object"),
        (lambda: fn.crop([image()], [image()] * 2), ArgumentError, r"have \[1, 2\]"),
        (lambda: fn.random.normal([image()] * 2), ArgumentError, "no pipeline is current"),
    ],
)
def test_mistakes_name_the_users_line(mistake, kind, complaint):
    with pytest.raises(kind, match=complaint) as caught:
        mistake()
    assert f"{__file__}:{mistake.__code__.co_firstlineno}" in str(caught.value)


def test_the_module_of_external_sources():
    from headrace.external_source import ExternalSource, external_source

    assert (external_source, ExternalSource) == (fn.external_source, ops.ExternalSource)


def test_no_operator_is_missing():
    assert definitions().keys() >= operators.NAMES
    with pytest.raises(AttributeError, match=r"Did you mean `ops\.Resize`"):
        ops.Resise  # noqa: B018


@pytest.mark.parametrize(
    ("statement", "complaint"),
    [
        ("import headrace.sysconfig", "DALI has `sysconfig`"),
        ("from headrace import plugin_manager", "DALI has `plugin_manager`"),
        ("from headrace.pipeline import WorkerPool", "DALI has `pipeline.WorkerPool`"),
        ("import headrace.nothing", "No module named"),
    ],
)
def test_imports_of_what_is_missing(statement, complaint):
    with pytest.raises(ImportError, match=complaint):
        exec(statement)
