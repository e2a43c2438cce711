"""Holds jcaffe to Caffe on one random net."""

import itertools
import json
import os
import pickle
import subprocess
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

import jcaffe
from checks.differential.nets import RandomNet, random_model
from jcaffe.graph import Role

TOLERANCE = 1e-4
"""Of an array's largest value. Winograd's gradients, which round the most, may be off by 3e-5 of their deviation."""

NOISE = 5e-6
"""The most that a layer's values round by, which is in Winograd's kernels."""

_SHAKES = list(itertools.product(range(3), (NOISE, -NOISE)))  # a seed, and each sign, so that a near kink is crossed
_NETS, _DRAWS = 20, 6  # tried for one seed, and the weights and inputs that are tried for each

Results = dict[str, np.ndarray]


class Expected(NamedTuple):
    results: Results
    sizes: Mapping[str, float]  # for a result that may cancel to nothing, such as that of a bias before BatchNorm

    def errors(self, found: Mapping[str, Any], names: Iterable[str]) -> dict[str, float]:
        """How far each is from Caffe's, over its size. A wrong shape, or a NaN on either side, is infinitely far."""
        errors = {}
        for name in names:
            ours, theirs = np.asarray(found[name]), self.results[name]
            size = max(np.abs(theirs).max(), self.sizes.get(name, 0), np.finfo(np.float32).tiny)
            with np.errstate(all="ignore"):
                error = np.abs(ours - theirs).max() / size if ours.shape == theirs.shape else np.inf
            errors[name] = float(error) if np.isfinite(error) else np.inf
        return errors


class Caffe:
    """One process of pycaffe for any number of nets."""

    def __init__(self, python: str) -> None:
        self._python = python
        self._start()

    def _start(self) -> None:
        command = [self._python, str(Path(__file__).with_name("on_caffe.py"))]
        quiet = os.environ | {"GLOG_minloglevel": "2", "OPENBLAS_NUM_THREADS": "1", "PYTHONPATH": ""}
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=quiet)

    def __call__(self, case: "Case", seed: int = 0, noise: float = 0) -> Expected:
        asked = {"folder": str(case.folder), "phase": case.drawn.phase, "outputs": case.outputs}
        self._process.stdin.write(json.dumps(asked | {"seed": seed, "noise": noise}).encode() + b"\n")
        self._process.stdin.flush()
        try:
            return Expected(*pickle.load(self._process.stdout))
        except EOFError:
            self.close()
            self._start()
            raise RuntimeError("Caffe aborted, with the message above.") from None

    def close(self) -> None:
        self._process.communicate()


@dataclass(frozen=True)
class Case:
    """A net with its weights and inputs, which are also in `folder`."""

    drawn: RandomNet
    model: jcaffe.Model
    inputs: Results
    folder: Path

    @property
    def outputs(self) -> list[str]:
        """No other inner blob is asked for, as that would stop the compiler from rewriting it."""
        return sorted({*self.model.net.outputs, *self.drawn.tips})

    def save(self) -> None:
        self.model.net.save_weights(self.folder / "weights.caffemodel", self.model.params, self.model.state)
        np.savez(self.folder / "inputs.npz", **self.inputs)

    def compared(self) -> list[str]:
        """Without force_backward, Caffe has no gradient for an input, nor for a blob whose lr_mult is 0."""
        graph, names = self.model.net.graph, ["loss", *(f"value of {name}" for name in self.outputs)]
        for node in graph:
            for place, slot in enumerate(node.stored):
                if slot.role is not Role.LEARNED:
                    names.append(f"blob {place} of {node.name}")
                elif graph.force_backward or graph.multipliers[slot.owner][slot.name].lr_mult:
                    names.append(f"gradient {place} of {node.name}")
        return names + [f"gradient of {name}" for name in self.drawn.differentiable if graph.force_backward]


def steady_case(seed: int, caffe: Caffe, folder: Path) -> tuple[Case, Expected, int]:
    """The first case of this seed whose results rounding cannot change, Caffe's results, and the cases passed over.

    Caffe alone decides: it runs with `NOISE` added after each layer, and must agree with itself to half the tolerance.
    That passes over points that are near a kink or a tie, and sums that cancel.
    """
    random, passed = np.random.default_rng(seed), itertools.count()
    for attempt in range(_NETS):
        drawn = RandomNet.of(f"{seed}.{attempt}")
        (folder / "net.prototxt").write_text(f"# Seed {seed}, in the {drawn.phase} phase.\n{drawn.definition}")
        net = drawn.compiled()
        for _ in range(_DRAWS):
            case, count = Case(drawn, random_model(net, random), drawn.batch(random), folder), next(passed)
            case.save()
            expected, names = caffe(case), case.compared()
            shaken = (expected.errors(caffe(case, *shake).results, names) for shake in _SHAKES)
            if all(max(errors.values()) <= TOLERANCE / 2 for errors in shaken):
                return case, expected, count
    raise RuntimeError(f"Caffe disagrees with itself on each of {_NETS} nets.")


def differentiated(case: Case, through_model: bool) -> Results:
    """The loss, blobs, statistics and gradients, from one program."""
    net, outputs = case.model.net, case.outputs

    def by_net(params: Any, state: Any, inputs: Any) -> Any:
        return net.loss(params, state, inputs, outputs=outputs)

    def by_model(params: Any, state: Any, inputs: Any) -> Any:
        blobs, model = jcaffe.Model(net, params, state).step(inputs, [*outputs, *net.graph.losses])
        loss = sum(edge.loss_weight * blobs[edge].sum() for edge in net.graph.losses)
        return loss, ({name: blobs[name] for name in outputs}, model.state)

    run = jax.jit(jax.value_and_grad(by_model if through_model else by_net, argnums=(0, 2), has_aux=True))
    (loss, (blobs, state)), (grads, input_grads) = run(case.model.params, case.model.state, case.inputs)
    results = {"loss": loss} | {f"value of {name}": blob for name, blob in blobs.items()}
    for node in net.graph:
        for place, (slot, array) in enumerate(zip(node.stored, net.layer_blobs(grads, state, node.name), strict=True)):
            results[f"{'gradient' if slot.role is Role.LEARNED else 'blob'} {place} of {node.name}"] = array
    return results | {f"gradient of {name}": gradient for name, gradient in input_grads.items()}


def errors_of(case: Case, expected: Expected, through_model: bool) -> dict[str, float]:
    """Those of a differentiated program, and of a `Model`'s call, which has kernels and rewrites of its own."""
    errors = expected.errors(differentiated(case, through_model), case.compared())
    called = {f"value of {name}": blob for name, blob in case.model(case.inputs, case.outputs).items()}
    return errors | {f"the Model's {name}": error for name, error in expected.errors(called, called).items()}
