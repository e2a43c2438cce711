"""A user's `DataLayer` is ordered, seeded and resumed as the built-in ones are, and `-layers` names its module."""

import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import jcaffe
from jcaffe.cli import main
from jcaffe.layers import registry
from tests.nets import inner_product, layer
from tests.stores import compiled, data_layer, in_tmp_path, take  # noqa: F401

SOURCE = data_layer("Counting", "data_param { batch_size: 3 }")
MODULE = """
import jcaffe

@jcaffe.layer("Counting")
class Counting(jcaffe.DataLayer):
    def records(self):
        return range(7)

    def read(self, record, random):
        return [record % 2, random.random()], record % 2
"""


@dataclass(frozen=True)
class Counting(jcaffe.DataLayer):
    def records(self):
        return list(range(6))

    def read(self, record, random):
        return random.random(2), record


def batches(cls=Counting, phase="train", **options):
    return compiled(SOURCE, phase, layers={"Counting": cls}).batches(**options)


def test_training_shuffles_each_epoch_and_tests_keep_the_order():
    epochs = take(batches(), 4).reshape(2, 6)

    np.testing.assert_array_equal(np.sort(epochs), [range(6)] * 2)
    assert epochs[0].tolist() != epochs[1].tolist()
    np.testing.assert_array_equal(take(batches(phase="test"), 2).ravel(), range(6))


def test_random_numbers_depend_on_the_seed_and_the_position_alone():
    whole = take(batches(seed=1), 4, "data")

    np.testing.assert_array_equal(take(batches(seed=1, start=3), 1, "data"), whole[3:])
    assert len(np.unique([whole, take(batches(seed=2), 4, "data")])) == 2 * whole.size


@pytest.mark.parametrize(
    ("fourth", "message"),
    [
        (lambda: 1 / 0, r"ZeroDivisionError.*test_custom_layer.py:\d+"),
        (lambda: (np.zeros(3), 0), r"the shapes \[\(3,\), \(\)\]"),
        (lambda: np.zeros(2), "a tuple of 2 arrays"),
        (lambda: (np.zeros(2), "cat"), "arrays of numbers"),
    ],
    ids=["raises", "another shape", "one top", "no number"],
)
def test_a_bad_sample_is_named(fourth, message):
    class Faulty(Counting):
        def read(self, record, random):
            return fourth() if record == 4 else super().read(record, random)

    with pytest.raises(jcaffe.DataError, match=f"Faulty, record 4.*{message}"):
        take(batches(Faulty, "test"), 2)


@pytest.mark.parametrize("name", ["counting", "counting.py"])
def test_only_the_flag_makes_a_command_import_a_module(name, monkeypatch):
    monkeypatch.setattr(registry, "registered", dict(registry.available()))
    Path("counting.py").write_text(MODULE)
    Path("net.prototxt").write_text(
        SOURCE + inner_product("fc", "data", 2) + layer("loss", "SoftmaxWithLoss", "fc label", "")
    )
    Path("solver.prototxt").write_text(
        'net: "net.prototxt" base_lr: 1 lr_policy: "fixed" max_iter: 40 snapshot_prefix: "s"'
    )

    assert main(["train", "-solver=solver.prototxt"]) == 1
    assert main(["train", "-solver=solver.prototxt", "-layers", name]) == 0
    assert main(["test", "-all", "-model=net.prototxt", "-weights=s_iter_40.caffemodel", "-confusion=c.csv"]) == 0

    del sys.modules["counting"]
    np.testing.assert_array_equal(np.loadtxt("c.csv", delimiter=","), [[4, 0], [0, 3]])


@pytest.mark.parametrize(
    ("name", "message"),
    [("absent", "No module named"), ("absent.py", "no such file"), ("bad.py", "bad.py:2"), ("os.py", "Rename")],
)
def test_a_module_that_cannot_be_imported_is_one_message(name, message, capsys):
    Path("bad.py").write_text("\n1 / 0")
    Path("os.py").touch()

    assert main(["summary", "-model=net.prototxt", f"-layers={name}"]) == 1

    assert message in capsys.readouterr().err
