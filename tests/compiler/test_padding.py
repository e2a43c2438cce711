"""A net that filters its rows gives what the same net gives for those rows alone."""

import jax
import numpy as np
import pytest

import jcaffe
from tests.nets import assert_close, conv, inner_product, inputs, layer, model_of, normal

FILTERED = inputs(x=(5, 3, 4, 4), label=(5,), keep=(5,)) + layer("f", "Filter", "x label keep", tops="rows labels")
KEEP = np.float32([0, 1, 0, 1, 1])
BATCH = {"x": np.where(KEEP[:, None, None, None], normal(5, 3, 4, 4), np.nan), "label": np.float32([9, 2, 9, 0, 1])}
HEADS = {
    "softmax": layer("loss", "SoftmaxWithLoss", "fc labels", "loss_param { normalization: FULL }"),
    "hinge": layer("loss", "HingeLoss", "fc labels"),
    "sigmoid": layer("s", "Sigmoid", "fc") + layer("loss", "SigmoidCrossEntropyLoss", "fc s"),
    "euclidean": layer("s", "Sigmoid", "fc") + layer("loss", "EuclideanLoss", "fc s"),
    "contrastive": layer("s", "Sigmoid", "fc") + layer("loss", "ContrastiveLoss", "fc s labels"),
    "mean of logs": layer("s", "Sigmoid", "fc")
    + layer("log", "Log", "s")
    + layer("loss", "Reduction", "log", "reduction_param { operation: MEAN } loss_weight: 1"),
}


@pytest.mark.parametrize("head", HEADS.values(), ids=HEADS)
def test_padding_reaches_no_value_statistic_or_gradient(head):
    body = (
        conv("c", "rows", 4, "kernel_size: 3 bias_term: false"),
        layer("n", "BatchNorm", "c"),
        inner_product("fc", "n", 3),
    )
    model = model_of(FILTERED, *body, head, layer("right", "Accuracy", "fc labels"), phase="train")
    run = jax.value_and_grad(model.net.loss, has_aux=True)

    padded = run(model.params, model.state, BATCH | {"keep": KEEP})

    alone = {"rows": BATCH["x"][KEEP != 0], "labels": BATCH["label"][KEEP != 0]}
    assert_close(padded, run(model.params, model.state, alone), 1e-4)  # three rows leave BatchNorm ill-conditioned


def test_a_padded_blob_passes_through_jit_and_can_be_fed_back():
    model = model_of(FILTERED, layer("p", "Permute", "rows", "permute_param { order: [1, 0] }"))

    blobs = jax.jit(lambda model: model(BATCH | {"keep": KEEP}, outputs=["rows", "p"]))(model)

    assert isinstance(blobs["p"], jcaffe.Padded)
    np.testing.assert_array_equal(np.asarray(blobs["p"]), BATCH["x"][KEEP != 0].swapaxes(0, 1))
    np.testing.assert_array_equal(np.asarray(model({"rows": blobs["rows"]}, "p")["p"]), np.asarray(blobs["p"]))


def test_a_layer_that_would_mix_padding_in_is_refused():
    with pytest.raises(jcaffe.DefinitionError, match=r'"s".*depends on the data'):
        model_of(FILTERED, layer("s", "Softmax", "rows", "softmax_param { axis: 0 }"))


def test_bottoms_of_differing_lengths_are_a_fault():
    model = model_of(FILTERED, layer("g", "Filter", "x label"), layer("sum", "Eltwise", "rows g"))

    with pytest.raises(jcaffe.DataError, match=r'"sum".*different numbers'):
        model(BATCH | {"keep": KEEP})


def test_too_many_entries_are_an_error_by_name():
    with pytest.raises(jcaffe.DataError, match=r'"boxes" has 3 entries.*capacity of 2'):
        np.asarray(jcaffe.Padded(np.zeros(2), np.int32(3), name="boxes"))
