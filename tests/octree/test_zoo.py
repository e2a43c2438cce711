"""Tests the O-CNN authors' own nets and weights, if they lie beside the repository."""

import numpy as np
import pytest

import jcaffe
from jcaffe.cli import main
from tests.recorded import SHARED

ZOO = SHARED / "zoo/ocnn"
MODEL = ZOO / "ocnn_m40_5.prototxt", ZOO / "ocnn_M40_5.caffemodel"

pytestmark = pytest.mark.skipif(not ZOO.exists(), reason="O-CNN's models are not part of this repository")


def test_the_pretrained_classifier_gives_the_recorded_logits():
    expected = np.load(ZOO / "expected.npz")

    logits = jcaffe.load(*MODEL)([jcaffe.octree.read(ZOO / name) for name in expected["octrees"]])["ip2"]

    np.testing.assert_allclose(logits, expected["logits"], atol=1e-4)
    np.testing.assert_array_equal(logits.argmax(1), expected["labels"])


def test_one_command_classifies_points(capsys):
    flags = [f"-model={MODEL[0]}", f"-weights={MODEL[1]}", f"-labels={ZOO / 'classes.txt'}", "-top=1"]

    assert main(["run", *flags, *map(str, sorted(ZOO.glob("points/*")))]) == 0

    assert [line.split()[-1] for line in capsys.readouterr().out.splitlines()[2::3]] == ["airplane", "chair"]
