"""A label file's blank or missing lines never move a name to another class."""

import numpy as np
import pytest

import jcaffe
from jcaffe.cli.predictions import Predictions
from jcaffe.data.lists import read_class_names
from jcaffe.data.preprocessing import Frame
from tests.nets import compiled, inputs, layer

SSD = inputs(loc=(1, 4), conf=(1, 4), prior=(1, 2, 4)) + layer(
    "out", "DetectionOutput", "loc conf prior", "detection_output_param { num_classes: 4 background_label_id: %d }"
)
YOLO = inputs(grid=(1, 8, 1, 1)) + layer(
    "out", "YoloDetectionOutput", "grid", "yolo_detection_output_param { num_classes: 3 num_box: 1 biases: [1, 1] }"
)
BOX = np.float32([[[[0, 1, 0.9, 0, 0, 1, 1]]]])
NETS = {  # each finds class 1 of 4
    "ssd": (SSD % 0, BOX),
    "ssd, background last": (SSD % 3, BOX),
    "yolo": (YOLO, BOX),
    "classifier": (inputs(out=(1, 4)), np.float32([[0, 1, 0, 0]])),
    "segmenter": (
        inputs(x=(1, 4, 2, 2)) + layer("out", "ArgMax", "x", "argmax_param { axis: 1 }"),
        np.ones((1, 1, 2, 2)),
    ),
}


def name_found(net, labels, tmp_path):
    (tmp_path / "labels.txt").write_text(labels)
    names, (text, blob) = read_class_names(tmp_path / "labels.txt"), NETS[net]
    predictions = Predictions(compiled(text).graph, Frame(*np.ones((3, 2))), names, 1, 0.5, False)
    predictions.read({"out": blob}, None)
    return predictions.lines[1].split()[-1]


@pytest.mark.parametrize(
    ("net", "labels"),
    [
        *((net, "\ncat\ndog\nfox\n\n") for net in ("ssd", "yolo", "classifier", "segmenter")),
        *((net, "\nall\n\ncat\n\ndog\n\nfox") for net in ("ssd", "classifier")),
        *((net, "cat\ndog\nfox\n") for net in ("ssd", "yolo")),
        ("ssd", "__background__\ncat\n\nfox\n"),
        ("ssd, background last", "ant\ncat\ndog\n"),
    ],
)
def test_a_class_keeps_its_name(net, labels, tmp_path):
    assert name_found(net, labels, tmp_path) == "cat"


@pytest.mark.parametrize(
    ("net", "labels"),
    [
        ("segmenter", "cat\ndog\nfox\n"),
        ("ssd", "background\ncat\ndog\n"),
        ("ssd", "cat\n\ndog\nfox\n"),
        ("ssd", "cat\ndog\n"),
        ("yolo", "a\nb\nc\nd\ne\n"),
    ],
)
def test_names_that_could_belong_to_other_classes_are_refused(net, labels, tmp_path):
    with pytest.raises(jcaffe.DataError, match='one for each class: "out" has 4'):
        name_found(net, labels, tmp_path)
