"""Make a train and a test database from the binary version of CIFAR-10."""

import argparse
from contextlib import ExitStack
from itertools import chain
from pathlib import Path

from jcaffe.cli.converting import store
from jcaffe.data.convert import numbered_records
from jcaffe.formats.database import BACKENDS, new_database
from jcaffe.formats.datasets import read_cifar

_FILES = {"train": [f"data_batch_{number}.bin" for number in range(1, 6)], "test": ["test_batch.bin"]}


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="INPUT_FOLDER", help="holds data_batch_1.bin and the rest")
    parser.add_argument("target", metavar="OUTPUT_FOLDER", help="receives cifar10_train_lmdb and cifar10_test_lmdb")
    parser.add_argument("backend", metavar="DB_TYPE", type=str.lower, choices=list(BACKENDS), help="lmdb or leveldb")


def main(arguments: argparse.Namespace) -> None:
    paths = {part: Path(arguments.target, f"cifar10_{part}_{arguments.backend}") for part in _FILES}
    counts = {}
    with ExitStack() as stack:  # both appear, or neither
        drafts = {part: stack.enter_context(new_database(path, arguments.backend)) for part, path in paths.items()}
        for part, names in _FILES.items():
            batches = [read_cifar(Path(arguments.source, name)) for name in names]
            samples = chain.from_iterable(zip(images, labels.tolist(), strict=True) for images, labels in batches)
            total = sum(len(labels) for _, labels in batches)
            counts[part] = store(drafts[part], numbered_records(samples, digits=5), total)
    for part, path in paths.items():
        print(f"Wrote {counts[part]} records to {path}.")
