"""Infers the shapes of a layer's tops by tracing its mathematics, so that no shape rule is written twice."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jcaffe.compiler.evaluate import evaluate
from jcaffe.compiler.values import BlobSpec, Value
from jcaffe.errors import DefinitionError
from jcaffe.kernels.target import Target
from jcaffe.layers import Blob, Call, Layer
from jcaffe.layers.call import Sizes


class Inferred(NamedTuple):
    """What tracing a layer on bottoms of given specs tells."""

    blobs: Mapping[str, Blob]
    tops: tuple[BlobSpec, ...]
    draws: bool  # it takes its random key
    checks: bool  # it checks its data
    updates: bool  # it changes its state


Infer = Callable[[Layer, tuple[BlobSpec, ...], int, Sizes | None], Inferred]
"""`infer_layer`, or a memoised version of it, which the runtime passes in."""


def infer_layer(layer: Layer, bottoms: tuple[BlobSpec, ...], top_count: int, sizes: Sizes | None) -> Inferred:
    """Traces a layer with `jax.eval_shape`. Raises `DefinitionError` if it cannot take these bottoms."""
    shapes, calls, has_drawn = [spec.shape for spec in bottoms], list[Call](), False

    def make_key() -> Array:
        nonlocal has_drawn
        has_drawn = True
        return jax.random.key(0)

    def run(blobs: dict[str, Array], values: list[Value]) -> list[Value]:
        calls.append(Call(layer.prepare(blobs), Target(plain=True), make_key=make_key, sizes=sizes or Sizes()))
        return evaluate(layer, calls[0], values, top_count)

    try:
        declared = layer.blobs(*shapes)
        if not (isinstance(declared, Mapping) and all(isinstance(blob, Blob) for blob in declared.values())):
            raise DefinitionError(f"its blobs method must return a dict of jcaffe.Blob by name, not {declared!r}.")
        blobs = {name: jax.ShapeDtypeStruct(blob.shape, jnp.float32) for name, blob in declared.items()}
        tops = jax.eval_shape(run, blobs, [spec.abstract() for spec in bottoms])
    except (TypeError, ValueError, IndexError, AttributeError) as error:
        structure = next((spec.structure for spec in bottoms if spec.structure), None)
        if structure and not layer.takes_padded:
            raise DefinitionError(structure.cls.misuse) from None
        raise DefinitionError(f"it fails on bottoms of shape {' and '.join(map(str, shapes))}: {error}") from error
    return Inferred(declared, tuple(top.spec for top in tops), has_drawn, bool(calls[0].checks), bool(calls[0].updates))
