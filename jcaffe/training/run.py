"""Defines `train`, which sets up a run from a solver, its data and its starting point, and runs it."""

import logging
import os
import secrets
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jcaffe.compiler import listed
from jcaffe.data.feeds import check_classes_agree
from jcaffe.errors import DataError, DefinitionError, WeightsError, advice, located
from jcaffe.forking import check_not_forked
from jcaffe.formats.definition import Source
from jcaffe.formats.files import StrPath
from jcaffe.formats.schema import RunState
from jcaffe.plugins import display
from jcaffe.runtime import Model, Net
from jcaffe.training import feeds, initial_weights, optimizers, rates
from jcaffe.training.callbacks import Callback, Metric, Score, checked, restore_scores
from jcaffe.training.feeds import Data, DataSource, UserData
from jcaffe.training.fingerprints import fingerprint, shared_settings
from jcaffe.training.initial_weights import InitialWeights, WeightsSource
from jcaffe.training.loop import Loop
from jcaffe.training.named_snapshots import NamedSnapshots
from jcaffe.training.net_config import NetConfig
from jcaffe.training.prefixes import Snapshots
from jcaffe.training.report import Report
from jcaffe.training.signals import Signals
from jcaffe.training.snapshots import restore
from jcaffe.training.solver import Solver, SolverSource, define, key_of, stream_key_data
from jcaffe.training.step import TrainState
from jcaffe.training.testing import add_metric, build_tests, with_test_data

log = logging.getLogger(__name__)

_SOLVER_OPTIONS = (
    "optimizer",
    "devices",
    "precision",
    "shapes",
    "layers",
    "kernels",
    "workspace",
    "room",
    "dialect",
    "remat",
    "exact_shapes",
    "sync_batch_norm",
)


@dataclass(frozen=True, eq=False)
class Run:
    """The result of `train`.

    Attributes:
        solver: the `Solver` that it used.
        train_state: the weights and the solver's state at the end.
        losses: the loss of each iteration of this run, before its update.
        rates: the learning rate of each. It is NaN under an Optax optimizer without `optax.inject_hyperparams`.
        scores: the `Score` of each test of this run.
        finished: whether it reached `max_iter`. A signal, a callback or the end of the data can stop it before.
    """

    solver: Solver
    train_state: TrainState = field(repr=False)
    losses: np.ndarray = field(repr=False)
    rates: np.ndarray = field(repr=False)
    scores: list[Score] = field(repr=False)
    finished: bool

    _repr_mimebundle_ = display("run_bundle")

    def model(self, definition: Source | None = None, **compile_options: Any) -> Model:
        """Returns the trained weights as a `Model`: in the net's test phase, or in `definition`, such as a deploy file.

        `compile_options` are those of `compile`. Raises `WeightsError` if a layer needs weights that were not trained.
        """
        return self.solver.model(self.train_state, definition, **compile_options)


