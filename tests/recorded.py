"""Cases recorded from real Caffe: those kept in `tests/cases`, and all in `../shared` when that folder is there."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jcaffe

OWN = Path(__file__).parent / "cases"
SHARED = Path(__file__).parents[2] / "shared"


def cases(*patterns, shared=True):
    """One pytest parameter for each case that a pattern such as `layers/*` matches.

    Each pattern must match a case in `tests/cases`, so that it tests something where there is no `../shared` too.
    """
    if unmatched := [pattern for pattern in patterns if not any(OWN.glob(pattern))]:
        raise LookupError(f"No case in {OWN} matches {unmatched}.")
    roots = [OWN, SHARED / "conformance"] if shared else [OWN]
    found = {f"{p.parent.name}/{p.name}": p for root in roots for pattern in patterns for p in root.glob(pattern)}
    return [pytest.param(Case(found[name]), id=name) for name in sorted(found)]


def shared_files(pattern):
    """The paths in `../shared` that a pattern matches. It may match none only if its first folder is not there."""
    found = sorted(SHARED.glob(pattern))
    if (SHARED / Path(pattern).parts[0]).exists() and not found:
        raise LookupError(f"Nothing in {SHARED} matches {pattern}.")
    return found


def pretrained():
    """One pytest parameter for each pretrained model whose outputs were recorded."""
    return [pytest.param(Case(path.parent), id=path.parent.name) for path in shared_files("zoo/pretrained/*/case.npz")]


def census():
    """The line of pytest's header that says how many cases were found."""
    own, shared = len(list(OWN.glob("*/*/case.json"))), len(shared_files("conformance/*/*/case.json"))
    where = f"in {SHARED}" if SHARED.exists() else f"(there is no {SHARED})"
    return f"recorded: {own} own cases; {shared} shared cases and {len(pretrained())} pretrained models {where}"


@dataclass
class Case:
    folder: Path

    @cached_property
    def info(self):
        return json.loads((self.folder / "case.json").read_text())

    def arrays(self, kind):
        """The arrays stored as `kind:NAME`, by name."""
        with np.load(self.folder / "case.npz") as stored:
            return {key.partition(":")[2]: stored[key] for key in stored if key.startswith(f"{kind}:")}

    def blobs(self, kind):
        """The arrays stored as `kind:LAYER:INDEX`, by layer and index."""
        return {(key.rpartition(":")[0], int(key.rpartition(":")[2])): x for key, x in self.arrays(kind).items()}

    def load(self, **options):
        state = {name: self.info[name] for name in ("phase", "level", "stages") if name in self.info}
        weights = self.folder / "weights.caffemodel"
        return jcaffe.load(self.folder / "net.prototxt", weights if weights.exists() else None, **state, **options)

    def objective(self, net):
        """What the recorded gradients are of, as a function of params, state and inputs."""
        top_diffs = self.arrays("top_diff")

        def objective(params, state, inputs):
            loss, (blobs, state) = net.loss(params, state, inputs)
            return loss + sum(jnp.sum(blobs[name] * diff) for name, diff in top_diffs.items()), (loss, blobs, state)

        return objective

    def forward_and_backward(self, net):
        return jax.value_and_grad(self.objective(net), argnums=(0, 2), has_aux=True)

    def check(self, found, expected, name):
        found = np.asarray(found)
        assert found.shape == expected.shape, name
        tolerance = {"rtol": self.info.get("rtol", 1e-4), "atol": self.info.get("atol", 1e-5)}
        np.testing.assert_allclose(found, expected, err_msg=name, **tolerance)

    def check_outputs(self, blobs):
        for name, expected in self.arrays("out").items():
            self.check(blobs[name], expected, name)

    def check_all(self, net, result):
        """Holds the result of `forward_and_backward` to everything that was recorded."""
        (_, (loss, blobs, state)), (param_grads, input_grads) = result
        self.check_outputs(blobs)
        if "loss" in self.info:
            self.check(loss, np.float32(self.info["loss"]), "loss")
        for (layer, index), expected in self.blobs("after").items():
            self.check(net.layer_blobs(param_grads, state, layer)[index], expected, f"blob {index} of {layer}")
        self.check_gradients(net, param_grads, input_grads, state)

    def check_gradients(self, net, param_grads, input_grads, state):
        for name, expected in self.arrays("grad_in").items():
            self.check(input_grads[name], expected, f"gradient of {name}")
        for (layer, index), expected in self.blobs("grad_param").items():
            self.check(net.layer_blobs(param_grads, state, layer)[index], expected, f"gradient {index} of {layer}")
