"""`train` and `Solver` with an Optax optimizer, and with weights from memory."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jcaffe
from jcaffe.training.optimizers import description, with_lr_mult
from tests.bridges.nets import partly_frozen, spec
from tests.training.nets import BATCH_NORM, assert_close, assert_same, samples, small, write_run


def train(optimizer, **options):
    return jcaffe.train(
        **{"net": spec(), "data": samples(), "random_seed": 1, "max_iter": 6} | options, optimizer=optimizer
    )


@pytest.mark.parametrize("options", [{}, {"iter_size": 2, "devices": 2}], ids=["plain", "accumulated on two devices"])
def test_optaxs_sgd_with_momentum_trains_as_caffes_does(options):
    found, expected = train(optax.sgd(0.125, 0.5), **options), train(None, base_lr=0.125, momentum=0.5, **options)

    assert_close((found.losses, found.train_state[:2]), (expected.losses, expected.train_state[:2]))
    assert np.isnan(found.rates).all()


@pytest.mark.parametrize("snapshot_format", ["BINARYPROTO", "HDF5"])
def test_a_resumed_run_is_exact_and_frozen_layers_never_move(snapshot_format, caplog):
    adamw = optax.inject_hyperparams(optax.adamw, "mu_dtype")(optax.linear_schedule(0.5, 0, 4), mu_dtype="bfloat16")
    noise = optax.add_noise(0.01, 0.5, key=jax.random.key(0, impl="unsafe_rbg"))  # a snapshot keeps the key's kind
    optimizer, model = optax.chain(noise, adamw), partly_frozen()
    options = {"weights": model, "snapshot": "auto", "snapshot_format": snapshot_format, "display": 1}

    whole = train(optimizer, snapshot_prefix="whole", **options)
    train(optimizer, snapshot_prefix="halves", max_iter=3, **options)
    resumed = train(optimizer, snapshot_prefix="halves", **options)

    assert_same((resumed.losses, resumed.train_state.params), (whole.losses[3:], whole.train_state.params))
    assert_same(whole.train_state.params["fc1"], model.params["fc1"])
    assert whole.rates.tolist() == [0.5, 0.375, 0.25, 0.125, 0, 0]
    assert "Iteration 1, lr = 0.375" in caplog.messages


def test_a_snapshot_resumes_only_under_its_own_optimizer():
    options = {"snapshot_prefix": "run", "max_iter": 0}
    train(optax.adam(0.1), **options)

    with pytest.raises(jcaffe.WeightsError, match="differs from this one in its optimizer"):
        train(optax.adam(0.2), snapshot="auto", **options)
    with pytest.raises(jcaffe.WeightsError, match="the state of another optimizer or net"):
        train(optax.sgd(0.1, 0.9), snapshot="run_iter_0.solverstate", **options)
    with pytest.raises(jcaffe.WeightsError, match="history of Optax, but the solver's type is SGD"):
        train(None, base_lr=0.1, snapshot="run_iter_0.solverstate", **options)
    assert train(optax.adam(0.2), snapshot="run_iter_0.solverstate", **options).finished


def test_optimizers_with_the_same_numbers_are_told_apart():
    optimizers = [
        *(optax.adamw(rate, weight_decay=decay) for rate, decay in [(0.1, 0.1), (0.1, 0.9), (0.9, 0.1)]),
        *(optax.sgd(rate) for rate in jnp.float32([0.1, 0.2])),
        *(optax.sgd(0.1, 0.9, nesterov) for nesterov in (False, True)),
    ]
    graph = partly_frozen().net.graph

    described = [tuple(description(with_lr_mult(each, graph), graph)) for each in optimizers]

    assert len(set(described)) == len(optimizers)


def test_a_run_that_is_resumed_with_another_injected_rate_takes_it():
    train(optax.inject_hyperparams(optax.sgd)(0.5), snapshot_prefix="run", max_iter=0)

    assert train(optax.inject_hyperparams(optax.sgd)(0.25), resume="run_iter_0.solverstate", max_iter=1).rates == 0.25


def test_a_line_search_gets_the_loss_as_a_function():
    whole_set = {"net": small(batch=11), "data": samples(22), "shuffle": False, "iter_size": 2}

    run = train(optax.lbfgs(), max_iter=8, snapshot_prefix="run", **whole_set)

    assert (np.diff(run.losses) < 0).all()
    assert run.losses[-1] < run.losses[0] / 10


def test_a_failed_step_leaves_the_optimizers_state_as_it_was():
    good, optimizer = samples(4), optax.adam(0.1)
    batches = [good, good, {**good, "label": np.full(4, 7.0)}, good]

    with pytest.raises(jcaffe.DataError, match="label"):
        train(optimizer, data=batches, snapshot_prefix="run")
    resumed = train(optimizer, data=[good], snapshot="run_iter_2.solverstate", max_iter=2)

    assert_same(resumed.train_state, train(optimizer, data=[good], max_iter=2).train_state)


def test_the_optimizer_replaces_a_files_update_but_is_refused_beside_keywords_for_one(caplog):
    run = jcaffe.train(write_run("max_iter: 1 weight_decay: 0.5"), optimizer=optax.sgd(0.0))

    assert_same(run.train_state.params, run.solver.init(jax.random.key(1)).params)
    assert any('it replaces "weight_decay" of solver.prototxt' in message for message in caplog.messages)
    with pytest.raises(jcaffe.DefinitionError, match='"base_lr" would have no effect'):
        train(optax.sgd(0.1), base_lr=0.1)
    with pytest.raises(jcaffe.DefinitionError, match="must be an Optax optimizer"):
        train(optax.adam)
    with pytest.raises(jcaffe.DefinitionError, match="loop of your own"):
        train(optax.lookahead(optax.sgd(0.1), 2, 0.5))


FORMS = {
    "model": lambda model: model,
    "pair": lambda model: (model.params, model.state),
    "after a file": lambda model: ["other.caffemodel", model],
}


@pytest.mark.parametrize("form", FORMS)
def test_weights_come_from_memory(form):
    model = partly_frozen()
    model.net.save_weights("other.caffemodel", *model.net.init(jax.random.key(5)))

    start = jcaffe.Solver(net=spec(), base_lr=0.1).init(jax.random.key(1), FORMS[form](model))

    assert_same((start.params, start.state), (model.params, model.state))


def test_a_model_is_both_net_and_weights_and_training_leaves_it_whole():
    model = partly_frozen()
    before = jax.tree.map(np.array, model.params)

    run = train(None, net=model, base_lr=0.1, max_iter=2, fresh="fc2")

    assert_same(model.params, before)
    assert_same(run.train_state.params["fc1"], before["fc1"])


def test_weights_from_memory_are_matched_as_a_files_are(caplog):
    solver, params = jcaffe.Solver(net=small(middle=BATCH_NORM), base_lr=0.1), partly_frozen().params
    key = jax.random.key(1)

    with pytest.raises(jcaffe.WeightsError, match='lacks the statistics of "norm"'):
        solver.init(key, params)
    solver.init(key, (params, {}))
    assert 'Starting from their fillers, not from the params tree: "norm"' in caplog.messages
    with pytest.raises(jcaffe.WeightsError, match=r'"weight" needs the shape \(3, 6\), but the params tree holds'):
        solver.init(key, ({**params, "fc2": params["fc1"]}, {}))
    with pytest.raises(jcaffe.WeightsError, match='has weights for "conv"'):
        solver.init(key, ({"conv": params["fc1"]}, {}))
    with pytest.raises(jcaffe.WeightsError, match="weights must be a file's path, a Model"):
        solver.init(key, params["fc1"])


def test_auto_does_not_resume_a_run_from_other_weights_in_memory():
    options = {"base_lr": 0.1, "max_iter": 0, "snapshot_prefix": "run", "snapshot": "auto"}
    train(None, weights=partly_frozen(), **options)

    with pytest.raises(jcaffe.WeightsError, match="differs from this one in its weights"):
        train(None, weights=jax.tree.map(lambda x: x + 1, partly_frozen()), **options)


def test_a_solver_refuses_float64():
    with pytest.raises(jcaffe.DefinitionError, match="keeps its weights in float32"):
        jcaffe.Solver(net=small(), base_lr=0.1, precision="float64")
