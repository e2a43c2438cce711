"""Saves a net's outputs in the files that O-CNN's `caffe test -blob_prefix` writes."""

import argparse
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import numpy as np

from jcaffe.cli.flags import flag, switch
from jcaffe.errors import DataError
from jcaffe.formats import files

LEAST_SAVED = 4
"""The fewest values that an output must have to be saved. A smaller one is logged instead."""


def declare(parser: argparse.ArgumentParser) -> None:
    """Adds `-blob_prefix` and the flags that choose the files' format."""
    flag(parser, "blob_prefix", f"save each output of at least {LEAST_SAVED} values under this prefix, as O-CNN does")
    switch(parser, "save_seperately", "a file for each batch, or with =false one PREFIX<blob>.dat", default=True)
    switch(parser, "binary_mode", "a batch's file has float32 values, or with =false text", default=True)
    switch(parser, "blob_header", "a batch's binary file starts with its shape, unless =false", default=True)


class BlobFiles(ExitStack):
    """Saves outputs batch by batch. A file for all batches appears only when the context ends without an error."""

    def __init__(self, arguments: argparse.Namespace, iterations: int) -> None:
        super().__init__()
        self._arguments, self._iterations = arguments, iterations
        self._joined: dict[str, BinaryIO] = {}

    def save(self, number: int, name: str, blob: np.ndarray) -> None:
        """Saves the output `name` of batch number `number`."""
        arguments, values = self._arguments, blob.astype("<f4").tobytes()
        if not arguments.save_seperately:
            if name not in self._joined:
                self._joined[name] = self.enter_context(_new_file(f"{arguments.blob_prefix}{name}.dat"))
                self._joined[name].write(_integers(self._iterations, blob.size))
            self._joined[name].write(values)
            return
        with _new_file(f"{arguments.blob_prefix}{number:05}_{name}") as file:
            if arguments.binary_mode:
                file.write(_integers(blob.ndim, *blob.shape) * arguments.blob_header + values)
            else:
                np.savetxt(file, blob.ravel(), "%f")


@contextmanager
def _new_file(path: str) -> Iterator[BinaryIO]:
    with suppress(OSError):  # `replacing` reports it
        Path(path).parent.mkdir(parents=True, exist_ok=True)
    with files.replacing(path, DataError) as draft, draft.open("wb") as file:
        yield file


def _integers(*numbers: int) -> bytes:
    return np.array(numbers, "<i4").tobytes()
