"""Counts what a compiled GPU program does, from its text.

A kernel is taken to read each operand and write each result once, so caches and partial reads are ignored. The body of
a loop counts for one turn.
"""

import math
import re
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

_INSTRUCTION = re.compile(r"\s+(?:ROOT )?(%\S+) = (.*?) ([\w-]+)\((.*?)\)(.*)")
_ARRAY = re.compile(r"\b([a-z]+)(\d*)\w*\[([\d,]*)\]")
_NAME = re.compile(r"%[\w.-]+")
_CALLED = re.compile(
    r"(?:body|condition|to_apply|calls|branch_computations|(?:true|false)_computation)=\{?([%\w., -]+)"
)
_NO_KERNEL = {"parameter", "constant", "bitcast", "tuple", "get-tuple-element", "after-all", "opt-barrier"}
_CONTROL = {"while", "conditional", "call", "async-start"}
_COLLECTIVES = (
    "all-reduce",
    "all-gather",
    "reduce-scatter",
    "all-to-all",
    "collective-permute",
    "collective-broadcast",
)

_ROW = "{:<72} {:>7} {:>10} {:>10} {:>5} {:>6}  {}".format
HEADING = _ROW("Estimates for an H100", "Kernels", "MB moved", "MB held", "Loops", "Polled", "Collectives")


class Instruction(NamedTuple):
    name: str
    type: str
    kind: str
    operands: list[str]
    attributes: str

    @property
    def size(self):
        """Gives the bytes of its results. A library's call also returns its workspace, as bytes, which is left out."""
        arrays = _ARRAY.findall(self.type)
        arrays = [each for each in arrays if each[1] != "8"] if self.kind == "custom-call" else arrays
        return sum(int(bits or 8) // 8 * math.prod(map(int, re.findall(r"\d+", shape))) for _, bits, shape in arrays)


@dataclass
class Cost:
    """The estimates for one program on one card."""

    held: int  # bytes of temporary memory
    kernels: list[tuple[Instruction, int]] = field(default_factory=list)  # each with the bytes that it moves
    loops: int = 0  # whose turns are known when the program is compiled
    polled_loops: int = 0  # whose condition the host must fetch from the card at every turn
    collectives: Counter = field(default_factory=Counter)

    @property
    def moved(self):
        return sum(size for _, size in self.kernels)

    def row(self, title):
        """Returns a line of the table that has `HEADING`."""
        sizes = (f"{size / 1e6:,.2f}" for size in (self.moved, self.held))
        collectives = ", ".join(f"{count} {kind}" for kind, count in self.collectives.items())
        return _ROW(title, len(self.kernels), *sizes, self.loops, self.polled_loops, collectives).rstrip()


def cost(program):
    """Returns the `Cost` of a compiled function."""
    computations, found = _computations(program.as_text()), Cost(program.memory_analysis().temp_size_in_bytes)

    def visit(name):
        sizes = {each.name: each.size for each in computations[name]}
        for each in computations[name]:
            if each.kind == "while":
                is_known = "known_trip_count" in each.attributes
                found.loops, found.polled_loops = found.loops + is_known, found.polled_loops + (not is_known)
            if each.kind in _CONTROL:
                for called in _NAME.findall(" ".join(_CALLED.findall(each.attributes))):
                    visit(called)
            elif each.kind not in _NO_KERNEL and not each.kind.endswith("-done"):
                found.kernels.append((each, each.size + sum(sizes[operand] for operand in set(each.operands))))
                found.collectives.update(kind for kind in _COLLECTIVES if each.kind.startswith(kind))

    visit("ENTRY")
    return found


def _computations(text):
    """Returns the instructions of each computation in a module of XLA's, by its name."""
    computations = {}
    for line in text.splitlines():
        if line.startswith(("%", "ENTRY")):
            instructions = computations[line.split()[0]] = []
        elif computations and (match := _INSTRUCTION.fullmatch(line)):
            name, type, kind, operands, attributes = match.groups()
            instructions.append(Instruction(name, type, kind, _NAME.findall(operands), attributes))
    return computations
