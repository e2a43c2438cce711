"""Gradients that `jax.grad` of `net.loss` does not give directly: those of inner blobs, and those of each sample."""

import functools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jcaffe.compiler.net import Net, checked_net
from jcaffe.compiler.options import listed
from jcaffe.compiler.plan import Plan, Step, Tree, find
from jcaffe.compiler.program import Blobs, Inputs, Program, Request, checked_key, program, request
from jcaffe.compiler.rewrites import fold_affine
from jcaffe.compiler.samples import batch_axes, follow_samples
from jcaffe.compiler.values import BlobValue, as_array, settled
from jcaffe.errors import DataError, DefinitionError
from jcaffe.graph import BlobRef, Edge, Node, Role, Slot
from jcaffe.kernels.octree_rows import resized
from jcaffe.kernels.target import varying_as
from jcaffe.layers import Flow, Mixing
from jcaffe.layers.sources import Source
from jcaffe.padded import Padded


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
    """Returns the gradient of `loss + sum(top_diff * top)` with respect to each of `blobs`. Pure.

    A name means the blob's last value, as it does in `outputs`. Caffe's `diff` is the gradient of the first value,
    which `net.graph.edge(name, first=True)` gives.
    """
    checked_net(net)
    if top_diffs is not None and not isinstance(top_diffs, Mapping):
        raise DataError(f"top_diffs must be a dict of arrays by blob name, not a {type(top_diffs).__name__}.")
    if not top_diffs and not net.graph.losses:
        raise DefinitionError("The net has no loss to differentiate. Pass top_diffs, the gradients of its outputs.")
    edges = {blob: net.graph.edge(blob) for blob in listed(blobs)}
    diffs = {net.graph.edge(top): as_array(diff, f'top_diffs["{top}"]') for top, diff in (top_diffs or {}).items()}
    asked, arrays = request(inputs, [*edges.values(), *diffs], with_loss=True)
    values, grads = _backward(program(net, asked), params, state, arrays, checked_key(key), edges.values(), diffs)
    return {
        blob: replace(value, data=grads[edge]) if isinstance(value := values[edge], Padded) else grads[edge]
        for blob, edge in edges.items()
    }


def per_sample_grads(net: Net, params: Tree, state: Tree, inputs: Inputs, *, key: Array | None = None) -> Tree:
    """Each sample's share of the loss's gradient: a tree like `params` with a leading axis of samples. Pure.

    The sum over that axis is the batch's gradient under the same key. Samples lie along axis 0 of the inputs, and a
    layer that mixes them, as BatchNorm does with batch statistics, is refused.
    """
    checked_net(net)
    if not net.graph.losses:
        raise DefinitionError("The net has no loss to differentiate. Give a top a loss_weight, or add a loss layer.")
    asked, arrays = request(inputs, (), with_loss=True)
    shares = _sharing(net, asked)(params, state, arrays, checked_key(key))
    return settled(shares, params, state, arrays)


@functools.lru_cache(maxsize=8)
def _sharing(net: Net, asked: Request) -> Callable[..., Tree]:
    """One backward pass gives what enters each step from both sides. The step alone then runs on each sample."""
    plan = program(net, asked).unfolded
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
    compiled = program(net, asked._replace(outputs=(*tops, *(edge for step in learning for edge in step.node.bottoms))))

    def shares_of(params: Tree, state: Tree, inputs: list[BlobValue], key: Array | None) -> Tree:
        values, diffs = _backward(compiled, params, state, inputs, key, tops, {})
        shares = jax.tree.map(lambda array: jnp.zeros((batch, *jnp.shape(array)), jnp.float32), params)
        for step in learning:
            for owner, grads in _step_shares(net, step, params, state, values, diffs, axes).items():
                shares[owner] |= {name: shares[owner][name] + grad for name, grad in grads.items()}
        return shares

    return jax.jit(shares_of)


def _learned(step: Step) -> list[Slot]:
    return [slot for node in step.nodes for slot in node.slots.values() if slot.role is Role.LEARNED]


def _backward(
    compiled: Program,
    params: Tree,
    state: Tree,
    inputs: list[BlobValue],
    key: Array | None,
    edges: Iterable[Edge],
    top_diffs: Mapping[Edge, BlobValue],
) -> tuple[Blobs, dict[Edge, Array]]:
    """The program's outputs, and the gradients of `edges`."""

    def objective(nudges: dict[Edge, Array]) -> tuple[Array, Blobs]:
        result = compiled.apply(params, state, inputs, key, nudges)
        values = compiled.blobs(result)
        return result.loss + sum(_inner(values[top], diff, top) for top, diff in top_diffs.items()), values

    for edge in (*edges, *top_diffs):
        if compiled.plan.forms[edge].octrees:
            raise DefinitionError(f'The blob "{edge.name}" holds octrees, which have no gradient.')

    # The zeros vary as the inputs do. Under shard_map, the gradient of constant ones would be summed over devices.
    zeros = {edge: jnp.zeros(compiled.plan.forms[edge].shape, jnp.float32) for edge in edges}
    grads, values = jax.grad(objective, has_aux=True)(varying_as(zeros, inputs))
    return settled((values, grads), params, state, inputs, top_diffs)


def _inner(top: Any, diff: Any, edge: Edge) -> Array:
    diff = diff.data if isinstance(diff, Padded) else diff
    if isinstance(top, Padded):  # a diff need cover only the real entries
        length = diff.shape[top.axis] if diff.ndim == top.data.ndim else None
        top = top.data if length is None else resized(top.data, length, top.axis)
    if diff.shape != top.shape:
        raise DataError(f'top_diffs gives "{edge.name}" the shape {diff.shape}, but the blob has {top.shape}.')
    return (top * diff).sum()


def _sample_axes(net: Net, plan: Plan) -> tuple[int, dict[Edge, int]]:
    """The batch size, and where the samples lie in each blob that has them. Raises if a layer mixes them."""
    generated = {top for step in plan.steps if isinstance(step.layer, Source) for top in step.tops}
    entering = [edge for edge in net.graph.edges if edge in generated or (edge in plan.fed and edge.consumers)]
    batch, axes = batch_axes({edge: plan.forms[edge].shape for edge in entering})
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
    diffs: Mapping[Edge, Array],
    axes: Mapping[Edge, int],
) -> Tree:
    """The gradient of one step's own blobs, for each sample."""
    own: Tree = {}
    for slot in _learned(step):
        own.setdefault(slot.owner, {})[slot.name] = jnp.asarray(find(slot, params, state), jnp.float32)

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
