import numpy as np
import pytest

import jcaffe
from checks.surgery import NETS, channels_to_keep, on_jcaffe, pruned_and_zeroed, with_random_weights
from jcaffe import DefinitionError, Model, surgery
from tests.nets import conv, inner_product, layer
from tests.surgery.models import CLASSIFIER, DATA, TEST, TRAIN, assert_same_outputs, model_of


def with_weight(model, name, weight):
    weight = np.broadcast_to(np.float32(weight), model.params[name]["weight"].shape)
    return Model(model.net, model.params | {name: model.params[name] | {"weight": weight}}, model.state)


@pytest.mark.parametrize(("name", "count"), [("residual", 6), ("branching", 7), ("siamese", 4)])
def test_pruning_equals_zeroing_the_weights_that_read_the_channels(name, count):
    model = with_random_weights(jcaffe.compile(NETS[name](), kernels="plain"))
    keeps = channels_to_keep(model)

    pruned, zeroed = pruned_and_zeroed(model, keeps)

    assert len(keeps) == count
    assert_same_outputs(pruned, zeroed)
    assert not np.allclose(on_jcaffe(pruned)[0], on_jcaffe(model)[0], atol=1e-3)


def test_the_kept_channels_stay_in_their_order():
    model = model_of(*CLASSIFIER)

    pruned = surgery.prune(model, "conv", keep=[3, 0])

    np.testing.assert_array_equal(pruned.params["conv"]["weight"], model.params["conv"]["weight"][[0, 3]])
    columns = model.params["ip"]["weight"].reshape(3, 4, 9)[:, [0, 3]]
    np.testing.assert_array_equal(pruned.params["ip"]["weight"], columns.reshape(3, 18))


def test_a_fraction_ranks_channels_by_all_the_filters_that_make_them():
    model = model_of(DATA, conv("a", "data", 4), conv("b", "data", 4), layer("sum", "Eltwise", "a b"))
    model = with_weight(model, "a", np.reshape([1, -4, 2, 3], (4, 1, 1, 1)))
    model = with_weight(model, "b", np.reshape([-5, 1, 1, 1], (4, 1, 1, 1)))

    pruned = surgery.prune(model, "a", fraction=0.5)

    assert [pruned.params[name]["weight"][:, 0, 0, 0].tolist() for name in "ab"] == [[1, -4], [-5, 1]]


def test_a_fraction_takes_as_many_channels_from_each_group_of_a_reader():
    model = model_of(DATA, conv("a", "data", 4), conv("b", "a", 2, "kernel_size: 1 group: 2"))
    model = with_weight(model, "a", np.reshape([1, 2, 4, 3], (4, 1, 1, 1)))

    assert surgery.prune(model, "a", fraction=0.5).params["a"]["weight"][:, 0, 0, 0].tolist() == [2, 4]
    with pytest.raises(DefinitionError, match=r'layer "b".*groups must keep equally many.*\[2, 1\]'):
        surgery.prune(model, "a", keep=[0, 1, 2])


def test_the_layers_of_forks_are_followed():
    norms = (
        layer("bn", "BN", "a", "bn_param { frozen: true }"),
        layer("big", "Interp", "bn", "interp_param { zoom_factor: 2 }"),
    )
    depthwise = layer("dw", "ConvolutionDepthwise", "big", "convolution_param { num_output: 4 kernel_size: 3 }")
    model = model_of(DATA, conv("a", "data", 4), *norms, depthwise, layer("cap", "ReLU6", "dw"), conv("b", "cap", 2))
    model.state["bn"]["variance"] = np.abs(model.state["bn"]["variance"])

    assert_same_outputs(*pruned_and_zeroed(model, {"a": [0, 2, 3]}))


def test_twins_of_the_other_phase_are_resized():
    twins = [conv("dw", "a", 4, "kernel_size: 1 group: 4", f"include {{ phase: {p} }}") for p in ("TRAIN", "TEST")]
    pruned = surgery.prune(model_of(DATA, conv("a", "data", 4), *twins), "a", keep=[1, 2])

    assert jcaffe.compile(pruned.net.definition, phase="train").graph.edge("dw").shape == (2, 2, 3, 3)


def test_a_blob_that_another_layer_makes_in_the_other_phase_is_refused():
    makers = conv("a", "data", 4, more=TEST), conv("a", "data", 4, more=TRAIN).replace('name: "a"', 'name: "b"')

    with pytest.raises(DefinitionError, match=r'"b" \(Convolution\) of another phase'):
        surgery.prune(model_of(DATA, *makers), "a", keep=[0])


@pytest.mark.parametrize(
    ("reader", "message"),
    [
        (layer("next", "LRN", "a"), r'layer "next" \(LRN\) reads them'),
        (layer("next", "Softmax", "a"), r'layer "next" \(Softmax\) reads them'),
        (layer("next", "Reshape", "a", "reshape_param { shape { dim: [0, 1, -1] } }"), r"\(Reshape\) reads them"),
        (layer("next", "MVN", "a", "mvn_param { across_channels: true }"), r"\(MVN\) reads them"),
        (layer("next", "Tile", "a", "tile_param { tiles: 2 }"), r"\(Tile\) reads them"),
        (layer("next", "Eltwise", "a data"), 'tied to those of the input "data"'),
        (layer("next", "TanH", "a", "loss_weight: 1"), 'the blob "next" has a loss weight'),
        (layer("next", "Slice", "a", tops="x y z"), 'the blob "y" would have no channel left'),
        (layer("next", "Eltwise", "a data", TRAIN), r'"next" \(Eltwise\) of another phase'),
        (inner_product("next", "a", 2).replace("num_output", "normalize: true num_output"), "reads them"),
    ],
    ids=["LRN", "Softmax", "Reshape", "MVN", "Tile", "input", "loss", "Slice", "other phase", "normalized"],
)
def test_channels_that_cannot_be_followed_are_refused(reader, message):
    model = model_of(DATA, conv("a", "data", 3, "kernel_size: 1"), reader)

    with pytest.raises(DefinitionError, match=message):
        surgery.prune(model, "a", keep=[0, 2])


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("conv", {}, "either keep= or fraction="),
        ("conv", {"keep": [0, 4]}, "indices from 0 to 3"),
        ("conv", {"keep": [1, 1]}, "different indices"),
        ("conv", {"keep": [True, False, True, True]}, "indices from 0 to 3"),
        ("conv", {"fraction": 1}, "below 1"),
        ("relu", {"fraction": 0.5}, "only a Convolution"),
        ("double", {"keep": [0, 2, 3]}, r"channels \[0, 1\] are tied"),
    ],
)
def test_a_mistake_is_named(name, arguments, message):
    model = model_of(*CLASSIFIER[:3], conv("double", "conv", 8, "kernel_size: 1 group: 4"))

    with pytest.raises(DefinitionError, match=message):
        surgery.prune(model, name, **arguments)


def test_a_fraction_that_removes_nothing_is_reported(caplog):
    surgery.prune(model_of(*CLASSIFIER), "conv", fraction=0.1)

    assert '"conv" keeps all its channels' in caplog.text
