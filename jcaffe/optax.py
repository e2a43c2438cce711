"""Connects nets and solver files to Optax: Caffe's solvers as transformations, and `lr_mult` for any optimizer.

Each transformation takes the net's `params`, or any pytree that holds them, such as a Flax or Equinox module.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jcaffe.compiler import Tree
from jcaffe.errors import DataError, DefinitionError, located
from jcaffe.extras import require
from jcaffe.formats.definition import Source
from jcaffe.formats.files import StrPath
from jcaffe.formats.schema import SolverParameter, SolverState
from jcaffe.formats.solver import read_solver
from jcaffe.runtime import Model, Net
from jcaffe.training import optimizers, plateau, rates, snapshots
from jcaffe.training.optimizers import MultipliedState, Optimizer
from jcaffe.training.pytrees import leaves_by_path, map_by_path, settings_by_path
from jcaffe.training.solver import Solver, SolverSource
from jcaffe.training.update import Counters, caffe_update, needs_frozen_gradients

__all__ = ["from_solver", "restore", "schedule", "with_lr_mult"]


class _Accumulated(NamedTuple):
    """The sums over the batches of an iteration that `iter_size` has not completed yet."""

    batches: Array
    grads: Any
    loss: Array


class _State(NamedTuple):
    """The state of Caffe's solver, as a pytree."""

    counters: Counters
    history: tuple[Any, ...]  # one or two trees like the params
    accumulated: _Accumulated | None  # only with iter_size


class _UpdateOnly(Solver):
    needs_loss = False  # the caller computes a loss of its own


def from_solver(source: SolverSource = None, *, net: Source | Net | Model | None = None, **fields: Any) -> Optimizer:
    """Returns a solver's whole update as an Optax transformation, which follows Caffe's trajectory.

    That includes the rate's schedule, clipping, weight decay, and each weight's `lr_mult` and `decay_mult`. Weights
    that are not the net's have multipliers of 1. Its `update` needs `params`, and under `lr_policy: "plateau"` also
    the loss, as `value=`. With `iter_size`, call it for each batch: it returns zeros until it has that many.

    Args:
        source: a solver's prototxt or a `SolverParameter`.
        net: a `Net`, a `Model` or what `compile` takes, in place of the net that `source` names.
        **fields: those of a solver file, which override the file's or stand in for it, and the options of `Solver`.

    Raises:
        DefinitionError: the solver or its net is wrong.
    """
    solver = _solver(source, net, fields)
    transformation = require("optax", "optax").GradientTransformationExtraArgs
    return transformation(partial(_init, solver), partial(_update, solver))


def restore(
    snapshot: StrPath, source: SolverSource = None, *, net: Source | Net | Model | None = None, **fields: Any
) -> tuple[Tree, Tree, Any]:
    """Reads a `.solverstate` and its weights, and returns `(params, state, opt_state)` to go on with `from_solver`.

    The other arguments are those of `from_solver`.

    Raises:
        WeightsError: the snapshot cannot be read, or does not fit the solver's type or net.
    """
    solver = _solver(source, net, fields)
    found, _ = snapshots.restore(solver, snapshot, jnp.zeros(2, jnp.uint32))
    counters = Counters(found.iteration, found.current_step, found.plateau)
    opt_state = _State(counters, found.history, _nothing_accumulated(solver.settings, found.params))
    return found.params, found.state, MultipliedState.of(opt_state, solver.net.graph, found.params)


def with_lr_mult(optimizer: Optimizer, net: Net | Model) -> Optimizer:
    """Returns an Optax optimizer whose updates are scaled by each weight's `lr_mult`, so frozen layers do not move.

    Weights that are not the net's have a multiplier of 1. Weight decay is the optimizer's own: for `decay_mult`, give
    it a mask made from `net.decay_mult`.
    """
    if not isinstance(net, Net | Model):
        raise DefinitionError(f"with_lr_mult needs an optimizer and a Net or Model, not a {type(net).__name__}.")
    return optimizers.with_lr_mult(optimizer, (net.net if isinstance(net, Model) else net).graph)


