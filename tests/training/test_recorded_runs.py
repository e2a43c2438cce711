"""Every recorded run of Caffe's is repeated by `jcaffe train`."""

import re
import shutil

import numpy as np
import pytest

import jcaffe
from jcaffe.cli import main
from tests.recorded import cases


@pytest.mark.parametrize("case", cases("solvers/*"))
def test_losses_and_final_blobs_are_caffes(case, tmp_path, monkeypatch, capsys):
    shutil.copytree(case.folder, tmp_path, dirs_exist_ok=True, copy_function=shutil.copyfile)
    monkeypatch.chdir(tmp_path)
    solver = tmp_path / "solver.prototxt"
    settings = re.sub(r"(snapshot_after_train|snapshot_prefix|solver_mode): \S+", "", solver.read_text())
    solver.write_text(settings + 'snapshot_prefix: "final"')
    start = ["-snapshot", case.info["resume"]] if "resume" in case.info else ["-weights", "weights.caffemodel"]

    assert main(["train", "-solver=solver.prototxt", *start]) == 0

    losses = re.findall(r"iters\), loss = (\S+)", capsys.readouterr().err)
    case.check(np.float32(losses), np.load(case.folder / "case.npz")["loss"], "loss")
    net = jcaffe.Solver(solver).net
    params, state = net.load_weights(*tmp_path.glob("final_iter_*.caffemodel*"))
    for (layer, index), expected in case.blobs("final").items():
        case.check(net.layer_blobs(params, state, layer)[index], expected, f"blob {index} of {layer}")
