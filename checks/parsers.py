"""What `checks.fuzz` feeds: each parser as a function of a file's path, and valid files to start from.

A target may return, or raise a `jcaffe.Error`. What it does read must also survive being written and read again.
"""

import io
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

import jcaffe
from jcaffe import octree
from jcaffe.formats import blobs, schema, text, unknown, wire
from jcaffe.formats.definition import read_definition
from jcaffe.formats.solver import read_solver
from jcaffe.formats.solver_state import read_solver_state, write_solver_state
from jcaffe.formats.weights import WRITER, read_weights
from jcaffe.octree.encoding import octree_bytes, parse_octree, stored_counts
from jcaffe.octree.points import parse_points, points_bytes

_V0 = """input: "x" input_dim: [1, 3, 8, 8]
layers { layer { name: "d" type: "images" source: "a" batchsize: 2 cropsize: 3 shuffle_images: true } top: "y" }
layers { layer { name: "p" type: "padding" pad: 1 } bottom: "x" top: "p" }
layers { layer { name: "c" type: "conv" kernelsize: 3 blobs_lr: 1 weight_filler { std: 2 } } bottom: "p" top: "c" }
layers { layer { name: "m" type: "pool" pool: AVE stride: 2 } bottom: "c" top: "m" }"""
_V1 = """input: "x" input_shape { dim: 2 }
layers { name: "d" type: DATA top: "y" data_param { source: "db" scale: 0.5 } include { phase: TRAIN } }
layers { name: "f" type: INNER_PRODUCT bottom: "x" top: "f" param: "w" blob_share_mode: PERMISSIVE weight_decay: 0 }"""
_CROP = """input: "x" input_dim: [1, 1, 8, 8]
layer { type: "Convolution" bottom: "x" top: "c" convolution_param { kernel_size: 3 pad: 9 stride: 2 } }
layer { type: "Deconvolution" bottom: "c" top: "u" convolution_param { kernel_h: 4 kernel_w: 4 stride: 2 } }
layer { type: "Crop" bottom: "u" bottom: "x" top: "y" }"""
_FORK = r"""# a comment
layer { name: "a" 'b' type: "Own" own_param < sizes: [1, 2.5] inner { on: true; mode: SUM text: "\303\251" } > }
layer { type: "Data" data_param { source: "C:\data\new" cache: 1 } unknown { path: "a" text: "a: 1" } }"""
_SOLVER = 'net: "a" test_iter: 1 test_interval: 1 solver_type: ADAM test_net_param { input: "x" } test_state {}'


class Target(NamedTuple):
    read: Callable[[Path], None]
    seeds: Callable[[], Iterator[bytes]]
    is_protobuf: bool = False


def _read_weights(path: Path) -> None:
    with suppress(jcaffe.Error):
        assert blobs.read_mean(path).ndim == 3
    for layer in read_weights(path).values():
        for blob in layer.values():
            again = blobs.decode_blob(memoryview(b"".join(blobs.encode_blob(blob.array()))))
            assert (again.shape, again.values.tobytes()) == (blob.shape, blob.values.tobytes())


def _blob_messages() -> list[schema.BlobProto]:
    values, shape = [1.0, 2.0, 3.0, 4.0], schema.BlobShape(dim=[1, 2, 2])
    return [
        schema.BlobProto(shape=shape, data=values, diff=values),
        schema.BlobProto(shape=shape, double_data=values),
        schema.BlobProto(num=1, channels=1, height=2, width=2, data=values),
        schema.BlobProto(shape=shape, raw_data_type="FLOAT16", raw_data=np.float16(values).tobytes()),
    ]


def _weights_seeds() -> Iterator[bytes]:
    for blob in _blob_messages():
        layer = {"name": "fc", "blobs": [blob]}
        yield blob.SerializeToString()
        yield schema.NetParameter(name="net", layer=[layer, layer]).SerializeToString()
        yield schema.NetParameter(layers=[layer, {"layer": layer}]).SerializeToString()
    np.save(file := io.BytesIO(), np.ones((1, 2, 2)))
    yield file.getvalue()


