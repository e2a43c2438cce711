"""Manages the snapshots under a `snapshot_prefix`: which are this run's, which to resume, and which to delete."""

import glob
import itertools
import json
import logging
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jcaffe.errors import DefinitionError, WeightsError, advice, quoted
from jcaffe.formats import files
from jcaffe.formats.schema import RunState
from jcaffe.formats.solver_state import read_solver_state
from jcaffe.formats.weights import read_weights
from jcaffe.training import fingerprints
from jcaffe.training.fingerprints import Fingerprint
from jcaffe.training.snapshots import (
    as_weights_error,
    check_finite,
    check_folder,
    prefix_of,
    remove,
    restore,
    save,
    saving,
    weights_of,
)
from jcaffe.training.solver import Solver
from jcaffe.training.step import TrainState

log = logging.getLogger(__name__)

_ENDING = r"_iter_(\d+)\.(caffemodel|solverstate)(\.h5)?"


class _File(NamedTuple):
    """One of a snapshot's two files. Files sort by iteration, the weights before the state."""

    iteration: int
    is_state: bool
    path: Path


class _Candidate(NamedTuple):
    """The latest complete snapshot under a prefix."""

    prefix: str
    path: Path
    run_state: RunState


class Snapshots:
    """The snapshots under one prefix. Every host may read them, and only the leading host changes anything.

    `claim` divides the existing files into the run's own, which `keep` prunes, and stale ones, which the first `write`
    moves away. No other file is touched: if another run's files are in the way, this run takes another prefix.
    """

    def __init__(self, solver: Solver, keep: int | None, overwrite: bool, fingerprint: Fingerprint) -> None:
        if keep is not None and not (isinstance(keep, int | np.integer) and keep > 0):
            raise DefinitionError(f"keep must be a whole number above 0, not {keep!r}.")
        self._solver, self._keep, self._overwrite = solver, keep, overwrite
        self.prefix, self.fingerprint = prefix_of(solver), fingerprint
        self._spared: set[Path] = set()  # states that turned out to be another run's when `keep` came to them
        self._own: list[_File] = []
        self._stale: list[_File] = []
        self._partial_files: list[Path] = []  # left by a process that was killed

    def newest(self) -> Path | None:
        """Returns the solver state of this run's latest complete snapshot, or None, and adopts its prefix.

        That prefix may be PREFIX-2 and so on, if the run had to make way for another. Raises `WeightsError` if the
        snapshot under the prefix is another run's, or if several could be this run's.
        """
        if not self.prefix:
            raise DefinitionError(f"{_auto()} needs a snapshot_prefix to look under.")
        found = [each for each in map(_latest, [self.prefix, *_numbered_prefixes(self.prefix)]) if each]
        first = found[0] if found and found[0].prefix == self.prefix else None
        own = [each for each in found if self._may_resume(each, first)]
        if first and not own:
            restore(self._solver, first.path, jnp.zeros(2, np.uint32))  # raises if it does not even fit the net
            names = " and ".join(fingerprints.differences(first.run_state, self.fingerprint))
            resume = advice(train=f"-snapshot {first.path}", otherwise=f'snapshot="{first.path}"')
            raise WeightsError(
                f"{first.path} is from another run, which differs from this one in its {names}. To go on from it all "
                f"the same, give {resume}. To start a new run, choose another snapshot_prefix."
            )
        own = [each for each in own if fingerprints.from_snapshot(each.run_state) == self.fingerprint] or own
        if len(own) > 1 and any(each.run_state.fingerprint for each in own):
            own = [each for each in own if each.run_state.fingerprint]
            if len(own) > 1:
                raise WeightsError(
                    f"{quoted(each.path for each in own)} are from runs with the same settings, so {_auto()} cannot "
                    "tell which is this one. Name the one to resume, or give each run its own snapshot_prefix."
                )
        if own:
            self.prefix = own[0].prefix
        return own[0].path if own else None

    def _may_resume(self, candidate: _Candidate, first: _Candidate | None) -> bool:
        """Tells whether a snapshot belongs to this run.

        `first` is the snapshot under the prefix itself, if any. The name PREFIX-2 proves nothing, because a user may
        have chosen it for another run.
        """
        if fingerprints.differences(candidate.run_state, self.fingerprint):
            return False
        if candidate is first:
            return True
        if theirs := fingerprints.from_snapshot(candidate.run_state):
            return bool(theirs["snapshot_prefix"] == self.fingerprint["snapshot_prefix"])
        return first is not None and candidate.run_state.seed == self._solver.settings.random_seed

    def note_resumed(self, run_state: RunState) -> None:
        """Notes that the run resumes this snapshot, and so inherits the fingerprint of its initial weights."""
        if weights := fingerprints.from_snapshot(run_state).get("weights"):
            self.fingerprint = self.fingerprint | {"weights": weights}

    def claim(self, resumed: files.StrPath | None, auto: bool, weights: Iterable[files.StrPath]) -> None:
        """Checks before the first step that snapshots can be written, and that writing them loses no file.

        Args:
            resumed: the solver state that the run resumes, if any.
            auto: whether the run was started with `snapshot="auto"`.
            weights: the files to fine-tune from, which must not be taken for snapshots.
        """
        settings = self._solver.settings
        if not self.prefix:
            if settings.snapshot:
                raise DefinitionError(f"{self._solver.definition.origin}: snapshot is set, but no snapshot_prefix.")
            return
        found = self._found()
        if start := _among(found, [resumed] if resumed else []):
            self._own = [file for file in found if file.iteration <= start.iteration]
        if start or settings.snapshot or settings.snapshot_after_train or self._overwrite:
            self._stale = [file for file in found if file not in self._own]
        if taken := _among(self._own + self._stale, weights):
            raise WeightsError(
                f"{taken.path}: these weights are named like a snapshot of this run, which could move or delete them. "
                "Give them another name, or choose another snapshot_prefix."
            )
        is_unfinished = auto and len({file.iteration for file in found}) == 1  # a kill during the first snapshot
        if self._stale and not (start or is_unfinished or self._overwrite):
            raise WeightsError(
                f"{found[0].path} is from an earlier run with this snapshot_prefix. To resume it, give {_auto()}; to "
                f"delete its snapshots and start again, {advice(train='-overwrite', otherwise='overwrite=True')}; or "
                "choose another snapshot_prefix."
            )
        if self._solver.replicas.is_leader:
            check_folder(self.prefix, "snapshot_prefix")
            folder, name = os.path.split(self.prefix)
            self._partial_files = list(Path(folder).glob(f".{glob.escape(name)}_iter_[0-9]*.part"))

    def write(self, train_state: TrainState, iteration: int, run_state: RunState, prunes: bool = True) -> None:
        """Writes a snapshot, or raises if its blobs are not finite. With `prunes`, `keep` then deletes older ones."""
        check_finite(self._solver.replicas.local(train_state), iteration)
        if not self.prefix:
            self._save_in_new_folder(train_state, iteration, run_state)
        elif self._solver.replicas.is_leader:
            set_aside = self._move_stale_aside()
            asked, others = self.prefix, _numbered(prefix_of(self._solver))
            while not (lock_file := self._reserve(iteration)):
                self.prefix, self._own = next(other for other in others if other != asked), []
            if self.prefix != asked:
                log.warning("Another run has snapshots under %s, so this one's now go under %s.", asked, self.prefix)
            self._save(train_state, iteration, run_state, lock_file)
            if set_aside and self._overwrite:
                shutil.rmtree(set_aside, ignore_errors=True)
            self._own = [file for file in self._found() if file.iteration == iteration] + self._own
            if self._keep and prunes:
                self._prune(run_state.seed)
        self._stale = []

    def write_on_failure(self, train_state: TrainState, iteration: int, run_state: RunState) -> None:
        """Writes the snapshot of a run that is failing, and prunes no older one.

        In a cluster any host may fail, alone or with others, so the first that gets here writes it.
        """
        replicas = self._solver.replicas
        if not replicas.spans_hosts or self._stale or not self.prefix:
            self.write(train_state, iteration, run_state, prunes=False)
            return
        check_finite(replicas.local(train_state), iteration)
        self._own = self._found()
        if lock_file := self._reserve(iteration):
            self._save(train_state, iteration, run_state, lock_file)

    def _save_in_new_folder(self, train_state: TrainState, iteration: int, run_state: RunState) -> None:
        """Saves a run that has no `snapshot_prefix` in a temporary folder, so that an error or signal loses nothing."""
        with as_weights_error(Path(tempfile.gettempdir())):
            stem = os.path.join(tempfile.mkdtemp(prefix="jcaffe-"), f"run_iter_{iteration}")
        with saving:
            save(self._solver, train_state, stem, run_state)
        log.warning("There is no snapshot_prefix, so the snapshot is %s.*. Move it to keep it.", stem)

    def _save(self, train_state: TrainState, iteration: int, run_state: RunState, lock_file: Path) -> None:
        run_state.fingerprint = json.dumps(self.fingerprint)
        try:
            with saving:
                save(self._solver, train_state, f"{self.prefix}_iter_{iteration}", run_state)
        finally:
            remove(lock_file)

    def _move_stale_aside(self) -> Path | None:
        """Moves the stale snapshots to a new folder, and returns that folder, or None if there were none.

        Left in place, they would be resumed instead of this run's. From the folder they can still be resumed by name.
        """
        folder = None
        if paths := [file.path for file in self._stale if file.path.exists()]:
            folder = old_folder(self.prefix)
            if self._overwrite:
                log.info("Moving %s to %s, until a new snapshot is complete.", quoted(paths), folder)
            else:
                log.warning("Moving %s to %s, as this run does not go on from there.", quoted(paths), folder)
            move_aside(paths, folder)
        remove(*self._partial_files)
        self._stale, self._partial_files = [], []
        return folder

    def _reserve(self, iteration: int) -> Path | None:
        """Creates and returns a hidden lock file for this iteration, or returns None if another run is in the way.

        The lock keeps out any run that gets here at the same time.
        """
        folder, name = os.path.split(self.prefix)
        lock_file = Path(folder, f".{name}_iter_{iteration}.part")
        with as_weights_error(lock_file):
            try:
                lock_file.touch(exist_ok=False)
            except FileExistsError:
                return None
        own = set(self._own)
        if any(file.iteration == iteration or (file.is_state and file not in own) for file in self._found()):
            remove(lock_file)
            return None
        return lock_file

    def _prune(self, seed: int) -> None:
        """Deletes all but this run's newest `keep` snapshots. Weights with no state are neither counted nor deleted."""
        paths = {file.path for file in self._own if file.path.exists()}
        states = [file.path for file in self._own if file.is_state]
        pairs = [(path, path.with_name("caffemodel".join(path.name.rsplit("solverstate", 1)))) for path in states]
        for pair in [pair for pair in pairs if paths.issuperset(pair)][self._keep :]:
            if pair[0] not in self._spared and self._wrote(pair[0], seed):
                log.info("Removing %s and %s, to keep the newest %d.", *pair, self._keep)
                remove(*pair)
            else:
                self._spared.add(pair[0])
        self._own = [file for file in self._own if file.path in paths]

    def _wrote(self, path: Path, seed: int) -> bool:
        """Tells whether the run with this seed wrote this solver state. The file's name alone does not show that."""
        try:
            theirs = read_solver_state(path)[0].run_state
        except WeightsError:
            return False
        has_seed = theirs.HasField("seed") and theirs.seed == seed
        return has_seed and not fingerprints.differences(theirs, self.fingerprint)

    def _found(self) -> list[_File]:
        return _files(self.prefix)


