"""Runs under pycaffe's own Python. Each line of input is a request, which is answered with a pickle."""

import json
import pickle
import sys

import caffe
import numpy as np

NO_BACKWARD = {"Accuracy", "ArgMax", "Threshold"}  # theirs aborts. Their bottoms' diffs stay 0


def run(folder: str, phase: str, outputs: list, noise: float, seed: int) -> tuple:
    """The results by name and, for the gradients of weights, the size that each would have if nothing cancelled."""
    net = caffe.Net(f"{folder}/net.prototxt", getattr(caffe, phase.upper()), weights=f"{folder}/weights.caffemodel")
    blobs, layers = net._blobs, list(zip(net._layer_names, net.layers))  # noqa: B905
    with np.load(f"{folder}/inputs.npz") as inputs:
        names = list(inputs)
        for name in names:
            net.blobs[name].data[...] = inputs[name]

    random, loss = np.random.default_rng(seed), 0.0
    for index, (_, layer) in enumerate(layers):
        loss += net._forward(index, index)
        for top in net._top_ids(index) if noise else ():
            shake(blobs[top].data, noise, random, is_sum=len(layer.blobs) > 0)
    results = {f"value of {name}": net.blobs[name].data.copy() for name in outputs}
    results["loss"], sizes = np.float32(loss), {}

    for index, (name, layer) in reversed(list(enumerate(layers))):
        for place, blob in enumerate(layer.blobs):
            diff = blobs[net._top_ids(index)[0]].diff
            sizes[f"gradient {place} of {name}"] = float(np.linalg.norm(diff.ravel()) / np.sqrt(blob.count))
        if layer.type not in NO_BACKWARD:
            net._backward(index, index)
    for name, layer in layers:
        for place, blob in enumerate(layer.blobs):
            results[f"blob {place} of {name}"] = blob.data.copy()
            results[f"gradient {place} of {name}"] = blob.diff.copy()
    results.update({f"gradient of {name}": net.blobs[name].diff.copy() for name in names})
    return results, sizes


def shake(values: np.ndarray, noise: float, random: np.random.Generator, is_sum: bool) -> None:
    """Moves values as rounding would: a sum by the size of its terms. Whole numbers, such as labels, are exact."""
    size = np.sqrt(np.mean(np.square(values))) if is_sum else values
    signs = random.integers(2, size=values.shape, dtype=np.int8) * np.float32(2) - 1
    values += noise * size * signs * (values != np.round(values))


if __name__ == "__main__":
    with open(sys.stdout.fileno(), "wb") as answers:  # under PYTHONUNBUFFERED, stdout may write only a part
        for line in sys.stdin:
            pickle.dump(run(**json.loads(line)), answers)
            answers.flush()