def _read_definition(path: Path) -> None:
    with suppress(jcaffe.Error):
        solver = read_solver(path, {})
        solver.test_nets()
        solver.train_net()
    definition = read_definition(path)
    for layer in definition.layers:
        definition.resolve_paths(layer.spec)
        unknown.Settings.of(layer.spec)
        with suppress(jcaffe.Error):
            layer.check_known()
    assert isinstance(unknown.net_text(definition.net), str)


def _definition_seeds() -> Iterator[bytes]:
    yield from (each.encode() for each in (_V0, _V1, _CROP, _FORK, _SOLVER))
    yield _V1.encode("utf-16")
    for each in (_V0, _V1, _CROP):
        yield text.parse(each, schema.NetParameter(), "<seed>").SerializeToString()
    yield from _weights_seeds()
    ours = jcaffe.parse_net(_FORK)
    ours.written_by = WRITER
    yield ours.SerializeToString()


def _read_state(path: Path) -> None:
    state, history = read_solver_state(path)
    write_solver_state(path, state, [blob.array() for blob in history])
    again, same = read_solver_state(path)
    assert (again.iter, again.learned_net) == (state.iter, state.learned_net)
    assert [blob.values.tobytes() for blob in same] == [blob.values.tobytes() for blob in history]


def _state_seeds() -> Iterator[bytes]:
    for blob in _blob_messages():
        state = schema.SolverState(iter=7, learned_net="a.caffemodel", current_step=1, history=[blob, blob])
        yield state.SerializeToString()
        yield state.SerializeToString() + b"".join(wire.delimited(state.RUN_STATE_FIELD_NUMBER, [b"\x08\x01"]))


def _read_octree(path: Path) -> None:
    with suppress(jcaffe.Error):
        stored_counts(path.read_bytes())
    if isinstance(tree := octree.read(path), octree.Octree):
        tree.keys()
        again = parse_octree(octree_bytes(tree))
        assert all(map(np.array_equal, again.children, tree.children))


def _cloud() -> octree.Points:
    points = np.eye(3)
    return octree.Points(points, points, points[:, :2], [0, 1, 2])


def _octree_seeds() -> Iterator[bytes]:
    for options in ({}, {"node_dis": True, "split_label": True}, {"adaptive": True, "adp_depth": 1, "key2xyz": True}):
        tree = octree.build(_cloud(), depth=2, full_depth=1, **options)
        yield octree_bytes(tree)
        yield octree_bytes(octree.batch([tree, tree]).merged())
    tree = octree.build(_cloud(), depth=2, full_depth=1)
    header = [sum(tree.counts), tree.counts[-1], 2, 1, *tree.counts, *np.cumsum([0, *tree.counts])]
    older = b"".join(np.asarray(each, "<i4").tobytes() for each in (header, *tree.keys(True), *tree.children))
    for labels in (0, tree.counts[-1], sum(tree.counts)):
        yield older + tree.values[-1]["feature"].tobytes() + bytes(4 * labels)


def _read_points(path: Path) -> None:
    if isinstance(points := octree.read(path), octree.Points):
        assert points_bytes(parse_points(points_bytes(points))) == points_bytes(points)


def _points_seeds() -> Iterator[bytes]:
    cloud = _cloud()
    yield points_bytes(cloud)
    yield points_bytes(octree.Points(cloud.points))
    for labels in (0, len(cloud)):
        yield len(cloud).to_bytes(4, "little") + cloud.points.tobytes() + cloud.normals.tobytes() + bytes(4 * labels)


TARGETS = {  # each file is given its target's name for an ending
    "weights": Target(_read_weights, _weights_seeds, is_protobuf=True),
    "upgrades": Target(_read_definition, _definition_seeds, is_protobuf=True),
    "solverstate": Target(_read_state, _state_seeds, is_protobuf=True),
    "octree": Target(_read_octree, _octree_seeds),
    "points": Target(_read_points, _points_seeds),
}
