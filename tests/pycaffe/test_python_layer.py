import sys

import jax
import numpy as np
import pytest

import jcaffe
import jcaffe.pycaffe as caffe
from jcaffe.pycaffe.python_layer import Finder
from tests.nets import assert_close, inputs, layer, normal


class Square(caffe.Layer):
    """gain * x^2, with a backward pass that relies on what the forward pass kept."""

    def setup(self, bottom, top):
        self.blobs.add_blob(1)
        self.blobs[0].data[...] = float(self.param_str)

    def reshape(self, bottom, top):
        top[0].reshape(*bottom[0].shape)

    def forward(self, bottom, top):
        self.x = bottom[0].data.copy()
        top[0].data[...] = self.blobs[0].data * self.x**2

    def backward(self, top, propagate_down, bottom):
        self.blobs[0].diff[...] += np.sum(top[0].diff * self.x**2)
        if propagate_down[0]:
            bottom[0].diff[...] = 2 * self.blobs[0].data * self.x * top[0].diff


class Crop(caffe.Layer):
    """Keeps the positive values. It has the name of a built-in type."""

    def reshape(self, bottom, top):
        top[0].reshape(1)

    def forward(self, bottom, top):
        kept = bottom[0].data[bottom[0].data > 0]
        top[0].reshape(len(kept))
        top[0].data[...] = kept


def definition(name, *more, module="elsewhere", top="y"):
    settings = f'python_param {{ module: "{module}" layer: "{name}" param_str: "3" }}'
    return jcaffe.parse_net(inputs(x=(4,)) + layer("own", "Python", "x", settings, tops=top) + "".join(more))


@pytest.mark.parametrize("top", ["y", "x"], ids=["apart", "in_place"])
def test_a_defined_class_runs_both_ways(top):
    net, x = caffe.Net(definition("Square", "force_backward: true", top=top), caffe.TEST), normal(4)

    assert_close(net.forward(x=x)[top], 3 * x**2)
    assert_close(net.backward(**{top: np.ones(4)})["x"], 6 * x)
    assert_close(net.params["own"][0].diff, np.sum(x**2, keepdims=True))
    assert isinstance(net.layer_dict["own"], Square)


def test_a_top_may_take_its_shape_from_the_data():
    net = caffe.Net(definition("Crop", layer("twice", "Power", "y", "power_param { scale: 2 }")), caffe.TEST)

    assert net.forward(x=np.array([1, -1, 2, 3]))["twice"].tolist() == [2, 4, 6]
    assert net.forward(x=np.array([1, -1, -2, 3]))["twice"].tolist() == [2, 6]


def test_in_a_compiled_program_it_is_a_callback_with_gradients():
    net, x = jcaffe.compile(definition("Square"), layers={"Square": Square}), normal(4)
    model = jcaffe.Model(net, *net.init(jax.random.key(0)))

    def total(model, x):
        return model(x)["y"].sum() + model(2 * x)["y"].sum()

    value, (of_model, of_x) = jax.jit(jax.value_and_grad(total, (0, 1)))(model, x)

    assert_close((value, of_model.params["own"]["0"][0], of_x), (15 * np.sum(x**2), 5 * np.sum(x**2), 30 * x))


def test_a_definition_imports_nothing_outside_the_script_runner(tmp_path, monkeypatch):
    (tmp_path / "named_by_a_file.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)

    with pytest.raises(jcaffe.DefinitionError, match='Import "named_by_a_file" first'):
        caffe.Net(definition("Unknown", module="named_by_a_file"), caffe.TEST)

    assert "named_by_a_file" not in sys.modules


def test_a_scripts_class_wins_over_a_built_in_one_and_may_have_its_own_parse(monkeypatch):
    monkeypatch.setattr(Finder, "defined", {})

    class ProposalLayer(Crop):
        def parse(self, text):
            return float(text)

        def forward(self, bottom, top):
            top[0].data[...] = self.parse(self.param_str)

    assert caffe.Net(definition("ProposalLayer"), caffe.TEST).forward()["y"].tolist() == [3]


def test_forward_all_refuses_batches_of_changing_shape():
    net = caffe.Net(definition("Crop", layer("row", "Reshape", "y", "reshape_param { shape { dim: [1, -1] } }")), 1)

    with pytest.raises(jcaffe.DataError, match='"row" changes'):
        net.forward_all(x=np.array([1, 1, 1, 1, 1, -1, -1, -1]))


def test_a_class_with_its_own_parse_can_be_given_to_compile():
    class Parsing(Square):
        def parse(self, text):
            return float(text)

    net = jcaffe.compile(definition("Parsing"), layers={"Parsing": Parsing})

    assert net.apply(*net.init(jax.random.key(0)), [1, 2, 3, 4])[0]["y"].tolist() == [3, 12, 27, 48]


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A folder on the path with a `ProposalLayer` of its own, which has not been imported."""
    (tmp_path / "own_rpn").mkdir()
    (tmp_path / "own_rpn/__init__.py").write_text("")
    (tmp_path / "own_rpn/proposals.py").write_text(
        "import jcaffe.pycaffe as caffe\n"
        "class ProposalLayer(caffe.Layer):\n"
        "    def forward(self, bottom, top): top[0].data[...] = float(self.param_str_)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(Finder, "defined", {})
    yield definition("ProposalLayer", module="own_rpn.proposals")
    for name in "own_rpn", "own_rpn.proposals":
        sys.modules.pop(name, None)


def test_a_projects_module_wins_over_a_built_in_layer(project, monkeypatch):
    with pytest.raises(jcaffe.DefinitionError, match=r'Import "own_rpn\.proposals" first'):
        caffe.Net(project, caffe.TEST)
    assert "own_rpn" not in sys.modules

    monkeypatch.setattr(Finder, "imports", True)

    assert caffe.Net(project, caffe.TEST).forward()["y"] == 3


def test_a_projects_module_that_fails_to_import_is_not_passed_over(project, monkeypatch, tmp_path):
    (tmp_path / "own_rpn/proposals.py").write_text("import uncompiled_nms")
    monkeypatch.setattr(Finder, "imports", True)

    with pytest.raises(jcaffe.DefinitionError, match="uncompiled_nms"):
        caffe.Net(project, caffe.TEST)


@pytest.mark.parametrize("options", [{}, {"layers": {"Square": Square}}], ids=["defined", "given"])
def test_it_gets_only_the_real_rows_of_a_padded_blob(options):
    own = layer("y", "Python", "kept", 'python_param { layer: "Square" param_str: "1" }')
    text = "force_backward: true " + inputs(x=(3,), keep=(3,)) + layer("kept", "Filter", "x keep") + own
    net, given = caffe.Net(jcaffe.parse_net(text), caffe.TEST, **options), {"x": [1, 2, 3], "keep": [1, 0, 1]}

    assert net.forward(**given)["y"].tolist() == [1, 9]
    assert net.backward(y=np.ones(2))["x"].tolist() == [2, 0, 6]
    with pytest.raises(jcaffe.DataError, match=r"only in a caffe\.Net"):
        net.to_model()(given)


def test_a_layer_for_py_faster_rcnns_caffe_gets_a_phase_that_prints_as_its_name():
    layer = caffe.Layer(caffe.proto.caffe_pb2.LayerParameter(phase=caffe.TEST, python_param={"param_str": "a"}))

    assert (layer.param_str, str(layer.phase)) == ("a", "1")
    assert (layer.param_str_, str(layer.phase), layer.phase) == ("a", "TEST", caffe.TEST)
