"""Compiles jcaffe's programs for the H100."""

import jax
import jax.numpy as jnp
import numpy as np

import jcaffe
from benchmarks import cases, nets
from checks.h100 import card
from jcaffe.compiler import BlobSpec, Request
from jcaffe.training.step import Guard


def inputs_of(net, copies=1):
    """Returns the shapes of a net's inputs, with a batch for each of so many cards."""
    inputs = {}
    for name in net.inputs:
        edge = net.graph.edge(name, first=True)
        source = edge.producer
        blob = (
            source.node.layer.abstract_tops()[source.node.tops.index(edge)]
            if source
            else jax.ShapeDtypeStruct(edge.shape, "float32")
        )
        inputs[name] = blob if copies == 1 else blob.update(shape=(copies * blob.shape[0], *blob.shape[1:]))
    return inputs


def training_step(name, batch, cards=1, **options):
    """Compiles the step that `train` runs in bfloat16, for one of the benchmark's nets or a classifier's prototxt."""
    devices, definition = card.devices(cards), cases.with_loss(cases.with_batch(nets.definition(name), batch))
    solver = jcaffe.Solver(net=definition, devices=devices, precision="bfloat16", **cases.SOLVER, **options)
    state, guard = card.placed((jax.eval_shape(solver.init, jax.random.key(0)), Guard(np.True_, np.False_)), devices)
    batches = card.placed([inputs_of(solver.net, cards)], devices, split=True)
    return card.compile(solver.compile_step(donate=False), state, batches, guard, donate_argnums=0)


def forward(net, inputs):
    """Compiles what a `Model` runs at each call, which is after its weights have been prepared."""
    request = Request(tuple(inputs), tuple(map(BlobSpec.of, inputs.values())), None, inference=True)
    program, key = net.compiled(request).program, jax.random.key(0)

    def prepare():
        weights = net.init(key)
        return [step.prepare(step.gather(*weights)) for step in program.plan.steps]

    arguments = jax.eval_shape(prepare), list(inputs.values()), key
    return card.compile(program.run, *card.placed(arguments, card.devices()))


def backward(net, inputs):
    """Compiles a forward pass, and the gradients of the loss and all outputs with respect to weights and inputs."""
    arrays = {name: x for name, x in inputs.items() if BlobSpec.of(x).is_dense}

    def objective(params, arrays, state, inputs, key):
        result = net.run(params, state, inputs | arrays, key=key, with_loss=True)
        outputs = [x.data if isinstance(x, jcaffe.Padded) else x for x in result.arrays.values()]
        return result.loss + sum(jnp.square(x).sum() for x in outputs), result.state

    key = jax.random.key(0)
    params, state = jax.eval_shape(net.init, key)
    gradients = jax.value_and_grad(objective, argnums=(0, 1), has_aux=True)
    return card.compile(gradients, *card.placed((params, arrays, state, inputs, key), card.devices()))
