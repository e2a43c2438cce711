"""A verdict for every field of the schema: it has its effect, it cannot change the result, or it is refused by name.

For the settings of layers each verdict is tried: the field is changed, and the layer must then differ, stay
the same, or raise. What a difference does to the numbers is for the cases recorded from Caffe.
"""

import ast
import copy
import functools
from pathlib import Path

import pytest
from google.protobuf import text_format

import jcaffe
from jcaffe.formats import schema, upgrade
from jcaffe.formats.blobs import write_blob
from jcaffe.layers import registry
from tests.formats.schema_verdicts import EFFECT, INERT, REFUSED

FORMS = schema.DESCRIPTOR.message_types_by_name


def verdicts(message):
    """Maps each of its fields to "effect", "inert" or "refused"."""
    found = [(name, "effect") for name in EFFECT.get(message, "").split()]
    found += [(name, "refused") for name in REFUSED.get(message, "").split()]
    found += [(name, "inert") for reason in INERT.values() for name in reason.get(message, "").split()]
    assert len(dict(found)) == len(found), f"a field of {message} has two verdicts"
    return dict(found)


def test_every_field_has_one_verdict():
    listed = {*EFFECT, *REFUSED, *(message for reason in INERT.values() for message in reason)}

    assert {name: set(verdicts(name)) for name in listed} == {n: set(form.fields_by_name) for n, form in FORMS.items()}


