"""Writes the snapshots that callbacks ask for, under names of their choice, and replaces no file of another run's."""

import json
import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from jcaffe.errors import WeightsError, quoted
from jcaffe.formats.files import StrPath
from jcaffe.formats.schema import RunState, SolverState
from jcaffe.formats.solver_state import read_solver_state
from jcaffe.training import fingerprints, snapshots
from jcaffe.training.fingerprints import Fingerprint
from jcaffe.training.prefixes import move_aside, old_folder
from jcaffe.training.solver import Solver
from jcaffe.training.step import TrainState

log = logging.getLogger(__name__)


@dataclass(kw_only=True)
class NamedSnapshots:
    """A run's snapshots outside its `snapshot_prefix`. Every host may check them, and the leading host writes them."""

    solver: Solver
    fingerprint: Fingerprint
    seed: int
    resumed: RunState | None  # of the snapshot that the run goes on from
    start: int  # the run's first iteration
    is_auto: bool  # whether the run was started with snapshot="auto", and so may be a restart
    overwrite: bool
    inputs: Sequence[StrPath]  # the files that it fine-tunes from
    _own: dict[str, int | None] = field(default_factory=dict)  # the iteration under each prefix that has been checked

    def check(self, prefix: StrPath) -> int | None:
        """Returns the iteration of this run's snapshot there, or None. Raises `WeightsError` if it is taken."""
        if (stem := os.path.abspath(prefix)) not in self._own:
            self._own[stem] = self._claim(os.fspath(prefix))
        return self._own[stem]

    def write(self, prefix: StrPath, train_state: TrainState, run_state: RunState) -> None:
        """Writes a snapshot, or raises if the prefix is another run's or the blobs are not finite."""
        self.check(prefix)
        iteration = int(train_state.iteration)
        snapshots.check_finite(self.solver.replicas.local(train_state), iteration)
        run_state.fingerprint = json.dumps(self.fingerprint)
        if self.solver.replicas.is_leader:
            with snapshots.saving:
                snapshots.save(self.solver, train_state, os.fspath(prefix), run_state)
        self._own[os.path.abspath(prefix)] = iteration

    def _claim(self, stem: str) -> int | None:
        if self.solver.replicas.is_leader:
            snapshots.check_folder(stem, "the callback's prefix")
        weights_path, state_path = snapshots.paths_of(self.solver, stem)
        if not (found := [path for path in (weights_path, state_path) if os.path.lexists(path)]):
            return None
        if any(Path(path).resolve() == Path(weights_path).resolve() for path in self.inputs):
            raise WeightsError(
                f"{weights_path}: the run starts from these weights, and a callback would replace them. Choose another "
                "name for its snapshots."
            )
        if state_path in found:
            stored = read_solver_state(state_path)[0]
            if self._is_own(stored):
                return stored.iter
            if self.is_auto and self._is_alike(stored.run_state):  # an attempt that ended before its first snapshot
                self._set_aside(stem, list(map(Path, found)))
                return None
        if not self.overwrite:
            raise WeightsError(
                f"{found[0]} is from an earlier run, and a callback would replace it. Choose another name, or pass "
                "overwrite=True."
            )
        return None

    def _is_own(self, stored: SolverState) -> bool:
        """Tells whether a snapshot is from this run's past, or from a part that it is about to repeat."""
        theirs = stored.run_state
        if theirs.seed != self.seed or not (self.resumed or self.is_auto):
            return False
        past = [score.SerializeToString(deterministic=True) for score in (self.resumed or RunState()).scores]
        scores = [score.SerializeToString(deterministic=True) for score in theirs.scores]
        return self._is_alike(theirs) or (
            bool(self.resumed) and stored.iter <= self.start and scores == past[: len(scores)]
        )

    def _is_alike(self, theirs: RunState) -> bool:
        """Tells whether a snapshot is from a run with these settings and this `snapshot_prefix`."""
        prefix = fingerprints.from_snapshot(theirs).get("snapshot_prefix")
        return prefix == self.fingerprint["snapshot_prefix"] and not fingerprints.differences(theirs, self.fingerprint)

    def _set_aside(self, stem: str, paths: list[Path]) -> None:
        int(self.solver.replicas.max_over_hosts(0))  # every host has read them by now
        if self.solver.replicas.is_leader:
            folder = old_folder(stem)
            log.warning("Moving %s to %s, as this run starts afresh.", quoted(paths), folder)
            move_aside(paths, folder)
