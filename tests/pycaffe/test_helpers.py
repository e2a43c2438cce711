"""`caffe.io`'s messages, `coord_map`, and a solver that is driven by hand."""

import numpy as np
import pytest
from PIL import Image

import jcaffe
import jcaffe.pycaffe as caffe
from jcaffe.pycaffe import coord_map
from jcaffe.pycaffe import layers as L
from tests.nets import assert_close, inputs, layer, normal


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


def test_edits_to_a_layers_call_count_until_the_net_is_written():
    top = L.Convolution(L.Input(shape={"dim": [1, 1, 8, 8]}), num_output=1, kernel_size=3)

    top.fn.params["pad"] = 1

    assert (top.n, top.fn.type_name, top.fn.inputs[0].fn.type_name) == (0, "Convolution", "Input")
    assert top.to_proto().layer[1].convolution_param.pad == [1]
    assert coord_map.coord_map(top.fn) == (1, 1, 0)


def test_assign_proto_adds_to_a_repeated_field():
    message = caffe.proto.caffe_pb2.LayerParameter(top=["a"])

    caffe.net_spec.assign_proto(message, "top", "b")

    assert message.top == ["a", "b"]


def test_a_detector_gives_each_window_its_margin_and_fills_beyond_the_image_with_the_mean(tmp_path):
    definition = jcaffe.parse_net(inputs(data=(1, 3, 4, 4)) + layer("out", "Power", "data"))
    caffe.Net(definition, caffe.TEST).save(tmp_path / "weights")
    Image.new("RGB", (9, 9), "white").save(tmp_path / "white.png")
    detector = caffe.Detector(definition, tmp_path / "weights", mean=np.full(3, 55), raw_scale=255, context_pad=1)

    corner, middle = detector.detect_windows([(tmp_path / "white.png", np.array([[0, 0, 3, 3], [3, 3, 4, 4]]))])

    assert_close(corner["prediction"][0], np.pad(np.full((3, 3), 200), [(1, 0), (1, 0)]))
    assert_close(middle["prediction"], np.full((3, 4, 4), 200))
