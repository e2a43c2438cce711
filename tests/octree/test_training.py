"""Tests the way from files of 3-D objects to a trained net, on one device or several."""

import re
from pathlib import Path

import jax
import numpy as np
import pytest

import jcaffe
from examples import shapes
from jcaffe import octree
from jcaffe.cli import main
from tests.octree.nets import blob_points, classifier, conv, database, layer, model_of, octrees

CONFIGS = Path(__file__).parents[2] / "configs"


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    """Converts two classes, with three objects to train on and one to test, in three poses."""
    folder = tmp_path_factory.mktemp("some shapes")
    for seed in range(8):
        (place := folder / "in" / "ab"[seed % 2] / ("train" if seed < 6 else "test")).mkdir(parents=True, exist_ok=True)
        octree.write(place / f"shape {seed}.points", blob_points(seed))
    assert main(["convert_shapes", str(folder / "in"), str(folder / "out"), "-up=z", "-depth=3", "-rot_num=3"]) == 0
    return folder


def saved(folder, text):
    """Returns the flags for a net with random weights, and that model."""
    model = model_of(text)
    (folder / "net.prototxt").write_text(text)
    model.net.save_weights(folder / "net.caffemodel", model.params, model.state)
    return [f"-model={folder / 'net.prototxt'}", f"-weights={folder / 'net.caffemodel'}"], model


def test_a_database_gives_the_listed_octrees_in_order_unless_shuffled(converted, tmp_path):
    out = converted / "out"
    arguments = [f"{out}/octrees/", str(out / "train.txt"), str(tmp_path / "db")]
    names, labels = zip(*(line.rsplit(" ", 1) for line in (out / "train.txt").read_text().splitlines()), strict=True)

    assert main(["convert_octree_data", "--noshuffle", *arguments]) == 0

    ordered, mixed = (next(model_of(classifier(18, db)).net.batches()) for db in (tmp_path / "db", out / "train_lmdb"))
    assert ordered["label"].tolist() == list(map(int, labels)) != mixed["label"].tolist()
    expected = octree.batch([out / "octrees" / name for name in names])
    assert np.asarray(ordered["octree"]).tobytes() == np.asarray(expected).tobytes()


def test_an_epoch_of_a_database_has_three_sizes_at_most(converted):
    with model_of(classifier(5, converted / "out/train_lmdb")).net.batches() as batches:
        epoch = [next(batches)["octree"] for _ in range(18)]

    assert len({batch.room for batch in epoch}) <= 3 < len({batch.counts for batch in epoch})


def test_two_devices_train_as_one_does_on_twice_the_batch(converted):
    def losses(size, **options):
        net = jcaffe.parse_net(classifier(size, converted / "out/train_lmdb"))
        return jcaffe.train(net=net, base_lr=0.1, max_iter=2, random_seed=0, **options).losses

    np.testing.assert_allclose(losses(3, devices=2), losses(6), rtol=1e-4)


def test_a_step_shards_octrees_across_devices_and_passes():
    data = {"octree": octrees(4), "label": [0, 1, 1, 0]}
    net, settings = jcaffe.parse_net(classifier(4)), {"base_lr": 0.1, "random_seed": 0}
    whole = jcaffe.train(net=net, data=data, max_iter=1, **settings)
    solver = jcaffe.Solver(net=net, devices=2, iter_size=2, **settings)

    state, _ = solver.step(solver.init(jax.random.key(0)), data)

    np.testing.assert_allclose(state.params["c"]["weight"], whole.train_state.params["c"]["weight"], atol=1e-5)


def test_a_vote_pools_the_poses_of_each_object(converted, tmp_path, capsys):
    flags, model = saved(tmp_path, classifier(4, converted / "out/test_lmdb"))
    scores = np.asarray(model(sorted(converted.glob("out/octrees/*/test/*")))["score"]).reshape(2, 3, 2).max(1)

    assert main(["test", *flags, "-vote", "3"]) == 0

    (loss,) = re.findall(r"Loss: (\S+)", capsys.readouterr().err)
    np.testing.assert_allclose(float(loss), -np.trace(jax.nn.log_softmax(scores)) / 2, rtol=1e-4)
    assert main(["test", *flags, "-vote", "2"]) == 1


def test_points_octrees_and_meshes_are_classified_by_one_command(converted, tmp_path, capsys):
    flags, model = saved(tmp_path, classifier())
    points, tree = converted / "in/a/test/shape 6.points", converted / "out/octrees/a/test/shape 6_3_2_000.octree"
    assert main(["octree2mesh", "--filenames", str(tree), "--output_path", str(tmp_path)]) == 0
    files = [str(each) for each in (points, tree, *tmp_path.glob("*.obj"))]

    assert main(["run", *flags, *files]) == 1
    assert "Give -up" in capsys.readouterr().err
    assert main(["run", *flags, *files, "-up=z", "-top=1"]) == 0

    best = f"{np.max(model(octree.read(tree))['score']):.4f}"
    assert re.findall(r"^    \d  (\S+)$", capsys.readouterr().out, re.MULTILINE)[:-1] == [best, best]


def test_a_segmentation_net_labels_points_and_is_scored(converted, tmp_path, capsys):
    labels = layer("part", "OctreeProperty", "", 3, octree_settings='content_flag: "label" signal_channel: 1')
    loss = layer("loss", "SoftmaxWithLoss", "c part", settings="loss_param { ignore_label: -1 }")
    flags, _ = saved(tmp_path, database(tops="data") + labels + conv("c", "data", 3) + loss)

    assert main(["run", *flags, str(converted / "in/a/test/shape 6.points"), f"-save={tmp_path}"]) == 0

    iou = octree.part_iou(octree.read(tmp_path / "shape 6.c.points").labels, blob_points(6).labels, 2)
    assert f"part IoU {iou:.4f}" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("name", "output"), [("classifier", "prob"), ("segmenter", "prob"), ("autoencoder", "decoded")]
)
def test_our_nets_take_the_generated_objects_and_deploy_the_layers_that_they_train(name, output, monkeypatch):
    monkeypatch.chdir(CONFIGS.parent)
    solver = jcaffe.Solver(f"configs/octree_{name}/solver.prototxt")
    net = jcaffe.compile(f"configs/octree_{name}/net.prototxt", stages=["deploy"])
    options = {"adaptive": True, "node_dis": True} if name == "autoencoder" else {}
    batch = octree.batch(octree.build(shapes.shape("chair", np.random.default_rng(0)), depth=5, **options))

    blobs, _ = jax.eval_shape(net.apply, *jax.eval_shape(net.init, jax.random.key(0)), batch)

    assert list(blobs) == [output]
    assert net.graph.multipliers == solver.net.graph.multipliers
