"""The wording of errors: suggestions, and advice for each interface."""

import pytest

import jcaffe
from jcaffe.cli import main
from jcaffe.errors import suggest
from jcaffe.layers.registry import registered
from tests.training.nets import write_run


@pytest.mark.parametrize(
    ("typed", "meant"),
    [("Convolutoin", "Convolution"), ("Relu", "ReLU"), ("InnerProdcut", "InnerProduct"), ("Pool", "Pooling")],
)
def test_a_typo_gets_a_suggestion(typed, meant):
    assert suggest(typed, registered) == f' Did you mean "{meant}"?'


def test_another_forks_type_is_no_typo():
    types = "MarginInnerProduct BinaryConvolution Convolution3D CReLU GELU Mish L2Loss SoftmaxWithFocalLoss ROIWarping"

    assert [name for name in types.split() if suggest(name, registered.keys() - {name})] == []


def test_advice_names_the_options_of_the_callers_interface(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    jcaffe.train(solver := write_run("max_iter: 0"))

    with pytest.raises(jcaffe.WeightsError) as caught:
        jcaffe.train(solver)
    main(["train", "-solver", solver])

    messages = str(caught.value), capsys.readouterr().err
    assert [("overwrite=True" in each, " -overwrite" in each) for each in messages] == [(True, False), (False, True)]


def test_an_acronym_with_a_further_letter_is_another_word():
    assert (suggest("LSTMP", ["LSTM"]), suggest("MAXX", ["MAX"])) == ("", ' Did you mean "MAX"?')
