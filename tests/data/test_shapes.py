"""The shapes of data layers' tops, with their files and without."""

import jax
import numpy as np
import pytest

import jcaffe
from tests.stores import compiled, data_layer, database_layer, in_tmp_path, noise, take, write_database  # noqa: F401

HDF5 = data_layer("HDF5Data", 'hdf5_data_param { source: "absent.txt" batch_size: 9 }')
IMAGES = data_layer("ImageData", 'image_data_param { source: "absent.txt" }')
PRODUCT = 'layer { name: "ip" type: "InnerProduct" bottom: "data" top: "scores" inner_product_param { num_output: 5 } }'
DENSE = """layer { name: "conv" type: "Convolution" bottom: "data" top: "scores"
                   convolution_param { num_output: 5 kernel_size: 1 } }"""


def loss(kind):
    return f'layer {{ name: "loss" type: "{kind}" bottom: ["scores", "label"] top: "loss" }}'


def test_the_first_record_gives_the_shapes():
    write_database("db", noise(1, 3, 8, 9))
    graph = compiled(database_layer(4, "crop_size: 6")).graph

    assert [edge.shape for edge in graph.edges] == [(4, 3, 6, 6), (4,)]


def test_a_given_shape_sets_the_size_of_the_batches():
    write_database("db", noise(5, 1, 2, 2))

    assert take(compiled(database_layer(4), shapes={"data": (2, 1, 2, 2)}).batches(), 1).tolist() == [[0, 1]]


@pytest.mark.parametrize(
    ("text", "label"),
    [
        (database_layer(9, 'mean_file: "absent"') + PRODUCT + loss("SoftmaxWithLoss"), (2,)),
        (IMAGES + PRODUCT + loss("Accuracy"), (2,)),
        (HDF5 + PRODUCT, (2,)),
        (HDF5 + PRODUCT + loss("SoftmaxWithLoss"), (2,)),
        (HDF5 + PRODUCT + loss("EuclideanLoss"), (2, 5)),
        (HDF5 + DENSE + loss("SoftmaxWithLoss"), (2, 1, 4, 4)),
    ],
    ids=["database", "list", "unread", "classes", "regression", "segmentation"],
)
def test_a_training_net_runs_with_no_files_and_no_label(text, label):
    net = compiled(text, shapes={"data": (2, 3, 4, 4)})

    blobs, _ = net.apply(*net.init(jax.random.key(0)), {"data": np.ones((2, 3, 4, 4))}, outputs=["scores"])

    assert blobs["scores"].shape[:2] == (2, 5)
    assert net.graph.edge("label").shape == label
    with pytest.raises(jcaffe.DataError, match='layer "source"'):
        net.batches()


def test_a_shape_that_weights_depend_on_is_never_guessed():
    with pytest.raises(jcaffe.DataError, match=r'absent.txt.*shapes=\{"data"'):
        compiled(HDF5 + PRODUCT, shapes={"label": (2,)})


def test_an_absent_database_is_named_with_the_way_round_it():
    with pytest.raises(jcaffe.DataError, match=r'db: there is no such database.*shapes=\{"data"'):
        compiled(database_layer(1))
