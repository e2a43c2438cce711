"""A model inside Flax NNX, Flax Linen and Equinox trains as the same net does under `jax.grad`."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import linen, nnx

import jcaffe
from tests.bridges.nets import BATCH, partly_frozen, spec
from tests.training.nets import BATCH_NORM, DROPOUT, ROWS, assert_close, assert_same, text

X = jnp.asarray(BATCH["data"])
DECAYING = optax.chain(optax.add_decayed_weights(0.5), optax.sgd(0.1))  # it moves whatever it is given


def loss_of(blobs):
    return jnp.square(blobs["score"] - 1).mean()


def through_nnx(model, optimizer):
    class Outer(nnx.Module):
        def __init__(self):
            self.backbone = jcaffe.nnx.Module(model)

    @nnx.jit(donate_argnums=(0, 1))
    def step(outer, optimizer):
        optimizer.update(outer, nnx.grad(lambda outer: loss_of(outer.backbone(X, "score")))(outer))

    outer = Outer()
    outer.train()
    optimizer = nnx.Optimizer(outer, optimizer, wrt=nnx.Param)
    for _ in range(2):
        step(outer, optimizer)
    return outer.backbone.model()


def through_linen(model, optimizer):
    class Outer(linen.Module):
        @linen.compact
        def __call__(self, x):
            return jcaffe.linen.Module(model, name="backbone")(x, "score", train=True)

    def loss(params, others):
        blobs, updated = Outer().apply({"params": params, **others}, X, mutable="batch_stats")
        return loss_of(blobs), {**others, **updated}

    @jax.jit
    def step(params, others, opt_state):
        grads, others = jax.grad(loss, has_aux=True)(params, others)
        updates, opt_state = optimizer.update(grads, opt_state, params)
        return optax.apply_updates(params, updates), others, opt_state

    others = Outer().init(jax.random.key(0), X)
    opt_state = optimizer.init(params := others.pop("params"))
    for _ in range(2):
        params, others, opt_state = step(params, others, opt_state)
    return jcaffe.linen.Module(model).model({"params": params, **others}, "backbone")


def through_equinox(model, optimizer):
    def loss(module, state):
        blobs, state = module(X, state, outputs="score")
        return loss_of(blobs), state

    @eqx.filter_jit(donate="all")
    def step(module, state, opt_state):
        grads, state = eqx.filter_grad(loss, has_aux=True)(module, state)
        updates, opt_state = optimizer.update(grads, opt_state, eqx.filter(module, eqx.is_inexact_array))
        return eqx.apply_updates(module, updates), state, opt_state

    module, state = eqx.nn.make_with_state(jcaffe.equinox.Module)(model)
    module = eqx.nn.inference_mode(module, False)
    opt_state = optimizer.init(eqx.filter(module, eqx.is_inexact_array))
    for _ in range(2):
        module, state, opt_state = step(module, state, opt_state)
    return module.model(state)


@pytest.mark.parametrize("from_solver", [False, True], ids=["optax", "from_solver"])
@pytest.mark.parametrize("through", [through_nnx, through_linen, through_equinox])
def test_only_the_layers_that_learn_move_and_batch_norm_keeps_its_statistics(through, from_solver):
    model, net = partly_frozen(BATCH_NORM), jcaffe.compile(spec(BATCH_NORM), phase="train")
    optimizer = jcaffe.optax.from_solver(net=model, base_lr=0.1, weight_decay=0.5) if from_solver else DECAYING

    trained = through(model, optimizer)

    def loss(learning, state):
        blobs, state = net.apply({**model.params, "fc2": learning}, state, X, outputs="score")
        return loss_of(blobs), state

    fc2, state = model.params["fc2"], model.state
    for _ in range(2):
        grads, state = jax.grad(loss, has_aux=True)(fc2, state)
        bias = 2 * grads["bias"] if from_solver else grads["bias"] + 0.5 * fc2["bias"]
        fc2 = {"weight": 0.95 * fc2["weight"] - 0.1 * grads["weight"], "bias": fc2["bias"] - 0.1 * bias}
    assert_same(trained.params["fc1"], model.params["fc1"])
    assert_close((trained.params["fc2"], trained.state), (fc2, state))
    assert trained.net == model.net


def test_a_module_starts_in_the_models_phase():
    model = partly_frozen()
    in_linen = jcaffe.linen.Module(model)

    found = [
        jcaffe.nnx.Module(model)(X, "score"),
        in_linen.apply(in_linen.init(jax.random.key(0), X, "score"), X, "score"),
        jcaffe.equinox.Module(model)(X, outputs="score"),
    ]

    assert_close(found, [model(X, "score")] * 3)


def test_dropout_draws_new_numbers_at_each_call_in_the_train_phase():
    model = partly_frozen(DROPOUT)
    module = jcaffe.nnx.Module(model, rngs=nnx.Rngs(0))
    training = nnx.view(module, deterministic=False)

    first, second = (training(X, "hidden")["hidden"] == 0 for _ in range(2))

    assert first.any()
    assert (first != second).any()
    assert module(X, "hidden")["hidden"].all()
    with pytest.raises(jcaffe.DataError, match=r"rngs=nnx\.Rngs"):
        jcaffe.nnx.Module(partly_frozen(DROPOUT, phase="train"))(X, "hidden")


def test_the_other_phase_needs_no_data_files():
    rows = ROWS.replace("hdf5_data_param", "include { phase: TRAIN } hdf5_data_param")
    definition = jcaffe.parse_net(text(rows + rows.replace("TRAIN", "TEST"), middle=DROPOUT))
    net = jcaffe.compile(definition, shapes={"data": (4, 5), "label": (4,)})
    module = jcaffe.nnx.Module(jcaffe.Model(net, *net.init(jax.random.key(0))), rngs=nnx.Rngs(0))

    module.train()

    assert list(module(BATCH)) == ["loss"]


def test_equinox_does_not_decay_statistics_that_stay_in_the_module():
    model = partly_frozen(BATCH_NORM)
    module = jcaffe.equinox.Module(model)
    floats = eqx.filter(module, eqx.is_inexact_array)

    after = eqx.apply_updates(module, DECAYING.update(floats, DECAYING.init(floats), floats)[0]).model()

    assert_same((after.state, after.params["fc1"]), (model.state, model.params["fc1"]))
    np.testing.assert_allclose(after.params["fc2"]["weight"], 0.85 * model.params["fc2"]["weight"], rtol=1e-6)


def test_equinox_refuses_to_lose_or_ignore_statistics():
    model = partly_frozen(BATCH_NORM)

    with pytest.raises(jcaffe.DataError, match='"norm" update their state'):
        eqx.nn.inference_mode(jcaffe.equinox.Module(model), False)(X, outputs="score")
    with pytest.raises(jcaffe.DataError, match="Pass that state too"):
        eqx.nn.make_with_state(jcaffe.equinox.Module)(model)[0].model()


def test_what_is_no_model_and_variables_under_another_name_are_refused():
    model = partly_frozen()
    module = jcaffe.linen.Module(model)

    with pytest.raises(jcaffe.DefinitionError, match="from a Model, not from a Net"):
        jcaffe.nnx.Module(model.net)
    with pytest.raises(jcaffe.WeightsError, match="under the path"):
        module.model(module.init(jax.random.key(0), X, "score"), "backbone")


def test_equinox_keeps_the_values_of_frozen_weights_of_another_type():
    model = jax.tree.map(lambda x: x.astype(jnp.bfloat16), partly_frozen())

    assert_same(jcaffe.equinox.Module(model).model().params["fc1"], jax.tree.map(jnp.float32, model.params["fc1"]))


def test_a_layer_of_the_other_phase_alone_is_named():
    n = spec("")
    n.aux = jcaffe.L.InnerProduct("hidden", num_output=2, include={"phase": "TRAIN"})
    net = jcaffe.compile(n)
    module = jcaffe.nnx.Module(jcaffe.Model(net, *net.init(jax.random.key(0))))
    module.train()

    assert module(X, "score")["score"].shape == (4, 3)
    with pytest.raises(jcaffe.WeightsError, match='"aux" are only in the train phase'):
        module(BATCH)
