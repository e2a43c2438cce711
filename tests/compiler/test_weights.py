import h5py
import jax
import numpy as np
import pytest

import jcaffe
from tests.nets import CLASSIFIER, KEY, assert_close, compiled, inner_product, inputs, layer, model_of, normal
from tests.recorded import cases

X = normal(2, 3, 8, 8)


@pytest.fixture
def saved(tmp_path):
    model = model_of(CLASSIFIER)
    model.net.save_weights(tmp_path / "a.caffemodel", model.params, model.state)
    return model, tmp_path / "a.caffemodel"


@pytest.mark.parametrize("ending", [".caffemodel", ".caffemodel.h5"])
@pytest.mark.parametrize("case", cases("nets/*", "layers/lstm_*", "layers/scale_*", shared=False))
def test_saving_then_loading_changes_nothing(case, ending, tmp_path):
    model = case.load()

    model.net.save_weights(tmp_path / f"w{ending}", model.params, model.state)

    jax.tree.map(
        np.testing.assert_array_equal, model.net.load_weights(tmp_path / f"w{ending}"), (model.params, model.state)
    )


def test_a_caffemodel_serves_as_its_own_definition(tmp_path):
    parts = CLASSIFIER, layer("fc", "Dropout", "fc", "include { phase: TRAIN }")
    model = model_of(*parts, phase="train")
    model.net.save_weights(tmp_path / "a.caffemodel", model.params, model.state)

    assert_close(jcaffe.load(tmp_path / "a.caffemodel")(X), model_of(*parts)(X))


def test_weights_are_never_silently_left_at_their_fillers(saved):
    with pytest.raises(jcaffe.WeightsError, match=r'"conv".*need weights'):
        jcaffe.load(jcaffe.parse_net(CLASSIFIER))
    with pytest.raises(jcaffe.WeightsError, match=r'no weights for "head".*key='):
        compiled(CLASSIFIER, inner_product("head", "fc", 2)).load_weights(saved[1])


def test_fine_tuning_fills_new_and_fresh_layers_and_warns_of_the_new(saved, caplog):
    model, path = saved
    net = compiled(CLASSIFIER.replace("num_output: 5", "num_output: 7"), inner_product("head", "fc", 2))

    params, _ = net.load_weights(path, key=KEY, fresh=["fc"])

    assert_close(params, net.init(KEY)[0] | {name: model.params[name] for name in ("conv", "scale")})
    assert caplog.messages == [f'Starting from their fillers, not from {path}: "head"']
    with pytest.raises(jcaffe.WeightsError, match=r'\(7, 36\).*\(5, 36\).*fresh=\["fc"\]'):
        net.load_weights(path, key=KEY)


def test_a_file_that_matches_no_layer_is_refused_even_for_fine_tuning(saved):
    with pytest.raises(jcaffe.WeightsError, match="another net"):
        compiled(inputs(x=(1, 2)), inner_product("other", "x", 2)).load_weights(saved[1], key=KEY)


def test_a_failed_save_leaves_the_old_file(saved):
    model, path = saved
    before = path.read_bytes()

    with pytest.raises(jcaffe.WeightsError, match='"fc"'):
        model.net.save_weights(path, model.params | {"fc": {"weight": normal(2), "bias": normal(5)}}, model.state)
    with pytest.raises(jcaffe.WeightsError, match="cannot be written"):
        model.net.save_weights(path.parent / "missing" / "b.caffemodel", model.params, model.state)

    assert (path.read_bytes(), list(path.parent.iterdir())) == (before, [path])


def test_a_truncated_file_is_an_error_wherever_it_ends(saved):
    model, path = saved
    whole = path.read_bytes()

    for length in range(0, len(whole), 7):
        path.write_bytes(whole[:length])
        with pytest.raises(jcaffe.WeightsError):
            model.net.load_weights(path)


def test_an_hdf5_file_that_caffe_would_misread_has_no_group_that_caffe_opens(tmp_path):
    for name in ("plain", "with/slash"):
        model = model_of(inputs(x=(1, 2)), inner_product(name, "x", 2))
        model.net.save_weights(tmp_path / "w.h5", model.params, model.state)

        with h5py.File(tmp_path / "w.h5") as file:
            assert ("data" in file) == (name == "plain")
