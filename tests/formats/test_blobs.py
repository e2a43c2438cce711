import numpy as np
import pytest

import jcaffe
from jcaffe.formats import schema, wire
from jcaffe.formats.blobs import decode_blob, read_mean, write_blob
from jcaffe.formats.weights import read_weights
from tests.nets import normal


def test_a_mean_file_reads_as_channels_height_and_width(tmp_path):
    mean = normal(3, 4, 5)
    write_blob(tmp_path / "new.binaryproto", mean[None])
    legacy = schema.BlobProto(num=1, channels=3, height=4, width=5, data=mean.ravel())
    (tmp_path / "old.binaryproto").write_bytes(legacy.SerializeToString())
    np.save(tmp_path / "mean.npy", mean.astype(np.float64))

    for path in tmp_path.iterdir():
        np.testing.assert_array_equal(read_mean(path), mean)


def test_other_files_are_no_mean_file(tmp_path):
    (tmp_path / "text").write_text("104 117 123\n")

    with pytest.raises(jcaffe.DataError, match="not a binaryproto"):
        read_mean(tmp_path / "text")


@pytest.mark.parametrize(
    "encoded",
    [
        b"".join(b"\x2d" + np.float32(x).tobytes() for x in (1, 2)),
        b"".join(schema.BlobProto(data=[x]).SerializeToString() for x in (1, 2)),
    ],
    ids=["tagged one by one", "in two runs"],
)
def test_floats_are_read_in_every_form_that_protobuf_allows(encoded):
    np.testing.assert_array_equal(decode_blob(memoryview(encoded)).values, [1, 2])


def test_a_forks_settings_in_a_weights_file_are_never_interpreted(tmp_path):
    layer = schema.LayerParameter(name="fc", blobs=[schema.BlobProto(data=[3], shape={"dim": [1]})])
    clash = wire.delimited(schema.LayerParameter.INPUT_PARAM_FIELD_NUMBER, [b"\xff\xff not an InputParameter"])
    (tmp_path / "w").write_bytes(b"".join(wire.delimited(100, [layer.SerializeToString(), *clash])))

    assert read_weights(tmp_path / "w")["fc"][0].array() == [3]
