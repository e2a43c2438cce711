"""Cases recorded for the forks' layers and, where `../shared` is there, real models."""

import json

import jax
import numpy as np
import pytest
from jax.sharding import Mesh, PartitionSpec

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


def check_blobs(case, blobs):
    for name, expected in case.arrays("out").items():
        if isinstance(blobs[name], jcaffe.Padded):
            expected = as_the_fork_gives(expected, max(map(len, case.arrays("in").values())))
        case.check(blobs[name], expected, name)


@pytest.mark.parametrize("case", cases("forks/*") + pretrained())
def test_values_are_the_recorded_ones(case):
    check_blobs(case, case.load()(case.arrays("in")))


@pytest.mark.parametrize("case", cases("forks/detection*", "forks/interp*", "forks/proposal*", "forks/*roipooling*"))
def test_an_accelerators_path_gives_them_under_vmap_and_shard_map_and_lowers_for_it(case):
    model, split = case.load(platform="gpu"), PartitionSpec("devices")
    mapped = jax.vmap(lambda inputs: model.net.apply(model.params, model.state, inputs)[0])
    sharded = jax.shard_map(mapped, mesh=Mesh(jax.devices()[:2], ("devices",)), in_specs=split, out_specs=split)
    inputs = jax.tree.map(lambda x: np.stack([x] * 4), case.arrays("in"))

    check_blobs(case, jax.tree.map(lambda x: np.asarray(x)[3], jax.jit(sharded)(inputs)))
    jax.export.export(jax.jit(lambda inputs: jax.tree.leaves(mapped(inputs))), platforms=["cuda", "tpu"])(inputs)


@pytest.mark.parametrize("entry", DEPLOY if DEFINITIONS.exists() else [NO_DEFINITIONS])
def test_a_real_deploy_net_compiles_to_its_shapes(entry):
    text = (DEFINITIONS / entry["file"]).read_text().replace("dim: #", "dim: 1 #")  # one leaves its batch size blank
    outputs = ["conv_reg"] if "EvalDetection" in entry["layer_types"] else None

    net = jcaffe.compile(jcaffe.parse_net(text), outputs=outputs)

    shapes = {name: list(net.graph.edge(name).shape) for name in net.outputs}
    assert shapes if entry["output_shapes"] is None else shapes == entry["output_shapes"]
