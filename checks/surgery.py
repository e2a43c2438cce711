"""Holds surgery to real Caffe: `python -m checks.surgery --caffe PYTHON [PROTOTXT[:CAFFEMODEL] ...]`.

Each operation's result is saved and run in Caffe. Its outputs must be those that Caffe gives for the original or, for
pruning, for the original with the weights that read the pruned channels set to zero. They must also be jcaffe's own.
With no file it checks the small nets below. A prototxt without a caffemodel gets random weights.
"""

import argparse
import logging
import math
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import jax
import numpy as np

import jcaffe
from jcaffe import L, Model, NetSpec, surgery

TOLERANCE = 1e-4
"""Of an output's largest value."""

_MOST_PRUNED = 12  # layers of one net
_FILTERS = "Convolution", "Deconvolution", "InnerProduct"

_ON_CAFFE = """
import sys, caffe, numpy as np
for line in sys.stdin:
    prototxt, caffemodel, inputs, outputs = line.rstrip("\\n").split("\\t")
    net = caffe.Net(prototxt, caffe.TEST, weights=caffemodel)
    fed = np.load(inputs)
    for name, x in zip(net.inputs, (fed["arr_%d" % i] for i in range(len(fed.files)))):
        net.blobs[name].reshape(*x.shape)
        net.blobs[name].data[...] = x
    np.savez(outputs, *[blob for _, blob in sorted(net.forward().items())])
    print("done", flush=True)
"""


def _normalized(x: object, **settings: object) -> object:
    """Returns a Convolution with BatchNorm, Scale and ReLU in place after it."""
    norm = L.BatchNorm(L.Convolution(x, bias_term=False, **settings), in_place=True, eps=1e-3)
    return L.ReLU(L.Scale(norm, bias_term=True, in_place=True), in_place=True)


def residual() -> NetSpec:
    """Returns a net with a residual sum, a depthwise convolution, and a squeeze-and-excitation gate."""
    n = NetSpec()
    n.data = L.Input(shape=(2, 3, 8, 6))
    stem = _normalized(n.data, num_output=8, kernel_size=3, pad=1)
    wide = _normalized(stem, num_output=12, kernel_size=1)
    deep = _normalized(wide, num_output=24, kernel_size=3, pad=1, group=12)
    body = L.Scale(L.BatchNorm(L.Convolution(deep, num_output=8, kernel_size=1)), bias_term=True)
    squeezed = L.InnerProduct(L.Pooling(body, pool="AVE", global_pooling=True), num_output=4)
    gate = L.Sigmoid(L.InnerProduct(L.ReLU(squeezed, in_place=True), num_output=8))
    total = L.PReLU(L.Eltwise(stem, L.Scale(body, gate, axis=0)))
    n.score = L.InnerProduct(L.Pooling(total, kernel_size=2, stride=2), num_output=5)
    return n


def branching() -> NetSpec:
    """Returns a net with Concat, Slice, groups, Deconvolution, Flatten and transposed InnerProduct layers."""
    n = NetSpec()
    n.data = L.Input(shape=(2, 3, 6, 5))
    joined = L.Concat(n.data, *(L.Convolution(n.data, num_output=8, kernel_size=1) for _ in range(2)))
    left, right = L.Slice(L.LRN(joined, norm_region="WITHIN_CHANNEL", local_size=3), slice_point=7, ntop=2)
    mixed = L.Eltwise(*(L.Convolution(half, num_output=8, kernel_size=2) for half in (left, right)), operation="MAX")
    grouped = L.Bias(L.Convolution(mixed, num_output=16, kernel_size=2, group=2))
    enlarged = L.BatchNorm(L.Deconvolution(grouped, num_output=8, kernel_size=2, stride=2, group=2))
    hidden = L.InnerProduct(L.Dropout(L.Flatten(L.TanH(enlarged))), num_output=12, transpose=True, bias_term=False)
    n.prob = L.Softmax(L.InnerProduct(L.Scale(L.BatchNorm(hidden)), num_output=4, axis=-1), axis=-1)
    return n


def siamese() -> NetSpec:
    """Returns a net whose two branches share weights, and have BatchNorm layers of their own."""
    n = NetSpec()
    n.left, n.right = L.Input(shape=(2, 3, 5, 5), ntop=2)
    towers = [_normalized(x, num_output=8, kernel_size=3, param={"name": "w"}) for x in (n.left, n.right)]
    codes = [L.InnerProduct(x, num_output=8, param=[{"name": "v"}, {"name": "b"}]) for x in towers]
    n.score = L.InnerProduct(L.Reshape(L.Eltwise(*codes, operation="PROD"), shape=(2, 8, 1)), num_output=3)
    return n


