"""Tests that an epoch in which every batch has other node counts compiles at most three times, and pads little."""

import jax
import numpy as np
import pytest

import jcaffe
from jcaffe import octree
from jcaffe.cli import main
from tests.octree.nets import blob_points, conv, database, fed, layer, model_of

BATCHES, SIZE = 24, 8


@pytest.fixture
def compilations():
    """Provides a list that gets the name of each program that XLA compiles."""
    names = []

    def listen(event, duration, fun_name="", **_):
        if event == "/jax/core/compile/backend_compile_duration":
            names.append(fun_name)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield names
    jax.monitoring.unregister_event_duration_listener(listen)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("epoch")
    for seed in range(BATCHES * SIZE):
        octree.write(folder / f"{seed}.octree", octree.build(blob_points(seed), depth=4, split_label=True))
    (folder / "list.txt").write_text("".join(f"{seed}.octree 0\n" for seed in range(BATCHES * SIZE)))
    assert main(["convert_octree_data", str(folder), str(folder / "list.txt"), str(folder / "db")]) == 0
    return folder / "db"


def following_decoder():
    """Grows "g4" from the true splits."""
    text = layer("g2", "OctreeGrow", "", 2, octree_settings=f"full_octree: true batch_size: {SIZE}")
    for d in (2, 3):
        text += layer(f"s{d}", "OctreeProperty", "", d, octree_settings='content_flag: "split" signal_channel: 1')
        text += layer(f"u{d}", "OctreeUpdateLabel", f"g{d} s{d}", d, octree_settings="mask: 1")
        text += layer(f"g{d + 1}", "OctreeGrow", f"u{d}", d + 1)
    return text


@pytest.mark.parametrize("tree", ["", "g4"], ids=["given levels", "grown levels"])
def test_an_epoch_of_training_compiles_three_times_at_most_and_wastes_little(source, compilations, tree):
    text = database(4, SIZE, source, tops="data") + following_decoder() * bool(tree)
    text += conv("c", f"data {tree}", 4, 3, "1") + layer("loss", "EuclideanLoss", "c data")
    solver = jcaffe.Solver(net=jcaffe.parse_net(text + layer("shown", "Split", "c")), base_lr=1e-6)
    state, tops = solver.init(jax.random.key(0)), []
    compilations.clear()

    with solver.net.batches() as batches:
        for _ in range(BATCHES):
            state, metrics = solver.step(state, next(batches))
            tops.append(jax.device_get(metrics["outputs"]["shown"]))

    assert 1 <= len(compilations) <= 3 < len({int(top.count) for top in tops})
    assert sum(top.count for top in tops) > 0.85 * sum(top.data.shape[2] for top in tops)


def test_a_decoder_that_chooses_its_splits_settles_on_a_tight_capacity_and_survives_a_larger_batch(compilations):
    model = model_of(
        fed("split", 1, 8**4),
        layer("g4", "OctreeGrow", "", 4, octree_settings="full_octree: true"),
        layer("u4", "OctreeUpdateLabel", "g4 split", 4, octree_settings="mask: 1"),
        layer("g5", "OctreeGrow", "u4", 5),
    )
    splits = [*np.random.default_rng(0).normal(1000, 50, 100).astype(int), 3000]
    compilations.clear()

    grown = [model(np.float32(np.arange(8**4) < count).reshape(1, 1, -1, 1))["g5"] for count in splits]

    assert 1 <= len(compilations) <= 3
    assert [each.counts[5] for each in grown] == [8 * count for count in splits]
    assert 8 * sum(splits[16:-1]) > 0.85 * sum(each.room[5] for each in grown[16:-1])
