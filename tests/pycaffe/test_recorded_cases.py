"""The recorded cases hold through `caffe.Net` and the solvers. Set ALL_CASES=1 to add those in `../shared`."""

import os
import shutil

import numpy as np
import pytest

import jcaffe.pycaffe as caffe
from jcaffe.cli import main
from tests.octree.test_recorded import check_blobs
from tests.recorded import cases
from tests.test_fork_models import as_the_fork_gives

SHARED = bool(os.environ.get("ALL_CASES"))
OCTREE_NETS = [case for case in cases("octree/*", shared=SHARED) if not {"error", "iters"} & case.values[0].info.keys()]


def net_of(case):
    weights = case.folder / "weights.caffemodel"
    return caffe.Net(
        str(case.folder / "net.prototxt"),
        getattr(caffe, case.info.get("phase", "test").upper()),
        level=case.info.get("level", 0),
        stages=case.info.get("stages"),
        weights=str(weights) if weights.exists() else None,
    )


def forward(case, net):
    for name, array in case.arrays("in").items():
        net.blobs[name].reshape(*array.shape)
        net.blobs[name].data[...] = array
    net.reshape()
    return net.forward()


def check_params_and_diffs(case, net):
    for (layer, index), expected in case.blobs("after").items():
        case.check(net.params[layer][index].data, expected, f"blob {index} of {layer}")
    if case.arrays("grad_in") or case.arrays("grad_param"):
        for name, diff in case.arrays("top_diff").items():
            net.blobs[name].diff[...] = diff
        net.clear_param_diffs()
        net.backward()
    for name, expected in case.arrays("grad_in").items():
        case.check(net.blobs[name].diff, expected, f"diff of {name}")
    for (layer, index), expected in case.blobs("grad_param").items():
        case.check(net.params[layer][index].diff, expected, f"diff {index} of {layer}")


@pytest.mark.parametrize("case", cases("layers/*", "nets/*", "forks/*", shared=SHARED))
def test_values_and_diffs_are_caffes(case):
    net = net_of(case)

    outputs = forward(case, net)

    # Caffe gives the top of the Split that carries a loss weight too, as scripts/edits.txt shows. No case records it.
    assert {name for name in outputs if not name.endswith("_split_0")} == case.arrays("out").keys()
    for name, expected in case.arrays("out").items():
        if net.layers[-1].type in ("DetectionOutput", "Proposal"):
            expected = as_the_fork_gives(expected, max(map(len, case.arrays("in").values())))
        case.check(outputs[name], expected, name)
    check_params_and_diffs(case, net)


@pytest.mark.parametrize("case", OCTREE_NETS)
def test_octrees_from_a_database_give_ocnns_values_and_diffs(case, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if names := case.info.get("octrees"):
        labelled = zip(names, case.info.get("labels", [0] * len(names)), strict=True)
        (tmp_path / "list.txt").write_text("".join(f"{name} {label}\n" for name, label in labelled))
        assert main(["convert_octree_data", "--shuffle=false", f"{case.folder}/", "list.txt", "octrees"]) == 0
    net = net_of(case)

    forward(case, net)

    check_blobs(case, {name: blob.data for name, blob in net.blobs.items()})
    check_params_and_diffs(case, net)
    assert [name for name, blob in net.blobs.items() if blob.diff.shape != blob.data.shape] == []


@pytest.mark.parametrize("case", cases("solvers/*", "octree/solver_*", shared=SHARED))
def test_stepping_a_solver_gives_caffes_losses_and_blobs(case, tmp_path, monkeypatch):
    shutil.copytree(case.folder, tmp_path, dirs_exist_ok=True, copy_function=shutil.copyfile)
    monkeypatch.chdir(tmp_path)
    solver = caffe.get_solver("solver.prototxt")
    if "resume" in case.info:
        solver.restore(case.info["resume"])
    else:
        solver.net.copy_from("weights.caffemodel")
    expected, losses = np.load(case.folder / "case.npz")["loss"], []

    for _ in expected:
        solver.step(1)
        losses.append(solver._report.recent[-1])

    shown = [np.mean(losses[:end][-solver.param.average_loss :]) for end in range(1, len(losses) + 1)]
    case.check(np.float32(shown), expected, "loss")
    for (layer, index), final in case.blobs("final").items():
        case.check(solver.net.params[layer][index].data, final, f"blob {index} of {layer}")
