from pathlib import Path

import numpy as np
import pytest

import jcaffe
from jcaffe.callbacks import BestSnapshot, Callback, EarlyStopping, Metric
from jcaffe.formats.solver_state import read_solver_state
from tests.training.nets import BATCH_NORM, SGD, assert_same, samples, small

#          0  1  2  3  4       5  6  7  8
QUALITY = [1, 3, 2, 4, np.nan, 4, 3, 9, 9]  # at each iteration


class Quality(Callback):
    """Supplies a metric whose value at each iteration is known."""

    def on_start(self, progress):
        self.iteration = progress.iteration

    on_step = on_start

    def callbacks(self):
        return [self, Metric("quality", lambda _: QUALITY[self.iteration], "label")]


def train(*callbacks, **options):
    data = {"net": small(), "data": samples(), "test_data": samples(8), "max_iter": 8, "test_interval": 1}
    return jcaffe.train(**data | SGD | options, callbacks=[*Quality().callbacks(), *callbacks])


def best(prefix="best"):
    return BestSnapshot(prefix, "quality", mode="max")


@pytest.mark.parametrize(
    ("settings", "stops_at"),
    [({"mode": "max"}, 6), ({"mode": "max", "min_delta": 1.5}, 4), ({"mode": "min", "patience": 1}, 1)],
    ids=["max", "min_delta", "min"],
)
def test_early_stopping_waits_for_its_patience(settings, stops_at):
    run = train(EarlyStopping("quality", **settings))

    assert (int(run.train_state.iteration), run.finished) == (stops_at, False)


def test_the_best_snapshot_has_that_iterations_weights_and_resumes():
    run = train(best(), max_iter=6)

    resumed = train(snapshot="best.solverstate", max_iter=6)
    assert [score.iteration for score in resumed.scores] == [3, 4, 5, 6]
    assert_same(resumed.train_state, run.train_state)


def test_a_resumed_run_stops_and_keeps_the_best_as_an_uninterrupted_one_does():
    callbacks, options = (EarlyStopping("quality", mode="max"), best()), {"snapshot": "auto", "snapshot_prefix": "run"}
    train(*callbacks, max_iter=5, **options)

    resumed, again = (train(*callbacks, **options) for _ in range(2))

    assert int(resumed.train_state.iteration) == 6
    assert_same(again.train_state, resumed.train_state)
    assert read_solver_state("best.solverstate")[0].iter == 3


def test_resuming_from_before_the_best_snapshot_keeps_it():
    train(best(), snapshot=1, snapshot_prefix="run", max_iter=4)

    train(best(), resume="run_iter_1.solverstate", snapshot_prefix="run", max_iter=2)

    assert read_solver_state("best.solverstate")[0].iter == 3


def test_another_runs_best_snapshot_is_replaced_only_on_request():
    Path("pretrained.caffemodel").write_bytes(b"precious")
    train(best(), max_iter=0)

    for prefix in ("best", "pretrained"):
        with pytest.raises(jcaffe.WeightsError, match=f"{prefix}.caffemodel is from an earlier run"):
            train(best(prefix))
    with pytest.raises(jcaffe.WeightsError, match='Cannot write snapshots to the folder "absent"'):
        train(best("absent/best"))
    train(best(), max_iter=1, overwrite=True)

    assert read_solver_state("best.solverstate")[0].iter == 1
    assert Path("pretrained.caffemodel").read_bytes() == b"precious"


def test_auto_loses_no_best_snapshot_of_another_prefix_or_attempt():
    options = {"resume": "auto", "random_seed": None, "snapshot_after_train": False}
    train(best(), snapshot_prefix="first", max_iter=1, **options)

    with pytest.raises(jcaffe.WeightsError, match="is from an earlier run"):
        train(best(), snapshot_prefix="second", **options)
    train(best(), snapshot_prefix="first", max_iter=0, **options)

    assert [read_solver_state(f"{folder}/best.solverstate")[0].iter for folder in (".", "best.old")] == [0, 1]


def test_the_best_snapshot_never_replaces_the_weights_that_the_run_starts_from():
    train(best(), max_iter=0)

    with pytest.raises(jcaffe.WeightsError, match="the run starts from these weights"):
        train(best(), weights="best.caffemodel", overwrite=True)


def test_the_best_snapshot_is_the_model_that_the_last_test_scored():
    net = small(middle=BATCH_NORM)

    run = train(best(), net=net, max_iter=1, display=1)

    loss = jcaffe.load(net, "best.caffemodel")(samples(8))["loss"]
    assert loss == pytest.approx(run.scores[-1].loss, rel=1e-5)


def test_early_stopping_warns_if_there_are_too_few_tests(caplog):
    train(EarlyStopping(), max_iter=0)

    assert any(message.startswith("EarlyStopping cannot act") for message in caplog.messages)


def test_a_metric_sees_every_test_sample_once_and_is_logged(caplog):
    metric = Metric("hits", lambda score, label: (score.argmax(1) == label).sum(), ["score", "label"])

    run = train(metric, test_data=samples(10), max_iter=1)

    outputs = run.scores[-1].outputs
    assert sorted(outputs) == ["accuracy", "hits", "loss", "quality"]
    assert outputs["hits"] == pytest.approx(10 * outputs["accuracy"])
    assert f"    Test net output #1: hits = {outputs['hits']:g}" in caplog.messages


def test_a_callback_sees_each_step_and_may_keep_its_weights():
    seen = []

    class Watch(Callback):
        def on_step(self, progress):
            seen.append((progress.iteration, progress.loss, progress.model(), progress.train_state))
            if progress.iteration == 3:
                progress.stop()

    run, shorter = train(Watch()), train(max_iter=2)

    assert [each[:2] for each in seen] == list(enumerate(run.losses, 1))
    assert len(seen) == 3
    assert_same((seen[1][2].params, seen[1][3]), (shorter.train_state.params, shorter.train_state))


def test_an_error_in_a_callback_saves_the_last_step():
    class Failing(Callback):
        def on_test(self, progress):
            assert progress.iteration < 2, "mine"

    with pytest.raises(AssertionError, match="mine"):
        train(Failing(), snapshot_prefix="run")

    assert Path("run_iter_2.solverstate").exists()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: EarlyStopping("accuracy"), 'needs mode="max"'),
        (lambda: EarlyStopping(patience=0), "patience of at least 1"),
        (lambda: EarlyStopping("acc", mode="max"), 'are "loss", "accuracy", "quality"'),
        (lambda: BestSnapshot("best", test_net=1), "test net #1, but the run has no such test"),
        (lambda: Metric("accuracy", np.mean, "label"), "already has a score of that name"),
        (lambda: Metric("m", np.mean, "scores"), 'no blob "scores"'),
        (lambda: Metric("m", np.mean, "score", test_net=1), "no test net #1"),
        (lambda: Metric("m", np.abs, "score"), "must return one number"),
        (lambda: print, "must be an instance of jcaffe.callbacks.Callback"),
    ],
)
def test_a_callback_that_cannot_work_is_refused(make, message):
    with pytest.raises(jcaffe.Error, match=message):
        train(make())
