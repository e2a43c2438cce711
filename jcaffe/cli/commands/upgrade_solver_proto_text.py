"""Rewrite a solver's prototxt in the current form."""

import argparse

from jcaffe.cli import upgrading
from jcaffe.errors import DefinitionError
from jcaffe.formats.schema import SolverParameter

_TYPES = {name.upper(): name for name in ("SGD", "Nesterov", "AdaGrad", "RMSProp", "AdaDelta", "Adam")}

declare = upgrading.declare


def main(arguments: argparse.Namespace) -> None:
    upgrading.rewrite(arguments, SolverParameter(), _upgraded)


def _upgraded(old: SolverParameter) -> SolverParameter:
    if not old.HasField("solver_type"):
        return old
    if old.HasField("type"):
        raise DefinitionError("it has both type and the older solver_type. Keep type.")
    kept = {field.name: value for field, value in old.ListFields() if field.name != "solver_type"}
    return SolverParameter(type=_TYPES[SolverParameter.SolverType.Name(old.solver_type)], **kept)
