"""Where OpenCV's detectors differ from the forks', `dnn` has OpenCV's values. OpenCV 4.14 gave the numbers here."""

import numpy as np
import pytest

from jcaffe import dnn
from tests.nets import layer


def forward(*layers, **arrays):
    net = dnn.readNetFromCaffe(
        np.frombuffer("".join([*(f'input: "{name}"\n' for name in arrays), *layers]).encode(), "u1")
    )
    for name, array in arrays.items():
        net.setInput(np.float32(array), name)
    return net.forward()


BOXES = np.array([[0, 0, 10, 10], [0, 0, 10, 7], [20, 20, 50, 50]])  # the first two overlap by 0.7
SCORES = [[0, 0.9, 0], [0, 0.5, -0.5], [0, 0, 0.8]]


def detections(settings, nms="", bottoms="offsets scores priors", **more):
    param = f"""num_classes: 3 share_location: true background_label_id: 0 code_type: CORNER keep_top_k: 4
        nms_param {{ nms_threshold: 0.9 {nms} }} {settings}"""
    arrays = {"offsets": np.zeros((1, 12)), "scores": np.reshape(SCORES, (1, 9)), "priors": [[BOXES.ravel()] * 2]}
    return forward(layer("y", "DetectionOutput", bottoms, f"detection_output_param {{ {param} }}"), **arrays, **more)[
        0, 0
    ]


@pytest.mark.parametrize(
    ("settings", "nms", "scores"),
    [
        ("", "eta: 0.5", [0.9, 0.8, 0.5, 0]),
        ("group_by_classes: 1", "", [0.9, 0.5, 0.8, 0]),
        ("group_by_classes: true", "", [0.9, 0.8, 0.5, 0]),
    ],
    ids=["no eta", "grouped", "the word true is 0"],
)
def test_boxes_with_a_score_above_0_are_listed(settings, nms, scores):
    rows = detections(settings, nms)

    np.testing.assert_allclose(rows[:, 2], scores)
    assert not rows[3].any()


def test_boxes_in_pixels_are_clipped_to_the_image():
    rows = detections(
        "clip: true normalized_bbox: false", "", "offsets scores priors image", image=np.ones((1, 1, 30, 40))
    )

    assert rows[1, 3:].tolist() == [20, 20, 39, 29]


def test_priors_take_no_notice_of_img_size():
    priors = layer("y", "PriorBox", "x image", "prior_box_param { min_size: 2 variance: 1 img_size: 100 }")

    assert forward(priors, x=np.ones((1, 1, 1, 1)), image=np.ones((1, 1, 4, 8)))[0, 0].tolist() == [
        0.375,
        0.25,
        0.625,
        0.75,
    ]


PROPOSAL = layer("rois", "Proposal", "s o im_info", "proposal_param { ratio: 1 scale: 0.5 post_nms_topn: 3 }")
RPN = {"s": [[[[0, 0, 0]], [[0.6, 0, 0.9]]]], "o": np.zeros((1, 4, 1, 3)), "im_info": [10.7, 100, 1.6]}


def test_proposals_have_no_least_size_and_a_score_above_0():
    assert forward(PROPOSAL, **RPN).tolist() == [[0, 36, 4, 44, 9], [0, 4, 4, 12, 9], [0, 0, 0, 0, 0]]


def test_faster_rcnn_ends_in_a_detection_output_over_the_regions():
    settings = """num_classes: 2 share_location: false background_label_id: 0 nms_param { nms_threshold: 0.3 }
        code_type: CENTER_SIZE keep_top_k: 4 variance_encoded_in_target: true normalized_bbox: false"""
    head = [
        layer(
            "pooled", "ROIPooling", "map rois", "roi_pooling_param { pooled_h: 1 pooled_w: 1 spatial_scale: 0.0625 }"
        ),
        layer("scores", "Reshape", "pooled", "reshape_param { shape { dim: 1 dim: -1 } }"),
        layer("split", "Slice", "rois", "slice_param { slice_point: 1 }", tops="images boxes"),
        layer("priors", "Reshape", "boxes", "reshape_param { shape { dim: 1 dim: 1 dim: -1 dim: 1 } }"),
        layer("y", "DetectionOutput", "offsets scores priors", f"detection_output_param {{ {settings} }}"),
    ]

    rows = forward(PROPOSAL, *head, **RPN, map=[[[[0, 0, 0]], [[1, 2, 3]]]], offsets=np.zeros((1, 24)))

    assert rows[0, 0].tolist() == [[0, 1, 3, 36, 4, 45, 10], [0, 1, 2, 4, 4, 13, 10], [0, 1, 1, 0, 0, 1, 1], [0] * 7]
