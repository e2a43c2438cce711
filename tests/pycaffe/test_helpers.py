"""`caffe.io`'s messages, `coord_map`, and a solver that is driven by hand."""

import numpy as np
import pytest

import jcaffe
import jcaffe.pycaffe as caffe
from jcaffe.pycaffe import coord_map
from jcaffe.pycaffe import layers as L
from tests.nets import assert_close, layer, normal


@pytest.mark.parametrize("dtype", [np.uint8, np.float64])
def test_an_array_survives_a_datum(dtype):
    array = np.arange(24, dtype=dtype).reshape(2, 3, 4)

    datum = caffe.io.array_to_datum(array, np.int64(7))

    assert (datum.label, bool(datum.data)) == (7, dtype is np.uint8)
    np.testing.assert_array_equal(caffe.io.datum_to_array(datum), array, strict=True)


def test_arrays_survive_a_vector_of_blobs():
    arrays = [normal(2, 3), normal(4)]

    assert_close(caffe.io.blobprotovector_str_to_arraylist(caffe.io.arraylist_to_blobprotovector_str(arrays)), arrays)


def test_crop_undoes_the_shift_of_padding_and_upsampling():
    data = L.Input(shape={"dim": [1, 1, 32, 32]})
    pooled = L.Pooling(L.Convolution(data, num_output=1, kernel_size=3, pad=10), kernel_size=2, stride=2)

    cropped = coord_map.crop(L.Deconvolution(pooled, num_output=1, kernel_size=4, stride=2), data)

    assert cropped.to_proto().layer[-1].crop_param.offset == [9 + 1]
    with pytest.raises(jcaffe.DefinitionError, match="scale 1"):
        coord_map.crop(pooled, data)


def test_an_update_by_hand_uses_the_diffs_and_rate_as_they_are_now():
    weights = layer("w", "Parameter", "", "parameter_param { shape { dim: 2 } } loss_weight: 1")
    solver = caffe.SGDSolver(None, net=jcaffe.parse_net(weights), base_lr=0.5)
    blob = solver.net.params["w"][0]

    solver.step(1)
    solver.param.base_lr = 0.25
    blob.diff[...] = [4, 8]
    solver.apply_update()

    assert (blob.data.tolist(), solver.iter, solver.lr) == ([-1.5, -2.5], 2, 0.25)