# Layers that read each block: a type, its numbers of bottoms and tops, and settings that it accepts.
WINDOW, SIDES = "num_output: 2 kernel_size: 3", "kernel_h: 3 kernel_w: 3 stride_h: 1 stride_w: 1"
READERS = {
    "accuracy_param": [("Accuracy", 2, 1, "")],
    "annotated_data_param": [("AnnotatedData", 0, 2, "yolo_data_type: 1 } data_param { batch_size: 1")],
    "channel_scale_param": [("ChannelScale", 2, 1, "")],
    "combined_margin_param": [("CombinedMargin", 2, 1, "")],
    "correlation_param": [("Correlation", 2, 1, "kernel_size: 1 max_displacement: 1")],
    "cosin_add_m_param": [("CosinAddm", 2, 1, "")],
    "flip_param": [("Flip", 1, 1, "")],
    "flow_warp_param": [("FlowWarp", 2, 1, "")],
    "label_specific_add_param": [("LabelSpecificAdd", 2, 1, each) for each in ("", "bias_base: 0 bias_max: 9")],
    "margin_inner_product_param": [("MarginInnerProduct", 2, 2, "num_output: 1")],
    "normalize_param": [("Normalize", 1, 1, "")],
    "resample_param": [("Resample", 1, 1, "height: 1 width: 1")],
    "yolov3_param": [("Yolov3", 2, 1, "num: 1 mask: [0, 1] biases: [1, 1, 5, 5, 7, 7] use_logic_gradient: true")],
    "detection_evaluate_param": [("DetectionEvaluate", 2, 1, "num_classes: 3")],
    "multibox_loss_param": [
        ("MultiBoxLoss", 4, 1, "num_classes: 5"),
        ("MultiBoxLoss", 4, 1, "num_classes: 5 mining_type: NONE"),
    ],
    "dense_image_data_param": [
        ("DenseImageData", 0, 2, "batch_size: 1 new_height: 1 new_width: 1 crop_height: 1 crop_width: 1")
    ],
    "seg_accuracy_param": [("SegAccuracy", 2, 1, "")],
    "argmax_param": [("ArgMax", 1, 1, "")],
    "batch_norm_param": [("BatchNorm", 1, 1, ""), ("BatchNorm", 1, 1, "use_weight_bias: true")],
    "bias_param": [("Bias", 1, 1, "")],
    "bn_param": [("BN", 1, 1, "bn_mode: LEARN"), ("BN", 1, 1, "frozen: false")],
    "center_loss_param": [("CenterLoss", 2, 1, "num_output: 2")],
    "clip_param": [("Clip", 1, 1, "min: 0 max: 9")],
    "concat_param": [("Concat", 2, 1, "")],
    "contrastive_loss_param": [("ContrastiveLoss", 3, 1, "")],
    "convolution_param": [
        ("Convolution", 1, 1, WINDOW),
        ("Convolution", 1, 1, f"num_output: 2 {SIDES} dilation_h: 1 dilation_w: 1"),
        ("NdConvolution", 1, 1, "num_output: 2 kernel_shape { dim: 1 }"),
    ],
    "crop_param": [("Crop", 2, 1, "")],
    "data_param": [("Data", 0, 1, "batch_size: 1")],
    "detection_output_param": [("DetectionOutput", 3, 1, "num_classes: 3")],
    "dropout_param": [("Dropout", 1, 1, "")],
    "dummy_data_param": [
        ("DummyData", 0, 1, "shape { dim: 1 }"),
        ("DummyData", 0, 1, "num: 1 channels: 1 height: 1 width: 1"),
    ],
    "eltwise_param": [("Eltwise", 2, 1, "")],
    "elu_param": [("ELU", 1, 1, "")],
    "embed_param": [("Embed", 1, 1, "num_output: 1 input_dim: 1")],
    "exp_param": [("Exp", 1, 1, "")],
    "flatten_param": [("Flatten", 1, 1, "")],
    "hdf5_data_param": [("HDF5Data", 0, 1, "batch_size: 1")],
    "hdf5_output_param": [("HDF5Output", 2, 0, 'file_name: "a"')],
    "hinge_loss_param": [("HingeLoss", 2, 1, "")],
    "image_data_param": [(kind, 0, 2, "new_height: 1 new_width: 1") for kind in ("ImageData", "ImageSegData")],
    "infogain_loss_param": [("InfogainLoss", 3, 1, ""), ("InfogainLoss", 2, 1, 'source: "identity"')],
    "inner_product_param": [("InnerProduct", 1, 1, "num_output: 1")],
    "input_param": [("Input", 0, 1, "")],
    "interp_param": [("Interp", 1, 1, "height: 9 width: 9"), ("Interp", 2, 1, "use_blob_size: true height: 9")],
    "log_param": [("Log", 1, 1, "")],
    "loss_param": [("SoftmaxWithLoss", 2, 1, "weight_by_label_freqs: true"), ("SigmoidCrossEntropyLoss", 2, 1, "")],
    "lrn_param": [("LRN", 1, 1, "")],
    "memory_data_param": [("MemoryData", 0, 2, "batch_size: 1 channels: 1 height: 1 width: 1")],
    "mish_param": [("Mish", 1, 1, "")],
    "mvn_param": [("MVN", 1, 1, "")],
    "norm_param": [("Normalize", 1, 1, "")],
    "normalize_bbox_param": [("NormalizeBBox", 1, 1, "")],
    "octree_param": [
        ("OctreeGrow", 1, 1, "curr_depth: 1"),
        ("OctreeMask", 2, 1, "mask: 1"),
        ("OctreeProperty", 1, 1, 'curr_depth: 1 content_flag: "feature"'),
        ("OctreeSetFeature", 2, 1, "curr_depth: 3"),
        ("OctreeTile", 2, 1, "curr_depth: 1"),
    ],
    "parameter_param": [("Parameter", 0, 1, "")],
    "permute_param": [("Permute", 1, 1, "")],
    "pooling_param": [
        ("Pooling", 1, 1, "kernel_size: 3"),
        ("Pooling", 1, 1, SIDES),
        ("Pooling", 1, 1, "global_pooling: true"),
        ("Pooling", 1, 1, "kernel_size_3d: 3"),
        ("NdPooling", 1, 1, "kernel_shape { dim: [9, 9] }"),
    ],
    "power_param": [("Power", 1, 1, "")],
    "prelu_param": [("PReLU", 1, 1, "")],
    "prior_box_param": [
        ("PriorBox", 2, 1, "min_size: 1 aspect_ratio: 4"),
        ("PriorBox", 2, 1, "width: 1 height: 1 offset_h: 1 offset_w: 1 img_h: 1 img_w: 1 step_h: 1 step_w: 1"),
    ],
    "proposal_param": [("Proposal", 3, 1, "")],
    "psroi_pooling_param": [("PSROIPooling", 2, 1, "spatial_scale: 1 output_dim: 1 group_size: 1")],
    "python_param": [("Python", 3, 1, 'layer: "ProposalLayer" param_str: "feat_stride: 1"')],
    "recurrent_param": [("RNN", 3, 1, "num_output: 1")],
    "reduction_param": [("Reduction", 1, 1, "")],
    "relu_param": [("ReLU", 1, 1, "")],
    "relu6_param": [("ReLU6", 1, 1, "")],
    "relux_param": [("ReLUX", 1, 1, "")],
    "reorg_param": [("Reorg", 1, 1, "stride: 1")],
    "reshape_param": [("Reshape", 1, 1, "")],
    "roi_pooling_param": [("ROIPooling", 2, 1, "pooled_h: 1 pooled_w: 1")],
    "scale_param": [("Scale", 1, 1, "bias_term: true")],
    "shuffle_channel_param": [("ShuffleChannel", 1, 1, "")],
    "sigmoid_param": [("Sigmoid", 1, 1, "")],
    "slice_param": [("Slice", 1, 2, "")],
    "smooth_l1_loss_param": [("SmoothL1Loss", 2, 1, "")],
    "softmax_param": [("Softmax", 1, 1, "")],
    "split_param": [("Split", 1, 1, "")],
    "spp_param": [("SPP", 1, 1, "pyramid_height: 1")],
    "swish_param": [("Swish", 1, 1, "")],
    "tanh_param": [("TanH", 1, 1, "")],
    "threshold_param": [("Threshold", 1, 1, "")],
    "tile_param": [("Tile", 1, 1, "tiles: 1")],
    "transform_param": [
        ("AnnotatedData", 0, 1, "resize_param { height: 1 width: 1 } } data_param { batch_size: 1"),
        (
            "AnnotatedData",
            0,
            1,
            "resize_param: [{ height: 1 width: 1 prob: 0.75 }, { height: 1 width: 1 prob: 0.245 }] } "
            "data_param { batch_size: 1",
        ),
        ("ImageSegData", 0, 2, "crop_height: 1 crop_width: 1"),
    ],
    "upsample_param": [("Upsample", 2, 1, ""), ("Upsample", 2, 1, "scale_h: 1 scale_w: 1 upsample_h: 1 upsample_w: 1")],
    "window_data_param": [("WindowData", 0, 2, "batch_size: 1 fg_fraction: 1 } transform_param { crop_size: 9")],
    "yolo_detection_output_param": [("YoloDetectionOutput", 1, 1, "num_box: 1 biases: [1, 1, 1, 1]")],
    "yolov3_detection_output_param": [
        (
            "Yolov3DetectionOutput",
            1,
            1,
            "num_box: 1 mask_group_num: 1 mask: [0, 1] anchors_scale: 1 biases: [1, 1, 5, 5, 7, 7]",
        )
    ],
}
BLOCKS = {
    "BlobShape": {"dim": [2, 2]},
    "FillerParameter": {"value": 2},
    "V0LayerParameter": {"type": "relu"},
    "NonMaximumSuppressionParameter": {"top_k": 2},
    "SaveOutputParameter": {"output_directory": "a"},
    "ResizeParameter": {"height": 2, "width": 2, "resize_mode": "FIT_LARGE_SIZE_AND_PAD"},
    "NetState": {"stage": ["a"]},
    "NetStateRule": {"stage": ["a"]},
    "MemoryOptimizationParameter": {"optimize_test": True},
    "ParamSpec": {"lr_mult": 2},
    "BlobProto": {"data": [1]},
    "UnknownSetting": {"path": ["unknown"], "text": "unknown: 1"},
}


