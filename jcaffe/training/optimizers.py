"""Adapts Optax optimizers to a net's `lr_mult`, and to training's solver settings and snapshots."""

import logging
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import GetAttrKey, keystr

from jcaffe import limits
from jcaffe.errors import DefinitionError, WeightsError, quoted
from jcaffe.extras import require
from jcaffe.formats.schema import RunState
from jcaffe.formats.solver import SolverDefinition, read_solver
from jcaffe.graph import Graph, Role
from jcaffe.runtime import merged
from jcaffe.training import rates
from jcaffe.training.pytrees import map_by_path, settings_by_path
from jcaffe.training.rules import RULE_FIELDS

log = logging.getLogger(__name__)

Optimizer = Any
"""An `optax.GradientTransformation`. Optax is optional, so it is imported only when there is one."""

UPDATE_FIELDS = ("type", *rates.FIELDS, *rates.FORKS_FIELDS, *RULE_FIELDS)
"""The solver's fields that an optimizer replaces."""


class MultipliedState(NamedTuple):
    """The state of a transformation that applies `lr_mult`."""

    inner: Any
    scaled: dict[str, None]  # the paths of the updates that it scales, so that one around it does not do so again

    @classmethod
    def of(cls, inner: Any, graph: Graph, params: Any) -> "MultipliedState":
        """Wraps a transformation's first state. Raises `WeightsError` if `params` does not hold the net's."""
        settings = settings_by_path(graph, params)
        return cls(inner, {keystr(path): None for path, each in settings.items() if each.lr_mult not in (0, 1)})


def with_lr_mult(optimizer: Optimizer, graph: Graph) -> Optimizer:
    """Returns the optimizer with each update scaled by its weight's `lr_mult`. It sees zeros for frozen gradients."""
    optax = require("optax", "optax")
    if not (callable(getattr(optimizer, "init", None)) and callable(getattr(optimizer, "update", None))):
        raise DefinitionError(
            f"optimizer must be an Optax optimizer, such as optax.adamw(1e-3), not {optimizer!r:.80}."
        )
    inner = optax.with_extra_args_support(optimizer)

    def init(params: Any) -> MultipliedState:
        if isinstance(inner_state := inner.init(params), optax.LookaheadState):
            raise DefinitionError(
                "optax.lookahead keeps a second copy of the params, so lr_mult must be applied inside it. Use it in a "
                "loop of your own, as optax.lookahead(jcaffe.optax.with_lr_mult(optimizer, net), ...)."
            )
        return MultipliedState.of(inner_state, graph, params)

    def update(grads: Any, state: MultipliedState, params: Any = None, **extra: Any) -> tuple[Any, MultipliedState]:
        settings = settings_by_path(graph, grads)

        def freeze(tree: Any) -> Any:
            return map_by_path(lambda path, x: x if settings[path].lr_mult else jnp.zeros_like(x), tree)

        updates, inner_state = inner.update(freeze(grads), state.inner, params, **extra)
        to_scale = state.scaled.keys() - _scaled(inner_state)
        updates = map_by_path(lambda path, x: x * settings[path].lr_mult if keystr(path) in to_scale else x, updates)
        return freeze(updates), state._replace(inner=inner_state)

    return optax.GradientTransformationExtraArgs(init, update)


def _scaled(opt_state: Any) -> set[str]:
    """Returns the paths of the updates that an optimizer with this state scales by their `lr_mult`."""
    nodes = jax.tree.leaves(opt_state, is_leaf=lambda node: isinstance(node, MultipliedState))
    return {
        path for node in nodes if isinstance(node, MultipliedState) for path in {*node.scaled, *_scaled(node.inner)}
    }


def without_update_fields(definition: SolverDefinition, keywords: Sequence[str]) -> SolverDefinition:
    """Returns a solver's definition without the fields that an optimizer replaces.

    Raises `DefinitionError` if one of them is among the `keywords` that were given beside the optimizer.
    """
    if clashing := [name for name in keywords if name in UPDATE_FIELDS]:
        raise DefinitionError(
            f"optimizer= makes the whole update, so {quoted(clashing)} would have no effect. Set the rate, momentum, "
            "weight decay and clipping in the optimizer."
        )
    settings = definition.settings
    lost = ["weight_decay"] * bool(settings.weight_decay) + ["clip_gradients"] * (settings.clip_gradients >= 0)
    if lost:
        log.warning("The optimizer makes the whole update, so it replaces %s of %s.", quoted(lost), definition.origin)
    return read_solver(definition, dict.fromkeys(UPDATE_FIELDS))


