"""Holds the kernel that merges the arrays of several octrees into the padded ones of a batch, on the host."""

from typing import NamedTuple

import numpy as np

from jcaffe.kernels.cpu.direct_call import call
from jcaffe.kernels.cpu.emitter import INT, INT32, Code, Pointer, Value
from jcaffe.kernels.cpu.processor import Processor

_EXPONENT = 0x7F800000  # all of these bits are set in NaN and infinity


class Row(NamedTuple):
    """One row of the result, which joins a row of each octree. Places and lengths count the result's 32-bit words."""

    level: int
    start: int
    length: int
    padding: int  # the bits of each word after the last octree's
    is_children: bool = False  # if not, it holds floats
    parents_start: int = 0  # of the row that gets the index of each non-empty node, and is padded with -1
    parents_length: int = 0  # at least 1 for children: the last entry is always padding


def merge(
    processor: Processor, out: np.ndarray, rows: np.ndarray, addresses: np.ndarray, counts: np.ndarray
) -> np.ndarray:
    """Fills the `rows` of `out`, which are a table of `Row`s. Children are renumbered to count up through the batch.

    Octree n has `counts[n, level]` words for row r at `addresses[n, r]`. The caller answers for those, and for the rows
    lying inside `out`. Returns an entry for each address: the non-empty nodes among children, 0 for floats, or -1 if
    the children do not count up from 0 or a float is not finite.
    """
    tables = [np.ascontiguousarray(table, np.int64) for table in (rows, addresses, counts)]
    found = np.empty(addresses.shape, np.int64)
    call(_merge, processor, (), out, found, *tables, *addresses.shape, counts.shape[1])
    return found


def _merge(code: Code, *args: Value) -> None:
    out, (found, rows, addresses, counts) = args[0].pointer(INT32), (each.pointer(INT) for each in args[1:5])
    octrees, row_count, levels = args[5:]
    for r in code.range(row_count):
        fields = (rows[r * len(Row._fields) + index] for index in range(len(Row._fields)))
        level, start, length, padding, is_children, parents_start, parents_length = fields
        nodes, ranks = code.variable(0), code.variable(0)
        for n in code.range(octrees):
            source, target = addresses[n * row_count + r].pointer(INT32), out + (start + nodes.value)
            count, result = (
                counts[n * levels + level].at_least(0).at_most(length - nodes.value),
                found + (n * row_count + r),
            )
            with code.when(is_children.equals(0)):
                result[0] = code.select(_copy_floats(code, source, target, count), 0, -1)
            with code.when(is_children > 0):
                before, parents = ranks.value, out + parents_start
                ranks.value, is_valid = _renumber(
                    code, source, target, count, nodes.value, before, parents, parents_length
                )
                result[0] = code.select(is_valid, ranks.value - before, -1)
            nodes.value += count
        _pad(code, out + start, nodes.value, length, padding.to(INT32))
        _pad(
            code,
            out + parents_start,
            ranks.value.at_most(parents_length - 1).at_least(0),
            parents_length,
            code.value(-1, INT32),
        )


def _copy_floats(code: Code, source: Pointer, target: Pointer, count: Value) -> Value:
    """Copies floats, and returns whether all are finite."""
    whole = count & -code.lanes
    highest = code.variable(code.broadcast(code.value(0, INT32)))
    for at in code.range(0, whole, code.lanes):
        target.store(words := source.load_unaligned(at, code.lanes), at)
        highest.value = highest.value.at_least(words & _EXPONENT)
    for at in code.range(whole, count):
        target[at] = word = source.load_unaligned(at, 0)
        highest.value = highest.value.at_least(word & _EXPONENT)
    return ~highest.value.equals(_EXPONENT).any()


def _renumber(
    code: Code, source: Pointer, target: Pointer, count: Value, node: Value, first: Value, parents: Pointer, room: Value
) -> tuple[Value, Value]:
    """Copies children with ranks from `first` on. Returns the next rank, and whether they counted up from 0.

    It has no branch, as nodes are empty at random: each node's index goes to the next rank's entry of `parents`.
    """
    rank, errors = code.variable(first), code.variable(code.value(0, INT32))
    for at in code.range(count):
        child, current = source.load_unaligned(at, 0), rank.value
        empty = code.value(0, INT32) - (child >> 31)  # all ones if it is negative
        target[at] = current.to(INT32) | empty
        errors.value |= child ^ ((current - first).to(INT32) | empty)
        parents[current.at_most(room - 1)] = (node + at).to(INT32)
        rank.value = current + 1 + empty.to(INT)
    return rank.value, errors.value.equals(0)


def _pad(code: Code, row: Pointer, start: Value, end: Value, word: Value) -> None:
    whole = start + (end - start & -code.lanes)
    for at in code.range(start, whole, code.lanes):
        row.store(code.broadcast(word), at)
    for at in code.range(whole, end):
        row[at] = word
