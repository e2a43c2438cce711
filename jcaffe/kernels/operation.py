"""Makes a JAX primitive of an operation that has two implementations: XLA's own, and one on the CPU's kernels.

Which one runs is decided when a program is lowered. The CPU's kernels run on a CPU that has the whole operation to
itself. An export, another platform, and a program that XLA partitions among devices all get XLA's own operations.

Reverse mode runs on the CPU's kernels too. Forward mode and higher derivatives differentiate XLA's operations.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jcaffe import jax_internals
from jcaffe.kernels.cpu.processor import Processor
from jcaffe.kernels.target import Target, varying_as
from jcaffe.limits import VALUES


@dataclass(frozen=True)
class Operation:
    """A function of pytrees of arrays, whose results are floats. Its fields are its static settings."""

    target: Target

    def __call__(self, *operands: Any) -> Any:
        leaves, structure = jax.tree.flatten(operands)
        if not self.has_rules() or not all(math.prod(jnp.shape(leaf)) for leaf in leaves):
            return self.plain(*operands)
        leaves = varying_as([jnp.asarray(leaf) for leaf in leaves])
        results = _result_tree(self, structure, leaves)
        return jax.tree.unflatten(jax.tree.structure(results), _operation.bind(*leaves, op=self, structure=structure))

    @property
    def processor(self) -> Processor:
        assert self.target.processor
        return self.target.processor

    def has_rules(self) -> bool:
        """Tells whether there is anything to gain over calling `plain` and letting JAX differentiate that."""
        return self.target.processor is not None

    def plain(self, *operands: Any, **_: Any) -> Any:
        """Computes the results with XLA's own operations. This defines the operation."""
        raise NotImplementedError

    def fast(self, *operands: Any, **_: Any) -> Any:
        """Computes the results with the CPU's kernels. No array is empty."""
        raise NotImplementedError

    def plain_gradients(self, operands: Any, results: Any, cotangents: Any, wanted: Any) -> Any:
        """Returns the gradients of `operands`. `wanted` is a tree like it, and gradients that are not may be None."""
        leaves, structure = jax.tree.flatten(operands)
        flags = jax.tree.leaves(wanted)
        function = _of_chosen(lambda *leaves: self.plain(*jax.tree.unflatten(structure, leaves)), leaves, flags)
        gradients = jax.vjp(function, *_chosen(leaves, flags))[1](cotangents)
        return jax.tree.unflatten(structure, _spread(gradients, flags, [None] * len(flags)))

    def fast_gradients(self, operands: Any, results: Any, cotangents: Any, wanted: Any) -> Any:
        """Returns what `plain_gradients` does, from the CPU's kernels. XLA drops the calls that are unused."""
        return self.plain_gradients(operands, results, cotangents, wanted)

    def per_sample(self, *operands: Any, **_: Any) -> Any:
        """Returns the operands whose first axis is a batch that the results keep, if the samples do not mix."""
        return ()

    def result_shapes(self, *operands: Any) -> Any:
        return jax.eval_shape(self.plain, *operands)


@dataclass(frozen=True)
class _Gradients(Operation):
    """Takes the operands of `op`, its results and their cotangents. Gives the gradients of the wanted leaves."""

    op: Operation
    wanted: tuple[bool, ...]

    def has_rules(self) -> bool:
        return True

    def plain(self, *arguments: Any) -> list[Array]:
        return self._by(self.op.plain_gradients, *arguments)

    def fast(self, *arguments: Any) -> list[Array]:
        return self._by(self.op.fast_gradients, *arguments)

    def result_shapes(self, operands: Any, *_: Any) -> Any:
        return _chosen(jax.tree.leaves(operands), self.wanted)

    def _by(self, rule: Callable[..., Any], operands: Any, results: Any, cotangents: Any) -> list[Array]:
        structure: Any = jax.tree.structure(operands)
        gradients = rule(operands, results, cotangents, jax.tree.unflatten(structure, self.wanted))
        return _chosen(structure.flatten_up_to(gradients), self.wanted)


def _chosen(values: Sequence[Any], flags: Sequence[bool]) -> list[Any]:
    return [value for value, flag in zip(values, flags, strict=True) if flag]


def _spread(chosen: Sequence[Any], flags: Sequence[bool], others: Sequence[Any]) -> list[Any]:
    """Returns `others`, with the flagged ones replaced by `chosen`."""
    remaining = iter(chosen)
    return [next(remaining) if flag else other for flag, other in zip(flags, others, strict=True)]


def _of_chosen(function: Callable[..., Any], arguments: Sequence[Any], flags: Sequence[bool]) -> Callable[..., Any]:
    """Fixes the arguments that are not flagged."""
    return lambda *chosen: function(*_spread(chosen, flags, arguments))


@functools.lru_cache(maxsize=4096)
def _results(op: Operation, structure: Any, shapes: tuple[jax.ShapeDtypeStruct, ...]) -> Any:
    return op.result_shapes(*jax.tree.unflatten(structure, shapes))


def _result_tree(op: Operation, structure: Any, leaves: Sequence[Any]) -> Any:
    return _results(op, structure, tuple(jax.ShapeDtypeStruct(x.shape, x.dtype) for x in leaves))


