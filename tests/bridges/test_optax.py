import itertools
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jcaffe
from jcaffe.training import rates
from tests.bridges.nets import partly_frozen
from tests.recorded import cases
from tests.training.nets import assert_close, assert_same


@pytest.mark.parametrize("case", cases("solvers/*", "octree/solver_*"))
def test_a_loop_with_the_solvers_transformation_follows_caffe(case, tmp_path, monkeypatch):
    shutil.copytree(case.folder, tmp_path, dirs_exist_ok=True, copy_function=shutil.copyfile)
    monkeypatch.chdir(tmp_path)
    solver = jcaffe.Solver("solver.prototxt")
    net, passes, optimizer = solver.net, solver.settings.iter_size, jcaffe.optax.from_solver("solver.prototxt")
    if "resume" in case.info:
        params, state, opt_state = jcaffe.optax.restore(case.info["resume"], "solver.prototxt")
    else:
        params, state = net.load_weights("weights.caffemodel")
        opt_state = optimizer.init(params)
    expected = np.load(case.folder / "case.npz")["loss"]

    @jax.jit
    def step(params, state, opt_state, batch):
        (loss, (_, state)), grads = jax.value_and_grad(net.loss, has_aux=True)(params, state, batch)
        updates, opt_state = optimizer.update(grads, opt_state, params, value=loss)
        return optax.apply_updates(params, updates), state, opt_state, loss

    losses = []
    for batch in itertools.islice(net.batches(), len(expected) * passes):
        params, state, opt_state, loss = step(params, state, opt_state, batch)
        losses.append(loss)

    means, window = np.reshape(losses, (-1, passes)).mean(1), solver.settings.average_loss
    case.check([means[max(end - window, 0) : end].mean() for end in range(1, len(means) + 1)], expected, "loss")
    for (layer, index), blob in case.blobs("final").items():
        case.check(net.layer_blobs(params, state, layer)[index], blob, f"blob {index} of {layer}")


OPTIMIZERS = {
    "from_solver": lambda model: jcaffe.optax.from_solver(net=model, base_lr=0.1, momentum=0.9, weight_decay=0.1),
    "with_lr_mult": lambda model: jcaffe.optax.with_lr_mult(optax.adamw(0.1, weight_decay=0.1), model),
}
HOLDERS = {
    "params": (lambda model: model.params, lambda tree: tree),
    "nested": (lambda model: {"net": model.params, "fc1": {"bias": jnp.ones(6)}}, lambda tree: tree["net"]),
    "model": (lambda model: model, lambda tree: tree.params),
}


@pytest.mark.parametrize("holder", HOLDERS)
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_a_frozen_layer_does_not_move_and_all_else_does(name, holder):
    model, (hold, params_of) = partly_frozen(), HOLDERS[holder]
    optimizer, before = OPTIMIZERS[name](model), hold(model)

    updates, _ = jax.jit(optimizer.update)(jax.tree.map(jnp.ones_like, before), optimizer.init(before), before)

    after = optax.apply_updates(before, updates)
    assert_same(params_of(after)["fc1"], model.params["fc1"])
    assert (params_of(after)["fc2"]["weight"] != model.params["fc2"]["weight"]).all()
    if holder == "nested":  # it has the frozen layer's name, but is not the net's
        assert (after["fc1"]["bias"] != 1).all()
    if holder == "model":
        assert_same(after.state, model.state)


@pytest.mark.parametrize("depth", [1, 2], ids=["once", "twice"])
def test_lr_mult_scales_an_update_once(depth):
    model, optimizer = partly_frozen(), optax.sgd(0.5)
    for _ in range(depth):
        optimizer = jcaffe.optax.with_lr_mult(optax.chain(optimizer), model)

    updates, _ = optimizer.update(jax.tree.map(jnp.ones_like, model.params), optimizer.init(model.params))

    assert jax.tree.map(lambda x: float(x.mean()), updates["fc2"]) == {"weight": -0.5, "bias": -1.0}


