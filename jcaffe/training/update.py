"""Turns gradients into Caffe's updates: the learning rate, clipping, weight decay and the rule, in Caffe's order.

The training step and the Optax transformation both call it. Weights are in flat dicts, under keys of any kind.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from jcaffe.formats.schema import SolverParameter
from jcaffe.graph import Graph
from jcaffe.layers.weighted import UnitRows
from jcaffe.runtime import ParameterPath, flatten
from jcaffe.training import rates
from jcaffe.training.plateau import Plateau, observe
from jcaffe.training.rules import Store, rule_of

K = TypeVar("K")


class WeightSettings(NamedTuple):
    """How a net's definition has one weight trained."""

    lr_mult: float = 1.0
    decay_mult: float = 1.0
    normalize: Callable[[Array], Array] | None = None  # for a layer that overwrites its weight in the forward pass


class Counters(NamedTuple):
    """What the learning rate depends on. `TrainState` describes the fields."""

    iteration: Array
    current_step: Array
    plateau: Plateau | None


class Update(NamedTuple):
    """One iteration's result. Each weight that learns becomes `starts[key] - steps[key]`."""

    starts: dict[Any, Array]  # the weight itself, unless its layer normalises it
    steps: dict[Any, Array]
    histories: list[dict[Any, Array]]
    counters: Counters
    metrics: dict[str, Array]  # "lr", "current_step" and, with clip_gradients, "gradient_norm"


def weight_settings(graph: Graph) -> dict[ParameterPath, WeightSettings]:
    """Returns the settings of each of a net's params."""
    settings = {path: WeightSettings(*multipliers) for path, multipliers in flatten(graph.multipliers).items()}
    for node in graph:
        if isinstance(node.layer, UnitRows):
            path = node.slots["weight"].owner, node.slots["weight"].name
            settings[path] = settings[path]._replace(normalize=node.layer.normalized)
    return settings


def needs_frozen_gradients(graph: Graph, settings: SolverParameter) -> bool:
    """Tells whether the gradients of frozen weights count towards the norm that is clipped, as with force_backward."""
    return graph.force_backward and settings.clip_gradients >= 0


def caffe_update(
    settings: SolverParameter,
    weights: Mapping[K, WeightSettings],
    params: Mapping[K, Array],
    sums: Mapping[K, Array],
    histories: Sequence[Mapping[K, Array]],
    counters: Counters,
    loss: Array | None,
    store: Store,
) -> Update:
    """Computes one iteration's update.

    Args:
        settings: the solver's.
        weights: the settings of each weight.
        params: the weights.
        sums: the gradients, summed over the `iter_size` passes. All count towards the norm, even frozen weights'.
        histories: one or two dicts like `params`, as the rule needs.
        counters: those from before the iteration.
        loss: the mean over the passes. Only the "plateau" policy reads it.
        store: chooses between old and new histories and counters. See `rules.Store`.
    """
    iteration, current_step, plateau = counters
    if plateau is not None:
        assert loss is not None
        plateau, current_step = observe(settings, plateau, iteration, current_step, loss)
    rate, current_step = rates.rate(settings, iteration, current_step)
    after = jax.tree.map(store, counters, Counters(iteration + 1, current_step, plateau))
    update = Update({}, {}, [dict(each) for each in histories], after, {"lr": rate, "current_step": current_step})

    scale: Array | float = 1 / settings.iter_size
    if (limit := settings.clip_gradients) >= 0:  # of the sum, before it is divided (sgd_solver.cpp)
        norm = update.metrics["gradient_norm"] = jnp.sqrt(sum(jnp.square(grad).sum() for grad in sums.values()))
        scale *= jnp.where(norm > limit, limit / norm, 1)

    rule = rule_of(settings)
    for key in (key for key in sums if weights[key].lr_mult):
        lr_mult, decay_mult, normalize = weights[key]
        start = update.starts[key] = normalize(params[key]) if normalize else params[key]
        grad = sums[key] * scale
        if decay := settings.weight_decay * decay_mult:
            grad += decay * (jnp.sign(start) if settings.regularization_type == "L1" else start)
        old = (history[key] for history in histories)
        update.steps[key], *new = rule.update(settings, store, grad, rate * lr_mult, iteration + 1, *old)
        for history, array in zip(update.histories, new, strict=True):
            history[key] = array
    return update
