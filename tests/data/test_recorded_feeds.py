"""Data layers give the samples that Caffe and its forks were recorded to give."""

import numpy as np
import pytest

import jcaffe
from tests.recorded import cases

_DRAWS = 240  # samples, which is enough to meet each of a random case's


def rows(tops):
    return np.concatenate([tops[name].reshape(len(tops[name]), -1) for name in sorted(tops)], axis=1)


@pytest.mark.parametrize("case", cases("feeds/*"))
def test_samples_are_the_oracles(case):
    """A case that is `random` holds each sample that its oracle can draw, once."""
    expected, is_random = case.arrays("out"), case.info.get("random")
    net = jcaffe.compile(case.folder / "net.prototxt", phase=case.info["phase"])
    count = (_DRAWS if is_random else len(expected["data"])) // net.graph.edge("data").shape[0]

    with net.batches() as batches:
        read = [next(batches) for _ in range(count)]

    found = {name: np.concatenate([batch[name] for batch in read]) for name in expected}
    assert {name: x.shape[1:] for name, x in found.items()} == {name: x.shape[1:] for name, x in expected.items()}
    arranged = (lambda x: np.unique(x, axis=0)) if is_random else (lambda x: x)
    np.testing.assert_array_equal(arranged(rows(found)), arranged(rows(expected)))
