import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jcaffe
from jcaffe.formats.schema import SolverParameter
from jcaffe.training.rates import rate
from tests.training.nets import DROPOUT, SGD, assert_close, assert_same, samples, small, text, write_run

KEY = jax.random.key(0)


def test_a_step_is_pure_and_leaves_its_arguments_alive():
    solver = jcaffe.Solver(net=small(middle=DROPOUT), **SGD)
    start = solver.init(KEY)

    first, again = solver.step(start, samples(4)), jax.jit(solver.step)(start, samples(4))

    assert_close(first, again)
    assert_same(start.params, solver.net.init(KEY)[0])
    assert int(first[0].iteration) == 1


def test_each_iteration_draws_another_dropout_mask():
    solver = jcaffe.Solver(net=small(middle=DROPOUT), base_lr=0.0)

    after, first = solver.step(solver.init(KEY), samples(4))

    assert solver.step(after, samples(4))[1]["loss"] != first["loss"]


def test_several_runs_train_at_once_under_vmap():
    solver, keys = jcaffe.Solver(net=small(), **SGD), jax.random.split(KEY, 2)

    together, _ = jax.vmap(lambda key: solver.step(solver.init(key), samples(4)))(keys)

    alone, _ = solver.step(solver.init(keys[1]), samples(4))
    assert_close(jax.tree.map(lambda x: x[1], together.params), alone.params)


def test_iter_size_takes_a_list_or_cuts_one_batch():
    whole, parts = jcaffe.Solver(net=small(), **SGD), jcaffe.Solver(net=small(), iter_size=2, **SGD)
    batch, start = samples(8), whole.init(KEY)
    halves = [{name: x[:4] for name, x in batch.items()}, {name: x[4:] for name, x in batch.items()}]

    for given in (batch, halves):
        assert_close(parts.step(start, given)[0], whole.step(start, batch)[0])
    with pytest.raises(jcaffe.DataError, match="iter_size is 2"):
        parts.step(start, halves[:1])


def test_a_frozen_layer_costs_no_gradient():
    def products(prototxt):
        solver = jcaffe.Solver(net=jcaffe.parse_net(prototxt), **SGD)
        lowered = jax.jit(solver.step).lower(solver.init(KEY), samples(4)).as_text()
        return len(re.findall(r"dot_general|custom_call @jcaffe_(?:Gather|Outer|Dots)", lowered))

    frozen = text().replace('name: "fc1"', 'name: "fc1" param { lr_mult: 0 } param { lr_mult: 0 }')

    assert products(text()) - products(frozen) == 2  # its own, and that of the next layer's bottom


def test_bfloat16_keeps_float32_weights():
    exact, fast = (jcaffe.Solver(net=small(), precision=each, **SGD) for each in ("float32", "bfloat16"))

    (_, expected), (after, found) = (solver.step(solver.init(KEY), samples(4)) for solver in (exact, fast))

    assert {x.dtype for x in jax.tree.leaves((after.params, after.history))} == {jnp.dtype("float32")}
    assert 0 < abs(found["loss"] - expected["loss"]) < 0.02


def test_optax_trains_a_net_to_the_same_weights():
    solver, batch = jcaffe.Solver(net=small(), base_lr=0.1, momentum=0.9), samples(4)
    optimizer, (params, state), ours = optax.sgd(0.1, momentum=0.9), solver.net.init(KEY), solver.init(KEY)
    moments = optimizer.init(params)

    for _ in range(5):
        grads, (_, state) = jax.grad(solver.net.loss, has_aux=True)(params, state, batch)
        updates, moments = optimizer.update(grads, moments)
        params, (ours, _) = optax.apply_updates(params, updates), solver.step(ours, batch)

    assert_close(params, ours.params)


