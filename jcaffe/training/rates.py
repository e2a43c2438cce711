"""Implements Caffe's learning rate policies, in float32 and its order of operations, so that late iterations agree."""

import math
from collections.abc import Callable, Iterator

import jax.numpy as jnp
from jax import Array, lax

from jcaffe.errors import DefinitionError, quoted, suggest
from jcaffe.forking import check_not_forked
from jcaffe.formats.schema import SolverParameter

_Policy = Callable[[SolverParameter, Array, Array], Array | float]


def _remaining(iteration: Array, max_iter: int) -> Array:
    """Returns 1 - iteration / max_iter, rounded as in Caffe.

    XLA's quotient may be off in its last bit, which is a large relative error near the end of a run.
    """
    done = 1 - jnp.maximum(max_iter - iteration, 0) / max_iter
    return 1 - lax.optimization_barrier(done)


# Each policy gives the factor on base_lr, from the settings, the iteration and the number of decay steps so far.
_POLICIES: dict[str, _Policy] = {
    "fixed": lambda s, iteration, steps: 1.0,
    "step": lambda s, iteration, steps: s.gamma**steps,
    "multistep": lambda s, iteration, steps: s.gamma**steps,
    "exp": lambda s, iteration, steps: s.gamma**iteration,
    "inv": lambda s, iteration, steps: (1 + s.gamma * iteration) ** -s.power,
    "poly": lambda s, iteration, steps: _remaining(iteration, s.max_iter) ** s.power,
    "sigmoid": lambda s, iteration, steps: 1 / (1 + jnp.exp(-s.gamma * (iteration - s.stepsize))),
}
_NEEDS = {"step": ["gamma"], "exp": ["gamma"], "inv": ["gamma", "power"], "poly": ["power"], "sigmoid": ["gamma"]}


def policy(settings: SolverParameter) -> str:
    """Returns the name of the solver's `lr_policy`, which is "fixed" by default."""
    return settings.lr_policy or "fixed"


def check(settings: SolverParameter) -> None:
    """Raises `DefinitionError` if the policy is unknown or would divide by zero, or if `base_lr` is out of range."""
    name = policy(settings)
    if name not in _POLICIES:
        hint = suggest(name, _POLICIES) or f" The policies are {quoted(_POLICIES)}."
        raise DefinitionError(f'there is no lr_policy "{name}".{hint}')
    if not 0 <= settings.base_lr < math.inf:
        raise DefinitionError(f"its base_lr is {settings.base_lr:g}, but must be finite and at least 0, such as 0.01.")
    if (field := {"step": "stepsize", "poly": "max_iter"}.get(name)) and not getattr(settings, field):
        raise DefinitionError(f'lr_policy "{name}" divides by {field}, which must be above 0.')


def missing_fields(settings: SolverParameter) -> Iterator[str]:
    """Yields a message for each field that the rate is computed from but that is missing, and so 0 as in Caffe."""
    name = policy(settings)
    if not settings.HasField("base_lr"):
        yield "it has no base_lr, so nothing is learned. Give one, such as 0.01."
    for needed in _NEEDS.get(name, ["gamma"] if name == "multistep" and settings.stepvalue else []):
        if not settings.HasField(needed):
            yield f'lr_policy "{name}" computes the rate from {needed}, which is missing and so 0. Give one.'


def rate(settings: SolverParameter, iteration: Array, current_step: Array) -> tuple[Array, Array]:
    """Returns the learning rate at this iteration, and the new `current_step`.

    `current_step` counts the decay steps so far. The policy "multistep" raises it by at most one in an iteration.
    """
    check_not_forked()
    if policy(settings) == "step":
        current_step = lax.div(jnp.int32(iteration), jnp.int32(settings.stepsize))
    elif policy(settings) == "multistep":
        never = jnp.iinfo(jnp.int32).max
        current_step += iteration >= jnp.int32([*settings.stepvalue, never]).take(current_step, mode="clip")
    factor = _POLICIES[policy(settings)](settings, jnp.float32(iteration), jnp.float32(current_step))
    return jnp.float32(settings.base_lr) * factor, current_step
