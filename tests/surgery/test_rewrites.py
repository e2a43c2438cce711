import numpy as np
import pytest

import jcaffe
from checks.surgery import NETS, with_random_weights
from jcaffe import DefinitionError, surgery
from tests.nets import conv, inner_product, inputs, layer, normal
from tests.surgery.models import CLASSIFIER, DATA, TEST, TRAIN, assert_same_outputs, model_of, wiring

CONV, NORM = conv("conv", "data", 4), layer("bn", "BatchNorm", "conv")


@pytest.mark.parametrize("name", ["residual", "branching", "siamese"])
def test_folding_and_converting_keep_the_outputs(name):
    model = with_random_weights(jcaffe.compile(NETS[name](), kernels="plain"))

    rewritten = surgery.inner_product_to_convolution(surgery.fold_batch_norm(model))

    assert {node.type for node in rewritten.net.graph}.isdisjoint({"BatchNorm", "InnerProduct"})
    assert_same_outputs(rewritten, model)


def test_a_folded_layer_takes_the_last_top_and_stays_frozen():
    frozen = conv("conv", "data", 4, "kernel_size: 3 bias_term: false", "param { lr_mult: 0 }")
    model = model_of(DATA, frozen, NORM, layer("scale", "Scale", "bn"), layer("relu", "ReLU", "scale", tops="scale"))

    folded = surgery.fold_batch_norm(model, "bn")

    assert wiring(folded) == ["conv: data > scale", "relu: scale > scale"]
    assert [each.lr_mult for each in folded.net.graph.multipliers["conv"].values()] == [0, 0]
    assert folded.state == {}


def test_the_batch_norms_of_forks_fold():
    pspnet = layer("bn", "BN", "conv", "bn_param { frozen: true }")
    nvcaffe = layer("nv", "BatchNorm", "bn", "batch_norm_param { scale_bias: true }")
    model = model_of(DATA, CONV, pspnet, nvcaffe)
    model.state["bn"]["variance"] = np.abs(model.state["bn"]["variance"])

    folded = surgery.fold_batch_norm(model)

    assert wiring(folded) == ["conv: data > nv"]
    assert_same_outputs(folded, model)


@pytest.mark.parametrize(
    ("parts", "options", "reason"),
    [
        ((CONV, NORM), {"phase": "train"}, "the batch's statistics"),
        ((CONV, NORM, layer("other", "TanH", "conv")), {}, "its bottom is needed elsewhere"),
        ((CONV, NORM), {"outputs": ["conv", "bn"]}, "its bottom is needed elsewhere"),
        ((layer("conv", "TanH", "data"), NORM), {}, "no Convolution"),
        ((CONV, NORM, layer("other", "TanH", "conv", TRAIN)), {}, "differ between the phases"),
        ((CONV, layer("bn", "BatchNorm", "conv", TEST, tops="conv")), {}, "differ between the phases"),
    ],
    ids=["training", "two readers", "an output", "no weights before", "a reader in training", "only in testing"],
)
def test_a_batch_norm_that_cannot_be_folded_stays_and_says_why(parts, options, reason, caplog):
    model = model_of(DATA, *parts, **options)

    assert wiring(surgery.fold_batch_norm(model)) == wiring(model)
    assert reason in caplog.text
    with pytest.raises(DefinitionError, match=f'"bn".*cannot be folded.*{reason}'):
        surgery.fold_batch_norm(model, "bn")


def test_a_converted_classifier_slides_over_a_larger_image():
    between = layer("flat", "Flatten", "conv"), layer("drop", "Dropout", "flat", tops="flat")
    last = layer("prob", "Softmax", "ip", "softmax_param { axis: -1 }")
    model, image = model_of(DATA, CONV, *between, inner_product("ip", "flat", 3), last), normal(1, 3, 5, 6)

    scores = surgery.inner_product_to_convolution(model)(image)["prob"]

    windows = np.concatenate([image[..., :5], image[..., 1:]])
    np.testing.assert_allclose(scores[0, :, 0].T, model(windows)["prob"], rtol=1e-5)


def test_an_inner_product_on_a_later_axis_becomes_a_convolution_there():
    first = inner_product("a", "data", 4).replace("num_output", "axis: 2 num_output")
    model = model_of(inputs(data=(2, 3, 4, 5)), first, inner_product("b", "a", 2))

    converted = surgery.inner_product_to_convolution(model, "a")

    assert converted.net.graph.edge("a").shape == (2, 3, 4, 1)
    assert_same_outputs(converted, model)


def test_only_inner_products_convert_and_those_that_share_weights_do_so_together():
    shared = (inner_product(name, "data", 2, 'param { name: "w" }') for name in "ab")

    with pytest.raises(DefinitionError, match='"a" shares its weights with "b"'):
        surgery.inner_product_to_convolution(model_of(DATA, *shared), "a")
    with pytest.raises(DefinitionError, match="not a plain InnerProduct"):
        surgery.inner_product_to_convolution(model_of(*CLASSIFIER), "conv")


def test_a_flatten_whose_top_is_an_output_stays():
    model = model_of(DATA, layer("flat", "Flatten", "data"), inner_product("ip", "flat", 2), outputs=["flat", "ip"])

    net = surgery.inner_product_to_convolution(model).net

    assert (net.outputs, net.graph.edge("flat").shape) == (("flat", "ip"), (2, 75))
