"""Writes the snapshots that callbacks ask for, under names of their choice, and replaces no file of another run's."""

import json
import os
from dataclasses import dataclass, field

from jcaffe.errors import WeightsError
from jcaffe.formats.files import StrPath
from jcaffe.formats.schema import RunState, SolverState
from jcaffe.formats.solver_state import read_solver_state
from jcaffe.training import fingerprints, snapshots
from jcaffe.training.fingerprints import Fingerprint
from jcaffe.training.solver import Solver
from jcaffe.training.step import TrainState


@dataclass(kw_only=True)
class NamedSnapshots:
    """A run's snapshots outside its `snapshot_prefix`. Every host may check them, and the leading host writes them."""

    solver: Solver
    fingerprint: Fingerprint
    seed: int
    resumed_at: int | None
    is_auto: bool  # whether the run was started with snapshot="auto", and so may be a restart
    overwrite: bool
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
        if state_path in found and self._is_own(stored := read_solver_state(state_path)[0]):
            return stored.iter if self.resumed_at is not None and stored.run_state.seed == self.seed else None
        if not self.overwrite:
            raise WeightsError(
                f"{found[0]} is from an earlier run, and a callback would replace it. Choose another name, or pass "
                "overwrite=True."
            )
        return None

    def _is_own(self, stored: SolverState) -> bool:
        """Tells whether an earlier part of this run wrote a snapshot, or an attempt that this one starts again."""
        theirs = stored.run_state
        is_alike = bool(theirs.fingerprint) and not fingerprints.differences(theirs, self.fingerprint)
        if self.resumed_at is None:
            return self.is_auto and is_alike
        return theirs.seed == self.seed and (is_alike or stored.iter <= self.resumed_at)
