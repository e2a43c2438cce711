"""The recorded cases hold through `caffe.Net` and the solvers. Set ALL_CASES=1 to add those in `../shared`."""

import os
import shutil

import numpy as np
import pytest

import jcaffe.pycaffe as caffe
from tests.recorded import cases
from tests.test_fork_models import as_the_fork_gives

SHARED = bool(os.environ.get("ALL_CASES"))


def net_of(case):
    weights = case.folder / "weights.caffemodel"
    return caffe.Net(
        str(case.folder / "net.prototxt"),
        getattr(caffe, case.info.get("phase", "test").upper()),
        level=case.info.get("level", 0),
        stages=case.info.get("stages"),
        weights=str(weights) if weights.exists() else None,
    )


def check_net(case):
    net = net_of(case)
    for name, array in case.arrays("in").items():
        net.blobs[name].reshape(*array.shape)
        net.blobs[name].data[...] = array
    net.reshape()

    outputs = net.forward()

    assert outputs.keys() == case.arrays("out").keys()
    for name, expected in case.arrays("out").items():
        if net.layers[-1].type in ("DetectionOutput", "Proposal"):
            expected = as_the_fork_gives(expected, max(map(len, case.arrays("in").values())))
        case.check(outputs[name], expected, name)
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
    check_net(case)


@pytest.mark.parametrize("case", cases("solvers/*", shared=SHARED))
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

    case.check(np.float32(losses), expected, "loss")
    for (layer, index), final in case.blobs("final").items():
        case.check(solver.net.params[layer][index].data, final, f"blob {index} of {layer}")
