"""`DetectionModel` and its siblings. OpenCV 4.14 gave the numbers here."""

import numpy as np
import pytest

import jcaffe
from jcaffe import dnn
from tests.nets import inputs, layer

FRAME = np.uint8([[[9, 1, 1], [1, 7, 1]], [[1, 1, 3], [2, 1, 1]]])


def read(*parts):
    return dnn.readNetFromCaffe(np.frombuffer("".join(parts).encode(), np.uint8))


@pytest.fixture
def identity():
    return read(inputs(data=(1, 3, 2, 2)), layer("y", "Dropout", "data"))


def test_a_frame_is_swapped_and_then_has_its_mean_and_scale_by_channel(identity):
    model = dnn.Model(identity).setInputSwapRB(True).setInputMean((1, 0, 2)).setInputScale((1, 2, 3))

    assert model.predict(FRAME)[0][0, :, 0, 0].tolist() == [0, 2, 21]


def test_classes_masks_and_points_are_the_peaks(identity):
    classifier = dnn.ClassificationModel(identity)
    assert classifier.classify(FRAME) == (0, 9)
    classifier.setEnableSoftmaxPostProcessing(True)
    assert classifier.classify(FRAME)[1] == pytest.approx(np.exp(9) / np.exp(FRAME.astype(float)).sum())

    assert dnn.SegmentationModel(identity).segment(FRAME).tolist() == [[0, 1], [2, 0]]
    large = FRAME.repeat(2, 0).repeat(2, 1)
    assert dnn.KeypointsModel(identity).estimate(large).tolist() == [[0, 0], [2, 0]]
    assert dnn.KeypointsModel(identity).estimate(large, 8).tolist() == [[0, 0], [-1, -1]]


def test_boxes_come_in_the_frames_pixels():
    settings = """num_classes: 2 share_location: true background_label_id: 0 code_type: CORNER keep_top_k: 3
        nms_param { nms_threshold: 0.5 }"""
    net = read(
        inputs(data=(1, 1, 1, 2)),
        layer("scores", "Flatten", "data"),
        layer("zeros", "Power", "scores", "power_param { scale: 0 }"),
        layer("offsets", "Concat", "zeros zeros"),
        layer("cell", "Pooling", "data", "pooling_param { pool: MAX global_pooling: true }"),
        layer("priors", "PriorBox", "cell data", "prior_box_param { min_size: 1 variance: 1 }"),
        layer("y", "DetectionOutput", "offsets scores priors", f"detection_output_param {{ {settings} }}"),
    )
    model, frame = dnn.DetectionModel(net), np.full((20, 40), 3, np.uint8)
    model.setInputScale(0.25)

    assert [found.tolist() for found in model.detect(frame)] == [[1], [0.75], [[10, 0, 21, 20]]]
    assert model.detect(frame, confThreshold=0.8) == ((), (), ())


def test_a_model_says_what_it_lacks(identity):
    with pytest.raises(jcaffe.Error, match="ends in a DetectionOutput"):
        dnn.DetectionModel(identity).detect(FRAME)
    net = read('input: "data"', layer("y", "Dropout", "data"))
    with pytest.raises(jcaffe.Error, match="setInputSize"):
        dnn.Model(net).predict(FRAME)

    net.setInputShape("data", (1, 3, 4, 6))
    assert dnn.Model(net).predict(FRAME)[0].shape == (1, 3, 4, 6)
