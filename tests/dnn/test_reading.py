"""The ways to read a net, and `install`."""

import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import jcaffe
from jcaffe import dnn
from jcaffe.dnn import custom
from tests.nets import assert_close, inner_product, inputs, layer, model_of, normal
from tests.recorded import SHARED

TEXT, X = inputs(data=(1, 3)) + inner_product("fc", "data", 2), normal(4, 3)
FACES = SHARED / "zoo/pretrained/yufacedetect_v1"


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = model_of(TEXT)
    Path("a.prototxt").write_text(TEXT)
    model.net.save_weights("a.caffemodel", model.params, model.state)
    return model


@pytest.fixture
def cv2(monkeypatch):
    """OpenCV 5, as far as it matters here."""
    module = SimpleNamespace(dnn=SimpleNamespace(readNet=lambda *given, **named: (given, named), NMSBoxes=max))
    monkeypatch.setitem(sys.modules, "cv2", module)
    return module


def buffer(name):
    return np.fromfile(name, np.uint8)


READERS = {
    "paths": lambda: dnn.readNetFromCaffe("a.prototxt", caffeModel=Path("a.caffemodel")),
    "buffers": lambda: dnn.readNetFromCaffe(bufferProto=buffer("a.prototxt"), bufferModel=buffer("a.caffemodel")),
    "BOM and CRLF": lambda: dnn.readNetFromCaffe(TEXT.replace("\n", "\r\n").encode("utf-8-sig"), "a.caffemodel"),
    "weights first": lambda: dnn.readNet("a.caffemodel", "a.prototxt"),
    "prototxt first": lambda: dnn.readNet("a.prototxt", config="a.caffemodel"),
    "framework and buffers": lambda: dnn.readNet("Caffe", buffer("a.caffemodel"), buffer("a.prototxt")),
    "framework and other names": lambda: dnn.readNet(
        Path("a.caffemodel").rename("w"), Path("a.prototxt").rename("p"), "caffe"
    ),
}


@pytest.mark.parametrize("reader", READERS.values(), ids=READERS)
def test_each_form_reads_the_same_net(model, reader):
    net = reader()
    net.setPreferableBackend(dnn.DNN_BACKEND_CUDA)
    net.setPreferableTarget(dnn.DNN_TARGET_CUDA)
    net.setInput(X)

    assert_close(net.forward(), model(X)["fc"])


def test_install_adds_caffe_and_leaves_the_rest_to_opencv(model, cv2):
    before = vars(cv2.dnn).copy()

    dnn.install()
    dnn.install()

    assert {name for name, value in vars(cv2.dnn).items() if before.get(name) is not value} == {
        "readNet",
        "readNetFromCaffe",
    }
    assert cv2.dnn.readNet("a.caffemodel", "a.prototxt").getLayerNames() == ("fc",)
    assert cv2.dnn.readNet("a.onnx", engine=2) == dnn.readNet("a.onnx", engine=2) == (("a.onnx",), {"engine": 2})
    assert dnn.NMSBoxes is max


def test_install_serves_opencvs_models_and_its_register_of_layers(model, cv2, monkeypatch):
    monkeypatch.setattr(custom, "_registered", {})
    theirs = cv2.dnn.DetectionModel = type("DetectionModel", (), {"__init__": lambda self, *paths: None})
    cv2.dnn_registerLayer = (told := {}).setdefault

    dnn.install()
    cv2.dnn_registerLayer("Own", dict)

    assert told == {"Own": dict} == {"Own": custom.registered("Own")}
    for source in (["a.caffemodel", "a.prototxt"], [cv2.dnn.readNetFromCaffe("a.prototxt")]):
        assert type(cv2.dnn_DetectionModel(*source)) is dnn.DetectionModel
    assert isinstance(cv2.dnn.DetectionModel("a.onnx"), theirs)
    assert isinstance(dnn.DetectionModel("a.onnx"), theirs)