def other_values(field):
    """Values of the right type, of which one at least should be allowed."""
    if field.message_type:
        values = [BLOCKS.get(field.message_type.name, {})]
    elif field.enum_type:
        values = list(field.enum_type.values_by_number)
    elif field.type == field.TYPE_STRING:
        values = ["split", "uniform", "ReLU", "feat_stride: 2", "square", "L1"]
    elif field.type == field.TYPE_BOOL:
        values = [False, True]
    else:
        values = [2, 3, *[0.25] * (field.type == field.TYPE_FLOAT), *[-1, 0] * (field.type == field.TYPE_INT32)]
    is_repeated = hasattr(getattr(getattr(schema, field.containing_type.name)(), field.name), "extend")
    return [[value] * count for value in values for count in (1, 2, 6)] if is_repeated else values


def found_verdict(examples, path, field, read):
    """Changes the field in each example, where `path` leads to it, and tells what that does to `read(example)`."""
    differs, errors = False, []
    for example in examples:
        before = read(example)
        for value in other_values(field):
            changed = block = copy.deepcopy(example)
            for name in path:
                block = getattr(block, name)
                block = block[-1] if hasattr(block, "extend") else block
            block.ClearField(field.name)
            block.MergeFrom(type(block)(**{field.name: value}))
            try:
                differs |= read(changed) != before
            except jcaffe.Error as error:
                errors.append(str(error))
    if differs or not errors:
        return "effect" if differs else "inert"
    # A setting also has an effect if it changes which other settings, bottoms or tops the layer needs.
    is_named = any(field.name in error and "bottoms and" not in error for error in errors)
    return "refused" if is_named else "effect"


def parsed(spec):
    if (name := registry.type_name(spec)) not in registry.available():
        raise jcaffe.DefinitionError("no such type")
    return registry.available()[name].parse(spec)


