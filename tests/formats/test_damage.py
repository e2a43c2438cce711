"""The fuzzer's targets, on their seeds and on a few hundred damaged copies. `python -m checks.fuzz` tries millions."""

import random
from contextlib import suppress

import numpy as np
import pytest

import jcaffe
from checks.parsers import TARGETS
from jcaffe.formats import schema, wire
from jcaffe.formats.blobs import read_mean


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", TARGETS)
def test_a_damaged_file_gives_a_value_or_our_error(name, tmp_path):
    path, chance, seeds = tmp_path / f"input.{name}", random.Random(0), list(TARGETS[name].seeds())

    def is_read(data):
        path.write_bytes(data)
        with suppress(jcaffe.Error):
            return TARGETS[name].read(path) is None
        return False

    damaged = [bytearray(seed) for seed in chance.choices(seeds, k=200)]
    for data in damaged:
        data[chance.randrange(len(data))] = chance.choice([0, 1, 0x7F, 0x80, 0xFF])

    assert set(map(is_read, damaged)) == {True, False}


@pytest.mark.filterwarnings("error")
def test_a_double_too_large_for_a_float_is_infinite_as_in_caffe(tmp_path):
    (path := tmp_path / "mean").write_bytes(
        schema.BlobProto(shape={"dim": [1, 2]}, double_data=[1e300, 2]).SerializeToString()
    )

    assert read_mean(path).tolist() == [[[np.inf, 2]]]


@pytest.mark.parametrize(("old", "new"), [(b"}  ", b"} )"), (b"(2, 2)", b"(0, 2)"), (b"<f8", b"<c8"), (b"<f8", b"|O ")])
def test_a_numpy_mean_with_a_wrong_header_is_refused(old, new, tmp_path):
    np.save(path := tmp_path / "mean.npy", np.ones((2, 2)))
    path.write_bytes(path.read_bytes().replace(old, new))

    with pytest.raises(jcaffe.DataError, match=r"mean\.npy"):
        read_mean(path)


def test_a_caffemodel_whose_names_are_not_text_is_no_definition(tmp_path):
    (path := tmp_path / "w.caffemodel").write_bytes(b"".join(wire.delimited(100, wire.delimited(2, [b"\xff"]))))

    with pytest.raises(jcaffe.DefinitionError, match="UTF-8"):
        jcaffe.compile(path)


@pytest.mark.parametrize("inside", ["", 'path: "a" text: "}"'])
def test_the_field_that_keeps_unknown_settings_cannot_be_misused(inside):
    with pytest.raises(jcaffe.DefinitionError, match="holds no setting"):
        jcaffe.parse_net(f"layer {{ unknown {{ {inside} }} }}")
