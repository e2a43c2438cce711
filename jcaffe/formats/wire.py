"""Reads and writes protobuf's wire format, field by field.

Weights go through here, not through message objects: arrays then move without being copied, and fields that forks
have renumbered are never interpreted.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from google.protobuf.message import DecodeError

Piece = bytes | memoryview

_VARINT, _DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}


class TruncatedError(DecodeError):
    """The data ends inside a field."""


class Field(NamedTuple):
    """One field of a serialized message, as views of its bytes."""

    number: int
    payload: memoryview | None  # the contents of a string, message or packed array; None for a plain number
    encoded: memoryview  # the whole field, with its tag


def fields(message: memoryview) -> Iterator[Field]:
    """Yields the fields of a serialized message, in order. Raises `DecodeError` if it is malformed."""
    end = 0
    while (start := end) < len(message):
        tag, end = read_varint(message, start)
        number, kind = tag >> 3, tag & 7
        payload = None
        if number and kind == _DELIMITED:
            size, end = read_varint(message, end)
            payload, end = message[end : end + size], end + size
        elif number and kind == _VARINT:
            _, end = read_varint(message, end)
        elif number and kind in _FIXED_SIZES:
            end += _FIXED_SIZES[kind]
        else:
            raise DecodeError
        if end > len(message):
            raise TruncatedError
        yield Field(number, payload, message[start:end])


def payloads(message: memoryview, number: int) -> list[memoryview]:
    """Returns the contents of every length-delimited field with this number."""
    return [field.payload for field in fields(message) if field.number == number and field.payload is not None]


def delimited(number: int, contents: Iterable[Piece]) -> list[Piece]:
    """Encodes one length-delimited field. Returns its header, followed by the pieces of `contents`."""
    pieces = list(contents)
    return [varint(number << 3 | _DELIMITED) + varint(sum(map(len, pieces))), *pieces]


def read_varint(data: Piece, position: int) -> tuple[int, int]:
    """Returns the varint at `position`, and the position after it. Raises `DecodeError` if it is malformed."""
    value = 0
    for index, byte in enumerate(data[position : position + 10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, position + index + 1
    raise TruncatedError if position + 10 > len(data) else DecodeError


def varint(value: int) -> bytes:
    """Encodes a non-negative integer as a varint."""
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + varint(value >> 7)
