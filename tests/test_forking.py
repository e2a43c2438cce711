"""Processes that are forked, before JAX has started and after."""

import os
import subprocess
import sys

import pytest

from tests.nets import inner_product, inputs

SCRIPT = """
import os, pickle, signal, warnings
import jax, numpy as np, jcaffe, jcaffe.dnn, jcaffe.pycaffe as caffe

warnings.simplefilter("ignore")
x = np.ones((1, 2), np.float32)
training = dict(net="net.prototxt", base_lr=0.1, max_iter=1)

def in_a_child(name, call):
    if not (child := os.fork()):
        signal.alarm(30)
        try:
            call()
            print(name, "works", flush=True)
        except jcaffe.Error as error:
            print(name, "is told what to do" if '"spawn"' in str(error) else error, flush=True)
        os._exit(0)
    os.waitpid(child, 0)

jcaffe.Model  # everything is imported
in_a_child("early", lambda: caffe.Net("net.prototxt", caffe.TEST).forward(x=x))

net, solver = caffe.Net("net.prototxt", caffe.TEST), jcaffe.Solver(**training)
net.save("net.caffemodel")
model, opencv = net.to_model(), jcaffe.dnn.readNet("net.prototxt", "net.caffemodel")
state = solver.init(jax.random.key(0))
model(x)
opencv.setInput(x)
for name, call in {
    "model": lambda: model(x),
    "unpickled": lambda: pickle.loads(pickle.dumps(model))(x),
    "apply": lambda: model.net.apply(model.params, model.state, x),
    "load": lambda: jcaffe.load("net.prototxt", "net.caffemodel"),
    "train": lambda: jcaffe.train(data=[{"x": x}], **training),
    "step": lambda: solver.step(state, {"x": x}),
    "pycaffe": lambda: net.forward(x=x),
    "dnn": opencv.forward,
}.items():
    in_a_child(name, call)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="Windows cannot fork")
def test_a_child_works_if_it_was_forked_before_jax_started_and_is_otherwise_told_what_to_do(tmp_path):
    (tmp_path / "net.prototxt").write_text(inputs(x=(1, 2)) + inner_product("y", "x", 1, "loss_weight: 1"))

    done = subprocess.run([sys.executable, "-c", SCRIPT], cwd=tmp_path, capture_output=True, text=True)

    late = "model", "unpickled", "apply", "load", "train", "step", "pycaffe", "dnn"
    assert done.stdout.splitlines() == ["early works", *(f"{name} is told what to do" for name in late)], done.stderr
