"""Strips the metadata from an image file before Pillow sees it.

Caffe and OpenCV ignore metadata that is large or damaged, where Pillow warns or refuses the image.
"""

import struct
import zlib
from collections.abc import Iterable

Span = tuple[int, int]

_PNG, _JPEG, _EXIF = b"\x89PNG\r\n\x1a\n", b"\xff\xd8\xff", b"Exif\0\0"
_CHUNK = struct.Struct(">I4s")  # its size and its type
_COLOUR_TYPE = 25  # the offset of this field of a PNG's header
_TRANSPARENCY_SIZES = {b"\0": range(2, 3), b"\2": range(6, 7), b"\3": range(1, 257)}  # by colour type
_APP0, _APP1, _APP14, _COMMENT, _SCAN = 0xE0, 0xE1, 0xEE, 0xFE, 0xDA  # JPEG's markers
_COLOUR_SEGMENTS = {_APP0: (b"JFIF\0", 14), _APP14: (b"Adobe", 12)}  # how each starts, and its least size
_TIFF = b"II*\0", b"MM\0*"
_ENTRY_SIZE, _ORIENTATION = 12, 274
_TEXT_TAGS = {270, 271, 272, 305, 306, 33432}  # those that OpenCV reads
_FRACTION_TAGS = {282: 1, 283: 1, 318: 2, 319: 6, 529: 3, 532: 6}  # and how many fractions it reads of each
_PIXEL_TAGS = {*range(254, 267), 273, _ORIENTATION, 277, 278, 279, 284, 292, 293, 317, 320, *range(322, 326), 332}
_PIXEL_TAGS |= {338, 339, 347, *range(512, 533)}


def split_metadata(data: bytes) -> tuple[bytes, bytes]:
    """Returns a PNG, JPEG or TIFF file with only what its pixels depend on, and its EXIF block.

    A file of any other format is returned unchanged.
    """
    if data.startswith(_TIFF):
        return _strip_tiff(data), b""
    if data.startswith(_PNG):
        return _split_png(data)
    return _split_jpeg(data) if data.startswith(_JPEG) else (data, b"")


def _split_png(data: bytes) -> tuple[bytes, bytes]:
    transparency = _TRANSPARENCY_SIZES.get(data[_COLOUR_TYPE : _COLOUR_TYPE + 1], ())
    needed = {b"gAMA": (4,), b"sRGB": (1,), b"tRNS": transparency}  # and the sizes that they may have
    dropped, exif, at = [], b"", len(_PNG)
    while at + _CHUNK.size <= len(data):
        size, kind = _CHUNK.unpack_from(data, at)
        if (end := at + _CHUNK.size + size + 4) > len(data) or kind == b"IEND":
            break
        if kind == b"IDAT":
            needed = {}  # they count only before the pixels
        elif kind[:1].islower():  # a decoder may skip it
            is_wanted = kind == b"eXIf" or size in needed.get(kind, ())
            is_kept = is_wanted and zlib.crc32(data[at + 4 : end - 4]) == int.from_bytes(data[end - 4 : end])
            if kind == b"eXIf" and is_kept:
                exif = exif or data[at + _CHUNK.size : end - 4]
            if kind == b"eXIf" or not is_kept:
                dropped.append((at, end))
        at = end
    return _without(data, dropped), exif


def _split_jpeg(data: bytes) -> tuple[bytes, bytes]:
    dropped, exif, at = [], b"", 2
    while 0 <= (at := data.find(b"\xff", at)) < len(data) - 4 and (marker := data[at + 1]) != _SCAN:
        if marker == 0xFF or marker < 0xC0 or 0xD0 <= marker <= 0xD9:  # filling, junk, or a marker with no segment
            at += 1
            continue
        end = at + 2 + max(int.from_bytes(data[at + 2 : at + 4]), 2)
        if _APP0 <= marker <= _APP0 + 15 or marker == _COMMENT:
            if marker == _APP1 and data.startswith(_EXIF, at + 4) and orientation(exif) == 1:
                exif = data[at + 4 : end]
            start, least = _COLOUR_SEGMENTS.get(marker, (None, 0))
            if not (start and data.startswith(start, at + 4) and end - at - 4 >= least):
                dropped.append((at, end))
        at = end
    return _without(data, dropped), exif


def _strip_tiff(data: bytes) -> bytes:
    """Strips a TIFF's metadata tags. The first directory is rewritten in place, so that every offset still holds."""
    order, start, entries = _directory(data)
    if len(kept := [entry for tag, entry in entries if tag in _PIXEL_TAGS]) == len(entries):
        return data
    directory = b"".join([struct.pack(f"{order}H", len(kept)), *kept, bytes(4)])
    return b"".join([memoryview(data)[:start], directory, memoryview(data)[start + len(directory) :]])


def orientation(exif: bytes) -> int:
    """Returns the orientation in an EXIF block, or 1 if it has none or OpenCV would give up before that entry."""
    exif = exif.removeprefix(_EXIF)
    order, _, entries = _directory(exif + bytes(2))  # an orientation does not need the last two bytes of its entry
    for tag, entry in entries:
        count, offset = struct.unpack_from(f"{order}II", entry, 4)
        if tag == _ORIENTATION:
            return struct.unpack_from(f"{order}H", entry, 8)[0]
        if tag in _TEXT_TAGS and count > 4 and offset + count > len(exif):
            break
        if tag in _FRACTION_TAGS and offset + 8 * _FRACTION_TAGS[tag] > len(exif):
            break
    return 1


def _directory(tiff: bytes) -> tuple[str, int, list[tuple[int, bytes]]]:
    """Returns the byte order, the offset of the first directory, and each of its whole entries with its tag.

    An EXIF block has the form of a TIFF too.
    """
    order = "<" if tiff.startswith(b"II") else ">"
    magic, start = struct.unpack_from(f"{order}HI", tiff, 2) if len(tiff) >= 8 else (0, 0)
    if magic != 42 or start + 2 > len(tiff):
        return order, 0, []
    count = min(struct.unpack_from(f"{order}H", tiff, start)[0], (len(tiff) - start - 2) // _ENTRY_SIZE)
    entries = (tiff[at : at + _ENTRY_SIZE] for at in range(start + 2, start + 2 + count * _ENTRY_SIZE, _ENTRY_SIZE))
    return order, start, [(struct.unpack_from(f"{order}H", entry)[0], entry) for entry in entries]


def _without(data: bytes, spans: Iterable[Span]) -> bytes:
    kept, at = [], 0
    for start, end in spans:
        kept.append(memoryview(data)[at:start])
        at = end
    return b"".join([*kept, memoryview(data)[at:]]) if kept else data
