"""Curves: the numbers in runs and logs, and how they are drawn."""

import numpy as np
import optax
import pytest

import jcaffe
from jcaffe import view
from jcaffe.cli import main
from jcaffe.training.average_precision import Curve
from jcaffe.training.logs import caffe_log
from jcaffe.training.scoring import DetectionScores
from jcaffe.view.plots import smoothed
from tests.nets import inner_product, inputs, layer, normal
from tests.view.rendering import AWKWARD, words_in

LOG = """\
I0102 08:00:00.000001  7 solver.cpp:272] Solving Small
I0102 08:00:00.000002  7 solver.cpp:330] Iteration 0, Testing net (#0)
I0102 08:00:00.000003  7 solver.cpp:397]     Test net output #0: accuracy = 0.25
I0102 08:00:00.000004  7 solver.cpp:397]     Test net output #1: aux = 4 (* 0.5 = 2 loss)
I0102 08:00:00.000005  7 solver.cpp:397]     Test net output #2: each = 0.1
I0102 08:00:00.000005  7 solver.cpp:397]     Test net output #3: each = 0.4
I0102 08:00:00.000006  7 solver.cpp:397]     Test net output #4: loss = 1.5 (* 1 = 1.5 loss)
I0102 08:00:00.000007  7 solver.cpp:330] Iteration 0, Testing net (#1)
I0102 08:00:00.000008  7 solver.cpp:397]     Test net output #0: accuracy = 0.5
I0102 08:00:00.000009  7 solver.cpp:218] Iteration 0 (-nan iter/s, 2.9s/10 iters), loss = 3
I0102 08:00:00.000010  7 solver.cpp:237]     Train net output #0: loss = 1 (* 1 = 1 loss)
I0102 08:00:00.000011  7 sgd_solver.cpp:105] Iteration 0, lr = 0.01
I0102 08:00:00.000012  7 solver.cpp:228] Iteration 10, loss = 2.5e-01
I0102 08:00:00.000013  7 sgd_solver.cpp:105] Iteration 10, lr = 1e-05
I0102 08:00:00.000014  7 solver.cpp:310] Iteration 20, loss = -nan
I0102 08:00:00.000015  8 caffe.cpp:313] Batch 0, loss = 9
"""


def lines_of(chart):
    """The points of each panel's lines, but for the faint ones."""
    panels = enumerate(chart.figure.axes)
    return {
        f"{place} {axes.get_title('left')}": [line.get_xydata().tolist() for line in axes.lines if not line.get_alpha()]
        for place, axes in panels
    }


@pytest.fixture
def log(tmp_path):
    (tmp_path / "train.log").write_text(LOG)
    return tmp_path / "train.log"


@pytest.mark.parametrize("saved", [LOG, "\ufeff" + LOG.replace("\n", "\r\n\r\n").rstrip()], ids=["plain", "windows"])
def test_caffes_log_gives_each_nets_curves(log, saved):
    log.write_bytes(saved.encode())

    np.testing.assert_equal(
        lines_of(view.curves(log)),
        {
            "0 total loss": [[[0, 3], [10, 0.25], [20, np.nan]], [[0, 3.5]]],
            "1 accuracy": [[[0, 0.25]], [[0, 0.5]]],
            "2 aux": [[[0, 4]]],
            "3 loss": [[[0, 1]], [[0, 1.5]]],
            "4 learning rate": [[[0, 0.01], [10, 1e-5]]],
        },
        equal_nan=True,
    )


def test_a_resumed_run_and_its_log_give_the_same_curves(tmp_path, capsys):
    text = inputs(x=(4, 3), label=(4,)) + inner_product("fc", "x", 2) + layer("loss", "SoftmaxWithLoss", "fc label")
    net = jcaffe.parse_net(text + layer("accuracy", "Accuracy", "fc label", "include { phase: TEST }"))
    data = {"x": normal(8, 3), "label": np.arange(8) % 2}
    solver = {"base_lr": 0.1, "lr_policy": "exp", "gamma": 0.5, "display": 1, "snapshot_prefix": f"{tmp_path}/s"}
    jcaffe.train(net=net, data=data, max_iter=2, **solver)
    with caffe_log():
        run = jcaffe.train(net=net, data=data, test_data=data, max_iter=5, test_interval=2, snapshot="auto", **solver)
    (tmp_path / "train.log").write_text(capsys.readouterr().err)

    drawn, logged = lines_of(view.curves(run)), lines_of(view.curves(tmp_path / "train.log"))

    assert list(drawn) == list(logged) == ["0 loss", "1 accuracy", "2 learning rate"]
    np.testing.assert_allclose(drawn["2 learning rate"], [[[2, 0.025], [3, 0.0125], [4, 0.00625]]], rtol=1e-5)
    logged["0 loss"][0].pop()  # the loss after the last update
    for panel, lines in drawn.items():
        for line, other in zip(lines, logged[panel], strict=True):
            np.testing.assert_allclose(line, other, rtol=1e-5)  # a log has six figures


