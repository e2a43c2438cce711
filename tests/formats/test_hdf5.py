import zlib

import h5py
import numpy as np
import pytest

import jcaffe
from jcaffe.formats.solver_state import read_solver_state
from jcaffe.formats.weights import read_weights
from tests.nets import compiled, layer

VALUES = np.arange(4, dtype=np.float32).reshape(2, 2)


def read_rows(path):
    (listed := path.with_suffix(".txt")).write_text(f"{path}\n")
    net = compiled(layer("x", "HDF5Data", "", f'hdf5_data_param {{ source: "{listed}" batch_size: 2 }}'))
    return next(iter(net.batches()))["x"]


READERS = {
    "data/fc/0": lambda path: read_weights(path)["fc"][0].array(),
    "history/0": lambda path: read_solver_state(path)[1][0].array(),
    "x": read_rows,
}


@pytest.fixture(params=READERS, ids=["weights", "solver state", "data"])
def read_with(request, tmp_path):
    """Reads the array that `put(file, name, other)` stores, where `other` is a second file that holds `VALUES`."""
    with h5py.File(other := str(tmp_path / "other.h5"), "w") as file:
        file["values"] = VALUES

    def read(put):
        with h5py.File(tmp_path / "file.h5", "w") as file:
            file.update(iter=[1], current_step=[0], learned_net=np.bytes_("w"))
            put(file, request.param, other)
        return READERS[request.param](tmp_path / "file.h5")

    return read


def external_link(file, name, other):
    file[name] = h5py.ExternalLink(other, "values")


def soft_link_through_an_external_one(file, name, other):
    file.update({"zone": h5py.ExternalLink(other, "/"), name: h5py.SoftLink("/zone/values")})


def external_storage(file, name, other):
    file.create_dataset(name, (2, 2), np.float32, external=[(other, 0, 16)])


def virtual_dataset(file, name, other):
    layout = h5py.VirtualLayout((2, 2), np.float32)
    layout[:] = h5py.VirtualSource(other, "values", (2, 2))
    file.create_virtual_dataset(name, layout)


@pytest.mark.parametrize("put", [external_link, soft_link_through_an_external_one, external_storage, virtual_dataset])
def test_no_reader_follows_a_file_to_another(read_with, put):
    with pytest.raises(jcaffe.Error, match="in another file"):
        read_with(put)


@pytest.mark.parametrize("kind", ["soft", "hard"])
def test_a_link_inside_the_file_is_followed(read_with, kind):
    def put(file, name, _):
        file.update(a=VALUES, circle=file, nowhere=h5py.SoftLink("/missing"))
        file[name] = h5py.SoftLink("/a") if kind == "soft" else file["a"]

    np.testing.assert_array_equal(read_with(put), VALUES)


@pytest.mark.parametrize(
    "declared",
    [{"shape": (2**15, 2**15)}, {"shape": (2, 2), "maxshape": (None, 2), "chunks": (2**28, 2)}],
    ids=["values", "chunk"],
)
def test_a_small_file_that_declares_gigabytes_is_refused(read_with, declared):
    with pytest.raises(jcaffe.Error, match="declares"):
        read_with(lambda file, name, _: file.create_dataset(name, dtype=np.float32, **declared))


def test_groups_nested_beyond_the_limit_are_refused(read_with):
    with pytest.raises(jcaffe.Error, match="nested more than 64"):
        read_with(lambda file, name, _: file.create_group("g/" * 70))


@pytest.mark.parametrize(
    "value", [[b"1", b"2"], VALUES * 1j, h5py.Empty("f4")], ids=["strings", "complex", "no dataspace"]
)
def test_a_dataset_that_is_no_array_of_numbers_is_refused(read_with, value):
    with pytest.raises(jcaffe.Error):
        read_with(lambda file, name, _: file.create_dataset(name, data=value))


@pytest.mark.parametrize(
    ("options", "stored"),
    [
        ({}, b"short"),
        ({"compression": "gzip"}, zlib.compress(b"short")),
        ({"compression": 1, "fletcher32": True}, b"1"),
    ],
    ids=["plain", "packed", "shorter than its checksum"],
)
def test_a_chunk_that_is_too_short_is_refused_before_the_library_reads_past_it(read_with, options, stored):
    def put(file, name, _):
        file.create_dataset(name, (2, 2), "f4", chunks=(2, 2), **options).id.write_direct_chunk((0, 0), stored)

    # The file is a solver state too, which is what the reader of weights says once it has failed.
    with pytest.raises(jcaffe.Error, match=r"the chunks of .* do not fit|not weights"):
        read_with(put)


@pytest.mark.parametrize("compression", [None, "gzip", "lzf"])
def test_whole_chunks_are_read_through_any_filters(read_with, compression):
    options = {"chunks": (1, 2), "compression": compression, "shuffle": True, "fletcher32": True}

    np.testing.assert_array_equal(
        read_with(lambda file, name, _: file.create_dataset(name, data=VALUES, **options)), VALUES
    )


def test_chunks_with_more_axes_than_their_dataset_are_refused(tmp_path):
    with h5py.File(path := tmp_path / "w.h5", "w") as file:
        file.create_dataset("data/fc/0", data=np.ones((4, 6), "f4"), chunks=(2, 3))
    dataspace = bytes([1, 2, 1, 0, 0, 0, 0, 0, 4])  # its version, rank and flags, and the first size
    path.write_bytes(path.read_bytes().replace(dataspace, b"\1\1" + dataspace[2:]))

    with pytest.raises(jcaffe.WeightsError, match=r"do not fit its shape \(4,\)"):
        read_weights(path)
