"""Fingerprints a run's settings, so that it resumes and deletes only its own snapshots."""

import hashlib
import json
import math
import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from google.protobuf.message import Message

from jcaffe.formats.schema import LayerParameter, RunState, SolverParameter
from jcaffe.training import initial_weights, optimizers, rates
from jcaffe.training.initial_weights import WeightsSource
from jcaffe.training.rules import RULE_FIELDS
from jcaffe.training.solver import Solver

Fingerprint = dict[str, Any]
"""A run's settings by name, with digests in place of its net, data and weights. Snapshots hold it as JSON."""

_MAY_CHANGE = {"max_iter", "snapshot_prefix"}
_SAMPLES = 64  # rows or batches of the user's data that are hashed


def fingerprint(solver: Solver, data: Any, weights: Iterable[WeightsSource], fresh: Iterable[str]) -> Fingerprint:
    """Returns a run's fingerprint. It lacks "data" or "weights" if they are not given, or cannot be read twice."""
    settings = solver.settings
    names = (*rates.FIELDS, *RULE_FIELDS, "random_seed", "max_iter")  # tests, display and the like may change
    found: Fingerprint = {name: str(getattr(settings, name)) for name in names}
    found |= _forks_rate(settings) | {
        "type": solver.type,
        "snapshot_prefix": os.path.basename(settings.snapshot_prefix),
        "precision": solver.net.options.precision,
        "sync_batch_norm": str(solver.sync_batch_norm),
        "net": _digest(_without_batch_size(node.spec) for node in solver.net.graph),
    }
    batch = math.prod(solver.batch_sizes[:1]) * settings.iter_size
    found["batch size"] = [batch, batch * solver.replicas.count]
    if isinstance(data, Mapping | list | tuple):
        found["data"] = _digest(_sampled(data))
    if (given := list(weights)) and all(map(os.path.isfile, initial_weights.paths(given))):
        found["weights"] = _digest([*map(initial_weights.digest, given), *(name.encode() for name in sorted(fresh))])
    if solver.optimizer is not None:
        found["optimizer"] = _digest(optimizers.description(solver.optimizer, solver.net.graph))
    return found


def shared_settings(solver: Solver, weights: Iterable[WeightsSource], fresh: Iterable[str]) -> Fingerprint:
    """Returns the part of a fingerprint that all hosts of a cluster must agree on. Their data may lie anywhere."""
    found = fingerprint(solver, None, weights, fresh)
    found["weights"] = found.pop("weights", None)
    found["net"] = _digest(_without_batch_size(node.spec) for node in solver.net.graph if node.bottoms)
    del found["snapshot_prefix"]
    return found


def from_snapshot(run_state: RunState) -> Fingerprint:
    """Returns a snapshot's fingerprint. It is empty if Caffe, the pycaffe drop-in or an older jcaffe wrote it."""
    found = json.loads(run_state.fingerprint or "{}")
    return found and _forks_rate(SolverParameter()) | found  # a run that does not list these had none of them


def differences(run_state: RunState, own: Fingerprint) -> list[str]:
    """Names the settings which show that another run wrote this snapshot."""
    if not (theirs := from_snapshot(run_state)):
        seed = int(own["random_seed"])
        return ["random_seed"] if run_state.batch_sizes and 0 <= seed != run_state.seed else []
    # A run that is continued need not name its weights again, but one that started without them is another.
    theirs = {"weights": None} | theirs
    names = [name for name in own if name in theirs and name not in _MAY_CHANGE and own[name] != theirs[name]]
    # On another number of devices, either the batch of one device or that of all stays the same.
    if any(a == b for a, b in zip(own["batch size"], theirs["batch size"], strict=True)):
        return [name for name in names if name != "batch size"]
    return names


def _forks_rate(settings: SolverParameter) -> Fingerprint:
    """Returns the settings of the forks' rate policies. Only under "plateau" does `average_loss` affect the weights."""
    found = {name: str(getattr(settings, name)) for name in rates.FORKS_FIELDS}
    return found | {"average_loss": str(settings.average_loss if settings.lr_policy == "plateau" else 1)}


def _without_batch_size(spec: LayerParameter) -> bytes:
    copy = LayerParameter.FromString(spec.SerializeToString())
    for _, block in copy.ListFields():
        if isinstance(block, Message) and hasattr(block, "batch_size"):
            block.ClearField("batch_size")
    return copy.SerializeToString(deterministic=True)


def _sampled(data: Any, count: int = _SAMPLES) -> Iterable[bytes]:
    """Yields the length and some evenly spaced entries of arrays, or of dicts and lists of them."""
    if isinstance(data, Mapping):
        for name in sorted(data):
            yield from _sampled(data[name], count)
    elif isinstance(data, list | tuple):
        yield str(len(data)).encode()
        for entry in data[:: len(data) // count + 1]:
            yield from _sampled(entry, 2)
    elif isinstance(data, int | float) or hasattr(data, "__array__"):
        rows = np.atleast_1d(data)
        yield str(len(rows)).encode()
        if rows.dtype.kind in "fiub":
            yield rows[:: len(rows) // count + 1].astype(np.float32).tobytes()


def _digest(parts: Iterable[bytes]) -> str:
    return hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in parts)).hexdigest()[:16]
