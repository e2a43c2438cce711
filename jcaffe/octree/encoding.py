"""Parses and writes the `.octree` format, and parses its older form. It validates what it reads before indexing."""

import itertools
import struct
from collections.abc import Mapping, Sequence

import numpy as np

from jcaffe.errors import DataError
from jcaffe.octree.keys import DEEPEST
from jcaffe.octree.tree import PROPERTIES, Header, Octree, blank

MAGIC = b"_OCTREE_1.0_"
SETTINGS = struct.Struct("<16s4i?3x2f2?2x")
TABLES = np.dtype(
    [
        *((name, "<i4", 16) for name in ("counts", "starts", "occupied")),
        ("flags", "<i4"),
        *((name, "<i4", 16) for name in ("channels", "locations")),
        ("box", "<f4", (2, 3)),
        *((name, "u1") for name in ("extrapolate", "save_pts")),
        ("reserved", "u1", 254),
        ("offsets", "<i4", 16),
    ]
)
HEADER_SIZE = SETTINGS.size + TABLES.itemsize
_TYPES = dict(zip(PROPERTIES, ("<u4", "<i4", "<i4", "<f4", "<f4", "<f4"), strict=True))
EVERY_LEVEL = -1

Stored = dict[str, dict[int, np.ndarray]]
"""(channels, nodes) arrays by property and level."""


def parse_octree(data: bytes) -> Octree:
    """Parses the bytes of a `.octree` file of either form. Raises `DataError` if they are damaged or unsupported."""
    if data.startswith(b"_OCTREE_2.0_"):
        raise DataError("Not supported: 64-bit keys (_OCTREE_2.0_). Build it again with `jcaffe octree`.")
    if not data.startswith(MAGIC):
        return parse_legacy(data)
    if len(data) < HEADER_SIZE:
        raise DataError(f"it is truncated: it has {len(data)} bytes, but the header alone takes {HEADER_SIZE}.")
    _, size, depth, full, adp, adaptive, distance, normal, key2xyz, node_dis = SETTINGS.unpack_from(data)
    tables = np.frombuffer(data, TABLES, 1, SETTINGS.size)[0]
    counts = _checked_counts(tables["counts"], size, depth, full)
    if tables["starts"][: depth + 2].tolist() != [0, *itertools.accumulate(counts)]:
        raise _inconsistent(f"its running totals do not follow from the node counts {counts}")

    stored: Stored = {}
    columns = (tables[name].tolist() for name in ("channels", "locations", "offsets"))
    for index, (name, channels, location, offset) in enumerate(zip(PROPERTIES, *columns, strict=False)):
        if tables["flags"] >> index & 1:
            if not 1 <= channels <= len(data) or location not in (EVERY_LEVEL, depth) or offset < HEADER_SIZE:
                raise _inconsistent(f'its "{name}" has {channels} channels at level {location} and byte {offset}')
            stored[name] = _levels(data, offset, _TYPES[name], channels, counts, location == EVERY_LEVEL)
    first = next(level for level, count in enumerate(counts) if count)
    extras = bool(tables["extrapolate"]), bool(tables["save_pts"])
    header = Header(full, adp, adaptive, key2xyz, node_dis, distance, normal, *extras, first)
    return _assembled(header, stored, counts, size, tables["box"], tables["occupied"][: depth + 1].tolist())


def stored_counts(data: bytes) -> list[int]:
    """Returns the number of nodes in each level of a file's bytes. It reads only the header, if there is one."""
    if not data.startswith(MAGIC) or len(data) < HEADER_SIZE:
        return list(parse_octree(data).counts)
    _, size, depth, full, *_ = SETTINGS.unpack_from(data)
    counts = _checked_counts(np.frombuffer(data, "<i4", DEEPEST + 1, SETTINGS.size), size, depth, full)
    if 4 * sum(counts) > len(data):
        raise DataError(f"it is truncated: it has {len(data)} bytes, but claims {sum(counts)} nodes.")
    return counts