def train(
    source: SolverSource = None,
    *,
    data: Data | None = None,
    test_data: Data | None = None,
    weights: InitialWeights = None,
    snapshot: StrPath | int | None = None,
    resume: StrPath | None = None,
    fresh: Iterable[str] = (),
    callbacks: Iterable[Callback] = (),
    batch_size: int | None = None,
    shuffle: bool | None = None,
    keep: int | None = None,
    overwrite: bool = False,
    sigint_effect: str = "stop",
    sighup_effect: str = "snapshot",
    progress: bool | None = None,
    tensorboard: StrPath | None = None,
    hdf5_outputs: bool = False,
    **solver_options: Any,
) -> Run:
    """Trains a net with Caffe's whole loop, including its tests and snapshots, and returns the `Run`.

    Args:
        source: a solver's prototxt or a `SolverParameter`. Without one, give `net=` and the solver's fields.
        data: in place of the data layers, a dict of arrays with a row for each sample, or an iterable of batches.
        test_data: the same, for the tests.
        weights: what to fine-tune from: a file, a `Model`, `(params, state)`, or a list of those. Later ones win.
        snapshot: the number of iterations between snapshots, which is the solver's field. A path or "auto" means the
            same as it does for `resume`.
        resume: a solver state to go on from, or "auto" for this run's newest, if it has one.
        fresh: layers that start from their fillers although `weights` has them.
        callbacks: objects from `jcaffe.callbacks`, or your own, which are told of each step and test.
        batch_size: the size of the batches that are cut from arrays. By default it is that of the net's input.
        shuffle: whether to shuffle arrays. By default those for an Input are, and those for a data layer follow it.
        keep: how many snapshots to keep.
        overwrite: whether to delete an earlier run's snapshots, instead of refusing to start.
        sigint_effect: what SIGINT does: "stop", "snapshot" or "none".
        sighup_effect: what SIGHUP does, likewise.
        progress: whether to draw a bar, and in a notebook live curves; by default on a terminal or in a notebook.
        tensorboard: a folder for TensorBoard's events.
        hdf5_outputs: whether HDF5Output layers write their files.
        **solver_options: the arguments of `Solver`, such as `net=`, `optimizer=` and any field of a solver file. A
            `Model` as `net=` also gives the weights to start from.

    Raises:
        DefinitionError: the solver, a net or an option is wrong.
        DataError: the data cannot be read, or does not fit the net.
        WeightsError: weights or a snapshot cannot be read or written, or another run's snapshots are in the way.
        Error: the loss or the weights are no longer finite.
    """
    check_not_forked()
    if not (snapshot is None or isinstance(snapshot, str | os.PathLike)):
        solver_options["snapshot"], snapshot = snapshot, None
    if resume is not None and snapshot is not None:
        raise WeightsError("Give what to resume as resume= or as snapshot=, but not both.")
    snapshot = resume if snapshot is None else snapshot
    if weights is not None and snapshot not in (None, "auto"):
        raise WeightsError("Give a snapshot to resume or weights to fine-tune from, but not both.")
    if isinstance(model := solver_options.get("net"), Model):
        solver_options["net"], weights = model.net, model if weights is None else weights
    signals, callbacks = Signals(sigint_effect, sighup_effect), checked(callbacks)
    solver, given, given_tests = _set_up(source, data, test_data, batch_size, shuffle, solver_options)
    sources, fresh = solver.weights_sources(weights), listed(fresh)
    own = fingerprint(solver, data, sources, fresh) if solver.settings.snapshot_prefix or callbacks else {}
    snapshots = Snapshots(solver, keep, overwrite, own)
    resumed = snapshots.newest() if snapshot == "auto" else snapshot

    with signals, solver.on_devices():
        _check_hosts_agree(solver, sources, fresh)
        train_state, run_state = _start(solver, resumed, sources, fresh)
        snapshots.note_resumed(run_state)
        snapshots.claim(resumed, snapshot == "auto", initial_weights.paths(sources))
        if snapshots.prefix:
            optimizers.check_size(train_state.opt_state)
        replicas, start = solver.replicas, int(train_state.iteration)
        if replicas.disagreements({"iteration": start, "seed": run_state.seed}):
            raise WeightsError("The hosts do not find the same snapshot. Keep snapshots in a folder that they share.")
        data_source = DataSource(
            given.open if given else feeds.layer_data(solver.net), run_state.seed, replicas.count, replicas.share
        )
        tests = build_tests(solver, train_state, run_state, given_tests, [] if resumed else sources, data is not None)
        for metric in (each for each in callbacks if isinstance(each, Metric)):
            add_metric(metric, tests)
        named_snapshots = NamedSnapshots(
            solver=solver,
            fingerprint=snapshots.fingerprint,
            seed=run_state.seed,
            resumed=run_state if resumed else None,
            start=start,
            is_auto=snapshot == "auto",
            overwrite=overwrite,
            inputs=initial_weights.paths(sources),
        )
        if not (given or given_tests):
            check_classes_agree(solver.net.graph, [test.net.graph for test in tests])

        log.info("Starting Optimization")
        log.info("Solving %s", solver.net.graph.name)
        log.info("Learning Rate Policy: %s", rates.policy(solver.settings) if solver.optimizer is None else "Optax")
        recent = deque(run_state.recent_losses, solver.settings.average_loss)
        with Report(solver, start, recent, progress, tensorboard) as report:
            loop = Loop(
                solver=solver,
                train_state=train_state,
                data_source=data_source,
                tests=tests,
                snapshots=snapshots,
                named_snapshots=named_snapshots,
                callbacks=callbacks,
                signals=signals,
                report=report,
                writes_outputs=hdf5_outputs,
                saved_at=start if resumed else None,
                batches_read=_batches_read(solver, run_state),
                tests_done=run_state.tests_done,
                scores=restore_scores(run_state),
            )
            finished = loop.run()
    scores = loop.scores[len(run_state.scores) :]
    return Run(solver, loop.train_state, np.array(loop.losses), np.array(loop.rates), scores, finished)


