"""Implements the learning rate policies and warm-ups of Caffe and its forks.

They are in float32 and in Caffe's order of operations, so that late iterations agree.
"""

import math
from collections.abc import Callable, Iterator, Sequence

import jax.numpy as jnp
from jax import Array, lax

from jcaffe.errors import DefinitionError, quoted, suggest
from jcaffe.forking import check_not_forked
from jcaffe.formats.schema import SolverParameter

FIELDS = "base_lr", "lr_policy", "gamma", "power", "stepsize", "stepvalue"
FORKS_FIELDS = (
    *("plateau_winsize", "rampup_interval", "rampup_lr", "min_lr"),
    *("warmup_iter", "warmup_start_lr", "stagelr", "stageiter"),
)

_Policy = Callable[[SolverParameter, Array, Array], Array | float]


def _remaining(iteration: Array, max_iter: int) -> Array:
    """Returns 1 - iteration / max_iter, rounded as in Caffe.

    XLA's quotient may be off in its last bit, which is a large relative error near the end of a run.
    """
    done = 1 - jnp.maximum(max_iter - iteration, 0) / max_iter
    return 1 - lax.optimization_barrier(done)


def _staged(settings: SolverParameter, iteration: Array) -> Array:
    """Returns the `stagelr` of the first stage whose `stageiter` has not been passed, or else the last."""
    is_open = iteration <= jnp.float32([*settings.stageiter[:-1], math.inf])
    return jnp.float32(settings.stagelr[:])[is_open.argmax()]


# Each policy gives the rate, from the settings, the iteration and the number of decay steps so far.
_POLICIES: dict[str, _Policy] = {
    "fixed": lambda s, iteration, steps: s.base_lr,
    "step": lambda s, iteration, steps: s.base_lr * s.gamma**steps,
    "multistep": lambda s, iteration, steps: s.base_lr * s.gamma**steps,
    "exp": lambda s, iteration, steps: s.base_lr * s.gamma**iteration,
    "inv": lambda s, iteration, steps: s.base_lr * (1 + s.gamma * iteration) ** -s.power,
    "poly": lambda s, iteration, steps: (
        (s.base_lr - s.min_lr) * _remaining(iteration, s.max_iter) ** s.power + s.min_lr
    ),
    "sigmoid": lambda s, iteration, steps: s.base_lr * (1 / (1 + jnp.exp(-s.gamma * (iteration - s.stepsize)))),
    "plateau": lambda s, iteration, steps: s.base_lr * s.gamma**steps,
    "multifixed": lambda s, iteration, steps: _staged(s, iteration),
}
_NEEDS = {"step": ["gamma"], "exp": ["gamma"], "inv": ["gamma", "power"], "poly": ["power"], "sigmoid": ["gamma"]}


def policy(settings: SolverParameter) -> str:
    """Returns the name of the solver's `lr_policy`, which is "fixed" by default."""
    return settings.lr_policy or "fixed"


def check(settings: SolverParameter) -> None:
    """Raises `DefinitionError` if the policy is unknown or would divide by zero, or if a rate is out of range."""
    name = policy(settings)
    if name not in _POLICIES:
        hint = suggest(name, _POLICIES) or f" The policies are {quoted(_POLICIES, len(_POLICIES))}."
        raise DefinitionError(f'there is no lr_policy "{name}".{hint}')
    given = [(each, getattr(settings, each)) for each in ("base_lr", "min_lr", "rampup_lr", "warmup_start_lr")]
    for each, value in [*given, *(("stagelr", value) for value in settings.stagelr)]:
        if not 0 <= value < math.inf:
            raise DefinitionError(f"its {each} is {value:g}, but must be finite and at least 0, such as 0.01.")
    if settings.rampup_interval > 0 and settings.warmup_iter > 0:
        raise DefinitionError("it has two warm-ups, NVCaffe's rampup_interval and Intel's warmup_iter. Keep one.")
    if name == "poly" and settings.min_lr > settings.base_lr:
        raise DefinitionError(f"its min_lr is {settings.min_lr:g}, but must be at most base_lr, {settings.base_lr:g}.")
    if name == "multifixed" and not 0 < len(settings.stagelr) == len(settings.stageiter):
        raise DefinitionError(
            f'lr_policy "multifixed" needs a stagelr and a stageiter for each stage, but has {len(settings.stagelr)} '
            f"and {len(settings.stageiter)}."
        )
    if (field := {"step": "stepsize", "poly": "max_iter"}.get(name)) and not getattr(settings, field):
        raise DefinitionError(f'lr_policy "{name}" divides by {field}, which must be above 0.')


