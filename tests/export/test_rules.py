"""Each layer gives in ONNX Runtime what was recorded for it, or else what our own mathematics gives."""

import numpy as np
import onnx
import pytest

import jcaffe
from jcaffe.export import to_onnx
from jcaffe.export.registry import rules
from tests.export.running import run
from tests.nets import RANDOM, assert_close, inputs, layer, model_of, normal
from tests.recorded import cases, pretrained
from tests.test_fork_models import as_the_fork_gives


def _has_a_loss(case):
    return any(word in (case.folder / "net.prototxt").read_text() for word in ('Loss"', '"Accuracy"'))


LAYERS = [case for case in cases("layers/*", shared=False) if not _has_a_loss(*case.values)]
NETS = cases("nets/odd_names", "nets/inplace_chain_test", "nets/dummydata_constant", "nets/consumed_*", shared=False)


@pytest.mark.parametrize("case", LAYERS + NETS + cases("forks/*", shared=False) + pretrained())
def test_values_are_the_recorded_ones(case):
    fed = case.arrays("in")
    recorded = {name: array for name, array in case.arrays("out").items() if name not in fed}
    model = case.load(outputs=list(recorded))

    exported = to_onnx(model, check=False)

    onnx.checker.check_model(exported.onnx, full_check=True)
    found = run(exported, fed)
    for name, expected in recorded.items():
        if model.net.graph.edge(name).producer.node.type in ("DetectionOutput", "Proposal"):
            expected = as_the_fork_gives(expected, max(map(len, fed.values())))
        case.check(found[name], expected, name)


YOLO = "num_classes: 2 num_box: 2 biases: [1, 2, 3, 2] confidence_threshold: 0.3"
SETTINGS = [
    ("Pooling", "pooling_param { pool: MAX kernel_size: 3 stride: 2 pad: 1 }"),
    ("Pooling", "pooling_param { pool: MAX kernel_size: 1 stride: 3 }"),
    ("Pooling", "pooling_param { pool: AVE kernel_size: 3 stride: 2 }"),
    ("Pooling", "pooling_param { pool: AVE kernel_size: 3 stride: 3 pad: 1 }"),
    ("Pooling", "pooling_param { pool: AVE kernel_size: 2 stride: 3 }"),
    ("Pooling", "pooling_param { pool: AVE kernel_size: 3 stride: 2 pad: 1 avg_include_pad: false }"),
    ("Pooling", "pooling_param { pool: STOCHASTIC kernel_size: 3 stride: 2 }"),
    ("Interp", "interp_param { zoom_factor: 3 shrink_factor: 2 pad_beg: -1 }"),
    ("Upsample", "upsample_param { scale: 3 }"),
    ("Reorg", "reorg_param { stride: 2 }"),
    ("Reorg", "reorg_param { stride: 2 reverse: true }"),
    ("Mish", ""),
    ("ReLUX", "relux_param { negative_slope: 0.1 maximal_value: 0.5 }"),
    ("BN", "bn_param { bn_mode: LEARN }"),
    ("BN", "bn_param { frozen: true }"),
    ("BatchNorm", "batch_norm_param { scale_bias: true }"),
    ("Dropout", "dropout_param { scale_train: false }"),
    ("ArgMax", "argmax_param { top_k: 2 out_max_val: true }"),
    ("Flatten", "flatten_param { axis: 0 end_axis: 2 }"),
    ("ShuffleChannel", "shuffle_channel_param { group: 7 }"),
    ("PriorBox", "prior_box_param { min_size: 4 aspect_ratio: 2 img_size: 30 }"),
    ("YoloDetectionOutput", f"yolo_detection_output_param {{ {YOLO} }}"),
    (
        "Yolov3DetectionOutput",
        f"yolov3_detection_output_param {{ {YOLO} mask: [0, 1] mask_group_num: 1 anchors_scale: 2 }}",
    ),
]


