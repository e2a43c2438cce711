"""Tests every case that was recorded from O-CNN."""

import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jcaffe
from jcaffe import octree
from jcaffe.cli import main
from jcaffe.octree.encoding import parse_octree
from tests.recorded import cases

NETS = [case for case in cases("octree/*") if not {"error", "iters"} & case.values[0].info.keys()]
BUILDS = [case for case in cases("octree-build/*") if "options" in case.values[0].info]


def inputs_of(case, net):
    inputs = case.arrays("in") if (case.folder / "case.npz").exists() else {}
    if names := case.info.get("octrees"):
        inputs["octree"] = octree.batch([case.folder / name for name in names])
        if "label" in net.inputs:
            inputs["label"] = np.float32(case.info.get("labels", [0] * len(names)))
    return inputs


def assert_same_octree(found, expected, atol):
    assert (found.header, found.counts) == (expected.header, expected.counts)
    np.testing.assert_allclose(found.boxes[0], expected.boxes[0], atol=atol)
    for level in range(found.header.first_level, found.depth + 1):
        np.testing.assert_array_equal(found.stored_keys[level], expected.stored_keys[level])
        np.testing.assert_array_equal(found.children[level], expected.children[level])
        assert found.values[level].keys() == expected.values[level].keys()
        for name, values in expected.values[level].items():
            np.testing.assert_allclose(found.values[level][name], values, atol=atol * (name == "feature"))


def check_blobs(case, blobs):
    for name, expected in case.arrays("out").items():
        if name in case.info.get("int32_bits", ()):
            np.testing.assert_array_equal(np.asarray(blobs[name]).view(np.int32), expected.view(np.int32))
        else:
            case.check(blobs[name], expected, name)
    for name, file in case.info.get("octree_blobs", {}).items():
        found, expected = np.asarray(blobs[name]).tobytes(), (case.folder / file).read_bytes()
        assert found[:716] == expected[:716]
        assert_same_octree(parse_octree(found), parse_octree(expected), case.info["atol"])


@pytest.mark.parametrize("case", NETS)
def test_values_and_gradients_are_ocnns(case):
    model = case.load()
    net, inputs = model.net, inputs_of(case, model.net)

    outputs = [*net.outputs, *case.info.get("octree_blobs", ())]

    def objective(params, arrays):
        loss, (blobs, state) = net.loss(params, model.state, inputs | arrays, outputs=outputs)
        for name, diff in case.arrays("top_diff").items():
            top = blobs[name].data[:, :, : diff.shape[2]] if isinstance(blobs[name], jcaffe.Padded) else blobs[name]
            loss += jnp.sum(top * diff)
        return loss, (blobs, state)

    run = jax.jit(jax.grad(objective, argnums=(0, 1), has_aux=True))
    (param_grads, input_grads), (blobs, state) = run(model.params, case.arrays("in"))

    check_blobs(case, blobs)
    for name, expected in case.arrays("grad_in").items():
        case.check(input_grads[name], expected, f"gradient of {name}")
    for (layer, index), expected in (case.blobs("grad_param") | case.blobs("after")).items():
        case.check(net.layer_blobs(param_grads, state, layer)[index], expected, f"blob {index} of {layer}")


@pytest.mark.parametrize("case", [case for case in NETS if "net_" in case.id or "mask" in case.id])
def test_a_model_gives_ocnns_values(case):
    model = case.load()

    outputs = [*model.net.outputs, *case.info.get("octree_blobs", ())]

    check_blobs(case, model.step(inputs_of(case, model.net), outputs)[0])


@pytest.mark.parametrize("case", cases("octree/reject_*"))
def test_a_net_that_does_not_fit_is_refused_by_name(case):
    def run():
        net = jcaffe.compile(case.folder / "net.prototxt")
        jcaffe.Model(net, *net.init(jax.random.key(0)))(inputs_of(case, net))

    with pytest.raises(jcaffe.Error) as caught:
        run()

    message = str(caught.value).replace(str(case.folder), "")
    assert [word for word in case.info["must_name"] if word not in message] == []


@pytest.mark.parametrize("case", cases("octree/solver_*"))
def test_training_from_a_database_is_ocnns(case):
    run = jcaffe.train(case.folder / "solver.prototxt", weights=case.folder / "weights.caffemodel", devices=1)

    case.check(run.losses, np.load(case.folder / "case.npz")["loss"], "loss")
    for (layer, index), expected in case.blobs("final").items():
        found = run.solver.net.layer_blobs(run.train_state.params, run.train_state.state, layer)[index]
        case.check(found, expected, f"blob {index} of {layer}")


@pytest.mark.parametrize("case", BUILDS)
def test_the_builder_writes_ocnns_files(case, tmp_path):
    options = case.info["options"]
    (tmp_path / "list.txt").write_text(f"{case.folder / case.info['points']}\n")
    flags = [str(word) for name, x in options.items() for word in (f"--{name}", int(x) if isinstance(x, bool) else x)]

    assert main(["octree", "--filenames", str(tmp_path / "list.txt"), *flags]) == 0

    for pose, name in enumerate(case.info["expected"]):
        found = octree.read(tmp_path / f"input_{options['depth']}_{options['full_depth']}_{pose:03}.octree")
        assert_same_octree(found, octree.read(case.folder / name), case.info["atol"])


@pytest.mark.parametrize("case", cases("octree-build/legacy_*"))
def test_older_files_are_upgraded_to_the_byte(case, tmp_path):
    for old, new in case.info["upgrade"].items():
        kind = old.rpartition(".")[2]

        assert main([f"upgrade_{kind}", "--filenames", str(shutil.copy(case.folder / old, tmp_path))]) == 0

        assert (tmp_path / f"legacy.upgrade.{kind}").read_bytes() == (case.folder / new).read_bytes()
