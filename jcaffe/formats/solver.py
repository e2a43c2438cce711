"""Reads a solver's definition from a prototxt, a message or keywords, and the nets that it names."""

import logging
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any

from google.protobuf.message import Message

from jcaffe.errors import DefinitionError, advice, located, quoted, suggest
from jcaffe.formats import files, schema, text
from jcaffe.formats.definition import Definition, Source, read_definition
from jcaffe.formats.schema import NetState, SolverParameter

log = logging.getLogger(__name__)

_FIELDS = SolverParameter.DESCRIPTOR.fields_by_name
_TRAIN_NETS = ("net", "net_param", "train_net", "train_net_param")
_TEST_NETS = ("test_net_param", "test_net")
_INTERVALS = ("display", "snapshot", "test_interval")
_SYNONYMS = {"lr": "base_lr", "learning_rate": "base_lr", "epochs": "max_iter", "seed": "random_seed"}


@dataclass(frozen=True, eq=False)
class SolverDefinition:
    """A solver's settings and its nets. The nets are kept apart, as they may be objects that no message can hold."""

    settings: SolverParameter
    origin: str
    folder: Path | None
    nets: Mapping[str, tuple[Source | Definition, ...]]  # by the field that names them
    is_keywords: bool  # it has no file or message behind it, and so was not written for Caffe

    def warn_or_raise(self, problem: str) -> None:
        """Reports a setting that Caffe accepts but that is probably a mistake.

        Raises `DefinitionError` if the solver was given as keywords, and otherwise logs a warning.
        """
        if self.is_keywords:
            raise DefinitionError(f"{self.origin}: {problem}")
        log.warning("%s: %s", self.origin, problem)

    def train_net(self) -> tuple[Definition, NetState]:
        """Returns the training net and its `NetState`. Raises `DefinitionError` unless exactly one is named."""
        if len(named := [field for field in _TRAIN_NETS if field in self.nets]) != 1:
            raise DefinitionError(
                f"{self.origin}: it needs exactly one of the fields {quoted(_TRAIN_NETS)}, but has "
                f"{quoted(named) or 'none'}."
            )
        return self._read(self.nets[named[0]][0], schema.TRAIN, self.settings.train_state)

    def test_nets(self) -> list[tuple[Definition, NetState]]:
        """Returns a test net and its `NetState` for each `test_iter`.

        The nets named for testing come first, and then the net that serves both phases. Raises `DefinitionError` if the
        numbers of nets, `test_iter` and `test_state` differ, or if `test_interval` is needed and missing.
        """
        counts, states = self.settings.test_iter, self.settings.test_state
        sources = [source for field in _TEST_NETS for source in self.nets.get(field, ())]
        sources += (self.nets.get("net") or self.nets.get("net_param", ())) * (len(counts) - len(sources))
        with located(self.origin):
            if len(sources) != len(counts):
                raise DefinitionError(f"it has {len(sources)} test nets but {len(counts)} test_iter. Give one each.")
            if states and len(states) != len(counts):
                raise DefinitionError(f"it has {len(counts)} test nets but {len(states)} test_state. Give one each.")
            if any(counts) and not self.settings.test_interval:
                raise DefinitionError("it has a test net, so test_interval must be above 0.")
        return [self._read(net, schema.TEST, states[i] if states else NetState()) for i, net in enumerate(sources)]

    def _read(self, source: Source | Definition, phase: schema.Phase, given: NetState) -> tuple[Definition, NetState]:
        """Reads a net and merges its state. The solver's `given` state overrides the net's; stages are joined."""
        if isinstance(source, str):
            source = _find_net(source, self.folder)
        definition = source if isinstance(source, Definition) else read_definition(source, self.folder)
        state = NetState(phase=phase)
        state.MergeFrom(definition.net.state)
        state.MergeFrom(given)
        return definition, state


def _find_net(name: str, folder: Path | None) -> str:
    """Resolves the path of a solver's net.

    A solver written on Windows may name the net beside it in another letter case, or by a path on its author's drive.
    """
    found, written = files.find(name, folder), PureWindowsPath(name)
    if folder is None or os.path.exists(found) or not (written.drive or len(written.parts) == 1):
        return found
    alike = [str(path) for path in folder.glob("*") if path.name.lower() == written.name.lower()]
    if len(alike) != 1:
        return found
    log.warning("There is no %s, so the net is %s, beside the solver.", name, alike[0])
    return alike[0]