# As Caffe 1.0 logs them, to six digits.
@pytest.mark.parametrize(
    ("fields", "iteration", "expected"),
    [
        ({"lr_policy": "exp", "gamma": 0.99999}, 2000000, 2.00572e-11),
        ({"lr_policy": "inv", "gamma": 0.0001, "power": 0.75}, 2399999, 0.000163489),
        ({"lr_policy": "poly", "power": 2.0}, 2399997, 1.56675e-14),
        ({"lr_policy": "step", "gamma": 0.96, "stepsize": 3200}, 2399999, 5.26194e-16),
        ({"lr_policy": "sigmoid", "gamma": -1e-05, "stepsize": 1000000}, 2345678, 1.43151e-08),
    ],
)
def test_late_rates_are_caffes(fields, iteration, expected):
    settings = SolverParameter(base_lr=0.01, max_iter=2400000, **fields)

    found, _ = jax.jit(lambda iteration: rate(settings, iteration, jnp.int32(0)))(iteration)

    assert float(found) == pytest.approx(expected, rel=1e-5, abs=0)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"base_rl": 1}, 'Did you mean "base_lr"'),
        ({"base_lr": None}, "no base_lr"),
        ({"base_lr": "fast"}, "base_lr cannot be 'fast'"),
        ({"base_lr": [1, 2]}, "base_lr cannot be"),
        ({"type": "Adamm"}, 'Did you mean "Adam"'),
        ({"type": "AdaGrad"}, "AdaGrad takes none"),
        ({"type": "Adam", "momentum2": 1}, "momentum2 is 1"),
        ({"lr_policy": "cosine"}, 'no lr_policy "cosine"'),
        ({"lr_policy": "step", "stepsize": 5}, "gamma"),
        ({"lr_policy": "step", "gamma": 0.1}, "stepsize"),
        ({"lr_policy": "inv", "power": 0.75}, "gamma"),
        ({"lr_policy": "inv", "gamma": 0.1}, "power"),
        ({"lr_policy": "poly", "max_iter": 5}, "power"),
        ({"lr_policy": "sigmoid", "stepsize": 5}, "gamma"),
        ({"base_lr": -1}, "base_lr is -1"),
        ({"regularization_type": "L3"}, "L3"),
        ({"iter_size": 0}, "iter_size is 0"),
        ({"test_iter": 1}, "test_interval"),
        ({"test_net": "other.prototxt"}, "1 test nets but 0 test_iter"),
        ({"test_iter": [1, 1], "test_interval": 1, "test_state": {"level": 1}}, "2 test nets but 1 test_state"),
        ({"devices": [99]}, "[99] cannot be used"),
    ],
    ids=lambda value: "-".join(value) if isinstance(value, dict) else "",
)
def test_settings_that_cannot_work_are_refused(fields, message):
    with pytest.raises(jcaffe.DefinitionError, match=re.escape(message)):
        jcaffe.Solver(net=small(), **(SGD | fields))


def test_a_net_with_every_layer_frozen_is_reported(caplog):
    frozen = "param { lr_mult: 0 } param { lr_mult: 0 } inner_product_param"

    for count in (1, 2):
        jcaffe.Solver(net=jcaffe.parse_net(text().replace("inner_product_param", frozen, count)), **SGD)
        assert ("No weight will be learned" in caplog.text) == (count == 2)


def test_a_tuple_of_inputs_is_told_to_be_a_dict():
    solver = jcaffe.Solver(net=small(), **SGD)

    with pytest.raises(jcaffe.DataError, match="several inputs as a dict"):
        solver.step(solver.init(KEY), tuple(samples(4).values()))


def test_a_net_with_no_loss_is_refused():
    with pytest.raises(jcaffe.DefinitionError, match="no loss"):
        jcaffe.Solver(net=jcaffe.parse_net(text().replace('top: "loss"', 'top: "loss" loss_weight: 0')), **SGD)


