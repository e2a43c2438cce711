"""Tests `jcaffe export`."""

import onnx
import pytest

from jcaffe.cli import main
from tests.nets import WITH_LOSS, model_of


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = model_of(WITH_LOSS)
    (tmp_path / "net.prototxt").write_text(WITH_LOSS)
    model.net.save_weights("net.caffemodel", model.params, model.state)
    return ["export", "-model", "net.prototxt", "-weights", "net.caffemodel", "-output"]


def test_it_writes_a_checked_file_and_prints_its_shapes(command, capsys):
    assert main([*command, "net.onnx", "-blobs", "fc"]) == 0

    *shapes, last = capsys.readouterr().out.splitlines()
    assert shapes == ["input  data: (batch, 3, 8, 8)", "output fc: (batch, 5)"]
    assert last.startswith("Wrote net.onnx. ONNX Runtime agrees")
    onnx.checker.check_model("net.onnx", full_check=True)


def test_it_fixes_the_given_shape_and_says_when_it_has_not_checked(command, capsys):
    assert main([*command, "net.onnx", "-blobs=pool", "-shape=data:4,3,6,6", "-free=none", "-nocheck"]) == 0

    assert capsys.readouterr().out.splitlines()[1:] == ["output pool: (4, 4, 2, 2)", "Wrote net.onnx, unchecked."]


def test_a_layer_that_cannot_be_exported_is_named_and_nothing_is_written(command, capsys, tmp_path):
    assert main([*command, "net.onnx"]) == 1

    assert 'layer "loss" (SoftmaxWithLoss)' in capsys.readouterr().err
    assert not (tmp_path / "net.onnx").exists()


@pytest.mark.parametrize(("output", "message"), [("net.caffemodel", "overwrite"), ("no/net.onnx", "cannot be written")])
def test_a_bad_output_is_refused(command, capsys, output, message):
    assert main([*command, output, "-blobs", "fc"]) == 1

    assert message in capsys.readouterr().err


def test_an_input_among_the_blobs_is_refused(command, capsys):
    assert main([*command, "net.onnx", "-blobs", "fc,data"]) == 1

    assert 'Leave out "data"' in capsys.readouterr().err
