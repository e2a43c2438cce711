import itertools
import os
import re
import threading
import time
from pathlib import Path

import jax
import numpy as np
import pytest

import jcaffe
from jcaffe import L
from tests.stores import database_layer, noise, write_database
from tests.training.nets import BATCH_NORM, ROWS, SGD, assert_close, assert_same, samples, small, text, write_run


def slices(arrays, size=4):
    return [{name: x[at : at + size] for name, x in arrays.items()} for at in range(0, len(arrays["data"]), size)]


def test_a_netspec_learns_from_arrays_and_writes_no_file():
    n = jcaffe.NetSpec()
    n.data, n.label = L.Input(shape=[{"dim": [16, 5]}, {"dim": [16]}], ntop=2)
    n.score = L.InnerProduct(L.ReLU(L.InnerProduct(n.data, num_output=16)), num_output=3)
    n.loss, n.accuracy = L.SoftmaxWithLoss(n.score, n.label), L.Accuracy(n.score, n.label)
    arrays = samples(250)

    run = jcaffe.train(net=n, data=arrays, test_data=arrays, max_iter=200, **SGD)

    right = run.model()({"data": arrays["data"]}, outputs="score")["score"].argmax(1) == arrays["label"]
    assert [score.iteration for score in run.scores] == [0, 200]
    assert run.scores[-1].outputs["accuracy"] == pytest.approx(float(right.mean()))  # each sample once
    assert right.mean() > 0.9
    assert (len(run.losses), run.finished, os.listdir()) == (200, True, [])


def test_arrays_lists_iterators_and_a_loop_of_ones_own_agree():
    arrays, options = samples(12), {"net": small(source=ROWS), "max_iter": 7, **SGD}

    runs = [jcaffe.train(data=data, **options) for data in (arrays, slices(arrays), itertools.cycle(slices(arrays)))]

    train_state = runs[0].solver.init(jax.random.key(1))
    for batch in itertools.islice(itertools.cycle(slices(arrays)), 7):
        train_state, _ = runs[0].solver.step(train_state, batch)
    for run in runs:
        assert_same(run.train_state, train_state)


@pytest.mark.parametrize("in_batches", [False, True], ids=["arrays", "batches"])
def test_numbers_of_any_type_and_order_in_memory_train_alike(in_batches):
    whole = np.arange(120).reshape(12, 10) % 7
    pixels, labels = whole[:, ::2], whole[:, 0] % 3
    forms = [
        (pixels.astype(np.float32), labels.astype(np.float32)),
        (np.asfortranarray(pixels, ">f8"), labels),
        (whole.astype(np.uint8)[:, ::2], labels.tolist()),
    ]

    def losses(data, label):
        arrays = {"data": data, "label": label}
        return jcaffe.train(net=small(), data=slices(arrays) if in_batches else arrays, max_iter=3, **SGD).losses

    first, *others = itertools.starmap(losses, forms)
    assert_same(others, [first, first])


def test_an_error_in_a_reading_thread_ends_the_run_with_its_cause():
    write_database("db", [noise(1, 300, 300)] * 2 + [b"\xff"])
    before = set(threading.enumerate())

    with pytest.raises(jcaffe.DataError, match='db, key "0002"'):
        jcaffe.train(net=small(source=database_layer(2)), max_iter=10**6, **SGD)
    assert not [thread for thread in set(threading.enumerate()) - before if thread.name.startswith("jcaffe")]


def test_arrays_stand_in_for_absent_files_and_the_test_net_is_left_out(caplog):
    run = jcaffe.train(net=small(source=ROWS), data=samples(), max_iter=2, test_iter=1, test_interval=1, **SGD)

    assert "Test net #0 is left out" in caplog.text
    assert run.model().net.outputs == ("accuracy", "loss")


def test_test_data_reaches_a_net_that_has_only_training_data_layers():
    net = jcaffe.parse_net(text().replace('name: "in"', 'name: "in" include { phase: TRAIN }'))

    run = jcaffe.train(train_net=net, data=samples(), test_data=slices(samples(8)), max_iter=2, **SGD)

    assert list(run.scores[-1].outputs) == ["accuracy", "loss"]


def test_a_deploy_file_takes_the_trained_weights_or_names_what_it_lacks():
    run = jcaffe.train(net=small(), data=samples(), max_iter=1, **SGD)

    assert_same(run.model(small(batch=1), outputs=["score"]).params, run.train_state.params)
    with pytest.raises(jcaffe.WeightsError, match='"other" need weights'):
        run.model(jcaffe.parse_net(text().replace("fc2", "other")))