def schedule(source: SolverSource = None, **fields: Any) -> Callable[[Any], Array]:
    """Returns a solver's learning rate as an Optax schedule, which is a function of the number of updates so far.

    Args:
        source: a solver's prototxt or a `SolverParameter`. Its net is not read.
        **fields: those of a solver file, which override the file's or stand in for it.

    Raises:
        DefinitionError: the rate's settings are wrong, or the policy is "plateau", which depends on the loss.
    """
    definition = read_solver(source, fields)
    with located(definition.origin):
        rates.check(definition.settings)
        if rates.policy(definition.settings) == "plateau":
            raise DefinitionError('lr_policy "plateau" depends on the loss, so it is no schedule. Use from_solver.')
    for message in rates.missing_fields(definition.settings):
        definition.warn_or_raise(message)
    return partial(rates.rate_at, definition.settings)


def _solver(source: SolverSource, net: Source | Net | Model | None, fields: dict[str, Any]) -> Solver:
    """Builds a solver for its settings and its net's multipliers, on which no device or precision has any bearing."""
    options: dict[str, Any] = {"devices": jax.local_devices()[0], "precision": "float32"}
    return _UpdateOnly(source, net=net.net if isinstance(net, Model) else net, **(options | fields))


def _init(solver: Solver, params: Any) -> MultipliedState:
    on_plateau = jax.tree.map(jnp.asarray, plateau.restored(solver.settings, SolverState()))
    history = tuple(jax.tree.map(jnp.zeros_like, params) for _ in range(solver.histories))
    counters = Counters(jnp.int32(0), jnp.int32(0), on_plateau)
    state = _State(counters, history, _nothing_accumulated(solver.settings, params))
    return MultipliedState.of(state, solver.net.graph, params)


def _nothing_accumulated(settings: SolverParameter, params: Any) -> _Accumulated | None:
    if settings.iter_size == 1:
        return None
    return _Accumulated(jnp.int32(0), jax.tree.map(jnp.zeros_like, params), jnp.float32(0))


def _update(
    solver: Solver, grads: Any, state: MultipliedState, params: Any = None, *, value: Any = None, **_: Any
) -> tuple[Any, MultipliedState]:
    settings, graph = solver.settings, solver.net.graph
    counters, history, accumulated = state.inner
    if params is None:
        raise DataError("A solver's update needs the weights too. Call update(grads, opt_state, params).")
    if value is None and counters.plateau is not None:
        raise DataError('lr_policy "plateau" needs the loss. Call update(grads, opt_state, params, value=loss).')
    weights, sums = settings_by_path(graph, grads), leaves_by_path(grads)
    loss = jnp.float32(0 if value is None else value)
    is_due: Any = True
    if accumulated is not None:
        earlier = leaves_by_path(accumulated.grads)
        sums, loss = {path: earlier[path] + grad for path, grad in sums.items()}, accumulated.loss + loss
        is_due = accumulated.batches + 1 == settings.iter_size
        so_far = _Accumulated(accumulated.batches + 1, _with_leaves(accumulated.grads, sums), loss)
        accumulated = jax.tree.map(lambda x: jnp.where(is_due, 0, x), so_far)

    def store(old: Array, new: Array) -> Array:
        return new if accumulated is None else jnp.where(is_due, new, old)

    if not needs_frozen_gradients(graph, settings):
        sums = {path: total for path, total in sums.items() if weights[path].lr_mult}
    before, histories = leaves_by_path(params), list(map(leaves_by_path, history))
    update = caffe_update(settings, weights, before, sums, histories, counters, loss / settings.iter_size, store)

    def change(path: Any, grad: Array) -> Array:
        if path not in update.steps:
            return jnp.zeros_like(grad)
        normalizing = update.starts[path] - before[path] if weights[path].normalize else 0
        return store(jnp.zeros_like(grad), normalizing - update.steps[path])

    history = tuple(map(_with_leaves, history, update.histories))
    return map_by_path(change, grads), state._replace(inner=_State(update.counters, history, accumulated))


def _with_leaves(tree: Any, leaves: dict[Any, Array]) -> Any:
    return map_by_path(lambda path, leaf: leaves.get(path, leaf), tree)
