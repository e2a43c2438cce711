"""Shapes that would give a plausible but wrong answer are refused."""

import numpy as np
import pytest
import trimesh

import jcaffe
from jcaffe import octree
from jcaffe.cli import main
from tests.nets import layer, model_of, normal
from tests.recorded import SHARED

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


@pytest.mark.skipif(not SHARED.exists(), reason="needs the pretrained classifier in ../shared")
def test_run_classifies_points_files(capsys):
    zoo = SHARED / "zoo" / "ocnn"
    files = f"-model={zoo}/ocnn_m40_5.prototxt", f"-weights={zoo}/ocnn_M40_5.caffemodel", f"-labels={zoo}/classes.txt"

    main(["run", *files, "-top", "1", *map(str, sorted(zoo.glob("points/*.points")))])

    assert [line.split()[-1] for line in capsys.readouterr().out.splitlines()[2::3]] == ["airplane", "chair"]
