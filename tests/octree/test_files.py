"""Tests the file formats and folder layouts in which people keep 3-D objects."""

import numpy as np
import pytest
import trimesh

import jcaffe
from jcaffe import octree
from jcaffe.cli import main
from tests.octree.nets import blob_points, database, model_of

BOX = trimesh.creation.box((1, 2, 4))
CORNERS = "0 0 0\n1 0 0\n2 1 0\n1 2 0\n0 1 0\n"
PLY = BOX.export(file_type="ply", encoding="ascii").decode()


def read(folder, name, text):
    (folder / name).write_text(text)
    return octree.read(folder / name)


def test_an_off_file_may_mix_polygons(tmp_path):
    mesh = read(tmp_path, "a.off", f"OFF\n5 2 0\n{CORNERS}5 0 1 2 3 4\n3 0 1 4 255 0 0\n")

    assert mesh.faces.tolist() == [[0, 1, 2], [0, 2, 3], [0, 3, 4], [0, 1, 4]]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.off", f"OFF\n5 2 0\n{CORNERS}3 0 1 2\n3 0 1"),
        ("a.obj", "v 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2 3\nf 1 2"),
        ("a.ply", PLY.rstrip()[:-2]),
    ],
    ids=["off", "obj", "ply"],
)
def test_a_face_that_is_cut_short_is_refused(tmp_path, name, text):
    with pytest.raises(jcaffe.DataError, match="truncated"):
        read(tmp_path, name, text)


def test_an_unknown_ending_is_told_the_known_ones(tmp_path):
    with pytest.raises(jcaffe.DataError, match=r"\.octree, \.points, \.off"):
        read(tmp_path, "a.glb", "glTF")


def test_points_pass_through_a_ply_file(tmp_path):
    octree.write(tmp_path / "a.ply", cloud := blob_points(0))
    properties = "".join(f"property float {name}\n" for name in "xyz")

    back = octree.read(tmp_path / "a.ply")
    text = read(tmp_path, "b.ply", f"ply\nformat ascii 1.0\nelement vertex 5\n{properties}end_header\n{CORNERS}")

    for name in ("points", "normals", "labels"):
        np.testing.assert_array_equal(getattr(back, name), getattr(cloud, name))
    assert text.points[2].tolist() == [2, 1, 0]


def test_an_object_is_stood_upright_and_turned_back(tmp_path):
    BOX.export(tmp_path / "box.off")

    assert main(["octree", "--filenames", str(tmp_path), "--up=y", "--depth=4", "--rot_num=4"]) == 0
    assert main(["octree2points", "--filenames", str(tmp_path / "box_4_2_000.octree"), "--up=y"]) == 0

    def axes_by_length(points):
        return np.ptp(points.points, axis=0).argsort().tolist()

    quarter_turned = octree.build(BOX, depth=4, up="y", rot_num=4)[1]
    assert axes_by_length(octree.to_points(quarter_turned)) == [1, 2, 0]
    assert octree.read(tmp_path / "box_4_2_001.octree").counts == quarter_turned.counts
    assert axes_by_length(octree.read(tmp_path / "box_4_2_000.points")) == [0, 1, 2]


def test_class_folders_may_lie_inside_the_splits(tmp_path, capsys):
    for seed, folder in enumerate(["train/box", "train/cone", "Test/cone"]):
        (tmp_path / "in" / folder).mkdir(parents=True)
        octree.write(tmp_path / "in" / folder / "0.points", blob_points(seed))

    assert main(["convert_shapes", str(tmp_path / "in"), str(tmp_path / "out"), "-up=z", "-depth=3", "-rot_num=1"]) == 0

    assert (tmp_path / "out/classes.txt").read_text() == "box\ncone\n"
    assert (tmp_path / "out/test.txt").read_text() == "Test/cone/0_3_2_000.octree 1\n"
    assert main(["convert_imageset", str(tmp_path / "in"), str(tmp_path / "db")]) == 1
    assert "not classes" in capsys.readouterr().err


def test_a_model_takes_the_path_of_an_octree_and_says_how_to_build_other_objects(tmp_path):
    model, tree = model_of(database(tops="data")), octree.build(blob_points(0), depth=3)
    octree.write(path := tmp_path / "a.octree", tree)

    np.testing.assert_array_equal(np.asarray(model(str(path))["data"])[0, :, :, 0], tree.values[3]["feature"])
    with pytest.raises(jcaffe.DataError, match=r"octree\.build"):
        model(blob_points(0))


def test_run_refuses_the_flags_of_images_for_3d_objects(capsys):
    assert main(["run", "-model=net.prototxt", "-mean=1", "-size=9", "a.points"]) == 1

    assert "Only images take -size and -mean" in capsys.readouterr().err


def test_an_octree_whose_planes_miss_their_cells_has_no_mesh():
    tree = octree.build(blob_points(0), depth=3, node_dis=True)
    tree.values[3]["feature"][:] = 1e25

    with pytest.raises(jcaffe.DataError, match="passes through its cell"):
        octree.to_mesh(tree)