def old_folder(prefix: str) -> Path:
    """Returns the path of a new folder for snapshots that are in the way: PREFIX.old, PREFIX.old-2 and so on."""
    return next(Path(name) for name in _numbered(f"{prefix}.old") if not os.path.lexists(name))


def move_aside(paths: Iterable[Path], folder: Path) -> None:
    """Moves files into a folder, which it makes, or raises `WeightsError`."""
    for path in paths:
        with as_weights_error(path):
            folder.mkdir(exist_ok=True)
            path.rename(folder / path.name)


def _files(prefix: str) -> list[_File]:
    """Lists the files of the snapshots under a prefix, the latest first."""
    folder, name = os.path.split(prefix)
    matches = {path: re.fullmatch(re.escape(name) + _ENDING, path.name) for path in Path(folder).glob("*_iter_*")}
    found = (_File(int(match[1]), match[2] == "solverstate", path) for path, match in matches.items() if match)
    return sorted(found, reverse=True)


def _numbered_prefixes(prefix: str) -> list[str]:
    """Lists those of PREFIX-2, PREFIX-3 and so on that have snapshots."""
    folder, name = os.path.split(prefix)
    matches = (re.fullmatch(re.escape(name) + r"(-\d+)" + _ENDING, path.name) for path in Path(folder).glob("*_iter_*"))
    return sorted({prefix + match[1] for match in matches if match})


def _latest(prefix: str) -> _Candidate | None:
    """Returns the latest snapshot under a prefix whose two files can both be read, or None."""
    for path in (file.path for file in _files(prefix) if file.is_state):
        try:
            stored = read_solver_state(path)[0]
            read_weights(weights_of(path, stored))
        except WeightsError as error:
            log.warning("Skipping an incomplete snapshot: %s", error)
        else:
            return _Candidate(prefix, path, stored.run_state)
    return None


def _auto() -> str:
    return advice(train="-snapshot auto", otherwise='snapshot="auto"')


def _among(found: Iterable[_File], paths: Iterable[files.StrPath]) -> _File | None:
    """Returns the first of the files `found` that is one of `paths`, or None."""
    resolved = {Path(path).resolve() for path in paths}
    return next((file for file in found if file.path.resolve() in resolved), None)


def _numbered(name: str) -> Iterator[str]:
    return itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
