"""Make a database from MNIST's idx files, or any like them. They may be gzipped."""

import argparse

from jcaffe.cli import flags
from jcaffe.cli.converting import store
from jcaffe.data.convert import numbered_records
from jcaffe.formats.database import new_database
from jcaffe.formats.datasets import read_mnist


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("images", metavar="IMAGE_FILE")
    parser.add_argument("labels", metavar="LABEL_FILE")
    parser.add_argument("database", metavar="DB_NAME", help="the folder to make")
    flags.declare_backend(parser)


def main(arguments: argparse.Namespace) -> None:
    with new_database(arguments.database, arguments.backend) as draft:
        images, labels = read_mnist(arguments.images, arguments.labels)
        count = store(draft, numbered_records(zip(images, labels.tolist(), strict=True), digits=8), len(labels))
    print(f"Processed {count} files.")