def missing_fields(settings: SolverParameter) -> Iterator[str]:
    """Yields a message for each field that the rate is computed from but that is missing, and so 0 as in Caffe."""
    name = policy(settings)
    if not settings.HasField("base_lr") and name != "multifixed":
        yield "it has no base_lr, so nothing is learned. Give one, such as 0.01."
    if name == "plateau" and not settings.plateau_winsize:
        yield 'lr_policy "plateau" has no plateau_winsize, so the rate never falls. Give one for each fall.'
    has_steps = {"multistep": settings.stepvalue, "plateau": settings.plateau_winsize}.get(name)
    for needed in _NEEDS.get(name, ["gamma"] if has_steps else []):
        if not settings.HasField(needed):
            yield f'lr_policy "{name}" computes the rate from {needed}, which is missing and so 0. Give one.'


def is_warming_up(settings: SolverParameter, iteration: Array) -> Array:
    """Tells whether a warm-up gives this iteration's rate, in place of the policy."""
    return jnp.int32(iteration) < max(settings.rampup_interval, settings.warmup_iter)


def entry_or_never(iterations: Sequence[int], current_step: Array) -> Array:
    """Returns the entry for the current decay step, or after the last one a number that no run reaches."""
    return jnp.int32([*iterations, jnp.iinfo(jnp.int32).max]).take(current_step, mode="clip")


def rate(settings: SolverParameter, iteration: Array, current_step: Array) -> tuple[Array, Array]:
    """Returns the learning rate at this iteration, and the new `current_step`.

    `current_step` counts the decay steps so far. The policy "multistep" raises it by at most one in an iteration.
    Under "plateau", `plateau.observe` raises it.
    """
    check_not_forked()
    steps = current_step
    if policy(settings) == "step":
        steps = lax.div(jnp.int32(iteration), jnp.int32(settings.stepsize))
    elif policy(settings) == "multistep":
        steps = current_step + (iteration >= entry_or_never(settings.stepvalue, current_step))
    found = jnp.float32(_POLICIES[policy(settings)](settings, jnp.float32(iteration), jnp.float32(steps)))
    if (early := _warm_up(settings, jnp.float32(iteration))) is not None:
        is_early = is_warming_up(settings, iteration)
        found, steps = jnp.where(is_early, early, found), jnp.where(is_early, current_step, steps)
    return jnp.maximum(found, settings.min_lr) if settings.min_lr else found, steps


def rate_at(settings: SolverParameter, iteration: Array) -> Array:
    """Returns the learning rate at this iteration of a run that began at 0. It cannot know that of "plateau"."""
    falls, earliest = [], max(settings.rampup_interval, settings.warmup_iter)
    for value in settings.stepvalue:  # an iteration takes one step at most, and a warm-up takes none
        falls.append(max(value, earliest))
        earliest = falls[-1] + 1
    return rate(settings, iteration, (jnp.int32(falls) < iteration).sum(dtype=jnp.int32))[0]


def _warm_up(settings: SolverParameter, iteration: Array) -> Array | None:
    """Returns the rate on the way up to `base_lr`: NVCaffe's parabola, Intel's line, or None if there is neither."""
    if (length := settings.rampup_interval) > 0:
        return settings.rampup_lr + (settings.base_lr - settings.rampup_lr) * jnp.square(iteration / length)
    if (length := settings.warmup_iter) > 0:
        return (iteration * settings.base_lr + (length - iteration) * settings.warmup_start_lr) / length
    return None