@pytest.mark.parametrize(("kind", "settings"), SETTINGS)
def test_one_file_serves_other_batches_and_sizes(kind, settings):
    channels = 14 if "Yolo" in kind else 28
    model = model_of(inputs(x=(1, channels, 6, 6)), layer("y", kind, "x", settings))

    exported = to_onnx(model, check=False)

    for shape in (2, channels, 8, 10), (1, channels, *((4, 2) if kind == "Reorg" else (7, 9))):
        x = abs(normal(*shape)) if "STOCHASTIC" in settings else normal(*shape)
        np.testing.assert_allclose(run(exported, {"x": x})["y"], model(x)["y"], rtol=1e-4, atol=1e-5)


def test_unpooling_uses_the_mask_of_each_plane():
    pool = layer("pool", "Pooling", "x", "pooling_param { kernel_size: 2 stride: 2 }", tops="pool mask")
    model, x = model_of(inputs(x=(1, 2, 4, 4)), pool, layer("y", "Upsample", "pool mask")), normal(3, 2, 6, 8)

    assert_close(run(to_onnx(model), {"x": x}), model(x))


@pytest.mark.parametrize(
    ("kind", "bottoms", "settings"),
    [("Embed", "index", f"embed_param {{ input_dim: 3 num_output: 2 {RANDOM} }}"), ("BatchReindex", "x index", "")],
)
def test_indices_pick_rows(kind, bottoms, settings):
    model = model_of(inputs(x=(3, 2), index=(2,)), layer("y", kind, bottoms, settings))
    fed = {"x": normal(3, 2), "index": np.float32([2, 0, 2, 1])}

    assert_close(run(to_onnx(model), fed)["y"], model(fed)["y"])


def test_refinedet_refines_its_priors_and_drops_what_is_no_object():
    settings = "num_classes: 3 objectness_score: 0.5 code_type: CENTER_SIZE keep_top_k: 9 confidence_threshold: 0.01"
    model = model_of(
        inputs(offsets=(1, 48), scores=(1, 36), objects=(1, 24), first=(1, 48), grid=(1, 1, 3, 4)),
        layer("priors", "PriorBox", "grid", "prior_box_param { min_size: 9 img_size: 30 }"),
        layer(
            "y", "DetectionOutput", "offsets scores priors objects first", f"detection_output_param {{ {settings} }}"
        ),
    )

    assert to_onnx(model).difference < 1e-5


def test_every_layer_of_a_deployed_net_has_a_rule():
    families = ("activation", "arithmetic", "convolution", "linear", "pooling", "recurrent", "resampling", "shape")
    classes = {cls for cls in jcaffe.layers.registry.available().values() if cls.__module__.endswith(families)}

    lacking = {cls.__name__ for cls in classes - rules.keys() if "ocnn" not in cls.__module__}

    assert lacking == {"Silence"}, "Each needs a rule in jcaffe/export/rules."  # but Silence has no top to compute


def test_boxes_in_pixels_are_clipped_and_listed_by_score():
    settings = """detection_output_param { num_classes: 3 keep_top_k: 3 group_by_classes: false clip: true
        normalized_bbox: false variance_encoded_in_target: true confidence_threshold: 0.1 }"""
    fed = {"offsets": np.zeros((1, 8)), "scores": [[0, 0.5, 0, 0, 0, 0.9]], "priors": [[[-2, 0, 5, 5, 20, 20, 50, 50]]]}
    fed = {name: np.float32(x) for name, x in (fed | {"image": np.zeros((1, 1, 30, 40))}).items()}
    shapes = inputs(**{name: x.shape for name, x in fed.items()})
    model = model_of(shapes, layer("y", "DetectionOutput", " ".join(fed), settings))

    for found in (model(fed), run(to_onnx(model, check=False), fed)):
        np.testing.assert_allclose(np.asarray(found["y"])[0, 0], [[0, 2, 0.9, 20, 20, 39, 29], [0, 1, 0.5, 0, 0, 5, 5]])
