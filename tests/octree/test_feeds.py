"""Holds the kernel that merges octrees to `octree.batch`, and its checks to those of `parse_octree`."""

import random
from pathlib import Path
from types import SimpleNamespace

import jax
import pytest

import jcaffe
from jcaffe import octree
from jcaffe.data.arrays import array_batches
from jcaffe.kernels.cpu import processor
from jcaffe.ocnn.feeds import OctreeDatabaseFeed, octree_record
from jcaffe.octree.encoding import HEADER_SIZE, octree_bytes
from tests.octree.nets import blob_points, classifier
from tests.stores import in_tmp_path, write_database  # noqa: F401
from tests.training.nets import assert_close
from tests.training.test_devices import two_hosts

pytestmark = pytest.mark.skipif(not processor.host(), reason="the CPU's kernels do not run here")


def assert_identical(found, expected):
    same = jax.tree.map(
        lambda a, b: (a.dtype, a.shape, a.tobytes()) == (b.dtype, b.shape, b.tobytes()), found, expected
    )
    assert jax.tree.all(same), same


def database_feed(files, batch_size):
    write_database("db", [octree_record(contents, label) for label, contents in enumerate(files)])
    return OctreeDatabaseFeed(SimpleNamespace(source="db", backend="lmdb"), ["label", "octree"], batch_size)


@pytest.mark.parametrize(
    "options",
    [
        {"depth": 4},
        {"depth": 2, "full_depth": 2},
        {"depth": 5, "adaptive": True, "node_dis": True, "split_label": True},
    ],
    ids=["plain", "full", "adaptive"],
)
def test_the_kernel_merges_a_database_and_a_list_as_numpy_does(options):
    octrees = [octree.build(blob_points(seed), **options) for seed in range(5)]
    feed = database_feed(map(octree_bytes, octrees), 3)

    with array_batches({"octree": octrees}, 3) as batches:
        for position in (0, 3, 6):
            found = next(batches)["octree"]
            assert_identical(found, octree.batch((octrees * 2)[position : position + 3], found.room))
            assert_identical(feed._read_by_kernels(position)[1], feed._read_one_by_one(position)[1])


def test_the_kernel_takes_no_damaged_octree_that_the_parser_refuses():
    first, whole = (octree_bytes(octree.build(blob_points(seed), depth=3)) for seed in range(2))
    chance, feed, refused = random.Random(0), database_feed([first, whole], 2), 0
    stored = Path("db/data.mdb").read_bytes()

    for _ in range(600):
        at = chance.randrange(chance.choice([HEADER_SIZE, len(whole)]) // 4) * 4
        word = chance.choice([-1, 0, 1, 8, 2**31 - 1, -(2**31), 0x7F800000, chance.randrange(len(whole))])
        damaged = whole[:at] + word.to_bytes(4, "little", signed=True) + whole[at + 4 :]
        Path("db/data.mdb").write_bytes(stored.replace(whole, damaged))
        found = feed._read_by_kernels(0)
        try:
            expected = feed._read_one_by_one(0)
        except jcaffe.DataError:
            refused += 1
            assert found is None
        else:
            assert_identical((found or expected)[1], expected[1])

    assert refused > 50


def test_two_hosts_agree_on_a_capacity_and_follow_one_device():
    sizes = zip(map(blob_points, range(6)), [None, None, 5, 5, None, None], strict=True)
    clouds = [octree.Points(cloud.points[:size], cloud.normals[:size]) for cloud, size in sizes]
    write_database("db", [octree_record(octree_bytes(octree.build(x, depth=3)), n % 2) for n, x in enumerate(clouds)])
    Path("net.prototxt").write_text(classifier(2, "db"))
    Path("solver.prototxt").write_text(
        'net: "net.prototxt" base_lr: 0.1 random_seed: 1 max_iter: 3 snapshot_prefix: "a"'
    )

    with two_hosts("solver.prototxt", "solver.prototxt") as hosts:
        logs = [host.communicate(timeout=120)[1] for host in hosts]

    assert [host.returncode for host in hosts] == [0, 0], logs
    one = jcaffe.train(net=jcaffe.parse_net(classifier(4, "db")), base_lr=0.1, random_seed=1, max_iter=3)
    assert_close(one.solver.net.load_weights("a_iter_3.caffemodel")[0], one.train_state.params)
