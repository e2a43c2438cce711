"""Cases recorded for the forks' layers and, where `../shared` is there, real models."""

import json

import numpy as np
import pytest

import jcaffe
from tests.recorded import SHARED, cases, pretrained, shared_files

DEFINITIONS = SHARED / "zoo/definitions"
INDEX = [entry for path in shared_files("zoo/definitions/index.json") for entry in json.loads(path.read_text())]
DEPLOY = [pytest.param(entry, id=entry["file"]) for entry in INDEX if entry["kind"] == "deploy"]
NO_DEFINITIONS = pytest.param(None, marks=pytest.mark.skip(reason="needs the published definitions in ../shared"))


def as_the_fork_gives(padded, batch):
    """OpenCV pads its rows with zeros, and lists an image's detections by score alone."""
    rows = padded.reshape(-1, padded.shape[-1])
    rows = rows[rows.any(1)]
    if padded.ndim == 2:
        return rows
    nothing = np.column_stack([np.arange(batch), -np.ones((batch, 6))])
    return (rows[np.lexsort((-rows[:, 2], rows[:, 1], rows[:, 0]))] if len(rows) else nothing)[None, None]


@pytest.mark.parametrize("case", cases("forks/*") + pretrained())
def test_values_are_the_recorded_ones(case):
    inputs = case.arrays("in")

    blobs = case.load()(inputs)

    for name, expected in case.arrays("out").items():
        if isinstance(blobs[name], jcaffe.Padded):
            expected = as_the_fork_gives(expected, max(map(len, inputs.values())))
        case.check(blobs[name], expected, name)


@pytest.mark.parametrize("entry", DEPLOY if DEFINITIONS.exists() else [NO_DEFINITIONS])
def test_a_real_deploy_net_compiles_to_its_shapes(entry):
    text = (DEFINITIONS / entry["file"]).read_text().replace("dim: #", "dim: 1 #")  # one leaves its batch size blank
    outputs = ["conv_reg"] if "EvalDetection" in entry["layer_types"] else None

    net = jcaffe.compile(jcaffe.parse_net(text), outputs=outputs)

    shapes = {name: list(net.graph.edge(name).shape) for name in net.outputs}
    assert shapes if entry["output_shapes"] is None else shapes == entry["output_shapes"]