def training() -> NetSpec:
    """Returns a training net with an auxiliary head, and layers of one phase."""
    n = NetSpec()
    n.data, n.label = L.Input(shape=[(2, 3, 6, 6), (2,)], ntop=2)
    n.features = L.Pooling(_normalized(n.data, num_output=8, kernel_size=3), kernel_size=2)
    n.aux_loss = L.SoftmaxWithLoss(L.InnerProduct(n.features, num_output=3), n.label, loss_weight=0.3)
    n.hidden = L.InnerProduct(n.features, num_output=8)
    n.drop = L.Dropout(n.hidden, in_place=True, include={"phase": "TRAIN"})
    n.score = L.InnerProduct(n.drop, num_output=3)
    n.loss = L.SoftmaxWithLoss(n.score, n.label)
    n.accuracy = L.Accuracy(n.score, n.label, include={"phase": "TEST"})
    return n


NETS: dict[str, Callable[[], NetSpec]] = {net.__name__: net for net in (residual, branching, siamese, training)}


def with_random_weights(net: jcaffe.Net) -> Model:
    """Returns a model in which every array matters, and whose activations keep about the same size."""
    random = np.random.default_rng(0)

    def drawn(array: jax.ShapeDtypeStruct) -> np.ndarray:
        if array.ndim < 2:
            return random.uniform(0.5, 1.5, array.shape).astype(np.float32)
        return random.standard_normal(array.shape, np.float32) / np.float32(math.sqrt(math.prod(array.shape[1:])))

    params, state = jax.tree.map(drawn, jax.eval_shape(net.init, jax.random.key(0)))
    for arrays in (*params.values(), *state.values()):
        arrays.update({name: arrays[name] - 1 for name in arrays.keys() & {"bias", "mean_sum"}})
    return Model(net, params, state)


def random_inputs(model: Model) -> dict[str, np.ndarray]:
    """Returns normal noise for each input, but zeros for labels."""
    random = np.random.default_rng(1)
    shapes = {name: model.net.graph.edge(name, first=True).shape for name in model.net.inputs}
    return {name: random.standard_normal(shape, np.float32) * (len(shape) > 1) for name, shape in shapes.items()}


def pruned_and_zeroed(model: Model, keeps: dict[str, np.ndarray]) -> tuple[Model, Model]:
    """Returns the pruned model, and the original with zeros for the weights that a remaining channel no longer has.

    It learns which weights went by pruning a copy in which each weight is a serial number.
    """
    first = np.float32(1).view(np.int32)
    numbered = jax.tree.map(
        lambda x: (first + np.arange(x.size, dtype=np.int32)).view(np.float32).reshape(x.shape), model.params
    )
    pruned, marked = model, Model(model.net, numbered, model.state)
    for name, keep in keeps.items():
        pruned, marked = (surgery.prune(each, name, keep=keep) for each in (pruned, marked))
    params = {owner: dict(arrays) for owner, arrays in model.params.items()}
    for node in (node for node in model.net.graph if node.type in _FILTERS and node.slots["weight"].owned):
        weight = np.asarray(params[node.weights_name]["weight"])
        kept = np.zeros(weight.size, bool)
        kept[np.asarray(marked.params[node.weights_name]["weight"]).view(np.int32).ravel() - first] = True
        if node.type == "Deconvolution":
            kept, inputs = kept.reshape(node.layer.group, -1, weight.shape[1], math.prod(weight.shape[2:])), (1, 3)
        else:
            kept, inputs = kept.reshape(len(weight), -1), 0 if getattr(node.layer, "transpose", False) else 1
        is_unread = ~kept.any(inputs, keepdims=True)
        params[node.weights_name]["weight"] = weight * (kept | is_unread).reshape(weight.shape)
    return pruned, Model(model.net, params, model.state)


