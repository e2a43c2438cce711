"""Graphs: their boxes and edges, their columns, and the files that they make."""

import io
import re
from xml.etree import ElementTree

import pytest
from PIL import Image

import jcaffe
import jcaffe.pycaffe as caffe
from jcaffe import view
from jcaffe.cli import main
from jcaffe.pycaffe import draw
from tests.nets import CLASSIFIER, compiled, conv, inputs, layer
from tests.view.rendering import AWKWARD, named, words_in

RESIDUAL = inputs(x0=(1, 2, 4, 4)) + "".join(
    layer(f"a{n}", "TanH", f"x{n}") + layer(f"b{n}", "TanH", f"a{n}") + layer(f"x{n + 1}", "Eltwise", f"x{n} b{n}")
    for n in range(12)
)
PHASES = (
    layer("train", "Data", "", 'include { phase: TRAIN } data_param { source: "absent" batch_size: 2 }', tops="data")
    + layer("test", "Data", "", 'include { phase: TEST } data_param { source: "absent" batch_size: 2 }', tops="data")
    + conv("conv", "data", 4, more="param { lr_mult: 0.5 }")
)


def labels(drawing):
    return [[spec.name for spec in box.layers] for box in drawing.boxes]


def arrows(dot):
    return set(re.findall(r"(\w+) -> (\w+)", dot))


def test_layers_in_place_join_their_box_and_edges_have_shapes():
    drawing = view.graph(compiled(CLASSIFIER))

    assert labels(drawing) == [["data"], ["conv", "norm", "scale", "relu"], ["pool"], ["fc"]]
    words = {word.replace("\N{MULTIPLICATION SIGN}", "x") for word in words_in(drawing)}
    assert {"Convolution 3x3", "+ BatchNorm + Scale + ReLU", "Pooling max 2x2 /2", "2x4x6x6", "2x5"} <= words
    assert len(view.graph(compiled(CLASSIFIER), fold=False).boxes) == 7


def test_a_value_that_is_read_before_it_is_overwritten_keeps_its_edge():
    text = inputs(x=(2,)) + layer("a", "TanH", "x") + layer("b", "TanH", "a") + layer("relu", "ReLU", "a", tops="a")

    drawing = view.graph(compiled(text + layer("c", "TanH", "a")))

    assert labels(drawing) == [["x"], ["a"], ["b"], ["relu"], ["c"]]
    assert {("n1", "n2"), ("n1", "n3"), ("n3", "n4")} <= arrows(drawing.dot)


def test_an_input_that_many_layers_read_is_named_in_their_boxes():
    text = inputs(y0=(2,), gain=(2,)) + "".join(layer(f"y{n + 1}", "Eltwise", f"y{n} gain") for n in range(4))

    assert words_in(view.graph(compiled(text))).count("with gain") == 4


def test_a_dense_nets_longest_edges_are_named_in_its_boxes():
    dense = [layer(f"y{n}", "Unknown", " ".join(f"y{m}" for m in range(n)[::-1])) for n in range(1, 40)]

    drawing = view.graph(jcaffe.parse_net(layer("y0", "Unknown", "x") + "".join(dense)))

    assert [len(box.bottoms) + len(box.unlinked) for box in drawing.boxes[1:]] == list(range(1, 40))
    assert 5 <= max(len(box.bottoms) for box in drawing.boxes) < 12


@pytest.mark.parametrize("direction", ["TB", "LR", "BT", "RL"])
def test_columns_are_cut_between_blocks_and_lie_in_order_with_their_shapes(direction):
    drawing = view.graph(compiled(RESIDUAL), columns=3, direction=direction)

    texts = ElementTree.fromstring(drawing.render("svg")).findall(".//{*}text")
    places = {text.text.strip(): float(text.get("x" if "T" in direction else "y")) for text in texts}
    shapes = [(text.get("x"), text.get("y")) for text in texts if "\N{MULTIPLICATION SIGN}" in text.text]
    assert sorted(re.findall(r'label=<(\w+)>, style="rounded,dashed"', drawing.dot)) == ["x4", "x4", "x8", "x8"]
    assert places["a0"] < places["a5"] < places["a11"]
    assert len(set(shapes)) == len(shapes) == 39


def test_a_long_net_gets_columns_unless_blobs_cross_its_middle():
    around = RESIDUAL + layer("end", "Eltwise", "x12 x1")

    assert view.graph(compiled(RESIDUAL)).dot.count("subgraph") > 1
    assert view.graph(compiled(around)).dot.count("subgraph") == 1


def test_names_stay_text():
    words = words_in(view.graph(named(*AWKWARD, "", "bell\a\n")))

    assert {*AWKWARD, r"bell\x07\n"} <= set(words)


@pytest.mark.parametrize("suffix", ["png", "SVG", "pdf", "dot"])
def test_the_command_writes_the_format_that_the_name_asks_for(tmp_path, suffix):
    (tmp_path / "net.prototxt").write_text(CLASSIFIER)

    assert main(["draw", "-model", f"{tmp_path}/net.prototxt", "-output", f"{tmp_path}/net.{suffix}"]) == 0

    start = {"png": b"\x89PNG", "SVG": b"<?xml", "pdf": b"%PDF", "dot": b"digraph"}[suffix]
    assert (tmp_path / f"net.{suffix}").read_bytes().startswith(start)


def test_the_command_writes_no_image_over_a_definition(tmp_path, capsys):
    (path := tmp_path / "net.prototxt").write_text(CLASSIFIER)

    assert main(["draw", "-model", str(path), "-output", str(path)]) == 1

    assert 'cannot be written as "prototxt"' in capsys.readouterr().err
    assert path.read_text() == CLASSIFIER


def test_a_net_without_its_database_is_drawn_and_has_shapes_if_they_are_given(tmp_path, caplog):
    (tmp_path / "net.prototxt").write_text(PHASES)
    command = ["draw", "-model", f"{tmp_path}/net.prototxt", "-phase", "TRAIN", "-output", f"{tmp_path}/net.dot"]

    main(command)
    bare = (tmp_path / "net.dot").read_text("utf-8")
    main([*command, "-shape", "data:2,3,19,19"])

    assert re.findall("<b>(.*?)</b>", bare) == ["train", "conv"]
    assert len(caplog.messages) == 1
    assert "absent" in caplog.messages[0]
    assert "4\N{MULTIPLICATION SIGN}17" in (tmp_path / "net.dot").read_text("utf-8")


def test_an_image_too_long_for_cairo_is_made_smaller():
    chain = [layer(f"y{n + 1}", "Unknown", f"y{n}") for n in range(400)]

    image = view.graph(jcaffe.parse_net(inputs(y0=(1,)) + "".join(chain)), columns=1).render("png")

    assert 30000 < Image.open(io.BytesIO(image)).height < 32767


def test_pycaffe_draws_both_phases_unless_it_is_given_one(tmp_path):
    net = jcaffe.parse_net(PHASES)

    draw.draw_net_to_file(net, tmp_path / "net.dot", display_lrm=True)

    text = (tmp_path / "net.dot").read_text("utf-8")
    assert {("n0", "n2"), ("n1", "n2")} <= arrows(text)
    assert "lr_mult 0.5" in text
    assert b"<b>test</b>" not in draw.draw_net(net, ext="raw", phase=caffe.TRAIN)
    assert b"<b>train</b>" in draw.draw_net(net, ext="raw", phase=caffe.TRAIN)
