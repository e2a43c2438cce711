import jax
import numpy as np
import pytest

import jcaffe
from jcaffe import DefinitionError, WeightsError
from tests.nets import KEY, assert_close, conv, inner_product, inputs, layer
from tests.surgery.models import CLASSIFIER, DATA, TRAIN, model_of, wiring


@pytest.fixture
def paths(tmp_path):
    return tmp_path / "net.prototxt", tmp_path / "net.caffemodel"


def reloaded(model, paths):
    model.save(*paths)
    loaded = jcaffe.load(*paths)
    jax.tree.map(np.testing.assert_array_equal, (loaded.params, loaded.state), (model.params, model.state))
    return loaded


def test_the_definition_is_saved_as_it_was_written(paths):
    no_filler = layer("last", "InnerProduct", "prob", "inner_product_param { num_output: 2 }")
    model = model_of(*CLASSIFIER, no_filler, layer("drop", "Dropout", "last", TRAIN))

    assert reloaded(model, paths).net.definition == model.net.definition


def test_shapes_and_outputs_are_written_into_the_definition(paths):
    data = layer("data", "Data", "", 'data_param { source: "absent" batch_size: 8 }', tops="data label")
    model = model_of(data, *CLASSIFIER[1:], shapes={"data": (1, 2, 4, 4)}, outputs=["ip"])

    net = reloaded(model, paths).net

    assert [(edge.name, edge.shape) for edge in net.graph.inputs] == [("data", (1, 2, 4, 4))]
    assert net.outputs == ("ip",)


def test_stages_and_the_level_are_written_into_the_definition(paths):
    rules = {"a": 'include { stage: "x" }', "b": 'exclude { stage: "x" }', "c": "include { min_level: 1 phase: TRAIN }"}
    model = model_of(DATA, *(conv(name, "data", 1, more=rule) for name, rule in rules.items()), stages=["x"], level=1)

    assert reloaded(model, paths).net.outputs == ("a",)
    assert jcaffe.compile(paths[0], phase="train").outputs == ("a", "c")


def test_layers_of_one_name_are_told_apart_for_caffe(paths):
    namesakes = layer("a", "TanH", "data", tops="x"), inner_product("a", "x", 2), layer("a", "Scale", "a", tops="a")

    assert wiring(reloaded(model_of(DATA, *namesakes), paths)) == ["a'': data > x", "a: x > a", "a': a > a"]


def test_inline_weights_give_way_to_the_models_own(paths):
    model = model_of(inputs(x=(1, 2)), layer("scale", "Scale", "x", "blobs { shape { dim: 2 } data: [7, 7] }"))

    reloaded(model, paths)

    assert "blobs" not in paths[0].read_text()


def test_a_file_beside_the_old_definition_is_still_found(tmp_path, paths):
    (folder := tmp_path / "old").mkdir()
    (folder / "0.pgm").write_bytes(b"P5 3 3 255\n" + bytes(9))
    (folder / "list.txt").write_text(f"{folder}/0.pgm 0\n")
    data = layer("data", "ImageData", "", 'image_data_param { source: "list.txt" batch_size: 1 }', tops="data label")
    (folder / "net.prototxt").write_text(data + conv("conv", "data", 1))
    net = jcaffe.compile(folder / "net.prototxt")

    loaded = reloaded(jcaffe.Model(net, *net.init(jax.random.key(0))), paths)

    assert loaded.net.graph["data"].layer.source == str(folder / "list.txt")


def test_a_failure_leaves_both_files_as_they_were(paths, tmp_path):
    model = model_of(*CLASSIFIER)
    for path in paths:
        path.write_text("old")

    with pytest.raises(WeightsError, match="cannot be written"):
        model.save(paths[0], tmp_path / "absent" / "net.caffemodel")
    with pytest.raises(DefinitionError, match="cannot be written"):
        model.save(tmp_path / "absent" / "net.prototxt", paths[1])
    with pytest.raises(DefinitionError, match="a prototxt and then a caffemodel"):
        model.save(*paths[::-1])
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {path.name: "old" for path in paths}


@pytest.mark.parametrize(
    ("filler", "saved"),
    [('"xavier"', "uniform"), ('"msra" variance_norm: FAN_OUT', "gaussian")],
    ids=["xavier", "msra"],
)
def test_a_filler_that_aborts_caffe_in_three_dimensions_is_saved_as_an_equal_one(paths, filler, saved):
    settings = f"convolution_param {{ num_output: 2 kernel_size: 2 weight_filler {{ type: {filler} }} }}"
    model = model_of(inputs(x=(1, 3, 2, 2, 2)), layer("conv", "Convolution", "x", settings))

    net = reloaded(model, paths).net

    assert net.graph["conv"].spec.convolution_param.weight_filler.type == saved
    assert_close(net.init(KEY), model.net.init(KEY))