def test_an_iterator_that_ends_stops_the_run_and_keeps_its_work(caplog):
    run = jcaffe.train(net=small(), data=iter(slices(samples(10))), max_iter=9, **SGD)

    assert (int(run.train_state.iteration), run.finished) == (3, False)
    assert "ended after 3 of 9" in caplog.text


def test_a_test_iterator_that_ends_costs_the_score_and_not_the_training(caplog):
    run = jcaffe.train(net=small(), data=samples(), test_data=iter([samples(4)]), test_iter=1, max_iter=2, **SGD)

    assert (run.finished, [score.iteration for score in run.scores]) == (True, [0])
    assert "ended after 0 of 1" in caplog.text


def test_the_first_input_in_the_file_sets_the_batch_size(caplog):
    net = jcaffe.parse_net(text().replace("dim: 4 }", "dim: 9 }"))

    jcaffe.train(net=net, data=dict(reversed(samples().items())), max_iter=0, **SGD)

    assert "in batches of 4." in caplog.text


@pytest.mark.parametrize("test_data", [samples(13), slices(samples(13))], ids=["arrays", "list"])
def test_a_short_last_test_batch_counts_by_its_rows(test_data):
    run = jcaffe.train(net=small(), data=samples(), test_data=test_data, max_iter=0, **SGD)

    assert_close(run.scores[0].outputs, run.model()(samples(13)))
    assert run.solver.settings.test_iter == [4]


def test_the_last_test_alone_sees_the_statistics_of_the_last_displayed_pass():
    arrays = samples(4)
    options = {"data": arrays, "test_data": arrays, "max_iter": 2, "display": 1, "test_initialization": False}

    run = jcaffe.train(net=small(middle=BATCH_NORM), **options, **SGD)

    _, state = run.solver.net.apply(run.train_state.params, run.train_state.state, arrays)
    assert_close(run.scores[-1].outputs, run.solver.model(run.train_state._replace(state=state))(arrays))
    assert run.train_state.state["norm"]["factor"] == pytest.approx(1.999)


def test_databases_that_number_their_classes_differently_are_refused():
    source = ""
    for phase, names in (("TRAIN", "bird\ncat\ndog\n"), ("TEST", "bird\ndog\n")):
        write_database(phase, noise(2, 1, 1, 5))
        Path(phase, "labels.txt").write_text(names)
        source += f"""layer {{ name: "in" type: "Data" top: "data" top: "label" include {{ phase: {phase} }}
                              data_param {{ source: "{phase}" backend: LMDB batch_size: 2 }} }}"""
    options = {"net": small(source=source), "max_iter": 0, "test_iter": 1, "test_interval": 1, **SGD}

    with pytest.raises(jcaffe.DataError, match=r'Class 1 is "cat" in TRAIN.*"dog" in TEST.*-labels TRAIN'):
        jcaffe.train(**options)
    Path("TEST/labels.txt").write_text("bird\ncat\n")
    assert jcaffe.train(**options).finished


def test_an_iterator_may_refill_its_arrays():
    def refilled():
        batch = samples(4)
        for part in slices(samples(16)):
            for name in batch:
                batch[name][:] = part[name]
            yield batch

    runs = [jcaffe.train(net=small(), data=data, max_iter=4, **SGD) for data in (refilled(), slices(samples(16)))]

    assert_same(runs[0].losses, runs[1].losses)


@pytest.mark.parametrize(
    "options", [{}, {"iter_size": 2}, {"devices": jax.devices("cpu")[:2]}], ids=["plain", "iter_size", "devices"]
)
def test_a_bad_label_names_its_record_and_spoils_no_snapshot(options):
    arrays = samples()
    arrays["label"][21] = 3

    with pytest.raises(jcaffe.DataError, match=r'"loss".*range 0 to 2.*rows\.h5.* 21\b'):
        jcaffe.train(write_run("max_iter: 20 snapshot: 1", arrays), **options)

    last = 2 if options else 5
    assert max(Path().glob("*.caffemodel")).name == f"solver_iter_{last}.caffemodel"


def test_a_bad_label_in_a_test_names_its_row():
    arrays = samples(8)
    arrays["label"][6] = -4

    with pytest.raises(jcaffe.DataError, match="row 6"):
        jcaffe.train(net=small(), data=samples(), test_data=arrays, max_iter=1, **SGD)


def test_a_loss_that_is_not_finite_stops_the_run_before_it_is_saved():
    arrays = samples()
    arrays["data"][9] = np.nan

    with pytest.raises(jcaffe.Error, match="loss is nan at iteration 2"):
        jcaffe.train(write_run("max_iter: 5 snapshot: 1", arrays))

    assert sorted(path.stem for path in Path().glob("*.solverstate")) == ["solver_iter_1", "solver_iter_2"]


