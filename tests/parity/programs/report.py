"""How the programs in this folder hand their results to the test."""

import json

import numpy as np


def report(*values, tolerance=0):
    for value in values:
        if isinstance(value, np.ndarray):
            value = {"dtype": value.dtype.name, "elements": value.tolist(), "tolerance": tolerance}
        print("report", json.dumps(value), flush=True)