def parse_legacy(data: bytes, key2xyz: bool = True, adp_depth: int = 4, **parts: bool | None) -> Octree:
    """Parses the older form, which has no header. Raises `DataError` if the bytes are not a whole file of it.

    Such a file does not say which parts it has, so they are inferred from its length. `parts` may fix any of node_dis,
    node_label, split_label and adaptive.
    """
    numbers = np.frombuffer(data, "<i4", len(data) // 4)
    total, _, depth, full = numbers[:4].tolist() if len(numbers) > 4 else [0] * 4
    if not 1 <= depth <= DEEPEST or numbers[4 : 5 + depth].sum() != total or len(numbers) < 7 + 2 * depth:
        raise DataError(f"it is not an octree: it does not start with {MAGIC.decode()}, nor is it of the older form.")
    counts = _checked_counts(numbers[4:], 1, depth, full)
    finest, start = counts[-1], 7 + 2 * depth
    fitting = []
    for adaptive, node_dis, (label, split) in itertools.product((0, 1), (0, 1), ((0, 0), (1, 0), (0, 1))):
        choice = {"adaptive": adaptive, "node_dis": node_dis, "node_label": label, "split_label": split}
        end = start + 2 * total + (3 + node_dis) * (total if adaptive else finest)
        if len(data) == 4 * (end + label * finest + split * total) and all(
            parts.get(name) in (None, value) for name, value in choice.items()
        ):
            fitting.append((choice, end))
    if not fitting:
        raise DataError(f"it is an octree of the older form, but truncated, or not made with these parts: {parts}.")
    # Labels take as many bytes as displacements do, but few floats have the bits of a small integer.
    choice, end = next((each for each in fitting if np.all(np.abs(numbers[each[1] :] + 0.0) < 2**16)), fitting[0])

    channels = 3 + choice["node_dis"]
    stored = {
        "key": _levels(data, 4 * start, "<u4", 1, counts, True),
        "child": _levels(data, 4 * (start + total), "<i4", 1, counts, True),
        "feature": _levels(data, 4 * (start + 2 * total), "<f4", channels, counts, bool(choice["adaptive"])),
    }
    for name, part in (("label", "node_label"), ("split", "split_label")):
        if choice[part]:
            levels = _levels(data, 4 * end, "<i4", 1, counts, name == "split")
            stored[name] = {level: array.astype(np.float32) for level, array in levels.items()}
    header = Header(full, adp_depth, bool(choice["adaptive"]), key2xyz, bool(choice["node_dis"]))
    return _assembled(header, stored, counts, 1, np.array([[0] * 3, [2**depth] * 3], np.float32))


def _checked_counts(numbers: np.ndarray, size: int, depth: int, full: int) -> list[int]:
    if not (size > 0 and 0 <= full <= depth and 1 <= depth <= DEEPEST):
        raise _inconsistent(f"it claims {size} octrees, the depth {depth} (1 to {DEEPEST}) and the full depth {full}")
    counts = numbers[: depth + 1].tolist()
    first = next((level for level in range(full) if counts[level]), full)
    if min(counts) < 0 or counts[first : full + 1] != [size * 8**level for level in range(first, full + 1)]:
        raise _inconsistent(f"the node counts {counts} are not those of {size} octrees that are full to level {full}")
    return counts


def _levels(
    data: bytes, offset: int, dtype: str, channels: int, counts: Sequence[int], everywhere: bool
) -> dict[int, np.ndarray]:
    arrays = {}
    for level in range(0 if everywhere else len(counts) - 1, len(counts)):
        if (end := offset + 4 * channels * counts[level]) > len(data):
            raise DataError(f"it is truncated: it has {len(data)} bytes, but needs at least {end}.")
        arrays[level], offset = np.ndarray((channels, counts[level]), dtype, data, offset), end
    return arrays


def _assembled(
    header: Header, stored: Stored, counts: list[int], size: int, box: np.ndarray, occupied: list[int] | None = None
) -> Octree:
    """Validates a file's arrays and returns its `Octree`. `occupied` is its claimed non-empty nodes in each level."""
    if len(stored.get("child", ())) != len(counts) or len(stored["child"][0]) != 1:
        raise _inconsistent('it lacks one "child" for each node of each level')
    children = [array[0] for array in stored["child"].values()]
    for level in range(header.first_level, len(counts)):
        found = children[level][children[level] != -1]
        if (found != np.arange(len(found), dtype=np.int32)).any():
            raise _inconsistent(f"the child indices of level {level} do not count up from 0")
        if occupied and occupied[level] != len(found):
            raise _inconsistent(f"level {level} has {len(found)} non-empty nodes, but claims {occupied[level]}")
        if counts[level + 1 : level + 2] not in ([], [8 * len(found)]):
            raise _inconsistent(f"level {level} has {len(found)} non-empty nodes, but {counts[level + 1]} children")

    values = [
        {name: stored[name][level] for name in PROPERTIES[3:] if level in stored.get(name, ())}
        for level in range(len(counts))
    ]
    for level, each in enumerate(values):
        for name, array in each.items():
            if not np.isfinite(array).all():
                raise _inconsistent(f'its "{name}" holds NaN or infinity at level {level}')
            if level < header.first_level:
                each[name] = blank(name, len(array), size * 8**level)
    children[: header.first_level] = (np.arange(size * 8**level, dtype=np.int32) for level in range(header.first_level))
    keys = tuple(array[0] for array in stored.get("key", {}).values())
    boxes = np.repeat(box[None], size, axis=0)
    return Octree(header, tuple(children), tuple(values), boxes, keys if len(keys) == len(counts) else None)


def _inconsistent(what: str) -> DataError:
    return DataError(f"the octree is inconsistent: {what}. Build or copy it again.")


def octree_bytes(octree: Octree, neighbours: Mapping[int, np.ndarray] | None = None, start: int = 720) -> bytes:
    """Serialises an octree in the `.octree` format, with the tables of `neighbours` by level if they are given.

    The arrays begin at byte `start`. O-CNN's builder puts them at 720, and its Caffe right after the header.
    """
    header, kept = octree.header, range(octree.header.first_level, octree.depth + 1)
    keys = octree.stored_keys or octree.keys(header.key2xyz)
    stored: Stored = {
        "key": {level: keys[level][None] for level in kept},
        "child": {level: octree.children[level][None] for level in kept},
        "neigh": {level: neighbours[level].reshape(8, -1) for level in kept} if neighbours else {},
    }
    for name in PROPERTIES[3:]:
        stored[name] = {level: octree.values[level][name] for level in kept if name in octree.values[level]}

    tables = np.zeros(1, TABLES)[0]
    for level in kept:
        tables["counts"][level] = len(octree.children[level])
        tables["occupied"][level] = np.count_nonzero(octree.children[level] >= 0)
    tables["starts"][1 : octree.depth + 3] = tables["counts"][: octree.depth + 2].cumsum()
    tables["box"], tables["extrapolate"], tables["save_pts"] = octree.boxes[0], header.extrapolate, header.save_pts
    bodies = [b"".join(x.astype(_TYPES[name]).tobytes() for x in levels.values()) for name, levels in stored.items()]
    tables["offsets"][: len(bodies) + 1] = np.cumsum([start, *map(len, bodies)])
    for index, levels in enumerate(stored.values()):
        if levels:
            tables["flags"] |= 1 << index
            tables["channels"][index] = len(levels[octree.depth])
            tables["locations"][index] = EVERY_LEVEL if len(levels) == len(kept) else octree.depth
    depths, limits = (octree.depth, header.full_depth, header.adp_depth), (header.th_distance, header.th_normal)
    settings = SETTINGS.pack(MAGIC, octree.size, *depths, header.adaptive, *limits, header.key2xyz, header.node_dis)
    return (settings + tables.tobytes()).ljust(start, b"\0") + b"".join(bodies)
