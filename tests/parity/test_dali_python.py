"""The user's own code in both libraries."""

import numpy as np
import pytest
from comparisons import both
from helpers import assert_same_outputs

pytestmark = pytest.mark.parity

BATCH = [np.arange(6, dtype=np.int16).reshape(2, 3), np.ones((1, 2), np.int16)]


@pytest.mark.parametrize(
    "graph",
    [
        lambda fn, x: fn.python_function(x, x, function=np.add),
        lambda fn, x: fn.python_function(
            x, function=lambda x: (x + 1, x[0]), num_outputs=2, output_layouts=["AB"]
        ),
        lambda fn, x: fn.python_function(
            x, function=lambda x: (x + 1, x + 2), num_outputs=2, output_layouts="AB"
        ),
        lambda fn, x: fn.python_function(x, function=lambda xs: xs[::-1], batch_processing=True),
        lambda fn, x: fn.python_function(function=lambda: np.ones(2)),
        lambda fn, x: fn.dl_tensor_python_function(x, function=lambda xs: xs[::-1]),
        lambda fn, x: fn.dl_tensor_python_function(x, function=lambda x: x, batch_processing=False),
        lambda fn, x: [x.property("layout"), x.source_info()],
    ],
)
def test_functions_and_properties(dali, graph):
    assert_same_outputs(*both(dali, lambda lib, x: graph(lib.fn, x), BATCH, layout="HW"))
