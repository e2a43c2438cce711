"""Computes the gradients that `jax.grad` of `net.loss` does not: those of inner blobs, and those of each sample."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jcaffe.compiler import Plan, Step, Tree, batch_axes, find, fold_affine, follow_samples, listed
from jcaffe.errors import DataError, DefinitionError
from jcaffe.graph import BlobRef, Edge, Node, Role, Slot
from jcaffe.kernels.target import varying_as
from jcaffe.layers import Flow, Mixing
from jcaffe.layers.sources import Source
from jcaffe.padded import Padded
from jcaffe.runtime.calls import Blobs, Inputs, block_if_aliased, checked_key, make_request
from jcaffe.runtime.compiled import CompiledProgram
from jcaffe.runtime.net import Net, checked_net


def blob_grads(
    net: Net,
    params: Tree,
    state: Tree,
    inputs: Inputs,
    *,
    blobs: BlobRef | Iterable[BlobRef],
    top_diffs: Mapping[BlobRef, Any] | None = None,
    key: Array | None = None,
) -> Blobs:
    """Returns the gradients of the loss with respect to inputs or inner blobs, by name, as saliency maps need.

    With `top_diffs`, it differentiates `loss + sum(top_diff * top)`, so a net needs no loss layer.

    Args:
        net: the net.
        params: its learned weights.
        state: its other arrays.
        inputs: arrays by blob name, or one bare array.
        blobs: the names or edges of the blobs whose gradients are wanted. Where layers overwrite a blob in place, its
            name means the last value. Caffe's `diff` is that of the first, `net.graph.edge(name, first=True)`.
        top_diffs: the gradients that enter the net, by blob name. Each has its blob's shape.
        key: a JAX random key, if a layer draws random numbers.

    Raises:
        DefinitionError: the net has no loss, and there are no `top_diffs`.
    """
    checked_net(net)
    if top_diffs is not None and not isinstance(top_diffs, Mapping):
        raise DataError(f"top_diffs must be a dict of arrays by blob name, not a {type(top_diffs).__name__}.")
    if not top_diffs and not net.graph.losses:
        raise DefinitionError("The net has no loss to differentiate. Pass top_diffs, the gradients of its outputs.")
    diffs = top_diffs or {}
    _, backward = net.vjp(
        params, state, inputs, key=key, outputs=(), with_loss=True, tops=diffs, blobs=listed(blobs), parameters=()
    )
    return backward(*diffs.values()).blobs


def per_sample_grads(net: Net, params: Tree, state: Tree, inputs: Inputs, *, key: Array | None = None) -> Tree:
    """Returns each sample's share of the loss's gradient: a tree like `params` with a leading axis of samples.

    The sum over that axis is the batch's gradient under the same key.

    Args:
        net: a net with a loss.
        params: its learned weights.
        state: its other arrays.
        inputs: arrays by blob name, with the samples along axis 0.
        key: a JAX random key, if a layer draws random numbers.

    Raises:
        DefinitionError: the net has no loss, or a layer mixes the samples, as BatchNorm does with batch statistics.
    """
    checked_net(net)
    if not net.graph.losses:
        raise DefinitionError("The net has no loss to differentiate. Give a top a loss_weight, or add a loss layer.")
    request, fed = make_request(inputs, (), with_loss=True)
    compiled = net.compiled(request)
    shares_of = compiled.derived(per_sample_grads, lambda: _shares_function(net, compiled))
    return block_if_aliased(shares_of(params, state, fed, compiled.key_for(checked_key(key))), params, state, fed)


def _shares_function(net: Net, compiled: CompiledProgram) -> Callable[..., Tree]:
    """Returns the jitted function behind `per_sample_grads`.

    One backward pass gives what enters each step from both sides. The step alone then runs on each sample.
    """
    plan = compiled.program.unoptimized
    batch, axes = _sample_axes(net, plan)
    learning = [step for step in fold_affine(plan).steps if _learned(step)]
    for step in learning:
        if step.draws:
            raise DefinitionError(
                f"{step.node}: it learns and draws random numbers for the whole batch, so its gradient has no shares. "
                "Draw them in a layer of their own."
            )
        if not all(top in axes for top in step.tops):
            raise DefinitionError(
                f"{step.node}: it learns, but not from one sample at a time, so its gradient has no shares."
            )
    tops = [top for step in learning for top in step.tops]
    bottoms = [edge for step in learning for edge in step.node.bottoms]

    def shares_of(params: Tree, state: Tree, fed: list[Any], key: Array | None) -> Tree:
        inputs = dict(zip(compiled.program.feeds, fed, strict=True))
        result, backward = net.vjp(
            params, state, inputs, key=key, outputs=bottoms, with_loss=True, blobs=tops, parameters=()
        )
        values, diffs = (
            result.blobs,
            {top: x.data if isinstance(x, Padded) else x for top, x in backward().blobs.items()},
        )
        shares = jax.tree.map(lambda array: jnp.zeros((batch, *jnp.shape(array)), net.options.dtype), params)
        for step in learning:
            for owner, grads in _step_shares(net, step, params, state, values, diffs, axes).items():
                shares[owner] |= {name: shares[owner][name] + grad for name, grad in grads.items()}
        return shares

    return jax.jit(shares_of)


def _learned(step: Step) -> list[Slot]:
    return [slot for node in step.nodes for slot in node.slots.values() if slot.role is Role.LEARNED]


def _sample_axes(net: Net, plan: Plan) -> tuple[int, dict[Edge, int]]:
    """Returns the batch size, and the axis of the samples in each blob. Raises if a layer mixes them."""
    generated = {top for step in plan.steps if isinstance(step.layer, Source) for top in step.tops}
    entering = [edge for edge in net.graph.edges if edge in generated or (edge in plan.feeds and edge.consumers)]
    batch, axes = batch_axes({edge: plan.specs[edge].shape for edge in entering})
    summed: dict[Edge, Node] = {}  # for each blob that is a sum over samples, the layer that summed
    flows = dict(follow_samples(plan, axes))
    for step in plan.steps:
        flow = flows.get(step, Flow(None))
        culprit = next((summed[edge] for edge in step.node.bottoms if edge in summed), None)
        if flow is None or flow.mixing is Mixing.ANY or (culprit and step in flows):
            raise DefinitionError(
                f"{culprit or step.node}: it mixes the samples of a batch, so no sample has a gradient of its own."
                + " Set use_global_stats: true, or use the test phase." * (flow is not None and bool(step.node.slots))
            )
        if culprit or flow.mixing is Mixing.SUM:
            summed |= {top: culprit or step.node for top in step.tops if top not in axes}
    return batch, axes


def _step_shares(
    net: Net,
    step: Step,
    params: Tree,
    state: Tree,
    values: Blobs,
    diffs: Blobs,
    axes: Mapping[Edge, int],
) -> Tree:
    """Returns the gradient of one step's own blobs, for each sample."""
    own: Tree = {}
    for slot in _learned(step):
        own.setdefault(slot.owner, {})[slot.name] = jnp.asarray(find(slot, params, state), net.options.dtype)

    def of_one(sample: dict[Edge, Array], sample_diffs: dict[Edge, Array]) -> Tree:
        batch = {
            edge: jnp.expand_dims(sample[edge], axes[edge]) if edge in axes else values[edge]
            for edge in step.node.bottoms
        }

        def objective(own: Tree) -> Array:
            tops, _ = net.apply(own, state, batch, outputs=step.tops)
            return jnp.stack([jnp.sum(tops[top].squeeze(axes[top]) * sample_diffs[top]) for top in step.tops]).sum()

        return jax.grad(objective)(varying_as(own, sample))

    samples = {edge: jnp.moveaxis(values[edge], axes[edge], 0) for edge in step.node.bottoms if edge in axes}
    return jax.vmap(of_one)(samples, {top: jnp.moveaxis(diffs[top], axes[top], 0) for top in step.tops})
