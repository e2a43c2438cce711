"""`precision="float64"` serves gradient checks, and JAX's 64-bit mode leaves a float32 net as it is."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.core import jaxprs_in_params
from jax.test_util import check_grads

import jcaffe
from jcaffe.export import to_onnx
from tests.nets import (
    CLASSIFIER,
    KEY,
    WITH_LOSS,
    assert_close,
    compiled,
    conv,
    inner_product,
    inputs,
    layer,
    model_of,
    normal,
)
from tests.octree.test_recorded import inputs_of
from tests.recorded import cases

# Thirds, so that rounding the input to float32 would show.
BATCH = {"data": normal(2, 3, 8, 8).astype(np.float64) / 3, "label": np.array([1, 4])}
SMALL = (
    inputs(data=(2, 3, 8, 8), label=(2,)),
    inner_product("fc", "data", 5),
    layer("loss", "SoftmaxWithLoss", "fc label"),
)
TIGHT = {"eps": 1e-6, "atol": 1e-7, "rtol": 1e-7}
DECIDE_IN_FLOAT32 = ("ROIPooling", "PSROIPooling", "DetectionOutput", "Proposal", "Yolo", "MultiBoxLoss")


@pytest.fixture(autouse=True)
def _x64():
    with jax.enable_x64():
        yield


def dtypes(tree):
    return {x.dtype.name for x in jax.tree.leaves(tree)}


def equations(jaxpr):
    for equation in jaxpr.eqns:
        yield equation
        for inner in jaxprs_in_params(equation.params):
            yield from equations(inner)


def check_types(net, inputs):
    """Traces both passes, and checks that all results have the net's type, and that no array takes the other."""
    precision, (params, state) = net.options.precision, jax.eval_shape(net.init, KEY)

    def total(params, state, x):
        loss, (blobs, state) = net.loss(params, state, x, key=KEY)
        arrays = [blob.data if isinstance(blob, jcaffe.Padded) else blob for blob in blobs.values()]
        return loss + sum(array.sum() for array in arrays), (loss, arrays, state)

    trace = jax.make_jaxpr(jax.grad(total, (0, 2), has_aux=True), return_shape=True)
    jaxpr, results = trace(params, state, {name: x.astype(precision) for name, x in inputs.items()})

    assert dtypes(results) == {precision}
    other = "float32" if precision == "float64" else "float64"
    sources = [each.invars[0].aval for each in equations(jaxpr.jaxpr) if each.params.get("new_dtype") == other]
    if any(source.dtype == precision and not source.weak_type for source in sources):
        assert other == "float32"
        assert any(node.type.startswith(DECIDE_IN_FLOAT32) for node in net.graph)


@pytest.mark.parametrize("case", cases("layers/*", "forks/*", "faces/*", "detection/[my]*_[ps]*", shared=False))
def test_no_layer_rounds_its_data_or_gradients_to_float32(case):
    check_types(case.load(precision="float64").net, case.arrays("in"))


@pytest.mark.parametrize("case", cases("forks/correlation", "detection/*_published", "detection/*_plain", shared=False))
def test_64_bit_mode_widens_no_float32_layer(case):
    check_types(case.load().net, case.arrays("in"))


@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_the_layers_with_no_recorded_case_keep_the_type_too(precision):
    shapes = {"x": (2, 6, 2, 2), "label": (2,), "labels": (2, 2, 2), "wide": (1, 4, 2, 2)}
    yolo = "num_classes: 1 num_box: 1 biases: [1, 1]"
    unrecorded = (
        ("Mish", "x", ""),
        ("BN", "x", "bn_param { bn_mode: LEARN }"),
        ("BatchNorm", "x", "batch_norm_param { scale_bias: true }"),
        ("Dropout", "x", ""),
        ("Pooling", "x", "pooling_param { pool: STOCHASTIC kernel_size: 2 }"),
        ("Upsample", "x", "upsample_param { scale: 2 }"),
        ("Reorg", "wide", "reorg_param { stride: 2 }"),
        ("L1Loss", "x x", ""),
        ("SmoothL1Loss", "x x", ""),
        ("CenterLoss", "x label", "center_loss_param { num_output: 3 }"),
        ("AccuracyBinary", "x x", ""),
        ("SegAccuracy", "x labels", ""),
        ("YoloDetectionOutput", "x", f"yolo_detection_output_param {{ {yolo} }}"),
    )

    for kind, bottoms, settings in unrecorded:
        net = compiled(inputs(**shapes), layer("y", kind, bottoms, settings), phase="train", precision=precision)
        check_types(net, {name: np.zeros(shape) for name, shape in shapes.items()})


