"""Defines `train`, which sets up a run from a solver, its data and its starting point, and runs it."""

import logging
import os
import secrets
from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

from jcaffe.compiler import listed
from jcaffe.compiler import weights as blobs
from jcaffe.data.feeds import check_classes_agree
from jcaffe.errors import DataError, DefinitionError, WeightsError, advice, located, quoted
from jcaffe.forking import check_not_forked
from jcaffe.formats.definition import Source
from jcaffe.formats.files import StrPath
from jcaffe.formats.schema import RunState
from jcaffe.formats.solver import SolverDefinition, read_solver
from jcaffe.plugins import display
from jcaffe.runtime import Model, Net
from jcaffe.training import feeds, rates
from jcaffe.training.evaluation import detection_outputs
from jcaffe.training.feeds import Data, DataSource, UserData
from jcaffe.training.fingerprints import fingerprint, shared_settings
from jcaffe.training.loop import Loop, Score, Test
from jcaffe.training.net_config import NetConfig
from jcaffe.training.prefixes import Snapshots
from jcaffe.training.report import Report
from jcaffe.training.signals import Signals
from jcaffe.training.snapshots import restore, restore_carries
from jcaffe.training.solver import Solver, SolverSource, WeightsFiles, define, stream_key_data
from jcaffe.training.step import TrainState

log = logging.getLogger(__name__)