def channels_to_keep(model: Model) -> dict[str, np.ndarray]:
    """Returns three of every four channels, or pairs of channels, of some layers that can be pruned."""
    keeps, layers = {}, [node.weights_name for node in model.net.graph if node.type in _FILTERS]
    for name in layers[:: math.ceil(len(layers) / _MOST_PRUNED)]:
        node = model.net.graph[name]
        count, group = node.layer.filters.count, getattr(node.layer, "group", 1)
        keep = np.flatnonzero(np.arange(count) // (count // group if group > 2 else 1) % 4 != 1)
        with suppress(jcaffe.DefinitionError):
            pruned = surgery.prune(model, name, keep=keep)
            if _output_shapes(pruned) == _output_shapes(model):
                model, keeps[name] = pruned, keep
    return keeps


def _output_shapes(model: Model) -> list[tuple[int, ...]]:
    return [edge.shape for edge in model.net.graph.outputs]


def operations(model: Model) -> Iterator[tuple[str, Model, Model]]:
    """Yields the name of each operation, its result, and a model that must give the same outputs."""
    graph = model.net.graph
    if graph.losses:
        spec = NetSpec(model)
        loss = max(graph.losses, key=lambda edge: edge.loss_weight).producer.node
        spec.prob = L.Softmax(loss.bottoms[0].name)
        deployed = surgery.deploy(model)
        yield "deploy", deployed, surgery.transplant(model, spec, outputs=["prob"])
        yield from ((f"deploy, {name}", *models) for name, *models in operations(deployed) if name != "save")
        return
    yield "save", model, model
    node = next(node for node in graph if node.type in _FILTERS)
    name, ones = node.weights_name, [np.ones(node.tops[0].shape[1])]
    inserted = surgery.insert(model, "identity", L.Scale(), after=name, weights=ones)
    yield "insert", inserted, model
    yield "remove", surgery.remove(inserted, "identity"), model
    yield "rename", surgery.rename(model, name, "renamed"), model
    arrays = model.net.layer_blobs(model.params, model.state, name)
    block = "inner_product_param" if node.type == "InnerProduct" else "convolution_param"
    same = getattr(L, node.type)(**{block: getattr(node.spec, block)})
    yield "replace", surgery.replace(model, name, same, weights=arrays), model
    types = [node.type for node in graph]
    if "BatchNorm" in types:
        folded = surgery.fold_batch_norm(model)
        count = types.count("BatchNorm") - sum(node.type == "BatchNorm" for node in folded.net.graph)
        yield f"fold {count} of {types.count('BatchNorm')}", folded, model
    if "InnerProduct" in types:
        yield f"convert {types.count('InnerProduct')}", surgery.inner_product_to_convolution(model), model
    if keeps := channels_to_keep(model):
        yield f"prune {len(keeps)}", *pruned_and_zeroed(model, keeps)


def distance(found: list[np.ndarray], expected: list[np.ndarray]) -> float:
    """Returns the largest difference between outputs, each as a share of its largest value. Axes of 1 do not count."""
    if [np.squeeze(x).shape for x in found] != [np.squeeze(x).shape for x in expected]:
        return math.inf
    errors = [np.abs(np.ravel(a) - np.ravel(b)).max() / np.abs(b).max() for a, b in zip(found, expected, strict=True)]
    return float(np.nan_to_num(np.max(errors), nan=math.inf))


def on_jcaffe(model: Model) -> list[np.ndarray]:
    """Returns a model's outputs for its random inputs, in the order of their names."""
    return [np.asarray(blob) for _, blob in sorted(model(random_inputs(model)).items())]


class Caffe:
    """One process of pycaffe, which runs saved models on their random inputs."""

    def __init__(self, python: str, folder: Path) -> None:
        quiet = os.environ | {"GLOG_minloglevel": "2", "OPENBLAS_NUM_THREADS": "1", "PYTHONPATH": ""}
        self.process = subprocess.Popen(
            [python, "-c", _ON_CAFFE], stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=quiet, text=True
        )
        self.paths = [folder / name for name in ("net.prototxt", "net.caffemodel", "inputs.npz", "outputs.npz")]

    def __call__(self, model: Model) -> list[np.ndarray]:
        model.save(*self.paths[:2])
        np.savez(self.paths[2], *random_inputs(model).values())
        print(*self.paths, sep="\t", file=self.process.stdin, flush=True)
        if not self.process.stdout.readline():
            sys.exit("Caffe aborted, with the message above.")
        with np.load(self.paths[3]) as outputs:
            return [outputs[f"arr_{index}"] for index in range(len(outputs.files))]


def _from_files(prototxt: str, caffemodel: str | None = None) -> Model:
    """Loads a model with a batch of at most 2. With random weights, a last Softmax goes, as it would hide errors."""
    inputs = jcaffe.compile(prototxt).graph.inputs
    shapes = {edge.name: (min(edge.shape[0], 2), *edge.shape[1:]) for edge in inputs}
    if caffemodel:
        model = jcaffe.load(prototxt, caffemodel, shapes=shapes)
        return model if inputs else surgery.deploy(model)  # the check feeds only Input layers
    model = with_random_weights(jcaffe.compile(prototxt, shapes=shapes))
    last = model.net.graph.nodes[-1]
    return surgery.remove(model, last.name) if last.type == "Softmax" else model


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m checks.surgery", description=__doc__)
    parser.add_argument("--caffe", required=True, metavar="PYTHON", help="a Python that can import caffe")
    parser.add_argument("models", nargs="*", metavar="PROTOTXT[:CAFFEMODEL]")
    args = parser.parse_args()
    logging.getLogger("jcaffe").setLevel(logging.ERROR)
    worst = 0.0
    with tempfile.TemporaryDirectory() as folder:
        caffe = Caffe(args.caffe, Path(folder))
        with caffe.process:
            for name in args.models or NETS:
                print(name)
                is_own = not args.models
                model = with_random_weights(jcaffe.compile(NETS[name]())) if is_own else _from_files(*name.split(":"))
                expected = {}
                for operation, result, reference in operations(model):
                    if reference not in expected:
                        expected[reference] = caffe(reference)
                    found = caffe(result)
                    reloaded = on_jcaffe(jcaffe.load(*caffe.paths[:2]))
                    errors = distance(found, expected[reference]), distance(reloaded, found)
                    print(f"  {operation:24} in Caffe {errors[0]:.1e}, jcaffe from Caffe {errors[1]:.1e}", flush=True)
                    worst = max(worst, *errors)
    print(f"The largest difference is {worst:.1e}, and {TOLERANCE:.0e} is allowed.")
    return int(worst > TOLERANCE)


if __name__ == "__main__":
    sys.exit(main())
