"""The calls suite: what each interface adds to a small net's compiled program, from a NumPy array to NumPy arrays."""

import functools
import time
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

import jcaffe
from benchmarks import cases
from benchmarks.table import markdown
from jcaffe import dnn, pycaffe
from jcaffe.runtime.calls import make_request
from jcaffe.runtime.packed_weights import PackedWeightsCache

TURN = 0.1  # seconds


def run(options: Namespace, folder: Path) -> str:
    rows = []
    for net in options.nets or ("lenet",):
        for case in cases.write(net, options.batches or [1], folder, training=False):
            calls = _calls(case["definition"], case["weights"], dict(np.load(case["inputs"])))
            turns = [[_median(call) for call in calls.values()] for _ in range(options.rounds or 5)]
            bare, *others = 1e6 * np.min(turns, axis=0)
            rows.append([f"{case['title']}, {case['batch']}", f"{bare:.0f}", *(f"{x - bare:+.0f}" for x in others)])
    table = markdown([["Net, batch", *calls], *rows])
    return f"Microseconds: the best turn's median, and for each interface what it adds.\n\n{table}"


def _calls(definition: str, weights: str, inputs: dict[str, np.ndarray]) -> dict[str, Callable[[], Any]]:
    """The bare call is `jax.jit` of the same mathematics, on a flat list of weights that are already prepared."""
    model, opencv = jcaffe.load(definition, weights), dnn.readNetFromCaffe(definition, weights)
    free, holding = (pycaffe.Net(definition, weights, pycaffe.TEST) for _ in range(2))
    held = [blob.data for blobs in holding.params.values() for blob in blobs]
    request, arrays = make_request(inputs, None, keeps_state=False, inference=True)
    compiled = model.net.compiled(request)
    leaves, structure = jax.tree.flatten(PackedWeightsCache().of(model.params, model.state).packed_for(compiled))

    @functools.partial(jax.jit, compiler_options=compiled.compiler_options)
    def bare(leaves: list[jax.Array], arrays: list[np.ndarray]) -> Any:
        return compiled.run_packed(structure.unflatten(leaves), arrays, None).blobs

    def as_opencv() -> Any:
        for name, array in inputs.items():
            opencv.setInput(array, name)
        return opencv.forward()

    return {
        "Bare `jax.jit`": lambda: [np.asarray(blob) for blob in bare(leaves, arrays)],
        "`Model`": lambda: [np.asarray(blob) for blob in model(inputs).values()],
        "`dnn`": as_opencv,
        "`pycaffe`": lambda: free.forward(**inputs),
        "`pycaffe`, weights held": lambda: (holding.forward(**inputs), held),
    }


def _median(call: Callable[[], Any]) -> float:
    call()
    marks = [time.perf_counter()]
    while marks[-1] < marks[0] + TURN:
        call()
        marks.append(time.perf_counter())
    return float(np.median(np.diff(marks)))
