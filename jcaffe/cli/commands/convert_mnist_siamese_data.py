"""Make a database of random pairs of MNIST's images, labelled 1 where both show one digit."""

import argparse

import numpy as np

from jcaffe.cli import flags
from jcaffe.cli.converting import store
from jcaffe.data.convert import numbered_records
from jcaffe.formats.database import new_database
from jcaffe.formats.datasets import read_mnist


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("images", metavar="IMAGE_FILE")
    parser.add_argument("labels", metavar="LABEL_FILE")
    parser.add_argument("database", metavar="DB_NAME", help="the folder to make")
    flags.declare_backend(parser, default="leveldb")


def main(arguments: argparse.Namespace) -> None:
    with new_database(arguments.database, arguments.backend) as draft:
        images, labels = read_mnist(arguments.images, arguments.labels)
        pairs = np.random.default_rng(0).integers(len(labels), size=(len(labels), 2))
        samples = ((images[pair, 0], int(labels[pair[0]] == labels[pair[1]])) for pair in pairs)
        count = store(draft, numbered_records(samples, digits=8), len(pairs))
    print(f"Processed {count} pairs.")
