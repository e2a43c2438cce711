"""Tests octree files, building, meshes, batches and their capacity."""

import itertools
import struct

import jax
import numpy as np
import pytest

import jcaffe
from jcaffe import octree
from jcaffe.octree.building import upright
from jcaffe.octree.capacity import CapacityBuckets, planned_capacities, smallest_fitting
from jcaffe.octree.encoding import octree_bytes
from jcaffe.octree.keys import cells_of
from jcaffe.octree.sphere import smallest_sphere
from tests.octree.nets import blob_points, octrees

CORNERS = np.array(list(itertools.product((-1.0, 1.0), repeat=3)))
SIDES = [(0, 1, 3, 2), (4, 5, 7, 6), (0, 1, 5, 4), (2, 3, 7, 6), (0, 2, 6, 4), (1, 3, 7, 5)]  # wound either way
CUBE = octree.Mesh(CORNERS, [face for a, b, c, d in SIDES for face in ((a, b, c), (a, c, d))])


def with_number(data, offset, number):
    return data[:offset] + struct.pack("<i", number) + data[offset + 4 :]


DAMAGE = {
    "header cut": (lambda data: data[:300], "truncated"),
    "body cut": (lambda data: data[:-4], "truncated"),
    "depth": (lambda data: with_number(data, 20, 40), "depth 40"),
    "node count": (lambda data: with_number(data, 60, 8), "inconsistent"),
    "child index": (lambda data: with_number(data, struct.unpack_from("<i", data, 656)[0] + 40, 9999), "child indices"),
    "offset": (lambda data: with_number(data, 664, -8), "inconsistent"),
    "NaN": (lambda data: data[:-4] + struct.pack("<f", np.nan), "NaN"),
    "text": (lambda data: b"just some words, and no octree at all", "not an octree"),
}


