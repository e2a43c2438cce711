"""Tests `jcaffe run` on detectors and segmenters."""

import re

import numpy as np
import pytest
from PIL import Image

from jcaffe.cli import main
from tests.nets import inputs, layer
from tests.recorded import SHARED

PRETRAINED = SHARED / "zoo/pretrained"
DATA = inputs(data=(1, 3, 8, 8))


def constant(name, shape, value):
    return layer(
        name, "DummyData", "", f"dummy_data_param {{ shape {{ dim: {shape} }} data_filler {{ value: {value} }} }}"
    )


ONE_BOX = (
    DATA
    + layer("cell", "Pooling", "data", "pooling_param { global_pooling: true }")
    + layer("priors", "PriorBox", "cell data", "prior_box_param { min_size: 4 }")
    + constant("loc", [1, 4], 0)
    + constant("conf", [1, 2], 0.75)
    + layer("found", "DetectionOutput", "loc conf priors", "detection_output_param { num_classes: 2 }")
)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    image = np.zeros((80, 160, 3), np.uint8)
    image[:, :40, 0], image[:, 40:, 1] = 255, 255
    Image.fromarray(image).save("a.png")

    def run(net, *words, status=0):
        (tmp_path / "net.prototxt").write_text(net)
        assert main(["run", "a.png", "-model", "net.prototxt", *words]) == status
        return "".join(capsys.readouterr())

    return run


def test_boxes_are_printed_in_the_images_pixels_and_drawn(run, tmp_path):
    (tmp_path / "names.txt").write_text("background\nbee\n")

    assert "1  0.7500  (40, 20) to (120, 60)  bee" in run(ONE_BOX, "-labels", "names.txt", "-draw", "b.png")

    changed = np.argwhere((np.asarray(Image.open("a.png")) != np.asarray(Image.open("b.png"))).any(2))
    assert (changed.min(0).tolist(), changed.max(0).tolist()) == ([20, 40], [60, 120])
    assert "(60, 30) to (100, 50)" in run(ONE_BOX, "-resize", "16")
    assert "Nothing scores 0.8" in run(ONE_BOX, "-threshold", "0.8")


def test_a_two_stage_detector_gets_the_images_size_and_gives_boxes(run):
    net = DATA + inputs(im_info=(1, 3)) + constant("scores", [1, 2, 1, 1], 1) + constant("deltas", [1, 4, 1, 1], 0)
    net += layer("rois", "Proposal", "scores deltas im_info", "proposal_param { ratio: 1 scale: 1 }")
    net += layer("pool", "ROIPooling", "data rois", "roi_pooling_param { pooled_size: 1 }")
    net += layer("green", "Slice", "pool", "slice_param { slice_point: 1 }", tops="blue rest")
    net += layer("cls_prob", "Softmax", "rest") + layer("bbox_pred", "Tile", "blue", "tile_param { tiles: 8 }")

    assert "1  0.5000  (0, 0) to (140, 70)" in run(net)


@pytest.mark.parametrize(("kind", "settings"), [("Softmax", ""), ("ArgMax", "argmax_param { axis: 1 }")])
def test_a_segmenters_labels_become_an_image(run, kind, settings):
    assert "1   75.0% of the pixels" in run(DATA + layer("y", kind, "data", settings), "-draw", "b.png")

    drawn = np.asarray(Image.open("b.png"))
    assert drawn.shape == (80, 160, 3)
    assert (drawn[:, :40] == (0, 128, 0)).all()
    assert (drawn[:, 40:] == (128, 0, 0)).all()


@pytest.mark.parametrize(("target", "message"), [("a.png", "overwrite"), (".", "overwrite"), ("b.txt", "ends in .png")])
def test_a_bad_place_to_draw_is_refused(run, target, message):
    assert message in run(ONE_BOX, "-draw", target, status=1)


@pytest.mark.skipif(not PRETRAINED.exists(), reason="needs the pretrained models")
@pytest.mark.parametrize(
    ("name", "image", "words", "centre"),
    [
        ("yufacedetect_v1", "image.png", ["-mean", "104,117,123"], (225, 115)),
        ("wechat_qr_detect", "qr.png", ["-scale", "0.003922"], (200, 288)),
    ],
)
def test_a_pretrained_detector_finds_its_object(capsys, name, image, words, centre):
    files = ["-model", PRETRAINED / name / "net.prototxt", "-weights", PRETRAINED / name / "weights.caffemodel"]

    main(["run", *map(str, [PRETRAINED / image, *files]), *words])

    corners = re.search(r"\((\d+), (\d+)\) to \((\d+), (\d+)\)", capsys.readouterr().out).groups()
    np.testing.assert_allclose(np.float32(corners).reshape(2, 2).mean(0), centre, atol=10)


def test_a_coarse_grid_is_not_drawn_as_labels(run):
    grid = inputs(data=(1, 3, 16, 16)) + layer("y", "Pooling", "data", "pooling_param { kernel_size: 8 stride: 8 }")

    assert "a label for each pixel" in run(grid, "-draw", "b.png", status=1)
