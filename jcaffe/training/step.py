"""Compiles one training iteration: the forward and backward passes, and the update."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jcaffe.compiler import Tree
from jcaffe.formats.schema import SolverParameter
from jcaffe.graph import Graph, Role
from jcaffe.layers.base import Growing
from jcaffe.layers.call import Capacity, Check
from jcaffe.runtime import Blobs, CapacityPlanner, Flat, Inputs, Net, cached_jit, changed, flatten, merged, net_identity
from jcaffe.training import optimizers
from jcaffe.training.devices import AXIS, Replicas
from jcaffe.training.optimizers import Optimizer
from jcaffe.training.plateau import Plateau
from jcaffe.training.rules import Store
from jcaffe.training.update import Counters, caffe_update, needs_frozen_gradients, weight_settings

Metrics = dict[str, Any]
"""What a step reports: `loss`, `lr`, `current_step`, `outputs`, `faults`, `failed` and `gradient_norm`.

`faults` holds the layers' checks of the data. `gradient_norm` is there only if `clip_gradients` is set. Under an
Optax optimizer `lr` is NaN, unless `optax.inject_hyperparams` shows the rate.
"""


class TrainState(NamedTuple):
    """Everything that changes in training, as a pytree."""

    params: Tree
    state: Tree
    history: tuple[Tree, ...]  # one or two trees like params, in Caffe's order; none under an Optax optimizer
    iteration: Array
    current_step: Array  # how often the rate has stepped down
    key: Array  # two uint32 words, from which each pass derives its random key
    plateau: Plateau | None = None  # only under lr_policy "plateau"
    opt_state: Any = None  # only under an Optax optimizer


class PassResult(NamedTuple):
    """The results of one pass, with a batch on every device, apart from the gradients."""

    loss: Array
    outputs: Blobs  # a scalar's mean over the devices, or else the first device's
    checks: dict[str, Check]  # with an axis of devices


class Guard(NamedTuple):
    """Keeps the last good train state, for a caller that checks each step while the next one runs.

    A step fails if its loss is not finite, a check of its data fails, or the step before it failed. It then leaves the
    train state as it was. Both flags are arrays, so that a step rounds alike with the guard on and off.
    """

    is_on: Any
    failed: Any  # `metrics["failed"]` of the step before


_UNGUARDED = Guard(np.False_, np.False_)


class Step:
    """One training iteration, compiled for a net, a solver's settings and some devices.

    With `donate`, a call reuses the memory of the train state that it is given, which can then no longer be read.
    """

    def __init__(
        self,
        net: Net,
        settings: SolverParameter,
        replicas: Replicas,
        donate: bool,
        sync_batch_norm: bool = False,
        optimizer: Optimizer | None = None,
    ) -> None:
        if sync_batch_norm and replicas.count > 1:
            net = replace(net, options=replace(net.options, batch_axis=AXIS))
        self._net, self._settings, self._replicas, self._optimizer = net, settings, replicas, optimizer
        self._weights = weight_settings(net.graph)
        self.learning = [path for path, each in self._weights.items() if each.lr_mult]
        self.differentiated = list(self._weights) if needs_frozen_gradients(net.graph, settings) else self.learning
        self.capacity = CapacityPlanner()
        # A step that overflows a growing layer's capacity runs again, so its train state cannot be donated.
        donated = (0,) if donate and not any(isinstance(node.layer, Growing) for node in net.graph) else ()
        self._fused = self._jit(self._pass_and_update, donate_argnums=donated, static_argnums=(2,))
        self._accumulate = self._jit(self._add_pass, donate_argnums=1, static_argnums=(4,))
        self._finish = self._jit(self._update_unless_failed, donate_argnums=donated, static_argnums=(6,))
        self._forward = self._jit(self._pass_alone, static_argnums=(2,))
        self._zeros = self._jit(self._zero_gradients, keep_unused=True)

    def _jit(self, method: Callable[..., Any], **options: Any) -> Callable[..., Any]:
        """Compiles a method. The command keeps the result on disk, so that a restart need not."""
        net, replicas = self._net, self._replicas

        def identity() -> tuple[Any, ...]:
            settings = self._settings.SerializeToString(deterministic=True)
            built = net_identity(net.definition, net.options, net.graph)
            return method.__name__, options, built, settings, self._optimizer

        # Hosts that share out the autotuning would wait for ever for one that has found its program on disk.
        in_gpu_cluster = replicas.spans_hosts and replicas.device.platform == "gpu"
        flags = {"xla_gpu_shard_autotuning": False} if in_gpu_cluster else {}
        return cached_jit(method, identity, flags, **options, **replicas.jit_options)

    def __call__(
        self, train_state: TrainState, batches: Sequence[Inputs], guard: Guard = _UNGUARDED
    ) -> tuple[TrainState, Metrics]:
        """Runs a pass on each of the `iter_size` batches and one update. Returns the new state and the metrics."""
        iterate = partial(self._iterate, train_state, batches, guard)
        return self.capacity.retry(iterate, lambda stepped: stepped[1]["faults"])

    def _iterate(
        self, train_state: TrainState, batches: Sequence[Inputs], guard: Guard, capacity: Capacity
    ) -> tuple[TrainState, Metrics]:
        """Runs the iteration at one capacity.

        The passes are a loop on the host, because XLA's convolutions on the CPU are far slower in a device loop.
        """
        if len(batches) == 1:
            return self._fused(train_state, batches[0], capacity, guard)
        state, sums, passes = train_state.state, self._zeros(train_state.params), []
        for index, batch in enumerate(batches):
            state, sums, passed = self._accumulate(train_state._replace(state=state), sums, batch, index, capacity)
            passes.append(passed)
        return self._finish(train_state, state, sums, passes, guard, list(batches) if self._optimizer else [], capacity)

    def _pass_and_update(
        self, train_state: TrainState, batch: Inputs, capacity: Capacity, guard: Guard
    ) -> tuple[TrainState, Metrics]:
        after, grads, passed = self._pass(train_state, batch, 0, capacity)
        return self._update_unless_failed(train_state, after.state, grads, [passed], guard, [batch], capacity)

    def _add_pass(
        self, train_state: TrainState, sums: Flat, batch: Inputs, index: int, capacity: Capacity
    ) -> tuple[Any, ...]:
        train_state, grads, passed = self._pass(train_state, batch, index, capacity)
        return train_state.state, jax.tree.map(jnp.add, sums, grads), passed

    def _update_unless_failed(
        self,
        before: TrainState,
        state: Tree,
        sums: Flat,
        passes: Sequence[PassResult],
        guard: Guard,
        batches: Sequence[Inputs],
        capacity: Capacity,
    ) -> tuple[TrainState, Metrics]:
        checks = [check.failed.any() for passed in passes for check in passed.checks.values()]
        losses = [~jnp.isfinite(passed.loss) for passed in passes]
        failed = guard.is_on & jnp.stack([guard.failed, *losses, *checks]).any()

        def store(old: Array, new: Array) -> Array:
            # A recurrent layer's state takes the size of a new batch, and then there is no sequence to go on with.
            return new if old is new else jnp.where(failed, old if old.shape == new.shape else 0, new)

        forwarded = before._replace(state=jax.tree.map(store, before.state, state))
        if self._optimizer is None:
            after, metrics = self.update(forwarded, sums, passes, store)
        else:
            loss_of = self._loss_function(before, batches, capacity)
            after, metrics = self._optimize(forwarded, sums, passes, store, loss_of)
        return after, metrics | {"failed": failed}

    def forward(self, train_state: TrainState, batch: Inputs) -> tuple[Tree, PassResult]:
        """Runs a pass with no update, and returns the net's new state and the results. No gradient is compiled."""
        return self.capacity.retry(partial(self._forward, train_state, batch), lambda ran: ran[1].checks)

    def _pass_alone(self, train_state: TrainState, batch: Inputs, capacity: Capacity) -> tuple[Tree, PassResult]:
        train_state, _, passed = self._pass(train_state, batch, 0, capacity)
        return train_state.state, passed

    def _pass(
        self, train_state: TrainState, batch: Inputs, index: int, capacity: Capacity
    ) -> tuple[TrainState, Flat, PassResult]:
        """Runs one batch forward and backward on every device, and averages the gradients over the devices."""
        replicas, state = self._replicas, train_state.state
        carries = carries_of(self._net.graph, state)

        def on_device(replica: Array, common: tuple[Any, ...], own: tuple[Inputs, Flat]) -> tuple[Any, ...]:
            params, state, words, iteration, index = common
            key = random_key(words, iteration, index * replicas.count + replica)
            state = merged(state, own[1])
            result, backward = self._net.vjp(
                params, state, own[0], key=key, with_loss=True, capacity=capacity, parameters=self.differentiated
            )
            grads, updates = flatten(backward().params), flatten(changed(state, result.state))
            # Each device goes on with its own sequences, but BatchNorm's sums are pooled.
            sequences = {
                path: lax.collapse(replicas.stack(updates.pop(path)), 0, 2) for path in carries if path in updates
            }
            scores = {name: x for name, x in result.arrays.items() if isinstance(x, Array) and not x.ndim}
            in_order = [grads[path] for path in reversed(self.differentiated)]  # in which the backward pass makes them
            in_order, updates, scores, loss = replicas.mean((in_order, updates, scores, result.loss))
            outputs = {
                name: scores[name] if name in scores else jax.tree.map(replicas.first, x)
                for name, x in result.arrays.items()
            }
            passed = PassResult(loss, outputs, jax.tree.map(replicas.stack, result.checks))
            return dict(zip(reversed(self.differentiated), in_order, strict=True)), updates | sequences, passed

        common = train_state.params, state, train_state.key, train_state.iteration, jnp.int32(index)
        grads, updates, passed = replicas.map(on_device, common, (batch, carries))
        return train_state._replace(state=merged(state, updates)), grads, passed

    def update(
        self, train_state: TrainState, sums: Flat, passes: Sequence[PassResult], store: Store = lambda old, new: new
    ) -> tuple[TrainState, Metrics]:
        """Applies clipping, weight decay and the update rule. Returns the new train state and the metrics.

        `sums` holds the gradients, summed over the `passes` of this iteration. `store` is described at `rules.Store`.
        """
        metrics, params = _metrics(passes), flatten(train_state.params)
        counters = Counters(train_state.iteration, train_state.current_step, train_state.plateau)
        histories = [flatten(tree) for tree in train_state.history]
        update = caffe_update(self._settings, self._weights, params, sums, histories, counters, metrics["loss"], store)
        learned = {path: store(params[path], update.starts[path] - step) for path, step in update.steps.items()}
        return train_state._replace(
            params=merged(train_state.params, learned),
            history=tuple(merged({}, history) for history in update.histories),
            **update.counters._asdict(),
        ), metrics | update.metrics

    def _optimize(
        self, before: TrainState, sums: Flat, passes: Sequence[PassResult], store: Store, loss_of: Callable[..., Array]
    ) -> tuple[TrainState, Metrics]:
        """Does what `update` does, with the Optax optimizer. That also gets what line searches and plateaus need."""
        assert self._optimizer is not None
        metrics, grads = _metrics(passes), _mean_gradients(before.params, sums, len(passes))
        extra = {"value": metrics["loss"], "grad": grads, "value_fn": loss_of}
        updates, opt_state = self._optimizer.update(grads, before.opt_state, before.params, **extra)
        params, updates = flatten(before.params), flatten(updates)
        learned = {path: store(params[path], params[path] + updates[path]) for path in self.learning}
        return before._replace(
            params=merged(before.params, learned),
            iteration=store(before.iteration, before.iteration + 1),
            opt_state=jax.tree.map(store, before.opt_state, opt_state),
        ), metrics | {"lr": optimizers.learning_rate(opt_state), "current_step": before.current_step}

    def _loss_function(self, before: TrainState, batches: Sequence[Inputs], capacity: Capacity) -> Callable[..., Array]:
        """Returns this iteration's loss as a function of the params. It is traced only if the optimizer calls it."""

        def loss_and_gradients(params: Tree) -> tuple[Array, Tree]:
            at, results = before._replace(params=params), []
            for index, batch in enumerate(batches):
                at, grads, passed = self._pass(at, batch, index, capacity)
                results.append((passed.loss, grads))
            loss, sums = jax.tree.map(lambda *each: sum(each), *results)
            return loss / len(batches), _mean_gradients(params, sums, len(batches))

        loss_of = jax.custom_vjp(lambda params: loss_and_gradients(params)[0])
        loss_of.defvjp(loss_and_gradients, lambda grads, diff: (jax.tree.map(lambda grad: diff * grad, grads),))
        return lambda params: loss_of(params)  # Optax reads its signature

    def _zero_gradients(self, params: Tree) -> Flat:
        return {(owner, name): jnp.zeros_like(params[owner][name]) for owner, name in self.differentiated}


def _metrics(passes: Sequence[PassResult]) -> Metrics:
    losses, checks = jax.tree.map(lambda *each: jnp.stack(each), *((p.loss, p.checks) for p in passes))
    return {"loss": losses.mean(), "outputs": passes[-1].outputs, "faults": checks}


def _mean_gradients(params: Tree, sums: Flat, count: int) -> Tree:
    """Returns the mean gradients of `count` passes as a tree like `params`, with zeros for the frozen weights."""
    return merged(jax.tree.map(jnp.zeros_like, params), {path: total / count for path, total in sums.items()})


def random_key(words: Array, *counters: Array | int) -> Array:
    """Returns a JAX random key made from two uint32 words, with each counter folded in."""
    key = jax.random.wrap_key_data(words, impl="threefry2x32")
    for counter in counters:
        key = jax.random.fold_in(key, counter)
    return key


def carries_of(graph: Graph, state: Tree) -> Flat:
    """Returns the hidden states of the recurrent layers. In training, those of all devices are joined along axis 0."""
    slots = (slot for node in graph for slot in node.slots.values() if slot.role is Role.CARRY)
    return {(slot.owner, slot.name): state[slot.owner][slot.name] for slot in slots}