def test_test_nets_come_in_caffes_order_each_in_its_state():
    folder = Path("my nets")
    folder.mkdir()
    for name in ("both", "file"):
        (folder / f"{name}.prototxt").write_text(text().replace("small", name))
    (folder / "solver.prototxt").write_text(
        f"""\ufeffnet: "both.prototxt" test_net: "file.prototxt" test_net_param {{ {text()} }} base_lr: 0.1\r
        test_iter: [1, 1, 1] test_interval: 1 test_state {{ }} test_state {{ level: 2 }} test_state {{ stage: "b" }}""",
        encoding="utf-8",
    )

    solver = jcaffe.Solver(folder / "solver.prototxt", base_lr=0.5)

    found = [(net.graph.name, net.options.level, net.options.stages) for net in solver.test_nets]
    assert found == [("small", 0, ()), ("file", 2, ()), ("both", 0, ("b",))]
    assert (solver.net.outputs, solver.settings.base_lr) == (("loss",), 0.5)


def test_a_compiled_net_lends_its_options():
    net = jcaffe.compile(small(), shapes={"data": (4, 9)}, stages=["a"], precision="bfloat16")

    options = jcaffe.Solver(net=net, **SGD).net.options

    assert (options.phase, options.stages, options.precision) == ("train", ("a",), "bfloat16")
    assert dict(options.shapes) == {"data": (4, 9)}


@pytest.mark.parametrize(("zeroed", "warns"), [(2, True), (1, False)], ids=["all", "one"])
def test_zero_fillers_that_stop_learning_are_reported(zeroed, warns, caplog):
    net = jcaffe.parse_net(text().replace('weight_filler { type: "xavier" }', "", zeroed))

    jcaffe.Solver(net=net, **SGD).init(KEY)

    assert ("cannot learn" in caplog.text) == warns


def test_fine_tuning_takes_the_later_file_and_reports_each_layer(caplog):
    old = jcaffe.compile(jcaffe.parse_net(text().replace('name: "fc2"', 'name: "head"')))
    for seed, path in enumerate(("a.caffemodel", "b.caffemodel")):
        params, state = old.init(jax.random.key(seed + 1))
        old.save_weights(path, params, state)

    start = jcaffe.Solver(net=small(), weights="a.caffemodel, b.caffemodel", **SGD).init(KEY)

    assert_same(start.params["fc1"], params["fc1"])
    for line in ('fillers.*: "fc2"', 'Skipped.*: "head"$', 'Loaded.*: "fc1"'):
        assert re.search(line, caplog.text, re.MULTILINE)


def test_a_layer_whose_shape_changed_starts_afresh_only_when_named():
    old = jcaffe.compile(jcaffe.parse_net(text().replace("num_output: 3", "num_output: 7")))
    old.save_weights("old.caffemodel", *old.init(KEY))
    solver = jcaffe.Solver(net=small(), **SGD)

    with pytest.raises(jcaffe.WeightsError, match=r'fresh=\["fc2"\]'):
        solver.init(KEY, "old.caffemodel")
    assert np.shape(solver.init(KEY, "old.caffemodel", fresh=["fc2"]).params["fc2"]["weight"]) == (3, 6)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ('lr_policy: "poly"', [0.1, 0.1, 0.1]),
        ('lr_policy: "step" stepsize: 2', [0.1, 0.1, 0]),
        ('lr_policy: "step" stepsize: -2 gamma: 0.5', [0.1, 0.1, 0.2]),
        ("test_iter: [0, -1] test_interval: 1 display: -1 snapshot: -2 regularization_type: 'none'", [0.1] * 3),
    ],
    ids=["no-power", "no-gamma", "negative-stepsize", "no-tests"],
)
def test_a_file_that_caffe_runs_has_its_rates(settings, expected):
    run = jcaffe.train(write_run(f"max_iter: 3 {settings}"))

    assert (list(run.rates), run.scores) == (pytest.approx(expected), [])


def test_a_file_with_no_max_iter_writes_the_initial_weights_as_caffe_does(caplog):
    jcaffe.train(write_run(""))

    assert Path("solver_iter_0.caffemodel").exists()
    assert "no max_iter" in caplog.text
