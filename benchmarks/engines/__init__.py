"""Each engine's side of a benchmark. These modules run in the engine's own Python, which for Caffe is 3.6.

A module has `VERSION` and a class for each kind of case that it runs, made from the case and its inputs.
Calling an `Inference` gives the outputs as NumPy arrays. Calling a `Training` takes a step and gives the loss as it
was before it, and its `weight(layer)` is that layer's first blob.
"""

import json
import os

import numpy as np

THREADS = len(os.sched_getaffinity(0))


def read_description(case: dict) -> dict:
    """What `description.describe` wrote, with arrays in the place of their names."""
    if "undescribed" in case:
        raise NotImplementedError(case["undescribed"])
    with open(case["description"]) as file, np.load(case["arrays"]) as arrays:
        description = json.load(file)
        for operation in description["operations"]:
            operation["blobs"] = {name: arrays[key] for name, key in operation["blobs"].items()}
    return description
