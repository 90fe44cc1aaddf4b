import importlib
import inspect

import numpy as np
import pytest
from helpers import assert_same, picture, samples

import headrace
from headrace.auto_aug import augmentations, core

pytestmark = [pytest.mark.parity, pytest.mark.filterwarnings("ignore::DeprecationWarning")]

NAMES = [name for name, each in vars(augmentations).items() if isinstance(each, core.Augmentation)]
IMAGES = [picture(41, 54) // 2 + np.uint8([9, 60, 99]), picture(30, 17), picture(1, 1)]
BINS = [0, 1, 4, 7, 10]


def module(library, name):
    return importlib.import_module(f"{library.__name__}.auto_aug.{name}")


def outputs(library, graph, *batches, layout=None):
    @library.pipeline_def(
        batch_size=len(batches[0]), num_threads=1, device_id=None, enable_conditionals=True
    )
    def pipeline():
        first = library.fn.external_source([batches[0]], cycle=True, layout=layout)
        return graph(
            first, *[library.fn.external_source([each], cycle=True) for each in batches[1:]]
        )

    return samples(pipeline().run()[0])


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("layout", ["HWC", "FHWC"])
def test_each_augmentation_at_several_magnitudes(dali, name, layout):
    inputs = IMAGES if layout == "HWC" else [np.stack([IMAGES[0], IMAGES[0][::-1] // 2])]
    cases = [
        (x, np.array(k, np.int32), np.array(s, np.int32))
        for x in inputs
        for k in BINS
        for s in (0, 1)
    ]
    kwargs = {"shape": (41, 54), "fill_value": 90 if layout == "HWC" else None}

    def result(library):
        augmentation = getattr(module(library, "augmentations"), name)
        signed_bin = module(library, "core").signed_bin

        def graph(x, k, sign):
            return augmentation(
                x, magnitude_bin=signed_bin(k, sign), num_magnitude_bins=11, **kwargs
            )

        return outputs(library, graph, *map(list, zip(*cases, strict=True)), layout=layout)

    is_exact = name in ("posterize", "solarize", "solarize_add", "invert", "identity")
    assert_same(result(headrace), result(dali), tolerance=0 if is_exact else 1)


def described(augmentation):
    if augmentation.mag_range is None:
        return augmentation.name
    magnitudes = np.linspace(*augmentation.mag_range, 31)
    numbers = np.array([augmentation.mag_to_param(each) for each in magnitudes], float)
    return augmentation.name, augmentation.randomly_negate, numbers.round(4).tolist()


@pytest.mark.parametrize("arguments", [(), (True,), (False, (5, 9)), (True, None, 0.25)])
def test_suites_and_policies(dali, arguments):
    def contents(library):
        for name in ("auto_augment", "rand_augment", "trivial_augment"):
            for getter, get in sorted(vars(module(library, name)).items()):
                if not getter.startswith("get_"):
                    continue
                found = get(*arguments[: len(inspect.signature(get).parameters)])
                if isinstance(found, list):
                    yield list(map(described, found))
                else:
                    yield found.name, found.num_magnitude_bins, list(found.augmentations)
                    yield [
                        [(described(a), *rest) for a, *rest in row] for row in found.sub_policies
                    ]

    assert list(contents(headrace)) == list(contents(dali))


@pytest.mark.parametrize(
    "name", ["auto_augment", "rand_augment", "trivial_augment", "augmentations", "core"]
)
def test_signatures(dali, name):
    def parameters(function):
        return [
            (p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()
        ]

    for key, theirs in vars(module(dali, name)).items():
        if key[0] != "_" and inspect.isfunction(theirs):
            assert parameters(getattr(module(headrace, name), key)) == parameters(theirs), key


def branches(x):
    pair = {"a": x, "b": (1, x)}
    for k in range(2):
        if x == k:
            continue
        if x > 1 and not x == 3 or x < 0:  # noqa: RUF021, SIM201
            pair["a"] = pair["a"] * 2
        elif 0 < x < 2:
            pair["b"] = (2, -x)
    if x * 0.5:
        return pair["a"] + pair["b"][0] * pair["b"][1]
    return x + 50


def test_conditionals(dali):
    numbers = [np.array(x, np.int32) for x in range(-1, 5)]
    assert_same(*(outputs(library, branches, numbers) for library in (headrace, dali)))
