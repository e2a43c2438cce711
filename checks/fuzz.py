"""Fuzzes one parser with atheris: `python -m checks.fuzz TARGET [--seconds 600] [libFuzzer's flags, or saved inputs]`.

It stops at the first input that gives anything but a value or a `jcaffe.Error`, and saves it in `build/fuzz`. A warning
counts as a failure, and so does an input that takes 5 s or 1 GB. All times are CPU time.
"""

import argparse
import logging
import os
import random
import signal
import sys
import time
import warnings
from contextlib import suppress
from pathlib import Path

import atheris
from google.protobuf.message import DecodeError

from checks.caps import cap_memory, time_limit

with atheris.instrument_imports(include=["jcaffe.formats", "jcaffe.octree", "jcaffe.limits"]):
    import jcaffe
    from checks.parsers import TARGETS
    from jcaffe.formats import schema, wire

_FIELDS = [field for message in schema.DESCRIPTOR.message_types_by_name.values() for field in message.fields]
_WORDS = [f"{field.name}{' { }' if field.message_type else ': 1'}".encode() for field in _FIELDS]
_WORDS += [name.encode() for field in _FIELDS if field.enum_type for name in field.enum_type.values_by_name]
_EXTREMES = [b"0", b"-1", b"2147483647", b"4294967295", b"1e39", b"nan", b'""', rb'"\0"', rb'"\377"', b"[]", b"{ }"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", choices=TARGETS)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--out", type=Path, default=Path("build/fuzz"))
    arguments, flags = parser.parse_known_args()
    target, corpus = TARGETS[arguments.target], arguments.out / arguments.target
    corpus.mkdir(parents=True, exist_ok=True)
    for index, seed in enumerate(target.seeds()):
        (corpus / f"seed{index}").write_bytes(seed)
    if all(flag.startswith("-") for flag in flags):
        flags.append(str(corpus))
    path, end = arguments.out / f"input.{arguments.target}", time.process_time() + arguments.seconds

    def run(data: bytes) -> None:
        if time.process_time() > end:
            os.kill(os.getpid(), signal.SIGUSR1)  # libFuzzer prints its figures and ends
        path.unlink(missing_ok=True)
        path.write_bytes(data)
        with time_limit(5), suppress(jcaffe.Error):
            target.read(path)

    warnings.simplefilter("error")
    logging.disable()
    cap_memory()
    usual = ["-max_len=4096", "-timeout=900", "-print_final_stats=1", f"-artifact_prefix={corpus}-"]
    mutator = {"custom_mutator": _mutate} if target.is_protobuf else {}
    atheris.Setup([sys.argv[0], *usual, *flags], run, **mutator)
    atheris.Fuzz()


def _mutate(data: bytes, largest: int, seed: int) -> bytes:
    """Often changes whole words of text, or one nested field and the lengths around it. Bytes alone seldom parse."""
    chance = random.Random(seed)
    if data.isascii() and len(tokens := data.split(b" ")) > 8 and chance.random() < 0.6:
        start, other = chance.randrange(len(tokens)), chance.randrange(len(tokens))
        new = chance.choice([tokens[other : other + chance.randrange(9)], [chance.choice(_WORDS + _EXTREMES * 50)]])
        tokens[start : start + chance.choice([0, 1, len(new)])] = new
        return b" ".join(tokens)[:largest]
    with suppress(DecodeError):
        fields = list(wire.fields(memoryview(data)))
        if fields and chance.random() < 0.7 and (chosen := chance.choice(fields)).payload:
            changed = b"".join(wire.delimited(chosen.number, [_mutate(bytes(chosen.payload), largest, seed + 1)]))
            return b"".join(changed if field is chosen else field.encoded for field in fields)[:largest]
    return atheris.Mutate(data, min(largest, 2 * len(data) + 16))


if __name__ == "__main__":
    main()