@pytest.mark.parametrize(("damage", "words"), DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_file_is_refused_by_name(damage, words, tmp_path):
    (path := tmp_path / "bad.octree").write_bytes(damage(octree_bytes(*octrees(1))))

    with pytest.raises(jcaffe.DataError, match=f"bad.octree.*{words}"):
        octree.read(path)


@pytest.mark.parametrize("extra", ["label", "displacement"])
def test_an_older_files_labels_are_told_from_displacements(extra, tmp_path):
    (tree,) = octrees(1, node_dis=extra == "displacement", key2xyz=True)
    counts, values = tree.counts, tree.values[-1]
    numbers = [[sum(counts), counts[-1], 3, 2], counts, np.cumsum([0, *counts]), *tree.keys(True), *tree.children]
    labels = values["label"].astype("<i4").tobytes() * (extra == "label")
    (path := tmp_path / "old.octree").write_bytes(
        np.concatenate(numbers).astype("<i4").tobytes() + values["feature"].tobytes() + labels
    )

    found = octree.read(path).values[-1]

    np.testing.assert_array_equal(found["feature"], values["feature"])
    assert ("label" in found) == (extra == "label")


@pytest.mark.parametrize(
    ("points", "words"), [([[0, 0, 0], [1, np.nan, 0]], "NaN.*row 1"), ([[2, 2, 2]] * 3, "no extent"), ([], "shape")]
)
def test_points_that_make_no_octree_are_refused(points, words):
    with pytest.raises(jcaffe.DataError, match=words):
        octree.build(points, np.ones_like(points))


def test_a_batch_of_mixed_depths_is_refused():
    with pytest.raises(jcaffe.DataError, match="Octree 1 of the batch has depth 4, but the first has 3"):
        octree.batch(octrees(1) + octrees(1, depth=4))


@pytest.mark.parametrize("scale", [1e-20, 1, 1e20])
@pytest.mark.parametrize("rim", [CORNERS, CORNERS[:4], CORNERS[:2]], ids=["cube", "square", "line"])
def test_the_smallest_sphere_is_found_in_degenerate_cases(rim, scale):
    inside = np.random.default_rng(0).dirichlet(np.ones(len(rim)), 50) @ rim

    centre, radius = smallest_sphere(np.float32(np.concatenate([inside, rim]).T * scale))

    np.testing.assert_allclose(centre / scale, rim.mean(0), atol=1e-5)
    np.testing.assert_allclose(radius / scale, np.linalg.norm(rim[0] - rim.mean(0)), rtol=1e-5)


def test_a_batch_passes_through_jit_and_comes_apart_again():
    trees = octrees(3, node_feature=True, split_label=True)

    found = octree.unbatch(jax.jit(lambda batch: batch)(octree.batch(trees)))

    assert list(map(octree_bytes, found)) == list(map(octree_bytes, trees))


def test_neighbours_are_the_nodes_with_the_next_coordinates():
    batch = octree.batch(octrees(2, depth=4))
    keys = batch.merged().keys()[4]
    places = [(key >> 24, *cell) for key, cell in zip(keys.tolist(), cells_of(keys).T.tolist(), strict=True)]
    index = {place: number for number, place in enumerate(places)}
    block = list(itertools.product(range(-1, 3), repeat=3))

    expected = [[index.get((b, x + i, y + j, z + k), -1) for i, j, k in block] for b, x, y, z in places[::8]]

    np.testing.assert_array_equal(batch.neighbours(4)[: len(expected)], expected)


def test_a_scan_faces_outwards_and_misses_what_is_hidden():
    nested = octree.Mesh(np.concatenate([CORNERS, CORNERS / 2]), np.concatenate([CUBE.faces, CUBE.faces + 8]))

    seen = octree.scan(nested, 40)

    np.testing.assert_allclose((seen.points * seen.normals).sum(1), 1, atol=1e-5)
    assert len(np.unique(seen.normals.round(), axis=0)) == 6


@pytest.mark.parametrize("kind", ["off", "obj", "ply"])
def test_a_mesh_is_read_as_it_was_written(kind, tmp_path):
    octree.write(path := tmp_path / f"cube.{kind}", CUBE)

    mesh = octree.read(path)

    np.testing.assert_array_equal(mesh.vertices[mesh.faces], CUBE.vertices[CUBE.faces])


def test_modelnets_fused_header_is_read_with_any_line_ends(tmp_path):
    (path := tmp_path / "a.off").write_bytes(b"\xef\xbb\xbfOFF3 1 0\r\n0 0 0\r\n\r\n1\t0 0\r\n0 1 0\r\n3 0 1 2\r\n")

    assert octree.read(path).faces.tolist() == [[0, 1, 2]]


@pytest.mark.parametrize("up", "xyz")
def test_the_up_axis_is_turned_onto_z_and_not_mirrored(up):
    turned = upright(octree.Points(np.eye(3)), up).points

    assert turned["xyz".index(up)].tolist() == [0, 0, 1]
    assert np.linalg.det(turned) == 1


@pytest.mark.parametrize("adaptive", [False, True])
def test_an_octree_gives_back_its_surface(adaptive):
    normals = blob_points(0, 20_000).normals
    tree = octree.build(2 * normals + 5, normals, depth=5, offset=0, node_dis=True, adaptive=adaptive, adp_depth=3)

    points, mesh = octree.to_points(tree), octree.to_mesh(tree)

    np.testing.assert_allclose(np.linalg.norm(points.points - 5, axis=1), 2, atol=0.04)
    a, b, c = mesh.vertices[mesh.faces].transpose(1, 0, 2) - 5
    np.testing.assert_allclose((np.cross(a, b) * c).sum() / 6, 4 / 3 * np.pi * 8, rtol=0.05)  # so it is wound outwards


def test_each_point_takes_the_label_of_its_node():
    clouds = [blob_points(seed, 40) for seed in range(2)]
    trees = [octree.build(cloud, depth=7) for cloud in clouds]
    labels = octree.batch(trees).merged().values[-1]["label"]

    found = octree.point_labels(np.stack([labels == 0, labels == 1], 1)[..., None], trees)

    np.testing.assert_array_equal(found, [cloud.labels for cloud in clouds])


def test_part_iou_counts_an_absent_part_as_one():
    assert octree.part_iou([0, 0, 1, 1], [0, 1, 1, -1], parts=3) == pytest.approx((1 / 2 + 1 / 2 + 1) / 3)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("is_planned", [True, False])
def test_an_epoch_takes_three_capacities_at_most_and_wastes_little(is_planned, seed):
    generator = np.random.default_rng(seed)
    areas = generator.gamma(8, 560, (1000, 32, 1)) * generator.uniform(0.9, 1.1, (1000, 32, 3)) * [1 / 16, 1 / 4, 1]
    epoch = np.hstack([np.tile([32, 256, 2048], (1000, 1)), areas.sum(1).astype(int)])
    plan, buckets = planned_capacities(epoch, 1), CapacityBuckets()

    chosen = [smallest_fitting(plan, counts) if is_planned else buckets(counts) for counts in epoch]

    assert len(set(chosen)) <= 3
    assert epoch[:, 3:].sum() / np.array(chosen)[:, 3:].sum() > 0.85
