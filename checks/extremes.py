"""Gives every whole-number setting of every layer type extreme values: `python -m checks.extremes [TYPE ...]`.

Each net is one of `tests/cases` with one setting, or the size of its inputs, changed. Compiling it must give a net
or a `jcaffe.Error`, in under 3 s of CPU time and 1 GB.
"""

import contextlib
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jcaffe
from checks.caps import Hang, cap_memory, time_limit
from jcaffe.formats.definition import read_definition

_CASES = Path(__file__).parents[1] / "tests" / "cases"
_VALUES = (0, -1, 30_000, 10**7, 2**31 - 1)
_SIZES = [(slice(0, 1), 10**7), (slice(1, 2), 10**7), (slice(2, 4), 10**4), (slice(3, 4), 10**8)]


def main(types: list[str]) -> int:
    examples = dict(_examples())
    cap_memory()
    outcomes: Counter[str] = Counter()
    for kind, (path, index) in examples.items():
        for change, net in _changed(path, index) if kind in types or not types else ():
            try:
                with time_limit(3):
                    jcaffe.compile(read_definition(net, path.parent))
                outcomes["compiled"] += 1
            except jcaffe.Error:
                outcomes["refused"] += 1
            except (Exception, Hang) as error:
                outcomes["failed"] += 1
                print(f"{kind} {change} in {path.parent.name}: {error!r:.200}", flush=True)
    print(f"{len(examples)} types: {dict(outcomes)}")
    return outcomes["failed"]


def _examples() -> Iterator[tuple[str, tuple[Path, int]]]:
    """For each type, the smallest net that has it, and its place there."""
    seen: set[str] = set()
    for path in sorted(_CASES.rglob("net.prototxt"), key=lambda path: path.stat().st_size):
        with contextlib.suppress(jcaffe.Error):
            layers = read_definition(path).layers
            if new := {each.spec.type: (path, i) for i, each in enumerate(layers) if each.spec.type not in seen}:
                jcaffe.compile(path)
                seen.update(new)
                yield from new.items()


def _changed(path: Path, index: int) -> Iterator[tuple[str, Any]]:
    original = read_definition(path)
    for axes, size in _SIZES:
        for layer in (net := original.net).layer:
            for shape in layer.input_param.shape:
                shape.dim[axes] = [size] * len(shape.dim[axes])
        yield f"inputs[{axes.start}:{axes.stop}]: {size}", net
    for names in _settings(original.net.layer[index]):
        for value in _VALUES:
            block = (net := original.net).layer[index]
            for name in names[:-1]:
                block = _first(getattr(block, name))
            with contextlib.suppress(ValueError):  # -1 is no unsigned number
                if hasattr(held := getattr(block, names[-1]), "extend"):
                    held[:] = [value] * max(len(held), 1)
                else:
                    setattr(block, names[-1], value)
                yield f"{'.'.join(names)}: {value}", net


def _settings(block: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    """The whole-number fields of the blocks that are written, whether or not those fields are."""
    for field in block.DESCRIPTOR.fields:
        if field.cpp_type in (field.CPPTYPE_INT32, field.CPPTYPE_INT64, field.CPPTYPE_UINT32, field.CPPTYPE_UINT64):
            yield (*path, field.name)
    for field, value in block.ListFields():
        if field.message_type:
            yield from _settings(_first(value), (*path, field.name))


def _first(value: Any) -> Any:
    return value[0] if hasattr(value, "extend") else value


if __name__ == "__main__":
    sys.exit(bool(main(sys.argv[1:])))
