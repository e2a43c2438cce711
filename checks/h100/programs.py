"""Compiles jcaffe's programs for the H100."""

import jax
import numpy as np

import jcaffe
from benchmarks import cases, nets
from checks.h100 import card
from jcaffe.compiler import BlobSpec, Request
from jcaffe.training.step import Guard, Step


def inputs_of(net, copies=1):
    """Returns the shapes of a net's inputs, with a batch for each of so many cards."""
    shapes = {name: net.graph.edge(name, first=True).shape for name in net.inputs}
    return {name: jax.ShapeDtypeStruct((copies * n, *rest), "float32") for name, (n, *rest) in shapes.items()}


def training_step(name, batch, cards=1, **options):
    """Compiles the step that `train` runs, for one of the benchmark's nets or a classifier's deploy prototxt."""
    devices, definition = card.devices(cards), cases.with_loss(cases.with_batch(nets.definition(name), batch))
    solver = jcaffe.Solver(net=definition, devices=devices, precision="bfloat16", **cases.SOLVER, **options)
    state, guard = card.placed((jax.eval_shape(solver.init, jax.random.key(0)), Guard(np.True_, np.False_)), devices)
    batches = card.placed([inputs_of(solver.net, cards)], devices, split=True)
    step = Step(solver.net, solver.settings, solver.replicas, donate=False)
    return card.compile(step, state, batches, guard, donate_argnums=0)


def inference(net):
    """Compiles what a `Model` runs at each call, which is after its weights have been prepared."""
    inputs = inputs_of(net)
    program = net.compiled(Request(tuple(inputs), tuple(map(BlobSpec.of, inputs.values())), None, inference=True)).program

    def prepare(key):
        weights = net.init(key)
        return [step.prepare(step.gather(*weights)) for step in program.plan.steps]

    key = jax.random.key(0)
    return card.compile(program.run, *card.placed((jax.eval_shape(prepare, key), list(inputs.values()), key), card.devices()))