def _abstract(*avals: Any, op: Operation, structure: Any, **_: Any) -> list[Any]:
    """Returns the types of the results. Under `shard_map` they vary as the operands do."""
    like, results = avals[0], jax.tree.leaves(_result_tree(op, structure, avals[: structure.num_leaves]))
    sharding = like.sharding.update(spec=jax.P())
    return [
        like.update(shape=result.shape, dtype=result.dtype, weak_type=False, sharding=sharding) for result in results
    ]


def _plain(*leaves: Array, op: Operation, structure: Any) -> list[Array]:
    return jax.tree.leaves(op.plain(*jax.tree.unflatten(structure, leaves)))


def _fast(*leaves: Array, op: Operation, structure: Any) -> list[Array]:
    return jax.tree.leaves(op.fast(*jax.tree.unflatten(structure, leaves)))


def _choose_cpu_lowering(avals: Sequence[Any], runs_whole: bool, *, op: Operation, **_: Any) -> Callable[..., Any]:
    """Chooses the CPU's kernels if they can run. They count rows in 32 bits, and need at least one."""
    fits = all(aval.size and math.prod(aval.shape[:-1]) <= VALUES for aval in avals)
    return _fast if op.target.processor and runs_whole and fits else _plain


def _vmap(leaves: Sequence[Array], axes: Sequence[int | None], *, op: Operation, structure: Any) -> Any:
    """Maps an operation by joining the mapped axis to the batch if it can, and otherwise by a loop."""
    if op.target.processor is None:
        return _vmap_of(_plain, leaves, axes, op=op, structure=structure)
    mapped = [axis is not None for axis in axes]
    moved = [x if axis is None else jnp.moveaxis(x, axis, 0) for x, axis in zip(leaves, axes, strict=True)]
    size, bind = len(_chosen(moved, mapped)[0]), functools.partial(_operation.bind, op=op, structure=structure)
    samples = jax.tree.leaves(op.per_sample(*jax.tree.unflatten(structure, range(len(leaves)))))
    if size and set(_chosen(range(len(leaves)), mapped)) <= set(samples):
        for i in samples:
            moved[i] = lax.collapse(moved[i] if mapped[i] else lax.broadcast(moved[i], [size]), 0, 2)
        results = [y.reshape(size, len(y) // size, *y.shape[1:]) for y in bind(*moved)]
    else:
        results = lax.map(lambda chosen: _of_chosen(bind, moved, mapped)(*chosen), _chosen(moved, mapped))
    return results, [0] * len(results)


def _vmap_of(function: Callable[..., Any], leaves: Sequence[Array], axes: Sequence[int | None], **params: Any) -> Any:
    results = jax.vmap(functools.partial(function, **params), tuple(axes))(*leaves)
    return results, [0] * len(results)


def _jvp_of(function: Callable[..., Any], primals: Sequence[Array], tangents: Sequence[Any], **params: Any) -> Any:
    flags = [not jax_internals.is_zero_tangent(tangent) for tangent in tangents]
    of_chosen = _of_chosen(functools.partial(function, **params), primals, flags)
    return jax.jvp(of_chosen, _chosen(primals, flags), _chosen(tangents, flags))


def _jvp(primals: Sequence[Array], tangents: Sequence[Any], *, op: Operation, structure: Any) -> Any:
    """Takes the tangents from a second primitive, which is linear in them. Its transpose is `_Gradients`."""
    results, wanted = (
        _operation.bind(*primals, op=op, structure=structure),
        tuple(not jax_internals.is_zero_tangent(t) for t in tangents),
    )
    arguments = *primals, *results, *_chosen(tangents, wanted)
    return results, _tangents.bind(*arguments, op=op, structure=structure, wanted=wanted)


def _plain_tangents(*arguments: Array, op: Operation, structure: Any, wanted: tuple[bool, ...]) -> list[Array]:
    primals, function = arguments[: len(wanted)], functools.partial(_plain, op=op, structure=structure)
    return jax.jvp(_of_chosen(function, primals, wanted), _chosen(primals, wanted), list(arguments[-sum(wanted) :]))[1]


def _transpose(
    cotangents: Sequence[Any], *arguments: Any, op: Operation, structure: Any, wanted: tuple[bool, ...]
) -> Any:
    known, tangents = arguments[: -sum(wanted)], arguments[-sum(wanted) :]
    primals, results = known[: len(wanted)], known[len(wanted) :]
    unknown = [jax_internals.is_undefined_primal(tangent) for tangent in tangents]
    as_results = functools.partial(jax.tree.unflatten, jax.tree.structure(_result_tree(op, structure, primals)))
    gradients = _Gradients(op.target, op, tuple(_spread(unknown, wanted, wanted)))(
        jax.tree.unflatten(structure, primals),
        as_results(results),
        as_results(map(jax_internals.instantiate_zeros, cotangents)),
    )
    return [None] * len(known) + _spread(gradients, unknown, [None] * len(unknown))


_operation = jax_internals.define_primitive(
    "jcaffe_operation",
    abstract_eval=_abstract,
    lowering=_plain,
    choose_cpu_lowering=_choose_cpu_lowering,
    vmap=_vmap,
    jvp=_jvp,
)
_tangents = jax_internals.define_primitive(
    "jcaffe_tangents",
    abstract_eval=_abstract,
    lowering=_plain_tangents,
    vmap=functools.partial(_vmap_of, _plain_tangents),
    jvp=functools.partial(_jvp_of, _plain_tangents),
    transpose=_transpose,
)