def test_what_needs_opencv_says_so(monkeypatch):
    monkeypatch.setitem(sys.modules, "cv2", None)

    for call in dnn.install, lambda: dnn.readNet("a.onnx"):
        with pytest.raises(jcaffe.Error, match="needs OpenCV"):
            call()
    assert not hasattr(dnn, "NMSBoxes")


STAND_IN = """
from types import SimpleNamespace
from jcaffe.data.images import read_image as imread
from jcaffe.dnn import blobFromImage

dnn = SimpleNamespace(readNet=None, blobFromImage=blobFromImage, DNN_BACKEND_OPENCV=3, DNN_TARGET_CPU=0)
"""


def run_unedited(script, *arguments):
    Path("cv2.py").write_text(STAND_IN)
    command = [sys.executable, "-m", "jcaffe.dnn", script, *arguments]
    return subprocess.check_output(command, text=True, env=os.environ | {"PYTHONPATH": os.getcwd()}).splitlines()


def test_the_module_runs_an_unedited_script(model):
    Path("script.py").write_text("import sys, cv2\nprint(cv2.dnn.readNetFromCaffe(*sys.argv[1:]).getLayerNames())")

    assert run_unedited("script.py", "a.prototxt", "a.caffemodel") == ["('fc',)"]


@pytest.mark.skipif(not FACES.exists(), reason="needs the pretrained face detector")
def test_a_face_detection_script_prints_what_it_does_under_opencv_4(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = Path(__file__).with_name("detect_faces.py")

    lines = run_unedited(script, FACES / "net.prototxt", FACES / "weights.caffemodel", FACES.parent / "image.png")

    assert lines == [
        "76 layers, ending in ('detection_out',)",
        "(1, 1, 50, 7) float32",
        "class 1, score 1.000, at [180, 50, 272, 176]",
        "class 1, score 0.587, at [400, 12, 429, 90]",
        "class 1, score 0.273, at [382, 235, 416, 293]",
        "class 1, score 0.225, at [24, 1, 45, 34]",
    ]


def test_a_stored_scale_is_used_or_refused_but_never_dropped(tmp_path):
    scaled = model_of(
        inputs(data=(1, 4, 1, 1)), layer("n", "Normalize", "data", "norm_param { scale_filler { value: 20 } }")
    )
    scaled.net.save_weights(path := tmp_path / "n.caffemodel", scaled.params, scaled.state)
    bare = inputs(data=(1, 4, 1, 1)) + layer("n", "Normalize", "data")

    net = dnn.readNetFromCaffe(bare.encode(), path)
    net.setInput(np.ones((1, 4, 1, 1)))

    assert_close(net.forward().ravel(), np.full(4, 10.0))
    with pytest.raises(jcaffe.WeightsError, match=r"it has 0 blobs, but .* holds 1"):
        jcaffe.compile(jcaffe.parse_net(bare)).load_weights(path)


def test_layers_of_one_name_take_the_files_blobs_in_order(tmp_path):
    text = TEXT + layer("fc", "InnerProduct", "fc", "inner_product_param { num_output: 4 }", tops="y")
    params = {"fc": {"weight": normal(2, 3), "bias": normal(2)}, "fc'": {"weight": normal(4, 2), "bias": normal(4)}}
    model = jcaffe.Model(model_of(text).net, params, {})
    model.net.save_weights(tmp_path / "w.caffemodel", params, {})
    (tmp_path / "n.prototxt").write_text(text)
    net = dnn.readNetFromCaffe(str(tmp_path / "n.prototxt"), str(tmp_path / "w.caffemodel"))
    net.setInput(X)

    assert_close(net.forward(), model(X)["y"])
    net.setParam("fc_1", 1, net.getParam("fc_1", 1) + 1)
    assert_close(net.forward(), model(X)["y"] + 1)
    assert_close(net.getParam("fc", 0), params["fc"]["weight"])