def test_a_run_that_diverges_saves_nothing():
    with pytest.raises(jcaffe.Error, match="nothing more is saved"):
        jcaffe.train(write_run("max_iter: 9"), base_lr=1e20, weight_decay=1)

    assert not list(Path().glob("*_iter_*"))


def test_weights_that_the_last_update_spoils_are_not_saved():
    with pytest.raises(jcaffe.Error, match='"fc1" are not finite'):
        jcaffe.train(write_run("max_iter: 1"), base_lr=1e38, weight_decay=1e38)

    assert not list(Path().glob("*_iter_*"))


def test_the_displayed_loss_is_the_mean_of_the_last_few(caplog):
    run = jcaffe.train(net=small(), data=samples(), max_iter=6, display=5, average_loss=3, **SGD)

    assert_close(
        np.float32(re.findall(r"\), loss = (\S+)", caplog.text)), np.array([run.losses[0], run.losses[3:].mean()])
    )


def test_a_test_net_that_uses_batch_statistics_adds_to_the_trained_ones():
    middle = BATCH_NORM.replace("}", "batch_norm_param { use_global_stats: false moving_average_fraction: 1 } }")

    run = jcaffe.train(write_run("max_iter: 3 test_iter: 5 test_interval: 2", middle=middle))

    assert run.train_state.state["norm"]["factor"] == 3 + 2 * 5


def test_the_log_says_when_the_step_waits_for_data(caplog):
    def slowly():
        while "Waiting for data" not in caplog.text:
            time.sleep(0.05)
            yield samples(4)

    assert not jcaffe.train(net=small(), data=slowly(), max_iter=200, **SGD).finished


def test_the_bar_and_tensorboard_follow_the_run(capsys):
    arrays = samples()

    jcaffe.train(net=small(), data=arrays, test_data=arrays, max_iter=3, progress=True, tensorboard="events", **SGD)

    (events,) = Path("events").iterdir()
    assert [events.read_bytes().count(tag) for tag in (b"train/lr", b"test/accuracy")] == [3, 2]
    assert "3/3" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"data": None}, "no Data, ImageData or HDF5Data layer"),
        ({"data": {"data": np.zeros((4, 5))}}, 'needs the input "label"'),
        ({"data": {"x": np.zeros((4, 5))}}, "it has the key"),
        ({"data": {"data": np.zeros((4, 5)), "label": np.zeros(3)}}, "same number of rows"),
        ({"data": (np.zeros((4, 5)), np.zeros(4))}, "must be a dict of arrays"),
        ({"data": []}, "no batch"),
        ({"data": [{"data": np.zeros(5), "label": 1}]}, "Give whole batches"),
        ({"test_data": iter([samples(4)])}, "test_iter"),
        ({"test_data": iter([samples(4)]), "test_iter": 2}, "ended after 1 of 2"),
        ({"batch_size": 8.0}, "whole number of at least 1, not 8.0"),
        ({"batch_size": 0}, "whole number of at least 1, not 0"),
        ({"data": [samples(4)], "batch_size": 2}, "apply to a dict of arrays"),
        ({"data": iter([samples(4)]), "shuffle": True}, "apply to a dict of arrays"),
        ({"snapshot": 2.5}, "snapshot cannot be 2.5"),
        ({"max_iter": None}, "no max_iter"),
        ({"snapshot": 5}, "no snapshot_prefix"),
        ({"snapshot": "a.solverstate", "weights": "a.caffemodel"}, "not both"),
        ({"weights": np.ones((3, 5))}, "weights must be a file's path, a Model"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_run_that_cannot_work_says_why(options, message):
    with pytest.raises(jcaffe.Error, match=message):
        jcaffe.train(**({"net": small(), "data": samples(), "max_iter": 1, **SGD} | options))


@pytest.mark.parametrize(
    "kind", ['"VideoData" video_data_param { batch_size: 2 }', '"Data" data_param { shuffle: 1 }', '"DenseImageData"']
)
def test_arrays_stand_in_for_a_data_layer_that_cannot_be_read(kind):
    source = f'layer {{ name: "in" top: "data" top: "label" type: {kind} }}'
    options = {"data": samples(8), "batch_size": 4, "shuffle": False, "max_iter": 3, **SGD}

    assert_same(jcaffe.train(net=small(source=source), **options).losses, jcaffe.train(net=small(), **options).losses)
