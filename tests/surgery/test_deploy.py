import pytest

from jcaffe import DefinitionError, WeightsError, surgery
from tests.nets import conv, inner_product, inputs, layer
from tests.surgery.models import TEST, TRAIN, assert_kept, model_of, wiring


def data_layer(rule, scale):
    settings = f'{rule} data_param {{ source: "absent" batch_size: 8 }} transform_param {{ scale: {scale} }}'
    return layer("data", "Data", "", settings, tops="data label")


TRAIN_VAL = (
    data_layer(TRAIN, 2),
    data_layer(TEST, 0.5),
    conv("conv", "data", 2),
    layer("bn", "BatchNorm", "conv", "batch_norm_param { use_global_stats: false }", tops="conv"),
    inner_product("aux", "conv", 3, 'param { name: "w" }'),
    layer("aux_loss", "SoftmaxWithLoss", "aux label", "loss_weight: 0.3"),
    layer("aux_accuracy", "Accuracy", "aux label", TEST),
    layer("drop", "Dropout", "conv", TRAIN, tops="conv"),
    inner_product("score", "conv", 3, 'param { name: "w" }'),
    layer("loss", "SoftmaxWithLoss", "score label", TRAIN),
    layer("accuracy", "Accuracy", "score label", TEST),
)
SHAPES = {"data": (8, 1, 4, 4), "label": (8,)}
FEATURES = inputs(data=(2, 4), label=(2,), target=(2, 3)), inner_product("ip", "data", 3)


@pytest.mark.parametrize("phase", ["train", "test"])
def test_a_deploy_net_keeps_what_the_main_prediction_needs(phase, caplog):
    model = model_of(*TRAIN_VAL, phase=phase, shapes=SHAPES)

    deployed = surgery.deploy(model)

    assert wiring(deployed) == ["conv: data > conv", "bn: conv > conv", "score: conv > score", "prob: score > prob"]
    assert [(edge.name, edge.shape) for edge in deployed.net.graph.inputs] == [("data", (8, 1, 4, 4))]
    assert deployed.net.graph["bn"].layer.use_global_stats
    assert deployed.net.options.phase == "test"
    assert_kept(deployed, model, "conv", "bn", "score")
    assert 'prepared "data" with { scale: 0.5 }' in caplog.text


def test_the_outputs_and_the_shapes_can_be_chosen():
    model = model_of(*TRAIN_VAL, shapes=SHAPES)

    deployed = surgery.deploy(model, outputs=["aux_prob"], shapes={"data": (1, 1, 4, 4)})

    assert [(edge.name, edge.shape) for edge in deployed.net.graph.outputs] == [("aux_prob", (1, 3))]
    with pytest.raises(DefinitionError, match='no blob "loss"'):
        surgery.deploy(model, outputs=["loss"])


@pytest.mark.parametrize(
    ("head", "outputs"),
    [
        (layer("loss", "EuclideanLoss", "target ip"), ("ip",)),
        (layer("soft", "Softmax", "ip") + layer("loss", "SoftmaxWithLoss", "ip label"), ("soft",)),
        (layer("margin", "LabelSpecificAdd", "ip label") + layer("loss", "SoftmaxWithLoss", "margin label"), ("ip",)),
        (layer("diff", "Eltwise", "target ip") + layer("loss", "Reduction", "diff", "loss_weight: 1"), ("ip",)),
        (inner_product("code", "ip", 4) + layer("loss", "EuclideanLoss", "code data"), ("code",)),
        (
            layer("loss", "SoftmaxWithLoss", "ip label")
            + inner_product("box", "data", 3)
            + layer("box_loss", "EuclideanLoss", "box target", "loss_weight: 0.5"),
            ("box", "prob"),
        ),
    ],
    ids=["regression", "its own softmax", "margin", "loss weight", "autoencoder", "two tasks"],
)
def test_the_predictions_are_found_from_the_losses(head, outputs):
    deployed = surgery.deploy(model_of(*FEATURES, head))

    assert (deployed.net.inputs, deployed.net.outputs) == (("data",), outputs)


def test_a_layer_of_the_test_phase_alone_needs_weights():
    heads = (layer(name, "Scale", "ip", rule, tops="out") for name, rule in (("a", TRAIN), ("b", TEST)))

    with pytest.raises(WeightsError, match='"b", for which this model has no weights'):
        surgery.deploy(model_of(*FEATURES, *heads, phase="train"))


def test_a_shape_without_the_name_of_its_input_is_refused():
    with pytest.raises(DefinitionError, match="a shape for each input by its name"):
        surgery.deploy(model_of(inputs(data=(2, 3)), inner_product("ip", "data", 2)), shapes=(1, 3))
