import os
from pathlib import Path

import h5py
import jax
import numpy as np
import pytest

import jcaffe
from jcaffe.data.hdf5_output import HDF5Outputs
from tests.stores import compiled, data_layer, in_tmp_path, take  # noqa: F401


def write(path, **datasets):
    with h5py.File(path, "w") as file:
        file.update(datasets)


def three_files(settings):
    """Their labels are 0 to 2, 10 to 11 and 20 to 23."""
    for name, labels in {"a.h5": [0, 1, 2], "b b.h5": [10, 11], "c.h5": [20, 21, 22, 23]}.items():
        write(name, label=labels, data=np.outer(labels, [1.0, -1.0]))
    Path("list.txt").write_text("a.h5\n\nb b.h5\nc.h5\n")
    return data_layer("HDF5Data", f'hdf5_data_param {{ source: "list.txt" {settings} }}')


def test_batches_run_on_from_file_to_file():
    batches = compiled(three_files("batch_size: 6")).batches()

    assert take(batches, 2).tolist() == [[0, 1, 2, 10, 11, 20], [21, 22, 23, 0, 1, 2]]
    assert batches.record(0, 4) == "b b.h5, row 1"


def test_a_shuffle_moves_the_files_and_mixes_the_rows_within_each():
    net = compiled(three_files("batch_size: 9 shuffle: true"))
    epochs = take(net.batches(), 12)

    np.testing.assert_array_equal(take(net.batches(), 12, "data")[:, :, 1], -epochs)
    assert (np.sort(epochs) == [[0, 1, 2, 10, 11, 20, 21, 22, 23]]).all()
    assert (np.count_nonzero(np.diff(epochs // 10), axis=1) == 2).all()
    assert len(set(epochs[:, 0])) > 3


def test_a_dataset_may_be_a_link_within_its_file_but_not_to_another():
    layer = three_files("batch_size: 4")
    write("b b.h5", data=np.zeros((1, 2)), other=[7], label=h5py.SoftLink("/other"))
    assert take(compiled(layer).batches(), 1).tolist() == [[0, 1, 2, 7]]

    write("b b.h5", data=h5py.ExternalLink("c.h5", "data"), label=h5py.ExternalLink("c.h5", "label"))
    with pytest.raises(jcaffe.DataError, match=r'b b\.h5: "data" .* another file'):
        compiled(layer)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda: write("c.h5", data=np.zeros((1, 3)), label=[0]), r'c.h5, row 0: "data" has the shape \(3,\)'),
        (lambda: write("c.h5", data=np.zeros((1, 2)), labels=[0]), 'c.h5: no dataset .* "label"'),
        (lambda: write("c.h5", data=np.zeros((2, 2)), label=[0]), "c.h5: .*same number of rows"),
        (lambda: os.truncate("c.h5", 900), "c.h5: cannot be read as HDF5"),
        (lambda: os.remove("c.h5"), 'list.txt:4: there is no file "c.h5"'),
        (lambda: os.replace("c.h5", "list.txt"), "a text file that lists"),
    ],
    ids=["shape", "dataset", "rows", "truncated", "missing", "no list"],
)
def test_a_bad_file_is_named(spoil, message):
    layer = three_files("batch_size: 9")
    spoil()

    with pytest.raises(jcaffe.DataError, match=message):
        take(compiled(layer).batches(), 1)


WRITER = """
    input: ["x", "y"] input_shape { dim: [2, 3] } input_shape { dim: 2 }
    layer { name: "relu" type: "ReLU" bottom: "x" top: "positive" }
    layer { name: "out" type: "HDF5Output" bottom: ["positive", "y"] hdf5_output_param { file_name: "out.h5" } }
"""


def test_the_bottoms_of_hdf5_output_are_outputs_that_only_the_writer_stores():
    net = compiled(WRITER)
    blobs, _ = net.apply(*net.init(jax.random.key(0)), {"x": np.ones((2, 3)), "y": np.arange(2)})
    assert net.outputs == ("positive", "y")
    assert os.listdir() == []

    with HDF5Outputs(net.graph) as outputs:
        outputs.write(blobs)
        outputs.write(blobs)

    with h5py.File("out.h5") as file:
        np.testing.assert_array_equal(file["data"], np.ones((4, 3, 1, 1)), strict=False)
        assert file["label"][()].tolist() == [[[[0]]], [[[1]]]] * 2


def write_outputs(*widths, path="out.h5"):
    with HDF5Outputs(compiled(WRITER.replace("out.h5", path)).graph) as outputs:
        for width in widths:
            outputs.write({"positive": np.ones((2, width)), "y": np.ones(2)})


def test_a_failed_run_leaves_the_earlier_output_as_it_was():
    write_outputs(5)
    earlier = Path("out.h5").read_bytes()

    with pytest.raises(jcaffe.DataError, match="cannot follow"):
        write_outputs(3, 4)
    assert os.listdir() == ["out.h5"]
    assert Path("out.h5").read_bytes() == earlier


@pytest.mark.parametrize(
    ("path", "message"),
    [("notes.txt", "not an earlier output"), ("rows.h5", "not an earlier"), (".profile", "hidden"), ("../a", "hidden")],
)
def test_a_definition_cannot_replace_or_plant_a_file(path, message):
    Path("notes.txt").write_text("mine")
    write("rows.h5", data=np.zeros((1, 2)), label=[0])
    before = {each: each.read_bytes() for each in Path().iterdir()}

    with pytest.raises(jcaffe.DataError, match=message):
        write_outputs(3, path=path)
    assert {each: each.read_bytes() for each in Path().iterdir()} == before
