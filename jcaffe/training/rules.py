"""Implements Caffe's six update rules.

Each takes the solver's settings `s`, `store`, one blob's gradient `g` and learning rate, the number `t` of updates
including this one, and the blob's histories in the order of a solver state. It returns what to subtract from the blob,
and then the new histories.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jcaffe.errors import DefinitionError, quoted, suggest
from jcaffe.formats.schema import SolverParameter

RULE_FIELDS = "momentum", "momentum2", "rms_decay", "delta", "weight_decay", "regularization_type", "clip_gradients"

Update = tuple[Array, ...]

Store = Callable[[Array, Array], Array]
"""`store(old, new)` returns the value to keep: `new`, or `old` in a step that has failed.

A rule computes its update from what `store` returns. If it were applied afterwards, the new blob would need the old
history and the new history the old blob, and XLA would copy both, which makes the update three times slower.
"""


def sgd(s: SolverParameter, store: Store, g: Array, rate: Array, t: Array, h: Array) -> Update:
    h = store(h, s.momentum * h + rate * g)  # the rate is inside the history, so a drop takes hold gradually
    return h, h


def nesterov(s: SolverParameter, store: Store, g: Array, rate: Array, t: Array, h: Array) -> Update:
    new = store(h, s.momentum * h + rate * g)
    return (1 + s.momentum) * new - s.momentum * h, new


def adagrad(s: SolverParameter, store: Store, g: Array, rate: Array, t: Array, v: Array) -> Update:
    v = store(v, v + g * g)
    return rate * g / (jnp.sqrt(v) + s.delta), v


def rmsprop(s: SolverParameter, store: Store, g: Array, rate: Array, t: Array, v: Array) -> Update:
    v = store(v, _moving_average(v, g * g, s.rms_decay))
    return rate * g / (jnp.sqrt(v) + s.delta), v


def adadelta(s: SolverParameter, store: Store, g: Array, rate: Array, t: Array, v: Array, h: Array) -> Update:
    v = store(v, _moving_average(v, g * g, s.momentum))
    move = g * jnp.sqrt((h + s.delta) / (v + s.delta))
    return rate * move, v, store(h, _moving_average(h, move * move, s.momentum))


def adam(s: SolverParameter, store: Store, g: Array, rate: Array, t: Array, h: Array, v: Array) -> Update:
    h, v = store(h, _moving_average(h, g, s.momentum)), store(v, _moving_average(v, g * g, s.momentum2))
    correction = jnp.sqrt(_bias_correction(s.momentum2, t)) / _bias_correction(s.momentum, t)
    return rate * correction * h / (jnp.sqrt(v) + s.delta), h, v  # delta is added to the uncorrected root


def _moving_average(average: Array, value: Array, decay: float) -> Array:
    return decay * average + (1 - decay) * value


def _bias_correction(decay: float, t: Array) -> Array | float:
    """Returns 1 - decay^t accurately, as Caffe computes it in double precision."""
    return -jnp.expm1(t * math.log(decay)) if decay else 1.0


class Rule(NamedTuple):
    """An update rule, with the number of histories that it keeps for each blob and the limits on its settings."""

    name: str
    update: Callable[..., Update]
    histories: int = 1
    decays: tuple[str, ...] = ()  # the settings that must lie in [0, 1)
    has_momentum: bool = True


_RULES = (
    Rule("SGD", sgd),
    Rule("Nesterov", nesterov),
    Rule("AdaGrad", adagrad, has_momentum=False),
    Rule("RMSProp", rmsprop, decays=("rms_decay",), has_momentum=False),
    Rule("AdaDelta", adadelta, histories=2),
    Rule("Adam", adam, histories=2, decays=("momentum", "momentum2")),
)


def rule_of(settings: SolverParameter) -> Rule:
    """Returns the rule that the solver's `type` names. Raises `DefinitionError` if none does, or a setting is unfit."""
    rule = next((rule for rule in _RULES if rule.name.lower() == settings.type.lower()), None)
    if rule is None:
        names = [rule.name for rule in _RULES]
        hint = suggest(settings.type, names) or f" The types are {quoted(names)}."
        raise DefinitionError(f'there is no solver of type "{settings.type}".{hint}')
    if settings.momentum and not rule.has_momentum:
        raise DefinitionError(f"it has momentum: {settings.momentum:g}, but {rule.name} takes none. Remove it.")
    for name in rule.decays:
        if not 0 <= (decay := getattr(settings, name)) < 1:
            raise DefinitionError(f"its {name} is {decay:g}, but {rule.name} needs at least 0 and less than 1.")
    if settings.weight_decay and settings.regularization_type not in ("L1", "L2"):
        raise DefinitionError(f'its regularization_type is "{settings.regularization_type}", not "L1" or "L2".')
    return rule
