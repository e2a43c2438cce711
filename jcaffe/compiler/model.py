"""`Model`: a net with its weights, which does its work on the weights once."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import jax
from jax import Array

from jcaffe.compiler import chunks
from jcaffe.compiler.net import Net, Outputs, Source, compile
from jcaffe.compiler.plan import Step, Tree
from jcaffe.compiler.program import Blobs, Inputs, Program, Request, Result, checked_key, program, request
from jcaffe.compiler.room import Room
from jcaffe.compiler.run import Prepared
from jcaffe.compiler.weights import fill
from jcaffe.errors import WeightsError, quoted
from jcaffe.formats.files import StrPath


def load(definition: Source, weights: StrPath | None = None, **compile_options: Any) -> "Model":
    """Compiles a definition and loads its weights. A `.caffemodel` that describes its net can serve as both."""
    net = compile(definition, **compile_options)
    if weights is not None:
        return Model(net, *net.load_weights(weights))
    if not (needing := [node.name for node in net.graph if node.stored]):
        return Model(net, *fill(net.graph, None, {}))
    if net.definition.has_weights:
        return Model(net, *net.load_weights(net.definition.origin))
    raise WeightsError(
        f"{net.definition.origin}: the layers {quoted(needing)} need weights. Pass a caffemodel too or, to start from "
        "the fillers, use net = jcaffe.compile(...) and jcaffe.Model(net, *net.init(key))."
    )


class PreparedWeights:
    """Each step's prepared blobs, for as long as the very arrays that they came from are the model's."""

    def __init__(self) -> None:
        self._kept: dict[Step, tuple[list[dict[str, Array]], Prepared]] = {}

    def of(self, steps: Sequence[Step], params: Tree, state: Tree) -> list[Prepared]:
        gathered = {step: step.gather(params, state) for step in steps if step.node.slots}
        stale = {step: blobs for step, blobs in gathered.items() if not self._holds(step, blobs)}
        fresh = self._prepare(stale) if stale else {}
        for step, prepared in fresh.items():
            # A NumPy array can change in place, and a tracer must not outlive its transformation.
            if all(map(_is_concrete, jax.tree.leaves((stale[step], prepared)))):
                self._kept[step] = stale[step], prepared
        return [fresh[step] if step in fresh else self._kept[step][1] if step in gathered else {} for step in steps]

    def _holds(self, step: Step, gathered: list[dict[str, Array]]) -> bool:
        kept = self._kept.get(step)
        return kept is not None and all(
            old[name] is array for old, new in zip(kept[0], gathered, strict=True) for name, array in new.items()
        )

    @staticmethod
    def _prepare(stale: dict[Step, list[dict[str, Array]]]) -> dict[Step, Prepared]:
        """Steps with nothing to compute stay out of the compiled function, which would copy their arrays."""
        working = tuple(step for step in stale if step.prepares)
        prepared = _preparer(working)([stale[step] for step in working]) if working else []
        idle = {step: step.prepare(blobs) for step, blobs in stale.items() if not step.prepares}
        return idle | dict(zip(working, prepared, strict=True))


@functools.lru_cache(maxsize=16)
def _preparer(steps: tuple[Step, ...]) -> Any:
    return jax.jit(lambda gathered: [step.prepare(blobs) for step, blobs in zip(steps, gathered, strict=True)])


def _is_concrete(leaf: object) -> bool:
    return isinstance(leaf, Array) and not isinstance(leaf, jax.core.Tracer)


def _is_tracing() -> bool:
    """Inside `jit`, even a function of constants gives a tracer."""
    return not _is_concrete(jax.lax.neg(0))


@jax.tree_util.register_pytree_with_keys_class
@dataclass(frozen=True, eq=False)
class Model:
    """A pytree whose leaves are those of `params` and `state`, so it can be an argument of `jit`, `grad` or `vmap`."""

    net: Net
    params: Tree
    state: Tree
    _prepared: PreparedWeights = field(default_factory=PreparedWeights, repr=False)
    _room: Room = field(default_factory=Room, repr=False)

    def __call__(self, inputs: Inputs, outputs: Outputs = None, key: Array | None = None) -> Blobs:
        """The output blobs. The state stays as it is, so continuing a recurrent sequence is refused: use `step`."""
        return self._forward(inputs, outputs, key, keeps_state=False)[0]

    def step(self, inputs: Inputs, outputs: Outputs = None, key: Array | None = None) -> tuple[Blobs, "Model"]:
        """The output blobs, and the model with the state that they leave."""
        blobs, result = self._forward(inputs, outputs, key, keeps_state=True)
        return blobs, Model(self.net, self.params, result.new_state(self.state), self._prepared, self._room)

    def _forward(self, inputs: Inputs, outputs: Outputs, key: Array | None, keeps_state: bool) -> tuple[Blobs, Result]:
        asked, arrays = request(self._room.fitted(inputs), outputs, keeps_state=keeps_state)
        compiled, result = self._room.enough(
            lambda room: self._run(asked._replace(room=room), arrays, key), lambda ran: ran[1].faults
        )
        result.raise_faults()
        return compiled.blobs(result), result

    def _run(self, asked: Request, arrays: list[Any], key: Array | None) -> tuple[Program, Result]:
        if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves((arrays, self.params, self.state))):
            compiled = program(self.net, asked)
            result = compiled.apply(self.params, self.state, arrays, checked_key(key))
        else:
            compiled = program(self.net, asked._replace(inference=True))
            if key is None and not asked.keeps_state and compiled.stages and not _is_tracing():
                values = dict(zip(compiled.fed, arrays, strict=True))
                for stage in compiled.stages:
                    values |= chunks.run(stage, values, self._bind)
                compiled, arrays = self._inference(values, tuple(compiled.outputs))
            result = compiled.run(self._weights(compiled), arrays, checked_key(key))
        return compiled, result

    def _inference(self, inputs: Inputs, outputs: Outputs) -> tuple[Program, list[Any]]:
        asked, arrays = request(inputs, outputs, keeps_state=False, inference=True)
        return program(self.net, asked), arrays

    def _bind(self, inputs: Inputs, outputs: Outputs) -> Callable[..., Result]:
        compiled, arrays = self._inference(inputs, outputs)
        return compiled.bound(self._weights(compiled), arrays)

    def _weights(self, compiled: Program) -> list[Prepared]:
        return self._prepared.of(compiled.plan.steps, self.params, self.state)

    def tree_flatten_with_keys(self) -> tuple[list[tuple[Any, Tree]], Net]:
        name = jax.tree_util.GetAttrKey
        return [(name("params"), self.params), (name("state"), self.state)], self.net

    @classmethod
    def tree_unflatten(cls, net: Net, children: Sequence[Tree]) -> Self:
        return cls(net, children[0], children[1])

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, (self.net, self.params, self.state)

    def __repr__(self) -> str:
        return f"Model({self.net!r})"
