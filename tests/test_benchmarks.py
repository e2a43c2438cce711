import re
from xml.etree import ElementTree

import numpy as np
import pytest

import jcaffe
from benchmarks import cases, chart, detector, nets, table, turns
from benchmarks.description import describe
from benchmarks.mobilenet_ssd import mobilenet_ssd
from benchmarks.peers import TITLES
from benchmarks.processes import ROOT, Failure
from jcaffe.netspec import L
from jcaffe.view.table import rows

# The parameters and multiply-adds of the published definitions.
TOTALS = {
    "lenet": (431_080, 2_293_000),
    "alexnet": (60_965_224, 724_406_816),
    "googlenet": (6_998_552, 1_582_671_872),
    "resnet50": (25_557_096, 3_857_973_248),
    "squeezenet": (1_235_496, 387_747_520),
    "mobilenet": (4_231_976, 568_740_352),
    "vgg16": (138_357_544, 15_470_264_320),
}


@pytest.mark.parametrize("name", nets.NETS)
def test_each_net_is_of_the_published_size(name):
    layers = rows(jcaffe.compile(nets.definition(name)))

    assert (sum(row.parameters for row in layers), sum(row.multiply_adds for row in layers)) == TOTALS[name]


def test_the_folded_description_computes_what_the_net_does():
    x = L.Convolution(L.Input(shape=(1, 3, 1, 1)), num_output=2, kernel_size=1)
    net = jcaffe.compile(L.Scale(L.BatchNorm(x), bias_term=True))
    params, state = cases.random_weights(net.graph, np.random.default_rng(0))
    pixel = np.float32([1, -2, 3])

    description, arrays = describe(net.graph, params | state, fold=True)

    (expected,) = jcaffe.Model(net, params, state)(pixel.reshape(1, 3, 1, 1)).values()
    assert [operation["type"] for operation in description["operations"]] == ["Convolution"]
    np.testing.assert_allclose(arrays["0.weight"][:, :, 0, 0] @ pixel + arrays["0.bias"], expected.ravel(), rtol=1e-5)


@pytest.mark.parametrize("answer", [[1.0, 2.1], [1.0, np.nan], [1.0]], ids=["wrong", "nan", "short"])
def test_an_answer_that_differs_is_refused(answer):
    with pytest.raises(Failure, match='"prob"'):
        turns.check({"prob": np.array(answer)}, {"prob": np.array([1.0, 2.0])}, turns.TOLERANCES["float32"])


def test_a_geometric_mean_says_when_it_lacks_rows():
    times = {"a": {"jcaffe": 1, "caffe": 2, "torch": 3}, "b": {"jcaffe": 2, "caffe": 16}}

    last_row = table.side_by_side("Net", times, ["jcaffe", "caffe", "torch"]).splitlines()[-1]

    assert [cell.strip() for cell in last_row.split("|")[3:5]] == ["**4.00x**", "**3.00x** (1 of 2 rows)"]


def test_the_detector_is_of_the_published_size():
    net = jcaffe.compile(mobilenet_ssd(), phase="train", shapes={"data": (1, 3, 300, 300)})

    assert net.graph.edge("mbox_priorbox").shape == (1, 2, 4 * 1917)


def test_a_detectors_step_leaves_out_the_warm_up_and_the_closing_pass():
    times = ["23:59:00", "23:59:58", *(f"00:00:{second:02}" for second in range(0, 10, 2)), "00:00:09"]
    lines = [f"I0102 {time}.500000  7 solver.cpp:243] Iteration {n}, loss = {20 - n}" for n, time in enumerate(times)]

    assert detector.step_time("\n".join(lines)) == (2, 14)
    with pytest.raises(Failure, match="lacks 7 iterations"):
        detector.step_time("\n".join(lines[:6]))


def test_the_chart_labels_each_peer_with_its_geometric_mean(tmp_path):
    times = {"a": {"jcaffe": 1, "caffe": 2, "torch": 3}, "b": {"jcaffe": 2, "caffe": 16}}

    chart.draw(times, "Title", tmp_path / "chart.svg")

    assert labels_of(tmp_path / "chart.svg") == {"Caffe": "4.00x", "PyTorch": "3.00x"}


def test_the_published_chart_and_table_are_of_one_run():
    lines = (ROOT / "docs/speed.md").read_text(encoding="utf-8").partition("\n## Inference\n")[2].splitlines()
    rows = [[cell.strip(" *") for cell in line.split("|")[3:-1]] for line in lines if line.startswith("|")]
    means = next(row for row in rows if row[0].endswith("x"))

    assert labels_of(ROOT / "docs/images/speed.svg") == dict(zip(rows[0], means, strict=True))


def labels_of(path):
    texts = [each.text for each in ElementTree.parse(path).iterfind(".//{*}text")]
    names, means = (text for text in texts if text in TITLES.values()), re.findall(r"\d+\.\d\dx", " ".join(texts))
    return dict(zip(names, means, strict=True))