def _set_up(
    source: SolverSource,
    data: Data | None,
    test_data: Data | None,
    batch_size: int | None,
    shuffle: bool | None,
    fields: dict[str, Any],
) -> tuple[Solver, UserData | None, list[UserData]]:
    """Builds the solver with the shapes of the user's data. Returns it, the training data and each test net's data."""
    options, net = {name: fields.pop(name) for name in _SOLVER_OPTIONS if name in fields}, fields.pop("net", None)
    definition, given = define(source, net, fields, options.get("optimizer")), None
    if not definition.settings.HasField("max_iter"):
        definition.warn_or_raise("it has no max_iter, so it runs no iteration. Say for how many iterations to train.")
    if not isinstance(data, Mapping) and (batch_size is not None or shuffle is not None):
        raise DefinitionError(
            "batch_size and shuffle apply to a dict of arrays in data=. A data layer has settings of its own, and "
            "batches are taken as they are."
        )
    if data is not None:
        shapes = dict(net.options.shapes if isinstance(net, Net) else ()) | dict(options.get("shapes") or {})
        config = NetConfig(*definition.train_net())
        if batch_size is None:
            batch_size = next((shape[0] for shape in config.fitting(shapes).values() if shape), None)
        with located("data", DataError):
            given = feeds.user_data(data, config, batch_size, shuffle)
        options["shapes"] = {**shapes, **given.shapes}
    given_tests: list[UserData] = []
    if test_data is not None:
        definition, given_tests = with_test_data(definition, test_data, batch_size)
    if isinstance(net, Net):
        options |= {"net": net, "train_state": definition.settings.train_state}
    try:
        solver = Solver(definition, **options)
    except DefinitionError as error:
        if given is None or () not in given.shapes.values():
            raise
        raise DefinitionError(
            f"{error} The data's first item has the shapes {given.shapes}, as one sample would. Give whole batches."
        ) from None
    if isinstance(data, Mapping) and solver.batch_sizes:
        log.info("The arrays are read in batches of %d.", solver.batch_sizes[0])
    for name in ("snapshot_diff", "debug_info"):
        if getattr(solver.settings, name):
            hint = advice(python=" jcaffe.blob_grads gives the gradients of blobs.")
            log.warning("Not supported, and so ignored: %s, which does not change the weights.%s", name, hint)
    return solver, given, given_tests


def _check_hosts_agree(solver: Solver, weights: Sequence[WeightsSource], fresh: Iterable[str]) -> None:
    """Raises `DefinitionError` if the hosts of a cluster would average the gradients of different runs."""
    if solver.replicas.spans_hosts and (
        names := solver.replicas.disagreements(shared_settings(solver, weights, fresh))
    ):
        raise DefinitionError(f"The hosts differ in {', '.join(names)}. Give each the same files and options.")


def _start(
    solver: Solver, resumed: StrPath | None, weights: Sequence[WeightsSource], fresh: Iterable[str]
) -> tuple[TrainState, RunState]:
    """Returns the states to start from: those of the snapshot `resumed`, or else new ones.

    After a snapshot that Caffe wrote, the data is read from its start, as Caffe does.
    """
    if (seed := solver.settings.random_seed) < 0:
        seed = int(solver.replicas.max_over_hosts(secrets.randbits(31)))
    key = key_of(seed)
    if resumed is not None:
        log.info("Resuming from %s", resumed)
        train_state, run_state = restore(solver, resumed, stream_key_data(key))
        return train_state, run_state or RunState(seed=seed)
    log.info("Random seed: %d", seed)
    for source in weights:
        log.info("Finetuning from %s", source)
    return solver.init(key, weights, fresh=fresh), RunState(seed=seed)


def _batches_read(solver: Solver, run_state: RunState) -> int:
    """Returns how many batches each device skips to reach the snapshot's position in the data.

    If the total batch size has changed and no batch starts at that record, the data resumes at the next batch.
    """
    sizes = solver.batch_sizes or [1]
    before = run_state.batch_sizes if len(run_state.batch_sizes) == len(sizes) else sizes
    records = [run_state.batches_read * size for size in before]
    count = -(-records[0] // (sizes[0] * solver.replicas.count))
    for was, size in zip(records, sizes, strict=True):
        if (now := count * size * solver.replicas.count) != was:
            log.warning("The total batch has changed, so the data goes on after %d records, not after %d.", now, was)
            break
    return count
