"""JAX's private and experimental interfaces are used in one module, and still do what it says."""

import pickle
import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import jcaffe
from jcaffe import jax_internals


def test_no_other_module_uses_them():
    private = re.compile(r"jax\.(_src|core|experimental|extend|interpreters|lib)\b")
    users = [
        path.name for path in Path(jcaffe.__file__).parent.rglob("*.py") if private.search(path.read_text("utf-8"))
    ]

    assert users == ["jax_internals.py"]


def test_tracing_is_recognised():
    seen = []

    def note(x):
        seen.append((jax_internals.is_traced({"x": x}), jax_internals.is_inside_transformation()))

    note(jnp.ones(2))
    jax.jit(note)(jnp.ones(2))
    jax.jit(lambda: note(np.ones(2)))()

    assert seen == [(False, False), (True, True), (False, True)]


def test_staging_is_told_from_differentiation_alone():
    seen = []

    def note(x):
        seen.append(jax_internals.is_staged())
        return x

    for function in note, jax.grad(note), jax.jit(jax.grad(note)), jax.grad(jax.checkpoint(note)):
        function(1.0)

    assert seen == [False, False, True, True]


def test_the_back_end_and_the_cluster_can_be_asked():
    jnp.ones(2).block_until_ready()

    assert (jax_internals.has_started(), jax_internals.cluster_client()) == (True, None)


def test_a_call_is_not_inlined():
    def function(x):
        with jax_internals.not_inlined():
            return jax.jit(jnp.sin)(x) + 1

    assert " call(" in jax.jit(function).lower(jnp.ones(4)).compile().as_text()


def test_an_executable_survives_pickling():
    executable = jax.jit(jnp.negative).lower(x := jnp.arange(3.0)).compile()

    loaded = jax_internals.deserialize(pickle.loads(pickle.dumps(jax_internals.serialize(executable))))

    np.testing.assert_array_equal(loaded(x), -x)


def test_a_primitive_gets_the_cpus_lowering_unless_it_is_exported():
    primitive = jax_internals.define_primitive(
        "test_primitive",
        abstract_eval=lambda x: [x],
        lowering=lambda x: [x],
        choose_cpu_lowering=lambda avals, runs_whole: lambda x: [x * (2 if runs_whole else 3)],
        vmap=None,
        jvp=None,
    )
    function, x = jax.jit(lambda x: primitive.bind(x)[0]), jnp.float32(1)

    assert (function(x), jax.export.export(function)(x).call(x)) == (2, 3)