def test_a_log_that_goes_back_starts_a_new_line(log):
    log.write_text("".join(f"Iteration {at}, loss = {loss}\n" for at, loss in [(0, 4), (20, 3), (10, 2), (30, 1)]))

    assert lines_of(view.curves(log)) == {"0 loss": [[[0, 4], [20, 3]], [[10, 2], [30, 1]]]}


def test_only_the_panels_that_are_named_are_drawn(log):
    assert list(lines_of(view.curves(log, outputs=["lr", "accuracy"]))) == ["0 learning rate", "1 accuracy"]
    assert list(lines_of(view.curves(log, outputs="loss"))) == ["0 total loss", "1 loss"]


def test_a_rate_that_optax_does_not_disclose_gets_no_panel():
    net = jcaffe.parse_net(
        inputs(x=(4, 3), y=(4, 1)) + inner_product("fc", "x", 1) + layer("l", "EuclideanLoss", "fc y")
    )
    run = jcaffe.train(net=net, data={"x": normal(4, 3), "y": normal(4, 1)}, optimizer=optax.sgd(0.1), max_iter=2)

    assert list(lines_of(view.curves(run))) == ["0 loss"]


@pytest.mark.parametrize(("iteration", "fits"), [(0, False), (5, True)])
def test_only_a_huge_test_loss_before_training_runs_off_the_top(log, iteration, fits):
    test = f"Iteration {iteration}, Testing net\nTest net output #0: loss = 80 (* 1 = 80 loss)\n"
    log.write_text(f"Iteration 0, loss = 2\n{test}Iteration 10, loss = 1")

    top = view.curves(log).figure.axes[0].get_ylim()[1]

    assert top > 80 if fits else 2 < top < 3


def test_smoothing_has_no_lag_and_hides_no_nan():
    np.testing.assert_array_equal(
        smoothed(np.array([0, 3, 6, np.nan, 2, 4]), 3), [0, 3, 4.5, np.nan, 3, 3], equal_nan=True
    )


def test_a_long_curve_is_thinned_but_keeps_its_spike():
    losses = np.ones(100_001)
    losses[54_321] = 7

    (points,) = lines_of(view.curves(losses, smooth=1))["0 loss"]

    assert len(points) < 2100
    assert [54_321, 7] in points
    assert points[-1] == [100_000, 1]


def test_names_stay_text(log):
    lines = [f"Test net output #0: {name} = 1" for name in AWKWARD[-4:]]
    log.write_text("\n".join([f"Solving {AWKWARD[5]}", "Iteration 0, Testing net (#0)", *lines]), "utf-8")

    assert words_in(view.curves(log)).count(AWKWARD[5]) == 2
    assert {f"{name}: 1" for name in AWKWARD} <= set(words_in(view.curves(dict.fromkeys(AWKWARD, (2, 1)))))


def test_the_command_labels_logs_by_their_paths(log, tmp_path):
    (tmp_path / "adam").mkdir()
    (other := tmp_path / "adam" / "train.log").write_text(LOG)

    assert main(["plot", str(log), str(other), "-blobs", "aux", "-log_scale", "-output", f"{tmp_path}/c.svg"]) == 0

    image = (tmp_path / "c.svg").read_text("utf-8")
    assert ">train.log test #0: 4<" in image
    assert f">{other.relative_to(tmp_path)} test #0: 4<" in image
    assert "accuracy" not in image


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda log: view.curves(log, outputs=["acuracy"]), 'Did you mean "accuracy"'),
        (lambda log: view.curves(log.with_name("absent")), "cannot be read"),
        (lambda log: log.write_text("base_lr: 1") and view.curves(log), "2> train.log"),
        (lambda log: view.curves(None), "a list of losses"),
        (lambda log: view.curves({}), "no curves"),
        (lambda log: view.curves(log).save(log), 'cannot be written as "log"'),
    ],
)
def test_bad_requests_say_what_to_do(log, draw, message):
    with pytest.raises(jcaffe.Error, match=message):
        draw(log)


def test_the_area_under_a_drawn_curve_is_the_average_precision_in_its_legend():
    nothing = Curve(*np.zeros((3, 0)))
    found = {1: Curve(np.array([1, 1 / 2, 2 / 3]), np.array([0.25, 0.25, 0.5]), np.ones(3)), 2: nothing}
    scores = DetectionScores(3, found, {label: curve.average_precision() for label, curve in found.items()})

    (axes,) = view.precision_recall(scores, ["background", "cat"]).figure.axes

    recall, precision = axes.lines[0].get_path().vertices.T
    assert np.sum(np.diff(recall) * precision[1:]) == pytest.approx(1 / 4 + 1 / 6)
    assert [text.get_text() for text in axes.get_legend().texts] == ["cat  0.42", "2  0.00"]
    with pytest.raises(jcaffe.DataError, match="for a detector"):
        view.precision_recall([0.5])
