"""Tests the way of batches to the devices. CPU devices stand in for accelerators."""

import jax
import numpy as np
import pytest

import jcaffe
from jcaffe.formats.blobs import write_blob
from jcaffe.formats.datum import float_record
from jcaffe.training import transfer
from jcaffe.training.devices import Replicas
from jcaffe.training.feeds import DataSource, layer_data
from tests.stores import compiled, database_layer, in_tmp_path, noise, take, write_database  # noqa: F401
from tests.training.nets import SGD, assert_same, small


@pytest.fixture
def sent(monkeypatch):
    """Makes the CPU's devices take bytes, and lists the type and shape of each NumPy array that is put on one."""
    arrays, put = [], jax.device_put

    def device_put(tree, *arguments, **options):
        arrays.extend((x.dtype.name, x.shape) for x in jax.tree.leaves(tree) if isinstance(x, np.ndarray))
        return put(tree, *arguments, **options)

    monkeypatch.setattr(transfer, "takes_bytes", lambda device: True)
    monkeypatch.setattr(jax, "device_put", device_put)
    return arrays


def placed(net, devices, count):
    replicas = Replicas(jax.devices()[1 : 1 + devices])
    batches = DataSource(layer_data(net), 3, devices, replicas.share).items(0, count, transfer.Transfer(replicas))
    return [batch["data"] for batch in batches]


@pytest.mark.parametrize("devices", [1, 2])
@pytest.mark.parametrize("mean", ["", "mean_value: [1.5, 2, 3]", 'mean_file: "mean.binaryproto"'])
def test_devices_get_bytes_and_make_the_hosts_floats_of_them(sent, mean, devices):
    write_database("db", [noise(3, 9 + number % 2, 10 + number % 3, seed=number) for number in range(7)])
    write_blob("mean.binaryproto", noise(1, 3, 13, 15) / 3)
    net = compiled(database_layer(4, f"crop_size: 6 mirror: true scale: 0.017 {mean}"))

    found = placed(net, devices, 3)

    np.testing.assert_array_equal(found, take(net.batches(seed=3, replicas=devices), 3, "data"))
    assert [each for each in sent if len(each[1]) == 4] == [("uint8", (4, 3, 6, 6))] * 3 * devices
    assert found[0].devices() == set(jax.devices()[1 : 1 + devices])


def test_a_batch_with_a_record_of_floats_travels_as_floats(sent):
    write_database("db", [*noise(3, 1, 2, 2), float_record(np.full((1, 2, 2), 0.5, np.float32))])
    net = compiled(database_layer(2, "scale: 2"))

    np.testing.assert_array_equal(placed(net, 2, 2), take(net.batches(replicas=2), 2, "data"))


@pytest.mark.parametrize("kind", ["arrays", "batches"])
def test_the_users_bytes_travel_as_bytes_and_train_as_floats_do(sent, kind):
    def trained(dtype):
        data = {"data": noise(8, 5).astype(dtype) // 64, "label": np.arange(8) % 3}
        given = data if kind == "arrays" else [{name: x[at : at + 4] for name, x in data.items()} for at in (0, 4)]
        run = jcaffe.train(net=small(), data=given, test_data=given, devices=2, max_iter=2, **SGD)
        return run.train_state.params, [score.loss for score in run.scores]

    found = trained(np.uint8)

    assert {dtype for dtype, shape in sent if shape == (4, 5)} == {"uint8"}
    assert_same(found, trained(np.float32))


def test_the_devices_batches_must_have_one_shape():
    batches = [{"data": np.zeros((rows, 5)), "label": np.zeros(rows)} for rows in (4, 3)]

    with pytest.raises(jcaffe.DataError, match="same names and shapes"):
        jcaffe.train(net=small(), data=batches, devices=2, max_iter=1, **SGD)
