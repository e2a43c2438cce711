"""Tests that 3-D inputs which would give a plausible but wrong answer are refused."""

import numpy as np
import pytest
import trimesh

import jcaffe
from jcaffe import octree
from jcaffe.cli import main
from tests.nets import layer, model_of, normal

NORMALS = normal(500, 3) / np.linalg.norm(normal(500, 3), axis=1, keepdims=True)


@pytest.mark.parametrize(("kind", "options"), [("off", {}), ("ply", {"encoding": "ascii"})])
def test_a_mesh_that_stops_early_is_truncated(tmp_path, kind, options):
    path = tmp_path / f"ball.{kind}"
    trimesh.creation.icosphere(1).export(path, **options)
    assert len(octree.read(path).faces) == 80

    path.write_text("\n".join(path.read_text().splitlines()[:-10]))

    with pytest.raises(jcaffe.DataError, match="truncated"):
        octree.read(path)


@pytest.mark.parametrize(
    ("points", "normals", "words"),
    [
        (NORMALS + 5e6, NORMALS, "far from the origin"),
        (NORMALS, NORMALS * 127, "length"),
        (NORMALS, NORMALS * 0, "length"),
    ],
    ids=["far away", "long normals", "zero normals"],
)
def test_points_that_cannot_be_placed_are_refused(points, normals, words):
    with pytest.raises(jcaffe.DataError, match=words):
        octree.build(points, normals, depth=5)


@pytest.mark.parametrize("method", ["keys", "neighbours"])
def test_a_level_outside_a_batch_is_refused(method):
    with pytest.raises(jcaffe.DataError, match="to 3, not 9"):
        getattr(octree.batch([octree.build(NORMALS, NORMALS, depth=3)]), method)(9)


@pytest.mark.parametrize("key2xyz", [False, True])
def test_an_intersection_with_a_grown_octree_takes_either_form_of_key(key2xyz):
    key = 'octree_param { curr_depth: 2 content_flag: "key" signal_channel: 1 }'
    model = model_of(
        layer("a", "OctreeProperty", "", key),
        layer("grown", "OctreeGrow", "", "octree_param { curr_depth: 2 full_octree: true batch_size: 1 }"),
        layer("b", "OctreeProperty", "grown", key),
        layer("both", "OctreeIntersection", "a a b b", tops="in_a in_b"),
    )

    blobs = model(octree.build(NORMALS, NORMALS, depth=3, key2xyz=key2xyz))

    assert np.asarray(blobs["in_a"]).shape == (1, 1, 64, 1)


BALL = trimesh.creation.icosphere(1)
BINARY, TEXT = BALL.export(file_type="stl"), BALL.export(file_type="stl_ascii").encode()


@pytest.mark.parametrize("data", [BINARY[:-50], BINARY[:40], TEXT[:5000]], ids=["binary", "header", "text"])
def test_an_stl_file_that_stops_early_is_truncated(tmp_path, data):
    (path := tmp_path / "ball.stl").write_bytes(data)

    with pytest.raises(jcaffe.DataError, match="truncated"):
        octree.read(path)


@pytest.mark.parametrize(
    ("kind", "data"),
    [
        ("stl", b"solid" + BINARY[5:] + b"\0\0"),
        ("stl", TEXT.replace(b"solid ", b"solid caf\xe9", 1).replace(b"\n", b"\r\n\r\n")),
        ("ply", BALL.export(file_type="ply").replace(b"comment ", b"comment caf\xe9 ", 1)),
    ],
    ids=["binary that says solid", "a Latin-1 name", "a Latin-1 comment"],
)
def test_meshes_are_read_as_programs_write_them(tmp_path, kind, data):
    (path := tmp_path / f"ball.{kind}").write_bytes(data)

    mesh = octree.read(path)

    np.testing.assert_allclose(mesh.vertices[mesh.faces], BALL.triangles, atol=1e-6)


TREE = octree.build(NORMALS, NORMALS, depth=3)
SCORES = np.zeros((1, 2, TREE.counts[3], 1))
MISTAKES = {
    "takes a Mesh, not this str": lambda: octree.scan("ball.off"),
    "from 8 to 2048, not -3": lambda: octree.scan(octree.Mesh(BALL.vertices, BALL.faces), -3),
    "names vertex 0.5": lambda: octree.Mesh(BALL.vertices, BALL.faces + 0.5),
    "or a list of them": lambda: octree.point_labels(SCORES, octree.batch(TREE)),
    "one array of numbers, not this dict": lambda: octree.point_labels({"prob": SCORES}, TREE),
    "scores hold NaN": lambda: octree.point_labels(SCORES * np.nan, TREE),
    "predictions hold 5": lambda: octree.part_iou([5], [0], 2),
    "labels hold 0.5": lambda: octree.part_iou([0], [0.5], 2),
    "nothing to score": lambda: octree.part_iou([0], [-1], 2),
    "whole number above 0": lambda: octree.part_iou([0], [0], [0, 1]),
    "each of the 4 levels": lambda: octree.batch(TREE, room=5),
}


@pytest.mark.parametrize("words", MISTAKES)
def test_a_mistaken_argument_is_named(words):
    with pytest.raises(jcaffe.DataError, match=words):
        MISTAKES[words]()


def test_no_converter_replaces_a_database_or_points_or_leaves_part_of_one(tmp_path, capsys):
    BALL.export(tmp_path / "ball.off")
    octree.write(tmp_path / "ball.octree", TREE)
    (tmp_path / "ball.points").write_text("mine")
    (tmp_path / "good.txt").write_text("ball.octree 0")
    (tmp_path / "bad.txt").write_text("ball.octree 0\nabsent.octree 1")
    assert main(["convert_octree_data", str(tmp_path), str(tmp_path / "good.txt"), str(tmp_path / "db")]) == 0
    before = {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    for listed, target in (("good.txt", "db"), ("bad.txt", "other")):
        assert main(["convert_octree_data", str(tmp_path), str(tmp_path / listed), str(tmp_path / target)]) == 1
    for command in ("mesh2points", "octree2points"):
        assert main([command, "--filenames", str(tmp_path)]) == 1

    assert capsys.readouterr().err.count("already exists") == 3
    assert {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")} == before
