"""Fuzzes one parser with atheris: `python -m checks.fuzz TARGET [--seconds 600] [libFuzzer's flags, or saved inputs]`.

It stops at the first input that gives anything but a value or a `jcaffe.Error`, and saves it in `build/fuzz`. A warning
counts as a failure, and so does an input that takes 5 s or 1 GB. All times are CPU time.
"""

import argparse
import logging
import os
import random
import resource
import signal
import sys
import time
import warnings
from contextlib import suppress
from pathlib import Path

import atheris
from google.protobuf.message import DecodeError

with atheris.instrument_imports(include=["jcaffe.formats", "jcaffe.octree", "jcaffe.limits"]):
    import jcaffe
    from checks.parsers import TARGETS
    from jcaffe.formats import schema, wire

_SECONDS_EACH, _BYTES_EACH = 5, 2**30


class Hang(BaseException):
    """No parser catches this."""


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
    if arguments.target == "upgrades":
        flags.append(f"-dict={_dictionary(arguments.out / 'words')}")
    path, end = arguments.out / f"input.{arguments.target}", time.process_time() + arguments.seconds

    def run(data: bytes) -> None:
        if time.process_time() > end:
            os.kill(os.getpid(), signal.SIGUSR1)  # libFuzzer prints its figures and ends
        path.unlink(missing_ok=True)
        path.write_bytes(data)
        signal.setitimer(signal.ITIMER_PROF, _SECONDS_EACH)
        with suppress(jcaffe.Error):
            target.read(path)
        signal.setitimer(signal.ITIMER_PROF, 0)

    _be_strict()
    usual = ["-max_len=4096", "-timeout=900", "-print_final_stats=1", f"-artifact_prefix={corpus}-"]
    mutator = {"custom_mutator": _mutate} if target.is_protobuf else {}
    atheris.Setup([sys.argv[0], *usual, *flags], run, **mutator)
    atheris.Fuzz()


def _be_strict() -> None:
    def hang(*_: object) -> None:
        raise Hang

    signal.signal(signal.SIGPROF, hang)
    warnings.simplefilter("error")
    logging.disable()
    in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (in_use + _BYTES_EACH,) * 2)


def _mutate(data: bytes, largest: int, seed: int) -> bytes:
    """Often changes one nested field and mends the lengths around it, which changing bytes alone seldom does."""
    chance = random.Random(seed)
    with suppress(DecodeError):
        fields = list(wire.fields(memoryview(data)))
        if fields and chance.random() < 0.7 and (chosen := chance.choice(fields)).payload:
            changed = b"".join(wire.delimited(chosen.number, [_mutate(bytes(chosen.payload), largest, seed + 1)]))
            return b"".join(changed if field is chosen else field.encoded for field in fields)[:largest]
    return atheris.Mutate(data, min(largest, 2 * len(data) + 16))


def _dictionary(path: Path) -> Path:
    """The schema's words, for libFuzzer to insert."""
    messages = schema.DESCRIPTOR.message_types_by_name.values()
    words = {f" {f.name}{' {} ' if f.message_type else ': 1 '}" for message in messages for f in message.fields}
    words |= {word for message in messages for enum in message.enum_types for word in enum.values_by_name}
    path.write_text("".join(f'"{word}"\n' for word in sorted(words)))
    return path


if __name__ == "__main__":
    main()