def examples_of(block):
    for kind, bottoms, tops, settings in READERS[block]:
        spec = schema.LayerParameter(type=kind, bottom=["x"] * bottoms, top=["y"] * tops)
        for phase in ("TEST", "TRAIN"):
            yield text_format.Merge(f"{block} {{ {settings} }} phase: {phase}", copy.deepcopy(spec))


def form_at(form, path):
    return form_at(form.fields_by_name[path[0]].message_type, path[1:]) if path else form


NESTED = [
    "inner_product_param.weight_filler",
    "input_param.shape",
    "detection_output_param.nms_param",
    "detection_output_param.save_output_param",
    "transform_param.resize_param",
    "transform_param.emit_constraint",
    "transform_param.distort_param",
    "transform_param.expand_param",
]


@pytest.mark.parametrize("place", [*READERS, *NESTED])
def test_each_setting_of_a_layer_does_what_its_verdict_says(place, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for value, name in enumerate(["identity", "split"]):
        write_blob(name, [value])
    Path("uniform").write_text("cat 375 500")
    path = place.split(".")
    form, examples = form_at(schema.LayerParameter.DESCRIPTOR, path), list(examples_of(path[0]))
    if path[0] == "transform_param" and path[1:]:
        examples = [example for example in examples if example.type == "AnnotatedData"]
    if place == "input_param.shape":
        examples = [schema.LayerParameter(type="Input", top=["y"], input_param={"shape": [{"dim": [1]}]})]
    examples[0].inner_product_param.weight_filler.type = "gaussian"

    assert {field.name: found_verdict(examples, path, field, parsed) for field in form.fields} == verdicts(form.name)


def test_every_block_of_a_layer_is_tried_or_refused():
    blocks = {name for name in FORMS["LayerParameter"].fields_by_name if name.endswith("_param")}

    assert blocks == {*READERS, "video_data_param"}
    with pytest.raises(jcaffe.DefinitionError, match=r"Not supported.*VideoData"):
        jcaffe.compile(schema.NetParameter(layer=[{"type": "VideoData", "top": ["x"]}]))


def test_settings_of_nets_and_layers_that_are_called_inert_leave_the_graph_as_it_is():
    def wired(net):
        graph = jcaffe.compile(net).graph
        return [(repr(n), n.layer, n.slots, n.propagate_down) for n in graph], graph.multipliers, graph.losses

    text = 'input: "x" input_shape { dim: [1, 1] } layer { name: "b" type: "Bias" bottom: "x" top: "y" }'
    net = text_format.Parse(text, schema.NetParameter())
    for message, path in ("NetParameter", []), ("LayerParameter", ["layer"]):
        for name in (name for name, verdict in verdicts(message).items() if verdict == "inert"):
            assert found_verdict([net], path, FORMS[message].fields_by_name[name], wired) == "inert", name


@pytest.mark.parametrize("message", ["V0LayerParameter", "V1LayerParameter"])
def test_each_setting_of_the_older_forms_reaches_the_current_one(message):
    kinds = ["conv", "pool", "dropout", "lrn", "data", "images", "window_data", "concat"]
    if message == "V0LayerParameter":
        examples, path = (
            [schema.NetParameter(layers=[{"layer": {"type": kind}}]) for kind in kinds],
            ["layers", "layer"],
        )
    else:
        examples, path = [schema.NetParameter(layers=[{}])], ["layers"]

    found = {
        field.name: found_verdict(examples, path, field, upgrade.current_layers) for field in FORMS[message].fields
    }
    assert found == verdicts(message)


@pytest.mark.parametrize(
    "message",
    [
        "SolverParameter",
        "SolverState",
        "RunState",
        "NetParameter",
        "NetState",
        "NetStateRule",
        "ParamSpec",
        "Datum",
        "AnnotatedDatum",
        "AnnotationGroup",
        "Annotation",
        "NormalizedBBox",
        "BatchSampler",
        "Sampler",
        "ResizeParameter",
        "DistortionParameter",
        "BlobProto",
    ],
)
def test_the_source_reads_each_other_field_that_is_said_to_have_an_effect(message):
    assert {name for name, verdict in verdicts(message).items() if verdict == "effect"} <= names_in_source()


@functools.cache
def names_in_source():
    """Every name, attribute and string in the packages that read solvers, nets and records."""
    root = Path(jcaffe.__file__).parent
    paths = [path for folder in ("formats", "graph", "data", "training") for path in (root / folder).rglob("*.py")]
    nodes = [node for path in paths for node in ast.walk(ast.parse(path.read_bytes()))]
    strings = {node.value for node in nodes if isinstance(node, ast.Constant)}
    names = {node.id for node in nodes if isinstance(node, ast.Name)}
    return strings | names | {node.attr for node in nodes if isinstance(node, ast.Attribute)}
