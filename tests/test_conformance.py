"""Every recorded case gives Caffe's values and gradients, or the error that it should."""

import jax
import pytest

import jcaffe
from tests.recorded import cases

RECORDED = ("layers/*", "nets/*", "forks/permute_*")


@pytest.mark.parametrize("case", cases(*RECORDED))
def test_values_and_gradients_are_caffes(case):
    model = case.load()

    result = jax.jit(case.forward_and_backward(model.net))(model.params, model.state, case.arrays("in"))

    case.check_all(model.net, result)
    assert set(model.net.outputs) == set(case.arrays("out"))


@pytest.mark.parametrize("case", cases(*RECORDED))
def test_a_models_own_kernels_give_caffes_values(case):
    blobs, _ = case.load().step(case.arrays("in"))

    case.check_outputs(blobs)


@pytest.mark.parametrize("case", cases("rejected/*"))
def test_a_bad_file_is_refused_by_name(case):
    def build():
        if (case.folder / "weights.caffemodel").exists():
            return case.load()
        return jcaffe.compile(case.folder / "net.prototxt")

    with pytest.raises(jcaffe.Error) as caught:
        build()

    message = str(caught.value).replace(str(case.folder), "").lower()  # the folder's name would give the answer away
    assert [word for word in case.info["must_name"] if word.lower() not in message] == []