def learning_rate(opt_state: Any) -> Any:
    """Returns the rate that `optax.inject_hyperparams` keeps in an optimizer's state, or NaN if not just one."""
    leaves = jax.tree.leaves_with_path(opt_state)
    found = [x for path, x in leaves if keystr(path).endswith(".hyperparams['learning_rate']")]
    return jnp.float32(found[0] if len(found) == 1 and not jnp.ndim(found[0]) else jnp.nan)


def description(optimizer: Optimizer, graph: Graph) -> list[bytes]:
    """Returns an optimizer's computation and the arrays that it closes over, which tell it from any other."""

    def first_update(params: Any, loss: Any) -> Any:
        extra = {"value": loss, "grad": params, "value_fn": lambda _: loss}
        return optimizer.update(params, optimizer.init(params), params, **extra)

    slots = (slot for node in graph for slot in node.stored if slot.owned and slot.role is Role.LEARNED)
    params = merged({}, {(slot.owner, slot.name): jax.ShapeDtypeStruct(slot.shape, jnp.float32) for slot in slots})
    traced = jax.make_jaxpr(first_update)(params, jax.ShapeDtypeStruct((), jnp.float32))
    text = re.sub(r" at 0x[0-9a-f]+", "", str(traced.jaxpr))  # functions are printed with their addresses
    return [text.encode(), *(np.asarray(_bits(const)).tobytes() for const in traced.consts)]


def check_size(opt_state: Any) -> None:
    """Raises `WeightsError` if a snapshot could not hold an optimizer's state."""
    if (size := sum(leaf.nbytes for leaf in jax.tree.leaves(opt_state))) > limits.PROTOBUF_BYTES:
        raise WeightsError(
            f"The optimizer's state has {size} bytes, but a snapshot holds at most 2 GB of it. Use one with less "
            "state, such as optax.adafactor, or train in a loop of your own and save with Orbax."
        )


def save_state(opt_state: Any, run_state: RunState) -> None:
    """Stores an optimizer's state in a snapshot, bit for bit."""
    for path, leaf in jax.tree.leaves_with_path(opt_state):
        run_state.optimizer_state[_label(path, leaf)] = np.asarray(_bits(leaf)).tobytes()


def restore_state(run_state: RunState, like: Any) -> Any:
    """Returns the optimizer's state that a snapshot holds. Raises `WeightsError` unless it has the arrays of `like`.

    The values that `optax.inject_hyperparams` keeps in the state are those of `like`, so a resumed run can change them.
    """
    wanted = {_label(path, leaf): _bits(leaf).nbytes for path, leaf in jax.tree.leaves_with_path(like)}
    held = {label: len(data) for label, data in run_state.optimizer_state.items()}
    if odd := sorted(label for label, _ in wanted.items() ^ held.items()):
        raise WeightsError(
            f"it holds the state of another optimizer or net: they differ in {odd[0]}. Resume with the optimizer and "
            "net that wrote it, or start from its caffemodel as weights."
        )

    def restored(path: Any, leaf: Any) -> Any:
        if GetAttrKey("hyperparams") in path:
            return leaf
        bits = _bits(leaf)
        array: Any = np.frombuffer(run_state.optimizer_state[_label(path, leaf)], bits.dtype).reshape(bits.shape)
        return jax.random.wrap_key_data(array, impl=jax.random.key_impl(leaf)) if _is_key(leaf) else array

    return jax.tree.map_with_path(restored, like)


def _label(path: Any, leaf: Any) -> str:
    return f"{keystr(path)} ({jnp.asarray(leaf).dtype}{list(jnp.shape(leaf))})"


def _is_key(leaf: Any) -> bool:
    return jnp.issubdtype(jnp.asarray(leaf).dtype, jax.dtypes.prng_key)


def _bits(leaf: Any) -> Any:
    return jax.random.key_data(leaf) if _is_key(leaf) else jnp.asarray(leaf)