def read_solver(
    source: files.StrPath | Message | SolverDefinition | None, fields: Mapping[str, Any]
) -> SolverDefinition:
    """Reads a solver from a path or a `SolverParameter`, or starts from an empty one if `source` is None.

    `fields` replace the settings of the same name, and a value of None removes one. Raises `DefinitionError` if the
    source cannot be read, or a field is unknown or invalid.
    """
    base = source if isinstance(source, SolverDefinition) else _read(source)
    settings, nets = SolverParameter.FromString(base.settings.SerializeToString()), dict(base.nets)
    with located(base.origin):
        for name, value in fields.items():
            if name in _TRAIN_NETS + _TEST_NETS:
                alternatives = _TRAIN_NETS if name in _TRAIN_NETS else _TEST_NETS
                nets = {field: sources for field, sources in nets.items() if field not in alternatives}
                if sources := _as_tuple(value):
                    nets[name] = sources
            else:
                _replace(settings, name, value)
        if settings.HasField("solver_type"):  # the older way to name it
            if "type" not in fields:
                settings.type = SolverParameter.SolverType.Name(settings.solver_type)
            settings.ClearField("solver_type")
        _normalize_counts(settings)
    if base.folder is not None and not isinstance(source, SolverDefinition):
        _name_snapshots(settings, Path(base.origin))
    return SolverDefinition(settings, base.origin, base.folder, nets, base.is_keywords)


def _read(source: files.StrPath | Message | None) -> SolverDefinition:
    settings, origin, folder = SolverParameter(), "<solver>", None
    if isinstance(source, Message) and source.DESCRIPTOR.name == "SolverParameter":
        text.parse(str(source), settings, origin)  # another caffe_pb2 may number its fields differently
    elif isinstance(source, str) and "\n" in source:
        raise DefinitionError("This is the text of a solver, not a path. Save it to a file, and give that.")
    elif isinstance(source, str | os.PathLike):
        origin, folder = str(source), Path(source).absolute().parent
        text.parse(files.decode(files.read_bytes(source, DefinitionError)), settings, origin)
    elif source is not None:
        hint = advice(python=" Pass a net as net=.")
        raise DefinitionError(f"A solver is a path or a SolverParameter, not a {type(source).__name__}.{hint}")
    if settings.HasField("solver_type") and settings.HasField("type"):
        raise DefinitionError(f"{origin}: it has both type and the older solver_type. Keep type.")
    named = {field.name: value for field, value in settings.ListFields() if field.name in _TRAIN_NETS + _TEST_NETS}
    nets = {name: tuple(value) if name in _TEST_NETS else (value,) for name, value in named.items()}
    settings = SolverParameter(**{f.name: value for f, value in settings.ListFields() if f.name not in named})
    return SolverDefinition(settings, origin, folder, nets, source is None)


def _normalize_counts(settings: SolverParameter) -> None:
    """Gives negative numbers the meaning that they have in Caffe's loops and remainders (solver.cpp)."""
    for name in ("iter_size", "average_loss"):
        if (found := getattr(settings, name)) < 1:
            raise DefinitionError(f"its {name} is {found}, but must be at least 1.")
    for name in _INTERVALS:
        if (found := getattr(settings, name)) < 0:
            setattr(settings, name, min(-found, 2**31 - 1))
    if settings.max_iter < 0:
        settings.max_iter = 0
    settings.test_iter[:] = [max(count, 0) for count in settings.test_iter]


def _replace(settings: SolverParameter, name: Any, value: Any) -> None:
    if name not in _FIELDS:
        hint = f" Use {_SYNONYMS[name]}." if name in _SYNONYMS else suggest(name, _FIELDS)
        raise DefinitionError(f'a solver has no field "{name}".{hint}')
    settings.ClearField(name)
    values = [os.fspath(each) if isinstance(each, os.PathLike) else each for each in _as_tuple(value)]
    is_repeated = hasattr(getattr(settings, name), "extend")
    given: dict[str, Any] = {name: values if is_repeated or len(values) > 1 else next(iter(values), None)}
    try:
        settings.MergeFrom(SolverParameter(**given))
    except (TypeError, ValueError) as error:
        raise DefinitionError(f"its {name} cannot be {value!r}: {error}") from None


def _as_tuple(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, list | tuple | range) else () if value is None else (value,)


def _name_snapshots(settings: SolverParameter, path: Path) -> None:
    """Names the snapshots after the solver file, if `snapshot_prefix` is empty or is a folder."""
    settings.snapshot_prefix = settings.snapshot_prefix.replace("\\", "/")
    if not settings.snapshot_prefix:
        settings.snapshot_prefix = str(path.with_suffix(""))
    elif os.path.isdir(settings.snapshot_prefix):
        settings.snapshot_prefix = os.path.join(settings.snapshot_prefix, path.stem)