@pytest.mark.parametrize(
    "case", cases("nets/inplace_chain_*", "layers/pool_max_empty*", "forks/roipooling*", shared=False)
)
def test_values_are_the_recorded_ones(case):
    case.check_outputs(case.load(precision="float64").step(case.arrays("in"))[0])


def test_finite_differences_agree_with_the_loss_in_training():
    net = compiled(WITH_LOSS, phase="train", precision="float64")
    params, state = net.init(KEY)

    def loss(params, data):
        return net.loss(params, state, BATCH | {"data": data})[0]

    assert dtypes((params, state)) == {"float64"}
    check_grads(jax.jit(loss), (params, BATCH["data"]), order=1, **TIGHT)


def test_finite_differences_agree_with_a_model_at_any_batch_size():
    model, x = model_of(CLASSIFIER, precision="float64"), np.concatenate([BATCH["data"]] * 3)[:5]

    check_grads(lambda x: model(x)["fc"], (x,), order=1, modes=["rev"], **TIGHT)


def test_each_kind_of_gradient_is_float64_from_float32_weights():
    model = model_of(*SMALL)
    net, weights = compiled(*SMALL, precision="float64"), (model.params, model.state)
    wide = jax.tree.map(jnp.float64, model.params)
    of_params, of_data = jax.grad(lambda p, x: net.loss(p, model.state, BATCH | {"data": x})[0], (0, 1))(
        wide, BATCH["data"]
    )

    shares = jcaffe.per_sample_grads(net, *weights, BATCH)
    thirds = np.full((), 1 / 3)
    found = net.vjp(*weights, BATCH, tops=["loss"])[1](thirds).params

    assert_close(jax.tree.map(lambda x: x.sum(0), shares), of_params, 1e-12)
    assert_close(found, jax.tree.map(lambda x: x / 3, of_params), 1e-12)
    assert_close(jcaffe.blob_grads(net, *weights, BATCH, blobs="data")["data"], of_data, 1e-12)


def test_weights_are_saved_as_float32_and_loaded_as_float64(tmp_path):
    narrow, net = model_of(CLASSIFIER), compiled(CLASSIFIER, precision="float64")
    narrow.net.save_weights(tmp_path / "narrow.caffemodel", narrow.params, narrow.state)

    weights = net.load_weights(tmp_path / "narrow.caffemodel")
    net.save_weights(tmp_path / "wide.caffemodel", *weights)

    assert dtypes(weights) == {"float64"}
    assert (tmp_path / "wide.caffemodel").read_bytes() == (tmp_path / "narrow.caffemodel").read_bytes()


def test_without_64_bit_mode_the_error_says_how_to_turn_it_on():
    model = model_of(CLASSIFIER, precision="float64")
    model(BATCH["data"])
    uses = (
        lambda: compiled(CLASSIFIER, precision="float64"),
        lambda: model.net.init(KEY),
        lambda: model.net.apply(model.params, model.state, BATCH["data"]),
        lambda: model(BATCH["data"]),
    )

    for use in uses:
        with jax.enable_x64(False), pytest.raises(jcaffe.DefinitionError, match="jax_enable_x64"):
            use()


@pytest.mark.parametrize("case", cases("octree/deconv_333_stride2_bias", shared=False))
def test_octrees_are_refused(case):
    net = case.load(precision="float64").net

    with pytest.raises(jcaffe.DefinitionError, match='"float64" with octrees'):
        net.plan(inputs_of(case, net))


def test_export_is_refused():
    with pytest.raises(jcaffe.DefinitionError, match='precision="float64"'):
        to_onnx(model_of(CLASSIFIER, precision="float64"))


@pytest.mark.parametrize("kernels", ["tuned", "plain"])
def test_a_float32_net_gives_the_same_numbers_in_64_bit_mode(kernels):
    parts = (
        inputs(data=(2, 3, 8, 8), label=(2,)),
        conv("conv", "data", 5),
        layer("norm", "BatchNorm", "conv"),
        layer("drop", "Dropout", "norm"),
        layer("pool", "Pooling", "drop", "pooling_param { pool: AVE global_pooling: true }"),
        layer("loss", "SoftmaxWithLoss", "pool label"),
    )

    def run():
        net = compiled(*parts, phase="train", kernels=kernels)
        return jax.jit(jax.value_and_grad(net.loss, has_aux=True))(*net.init(KEY), BATCH, key=KEY)

    found = run()
    with jax.enable_x64(False):
        expected = run()

    assert dtypes(found) == {"float32"}
    jax.tree.map(np.testing.assert_array_equal, found, expected)