def test_frozen_gradients_do_not_count_towards_a_clipped_norm():
    model = partly_frozen()
    optimizer = jcaffe.optax.with_lr_mult(optax.clip_by_global_norm(1.0), model)

    updates, _ = optimizer.update(jax.tree.map(jnp.ones_like, model.params), optimizer.init(model.params))

    np.testing.assert_allclose(updates["fc2"]["weight"], (18 + 3) ** -0.5, rtol=1e-6)


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_a_tree_that_lacks_the_nets_params_or_has_them_twice_is_refused(name):
    model = partly_frozen()

    with pytest.raises(jcaffe.WeightsError, match="no dict with all of those"):
        OPTIMIZERS[name](model).init({"fc1": model.params["fc1"], "head": model.params["fc2"]})
    with pytest.raises(jcaffe.WeightsError, match=r"at \['a'\] or at \['b'\]"):
        OPTIMIZERS[name](model).init({"a": model.params, "b": model.params})


def test_a_head_with_a_layers_name_is_not_taken_for_the_net():
    model = jcaffe.surgery.freeze(partly_frozen(), "fc2")
    tree, optimizer = (
        {**model.params, "head": {"fc2": model.params["fc2"]}},
        jcaffe.optax.with_lr_mult(optax.sgd(1), model),
    )

    updates, _ = optimizer.update(jax.tree.map(jnp.ones_like, tree), optimizer.init(tree))

    assert [float(each["bias"][0]) for each in (updates["fc1"], updates["fc2"], updates["head"]["fc2"])] == [0, 0, -1]


def test_each_of_two_nets_gets_its_own_lr_mult():
    first = partly_frozen()
    second = jcaffe.surgery.rename(first, "fc2", "other")
    tree = {"a": first.params, "b": second.params}
    optimizer = jcaffe.optax.with_lr_mult(jcaffe.optax.with_lr_mult(optax.sgd(1), first), second)

    updates, _ = optimizer.update(jax.tree.map(jnp.ones_like, tree), optimizer.init(tree))

    assert (updates["a"]["fc2"]["bias"][0], updates["b"]["other"]["bias"][0]) == (-2, -2)


@pytest.mark.parametrize(
    "fields",
    [
        {"lr_policy": "step", "stepsize": 3, "gamma": 0.5},
        {"lr_policy": "multistep", "stepvalue": [0, 5, 2, 2, 9], "gamma": 0.5},
        {"lr_policy": "multistep", "stepvalue": [1, 2, 9], "gamma": 0.5, "warmup_iter": 4},
        {"lr_policy": "poly", "power": 2, "max_iter": 12},
    ],
    ids=["step", "unsorted", "warm-up", "poly"],
)
def test_a_schedule_gives_the_rates_that_a_run_goes_through(fields):
    settings = jcaffe.formats.schema.SolverParameter(base_lr=0.1, **fields)
    expected = jax.lax.scan(lambda steps, i: rates.rate(settings, i, steps)[::-1], jnp.int32(0), jnp.arange(12))[1]

    assert_close(jax.jit(jax.vmap(jcaffe.optax.schedule(settings)))(jnp.arange(12)), expected)


def test_plateau_is_no_schedule_and_its_update_needs_the_loss():
    model, fields = partly_frozen(), {"base_lr": 0.1, "lr_policy": "plateau", "plateau_winsize": 2, "gamma": 0.5}
    optimizer = jcaffe.optax.from_solver(net=model, **fields)

    with pytest.raises(jcaffe.DefinitionError, match="Use from_solver"):
        jcaffe.optax.schedule(**fields)
    with pytest.raises(jcaffe.DataError, match="value=loss"):
        optimizer.update(model.params, optimizer.init(model.params), model.params)
    with pytest.raises(jcaffe.DataError, match="needs the weights"):
        optimizer.update(model.params, optimizer.init(model.params), value=1.0)


def test_lookahead_around_the_multipliers_leaves_a_frozen_layer_alone():
    model = partly_frozen()
    optimizer = optax.lookahead(jcaffe.optax.with_lr_mult(optax.sgd(1.0), model), sync_period=1, slow_step_size=0.5)
    before = optax.LookaheadParams.init_synced(model.params)

    updates, _ = optimizer.update(jax.tree.map(jnp.ones_like, model.params), optimizer.init(before), before)

    slow = optax.apply_updates(before, updates).slow
    assert_same(slow["fc1"], model.params["fc1"])
    assert_close(slow["fc2"], {"weight": model.params["fc2"]["weight"] - 0.5, "bias": model.params["fc2"]["bias"] - 1})
