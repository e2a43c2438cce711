"""Finds the rows of many octree files at once, and makes the checks of `parse_octree` that their headers allow."""

import struct
from collections.abc import Sequence

import numpy as np

from jcaffe.kernels.cpu.direct_call import address
from jcaffe.octree.batch_merger import Located, Source
from jcaffe.octree.encoding import EVERY_LEVEL, HEADER_SIZE, MAGIC, SETTINGS, TABLES
from jcaffe.octree.tree import PROPERTIES, Octree

Files = tuple[np.ndarray, np.ndarray, np.ndarray]
"""A uint8 buffer, and the starts and sizes of the files in it."""


class FileLocator:
    """Locates files whose headers differ from that of `contents`, which holds `first`, only in sizes and boxes."""

    def __init__(self, contents: bytes, first: Octree, sources: Sequence[Source]) -> None:
        tables, self._levels = np.frombuffer(contents, TABLES, 1, SETTINGS.size)[0], first.depth + 1
        mask = np.zeros(1, TABLES)[0]
        mask["counts"][: first.header.full_depth + 1], mask["flags"] = -1, -1
        mask["extrapolate"] = mask["save_pts"] = 255
        present = [index for index in range(len(PROPERTIES)) if tables["flags"] >> index & 1]
        mask["channels"][present] = mask["locations"][present] = -1
        settings = struct.pack("<12s4x4iB3x2i2B2x", b"\xff" * len(MAGIC), -1, -1, -1, -1, 255, -1, -1, 255, 255)
        self._mask = np.frombuffer(settings + mask.tobytes(), np.uint32)
        self._header, self._present = np.frombuffer(contents, np.uint32, len(self._mask)) & self._mask, present

        def bytes_before(index: int, level: int, channel: int) -> np.ndarray:
            """Returns how many bytes of a property come before this row, for each node of each level."""
            factors = np.zeros(self._levels + 1, np.int64)
            factors[0 if tables["locations"][index] == EVERY_LEVEL else first.depth : level] = tables["channels"][index]
            factors[level] = channel
            return 4 * factors[:-1]

        self._properties = [PROPERTIES.index(source.name) for source in sources]
        rows = zip(self._properties, sources, strict=True)
        self._row_starts = np.array([bytes_before(index, *source[1:]) for index, source in rows]).T
        self._property_sizes = np.array([bytes_before(index, self._levels, 0) for index in present]).T

    @staticmethod
    def suits(contents: bytes, first: Octree) -> bool:
        """Tells whether a file is of the kind that can be located: of the current form, with one whole octree."""
        return contents.startswith(MAGIC) and first.size == 1 and not first.header.first_level

    def __call__(self, parts: Sequence[Files]) -> tuple[Located, np.ndarray] | None:
        """Returns where the files' rows are, and the (N, levels) non-empty nodes that they claim to have.

        Returns None if a header is of another kind or inconsistent, or if a row would lie outside its file.
        """
        sizes = np.concatenate([sizes for _, _, sizes in parts])
        if sizes.min() < HEADER_SIZE:
            return None
        headers = np.concatenate([_headers(buffer)[starts] for buffer, starts, _ in parts])
        tables = headers[:, SETTINGS.size :].view(TABLES)[:, 0]
        counts, occupied = (tables[name][:, : self._levels].astype(np.int64) for name in ("counts", "occupied"))
        offsets, totals = tables["offsets"].astype(np.int64), tables["starts"]
        used = offsets[:, self._present]
        if (
            ((headers.view(np.uint32) & self._mask) != self._header[None]).any()
            or min(counts.min(), occupied.min(), used.min() - HEADER_SIZE) < 0
            or (counts[:, 1:] != 8 * occupied[:, :-1]).any()
            or totals[:, 0].any()
            or (totals[:, 1 : self._levels + 1] != counts.cumsum(1)).any()
            or (used + counts @ self._property_sizes > sizes[:, None]).any()
        ):
            return None
        files = np.concatenate([starts + address(buffer) for buffer, starts, _ in parts])
        addresses = files[:, None] + offsets[:, self._properties] + counts @ self._row_starts
        return Located(addresses, counts, tables["box"].copy(), parts), occupied


def _headers(buffer: np.ndarray) -> np.ndarray:
    """Returns a view of the buffer in which a header starts at every byte."""
    return np.ndarray((len(buffer) - HEADER_SIZE + 1, HEADER_SIZE), np.uint8, buffer, strides=(1, 1))
