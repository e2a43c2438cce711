"""Checks whether the field numbers in a binary net are unambiguous, since Caffe's forks reuse them."""

from collections.abc import Iterator
from typing import Any

from google.protobuf.message import Message

from jcaffe.formats.schema import EltwiseParameter, LayerParameter, NetParameter

_FIRST_OF_FORKS = 1001
_OLDER_FORMS = ("V0LayerParameter", "V1LayerParameter")  # which have such numbers of their own


def has_standard_numbers(net: NetParameter) -> bool:
    """Tells whether a net holds only fields that no fork is known to number differently."""
    return all(map(_is_unambiguous, net.layer)) and not any(_forks_fields(net))


def _is_unambiguous(spec: LayerParameter) -> bool:
    # One fork's ceil_mode is Caffe's round_mode with the opposite meaning, and one's STOCHASTIC_SUM is another's MIN.
    if spec.pooling_param.HasField("round_mode") or spec.eltwise_param.operation == EltwiseParameter.MIN:
        return False
    # Forks that left Caffe early gave the later numbers to blocks of their own.
    own = "recurrent" if spec.type in ("LSTM", "RNN") else spec.type.lower()
    late = (field.name for field, _ in spec.ListFields() if field.number >= spec.EMBED_PARAM_FIELD_NUMBER)
    return all(name.replace("_", "") == f"{own}param" for name in late)


def _forks_fields(message: Any) -> Iterator[str]:
    for field, value in message.ListFields():
        if field.number >= _FIRST_OF_FORKS and message.DESCRIPTOR.name not in _OLDER_FORMS:
            yield field.name
        elif field.message_type:
            for block in [value] if isinstance(value, Message) else value:
                yield from _forks_fields(block)
