"""Compute the mean image of a database, and print the mean of each channel."""

import argparse
from pathlib import Path

import numpy as np

from jcaffe.cli import flags
from jcaffe.cli.converting import with_progress
from jcaffe.data.convert import mean_image
from jcaffe.errors import DataError
from jcaffe.formats import files, wire
from jcaffe.formats.database import open_database
from jcaffe.formats.schema import BlobProto


def declare(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [FLAGS] INPUT_DB [OUTPUT_FILE]"
    parser.add_argument("database", metavar="INPUT_DB")
    parser.add_argument("output", metavar="OUTPUT_FILE", help="a .binaryproto file").required = False
    flags.declare_backend(parser)


def main(arguments: argparse.Namespace) -> None:
    database = open_database(arguments.database, arguments.backend)
    if (output := Path(arguments.output or "")).is_file() and output.resolve().parent.samefile(arguments.database):
        raise DataError(f"{output} is one of the files in the database's folder. Give the mean another name.")
    mean, count = mean_image(arguments.database, with_progress(database.scan(), total=None))
    print(f"Processed {count} files.")
    if arguments.output:
        channels, height, width = mean.shape  # in the older fields, from which people's scripts read them
        blob = BlobProto(num=1, channels=channels, height=height, width=width)
        values = wire.delimited(BlobProto.DATA_FIELD_NUMBER, [mean.astype("<f4").tobytes()])
        with files.replacing(arguments.output, DataError) as draft:
            draft.write_bytes(b"".join([blob.SerializeToString(), *values]))
    print(f"Number of channels: {len(mean)}")
    for channel, value in enumerate(mean.mean(axis=(1, 2), dtype=np.float64)):
        print(f"mean_value channel [{channel}]: {value:g}")
