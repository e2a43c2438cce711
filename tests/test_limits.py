"""A file from a stranger can neither exhaust the machine nor reach outside. Each child process does all its cases."""

import json
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest

import jcaffe
from jcaffe import limits, octree
from jcaffe.formats import schema, wire
from jcaffe.octree.encoding import octree_bytes, stored_counts
from tests.nets import inner_product, inputs, layer, normal

CAPPED = """
import json, sys, jax, jcaffe
from pathlib import Path
from checks.caps import cap_memory, time_limit
from jcaffe.formats import blobs, solver_state

key, small, said = jax.random.key(0), jcaffe.compile(sys.argv[2]), {}
readers = {
    ".prototxt": lambda path: jcaffe.compile(path).init(key),
    ".caffemodel": small.load_weights,
    ".solverstate": solver_state.read_solver_state,
    ".binaryproto": blobs.read_mean,
    ".npy": blobs.read_mean,
}
small.init(key)
cap_memory()
for path in Path(sys.argv[1]).iterdir():
    try:
        with time_limit(10):
            readers.get(path.suffix, jcaffe.octree.read)(path)
    except jcaffe.Error as error:
        said[path.name] = str(error)[:1000]
print(json.dumps(said))
"""

WATCHED = """
import json, os, sys, h5py, jax, jcaffe, numpy as np

def watch(event, arguments):
    writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR | os.O_CREAT)
    acts = event.startswith(("os.mkdir", "os.re", "os.system", "os.exec", "os.posix_spawn", "subprocess.", "socket."))
    if writes or acts or (event == "import" and "stranger" in arguments[0]):
        seen.append(f"{event} {arguments[0]}")

seen = []
sys.addaudithook(watch)
net = jcaffe.compile("net.prototxt")
blobs = jcaffe.Model(net, *net.init(jax.random.key(0)))(next(iter(net.batches())))
try:
    jcaffe.load("python.prototxt")
except jcaffe.DefinitionError:
    open(os.devnull, "w")  # which shows that the hook sees
print(json.dumps([seen, np.asarray(blobs["y"]).tolist()]))
"""


def child(script, *arguments, folder=Path(__file__).parents[1]):
    command = [sys.executable, "-B", "-c", script, *map(str, arguments)]
    return json.loads(subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE).stdout)


def with_number(data, offset, number):
    return data[:offset] + number.to_bytes(4, "little") + data[offset + 4 :]


@pytest.mark.skipif(sys.platform != "linux", reason="the caps are Linux's")
def test_a_small_file_that_declares_something_huge_is_refused_under_caps_on_memory_and_time(tmp_path):
    blob, wide = schema.BlobProto(shape={"dim": [40_000, 40_000]}, data=[1]), inputs(x=(1, 40_000))
    empty = schema.BlobProto(shape={"dim": [0, 2**62, 2**62]})
    tree = octree_bytes(octree.build(np.eye(3), np.eye(3), depth=3))
    npy = b"{'descr': '<f4', 'fortran_order': False, 'shape': (3, 99999, 99999)}\n"
    cases = {
        "input.prototxt": (inputs(x=(10**5, 10**5)), "under 2^31 values"),
        "axes.prototxt": (inputs(x=(1,) * 33), "at most 32 axes"),
        "tile.prototxt": (wide + layer("t", "Tile", "x", "tile_param { tiles: 1000000 }"), "under 2^31 values"),
        "blob.prototxt": (wide + inner_product("fc", "x", 10**6), "under 2^31 values"),
        "filler.prototxt": (wide + inner_product("fc", "x", 40_000), "GB of memory"),
        "fillers.prototxt": (wide + "".join(inner_product(f"{i}", "x", 1000) for i in range(500)), "GB of memory"),
        "nesting.prototxt": ("layer { " + "a { " * 10**5, "nested more than 64"),
        "layers.prototxt": ("layer{}" * (limits.LAYERS + 1), "at most 100000"),
        "quotes.prototxt": ('name: "' + '\\"' * 10**5, "quote"),
        "backslashes.prototxt": ('name: "' + "\\" * 10**6 + '"', "backslash"),
        "a.caffemodel": (schema.NetParameter(layer=[{"name": "fc", "blobs": [blob] * 2}]), "(40000, 40000)"),
        "length.caffemodel": (b"\xa2\x06" + wire.varint(2**40), "truncated"),
        "a.solverstate": (schema.SolverState(iter=1, learned_net="w", history=[blob]), "holds 1 values"),
        "empty.solverstate": (schema.SolverState(iter=1, learned_net="w", history=[empty]), "under 2^31 values"),
        "a.binaryproto": (blob, "holds 1 values"),
        "a.npy": (b"\x93NUMPY\1\0" + len(npy).to_bytes(2, "little") + npy, "truncated"),
        "shapes.octree": (with_number(tree, 16, 2**30), "inconsistent"),
        "depth.octree": (with_number(tree, 20, 9), "1 to 8"),
        "a.points": (b"\xff\xff\xff\x7f" + bytes(24), "whole .points file"),
    }
    (folder := tmp_path / "huge").mkdir()
    for name, (made, _) in cases.items():
        data = made.SerializeToString() if hasattr(made, "SerializeToString") else made
        (folder / name).write_bytes(data.encode() if isinstance(data, str) else data)
    (small := tmp_path / "small.prototxt").write_text(inputs(x=(1, 2)) + inner_product("fc", "x", 2))

    said = child(CAPPED, folder, small)

    assert {name: said.get(name) for name, (_, words) in cases.items() if words not in said.get(name, "")} == {}


def test_an_octrees_header_cannot_claim_more_nodes_than_its_record_holds():
    tree = octree_bytes(octree.build(np.eye(3), np.eye(3), depth=3))

    with pytest.raises(jcaffe.DataError, match="truncated"):
        stored_counts(with_number(tree, 48 + 4 * 3, 2**30))


def test_loading_and_running_a_definition_imports_nothing_that_it_names_and_writes_nothing(tmp_path):
    with h5py.File(tmp_path / "rows.h5", "w") as file:
        file["x"] = x = normal(2, 3)
    (tmp_path / "rows.txt").write_text("rows.h5\n")
    (tmp_path / "stranger.py").write_text("class Own: ...")
    (tmp_path / "net.prototxt").write_text(
        layer("x", "HDF5Data", "", 'hdf5_data_param { source: "rows.txt" batch_size: 2 }')
        + layer("y", "AbsVal", "x")
        + layer("out", "HDF5Output", "y x", 'hdf5_output_param { file_name: "out.h5" }', tops="")
    )
    own = layer("y", "Python", "x", 'python_param { module: "stranger" layer: "Own" }')
    (tmp_path / "python.prototxt").write_text(inputs(x=(1,)) + own)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}

    seen, y = child(WATCHED, folder=tmp_path)

    assert (seen, y) == (["open /dev/null"], abs(x).tolist())
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before  # HDF5 writes unseen by the hook


def test_a_net_far_deeper_than_pythons_stack_compiles_and_finds_its_crop():
    chain = "".join(layer(f"r{i}", "ReLU", "c", tops="c") for i in range(3 * sys.getrecursionlimit()))
    padded = layer("c", "Convolution", "x", "convolution_param { num_output: 1 kernel_size: 3 pad: 3 }")

    net = jcaffe.compile(jcaffe.parse_net(inputs(x=(1, 1, 4, 4)) + padded + chain + layer("y", "Crop", "c x")))

    assert net.graph["y"].layer.offsets == (2, 2)