_SOLVER_OPTIONS = (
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
    """The result of `train`: the final state, and the losses, learning rates and test scores along the way."""

    solver: Solver
    train_state: TrainState = field(repr=False)
    losses: np.ndarray = field(repr=False)  # one for each iteration of this run, before its update
    rates: np.ndarray = field(repr=False)  # the learning rate of each
    scores: list[Score] = field(repr=False)
    finished: bool  # false if a signal, or the end of the data, stopped it before max_iter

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
    weights: WeightsFiles = None,
    snapshot: StrPath | int | None = None,
    fresh: Iterable[str] = (),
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
        source, solver_options: as for `Solver`.
        data, test_data: in place of the data layers, a dict of arrays with a row for each sample, or batches.
        weights, fresh: files to fine-tune from, and layers that start from their fillers all the same.
        snapshot: a solver state to resume, or "auto" for this run's newest, if any. A number is the solver's field.
        batch_size, shuffle: for arrays. By default as in the data layer; arrays for a plain input are shuffled.
        keep: how many snapshots to keep.
        overwrite: whether to delete an earlier run's snapshots, instead of refusing to start.
        sigint_effect, sighup_effect: "stop", "snapshot" or "none".
        progress: whether to draw a bar, and in a notebook live curves; by default on a terminal or in a notebook.
        tensorboard: a folder for TensorBoard's events.
        hdf5_outputs: whether HDF5Output layers write their files.

    Raises:
        DefinitionError: the solver, a net or an option is wrong.
        DataError: the data cannot be read, or does not fit the net.
        WeightsError: weights or a snapshot cannot be read or written, or another run's snapshots are in the way.
        Error: the loss or the weights are no longer finite.
    """
    check_not_forked()
    if not (snapshot is None or isinstance(snapshot, str | os.PathLike)):
        solver_options["snapshot"], snapshot = snapshot, None
    if weights is not None and snapshot not in (None, "auto"):
        raise WeightsError("Give a snapshot to resume or weights to fine-tune from, but not both.")
    signals = Signals(sigint_effect, sighup_effect)
    solver, given, given_tests = _set_up(source, data, test_data, batch_size, shuffle, solver_options)
    fresh = listed(fresh)
    own = fingerprint(solver, data, solver.weights_files(weights), fresh) if solver.settings.snapshot_prefix else {}
    snapshots = Snapshots(solver, keep, overwrite, own)
    resumed = snapshots.newest() if snapshot == "auto" else snapshot

    with signals, solver.on_devices():
        _check_hosts_agree(solver, weights, fresh)
        train_state, run_state = _start(solver, resumed, weights, fresh)
        snapshots.note_resumed(run_state)
        snapshots.claim(resumed, snapshot == "auto", solver.weights_files(weights))
        replicas, start = solver.replicas, int(train_state.iteration)
        if replicas.disagreements({"iteration": start, "seed": run_state.seed}):
            raise WeightsError("The hosts do not find the same snapshot. Keep snapshots in a folder that they share.")
        data_source = DataSource(
            given.open if given else feeds.layer_data(solver.net), run_state.seed, replicas.count, replicas.share
        )
        paths = [] if resumed else solver.weights_files(weights)
        tests = _tests(solver, train_state, run_state, given_tests, paths, is_optional=data is not None)
        if not (given or given_tests):
            check_classes_agree(solver.net.graph, [test.net.graph for test in tests])

        log.info("Starting Optimization")
        log.info("Solving %s", solver.net.graph.name)
        log.info("Learning Rate Policy: %s", rates.policy(solver.settings))
        recent = deque(run_state.recent_losses, solver.settings.average_loss)
        with Report(solver, start, recent, progress, tensorboard) as report:
            loop = Loop(
                solver=solver,
                train_state=train_state,
                data_source=data_source,
                tests=tests,
                snapshots=snapshots,
                signals=signals,
                report=report,
                writes_outputs=hdf5_outputs,
                saved_at=start if resumed else None,
                batches_read=_batches_read(solver, run_state),
                tests_done=run_state.tests_done,
            )
            finished = loop.run()
    return Run(solver, loop.train_state, np.array(loop.losses), np.array(loop.rates), loop.scores, finished)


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
    definition, given = define(source, net, fields), None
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
        definition, given_tests = _with_test_data(definition, test_data, batch_size)
    if isinstance(net, Net):
        options |= {"net": net, "train_state": definition.settings.train_state}
    solver = Solver(definition, **options)
    if isinstance(data, Mapping) and solver.batch_sizes:
        log.info("The arrays are read in batches of %d.", solver.batch_sizes[0])
    for name in ("snapshot_diff", "debug_info"):
        if getattr(solver.settings, name):
            hint = advice(python=" jcaffe.blob_grads gives the gradients of blobs.")
            log.warning("Not supported, and so ignored: %s, which does not change the weights.%s", name, hint)
    return solver, given, given_tests


def _with_test_data(
    definition: SolverDefinition, test_data: Data, batch_size: int | None
) -> tuple[SolverDefinition, list[UserData]]:
    """Returns the solver's definition with tests on `test_data` added, and the data for each test net.

    Unless the solver says otherwise, a test covers the data once, and runs at the start and at the end.
    """
    settings, single_pass = definition.settings, not definition.settings.test_iter
    fields: dict[str, Any] = {
        "test_interval": settings.test_interval or max(settings.max_iter, 1),
        "test_iter": settings.test_iter[:] or 1,
    }
    if definition.nets.keys() <= {"train_net", "train_net_param"}:
        config = NetConfig(*definition.train_net()).for_testing()
        fields |= {"test_net": config.definition, "test_state": config.state}
    definition = read_solver(definition, fields)
    with located("test_data", DataError):
        configs = [NetConfig(*named) for named in definition.test_nets()]
        given = [feeds.user_data(test_data, config, batch_size, False, single_pass, is_test=True) for config in configs]
        if single_pass and given[0].length is None:
            raise DataError("an iterator has no length. Say with test_iter how many batches a test takes.")
    return read_solver(definition, {"test_iter": given[0].length}) if single_pass else definition, given


def _check_hosts_agree(solver: Solver, weights: WeightsFiles, fresh: Iterable[str]) -> None:
    """Raises `DefinitionError` if the hosts of a cluster would average the gradients of different runs."""
    if solver.replicas.spans_hosts and (
        names := solver.replicas.disagreements(shared_settings(solver, solver.weights_files(weights), fresh))
    ):
        raise DefinitionError(f"The hosts differ in {', '.join(names)}. Give each the same files and options.")


def _start(
    solver: Solver, resumed: StrPath | None, weights: WeightsFiles, fresh: Iterable[str]
) -> tuple[TrainState, RunState]:
    """Returns the states to start from: those of the snapshot `resumed`, or else new ones.

    After a snapshot that Caffe wrote, the data is read from its start, as Caffe does.
    """
    if (seed := solver.settings.random_seed) < 0:
        seed = int(solver.replicas.max_over_hosts(secrets.randbits(31)))
    key = _key(seed)
    if resumed is not None:
        log.info("Resuming from %s", resumed)
        train_state, run_state = restore(solver, resumed, stream_key_data(key))
        return train_state, run_state or RunState(seed=seed)
    log.info("Random seed: %d", seed)
    for path in solver.weights_files(weights):
        log.info("Finetuning from %s", path)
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


def _tests(
    solver: Solver,
    train_state: TrainState,
    run_state: RunState,
    given: list[UserData],
    paths: list[StrPath],
    is_optional: bool,
) -> list[Test]:
    """Builds the test nets and their data sources, so that any error in them is raised before the first step."""
    tests, seed = [], run_state.seed
    for index, config in enumerate(solver.test_configs):
        if not solver.settings.test_iter[index]:
            continue
        try:
            net = solver.build(config, given[index].shapes if given else None)
            if not given:
                net.batches().close()
        except DataError as error:
            if given or not is_optional:
                raise
            log.warning("Test net #%d is left out, as there is no test_data. %s", index, error)
            continue
        if solver.settings.eval_type == "detection" and not detection_outputs(net):
            raise DefinitionError(
                f'{solver.definition.origin}: its eval_type is "detection", but test net #{index} has no output of a '
                "DetectionEvaluate layer. Add one, or remove eval_type."
            )
        if untrained := solver.untrained(net):
            log.warning("The layers %s of test net #%d are not in the training net.", quoted(untrained), index)
            own = net.load_weights(paths, key=_key(seed)) if paths else net.init(_key(seed))
        else:
            own = blobs.fill(net.graph, None, {})
        data_source = DataSource(given[index].open if given else feeds.layer_data(net), seed)
        params, state = solver.share(train_state, net, own)
        tests.append(
            Test(index, net, data_source, params, restore_carries(run_state, f"test {index}", net.graph, state))
        )
    return tests


def _key(seed: int) -> jax.Array:
    return jax.random.key(seed % 2**32)
