"""Settings that the schema lacks, and files that forks wrote."""

import pickle
from dataclasses import dataclass

import numpy as np
import pytest

import jcaffe
from jcaffe.formats import schema
from jcaffe.layers import Settings
from tests.nets import KEY, assert_close, compiled, inputs, layer, model_of, normal

X = inputs(x=(1, 2))


@dataclass(frozen=True)
class Shift(jcaffe.Elementwise):
    amount: float

    @classmethod
    def parse(cls, spec):
        return cls(Settings.of(spec).block("shift_param").get("amount", 1.0))

    def __call__(self, x):
        return x + self.amount


def test_every_unknown_type_is_reported_at_once_whatever_its_settings():
    text = X + layer("a", "Warp", "x", "warp_param { mode: CUBIC grid { n: [1, -2] } }")
    text += layer("b", "Blur", "a", "radius: 2 convolution_param { sigma: 1.5 }")

    with pytest.raises(jcaffe.DefinitionError, match=r'(?s):2: .*"Warp".*:3: .*"Blur"'):
        compiled(text)


def test_a_layer_that_the_outputs_do_not_need_may_be_unsupported():
    text = X + layer("y", "ReLU", "x") + layer("a", "Warp", "y", "warp_param {}")
    text += layer("b", "Softmax", "a", "softmax_param { temperature: 2 }")

    assert compiled(text, outputs=["y"]).outputs == ("y",)


@pytest.mark.parametrize(
    ("kind", "settings", "name"),
    [("Shift", "", "Shift"), ("ReLU", "", "ReLU"), ("Python", 'python_param { module: "m" layer: "Up" }', "Up")],
    ids=["a new type", "a built-in type", "a Python class"],
)
def test_a_users_layer_reads_its_own_block(kind, settings, name):
    model = model_of(X, layer("y", kind, "x", settings + " shift_param { amount: -2.5 }"), layers={name: Shift})

    assert_close(model([[1, 2]])["y"], np.float32([[-1.5, -0.5]]))


@pytest.mark.parametrize("settings", ["", "shift_param { amount_2: 5 }"])
def test_a_users_setting_that_is_left_out_has_its_default(settings):
    assert compiled(X, layer("y", "Shift", "x", settings), layers={"Shift": Shift}).graph["y"].layer == Shift(1)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("shift_param { amout: 2 }", '"amout". Did you mean "amount"'),
        ("shfit_param { amount: 2 }", 'Did you mean "shift_param"'),
        ("shift_param: 3", "must be a block"),
    ],
)
def test_a_slip_in_a_users_own_block_is_refused(settings, message):
    with pytest.raises(jcaffe.DefinitionError, match=message):
        compiled(X, layer("y", "Shift", "x", settings), layers={"Shift": Shift})


def test_a_sibling_or_a_setting_that_was_asked_for_is_no_misspelling():
    settings = Settings((("pad_w", 1), ("min_size", 2), ("beta1", 3), ("scales", 4)))

    assert [settings.get(name, 0) for name in ("pad_h", "max_size", "beta2", "scales", "scale")] == [0, 0, 0, 4, 0]


def test_a_python_layer_is_not_the_built_in_type_of_its_name():
    with pytest.raises(jcaffe.DefinitionError, match=r'Not supported.*"Power"'):
        compiled(X, layer("y", "Python", "x", 'python_param { module: "m" layer: "Power" }'))


def test_unknown_settings_are_part_of_a_net(tmp_path):
    one, two = (
        compiled(X, layer("y", "Shift", "x", f"shift_param {{ amount: {n} }}"), layers={"Shift": Shift}) for n in (1, 2)
    )
    two.save_weights(tmp_path / "net.caffemodel", {}, {})

    assert one != two
    assert jcaffe.compile(tmp_path / "net.caffemodel", layers={"Shift": Shift}).graph["y"].layer == Shift(2)
    assert pickle.loads(pickle.dumps(two.definition)) == two.definition


def test_settings_have_pythons_types_and_are_written_back_where_they_were():
    block = "relu_param { negative_slope: 0.5 cap: 6 } odd_param { n: [1, -2] n: 3, on: true mode: FAST s: \"a#\" '}' }"
    net = jcaffe.parse_net(X + layer("y", "Odd", "x", block))
    settings = Settings.of(net.layer[1])

    assert settings["relu_param"].items == (("negative_slope", 0.5), ("cap", 6))
    assert settings["odd_param"].all("n") == (1, -2, 3)
    assert [settings["odd_param"][name] for name in ("on", "mode", "s")] == [True, "FAST", "a#}"]
    assert jcaffe.parse_net(str(jcaffe.NetSpec(net))) == net


@pytest.mark.parametrize(
    ("settings", "layers", "message"),
    [
        ("relu_param { negative_slop: 1 }", {}, 'Did you mean "negative_slope"'),
        ("relu_param { negative_slop: 1 }", {"ReLU": Shift}, 'Did you mean "negative_slope"'),
        ("reul_param {}", {}, 'Did you mean "relu_param"'),
        ("relu_param { cap: 6 }", {}, 'no setting "cap" in relu_param'),
        ("exclude { phas: TRAIN }", {}, 'Did you mean "phase"'),
    ],
)
def test_a_misspelt_or_foreign_setting_is_an_error_at_its_line(tmp_path, settings, layers, message):
    (tmp_path / "net.prototxt").write_text(X + layer("y", "ReLU", "x", "\n" + settings))

    with pytest.raises(jcaffe.DefinitionError, match=rf"net.prototxt:3: .*{message}"):
        jcaffe.compile(tmp_path / "net.prototxt", layers=layers)


def test_a_blank_value_is_named():
    with pytest.raises(jcaffe.DefinitionError, match="Line 3 leaves dim blank"):
        jcaffe.parse_net('input: "x"\ninput_shape {\n  dim: # the batch\n  dim: 3\n}')


@pytest.mark.parametrize(
    "spec",
    [
        {"type": "Upsample", "embed_param": {"num_output": 3}},
        {"type": "CenterLoss", "swish_param": {}},
        {"type": "Pooling", "pooling_param": {"ceil_mode": False}},
        {"type": "Permute", "permute_param": {}},
        {"type": "Eltwise", "eltwise_param": {"operation": "MIN"}},
    ],
    ids=lambda spec: spec["type"],
)
def test_a_forks_caffemodel_is_not_taken_for_a_definition(tmp_path, spec):
    net = jcaffe.parse_net(X)
    net.layer.append(schema.LayerParameter(name="y", bottom=["x"], top=["y"], **spec))
    (tmp_path / "net.caffemodel").write_bytes(net.SerializeToString())

    with pytest.raises(jcaffe.DefinitionError, match="Give its prototxt too"):
        jcaffe.compile(tmp_path / "net.caffemodel")


def test_our_own_caffemodel_keeps_a_forks_settings(tmp_path):
    model = model_of(inputs(x=(1, 2, 5, 5)), layer("y", "Normalize", "x", "norm_param { across_spatial: false }"))
    model.net.save_weights(tmp_path / "net.caffemodel", *model.net.init(KEY))

    assert_close(jcaffe.load(tmp_path / "net.caffemodel")(normal(1, 2, 5, 5)), model(normal(1, 2, 5, 5)))
