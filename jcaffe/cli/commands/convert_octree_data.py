"""Make a database from a list of .octree files and labels."""

import argparse
from pathlib import Path

from jcaffe.cli import flags
from jcaffe.cli.flags import flag, switch
from jcaffe.cli.octree_databases import store_octrees
from jcaffe.data.lists import read_labelled_list, under
from jcaffe.errors import DataError


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("root", metavar="ROOTFOLDER/", help="where the listed names start")
    parser.add_argument("list", metavar="LISTFILE", help="an octree and a label on each line")
    parser.add_argument("target", metavar="DB_NAME", help="the folder to make")
    flags.declare_backend(parser)
    switch(parser, "shuffle", "mix the octrees; on unless -noshuffle is given", default=True)
    flag(parser, "seed", "the seed of the shuffle; 0 unless given", type=int, default=0)
    switch(parser, "remove", "delete the listed files once the database is complete")


def main(arguments: argparse.Namespace) -> None:
    listed = [(name, label) for _, name, label in read_labelled_list(arguments.list, "an octree", "chair.octree")]
    print(f"A total of {len(listed)} octrees.")
    seed = arguments.seed if arguments.shuffle else None
    store_octrees(arguments.root, listed, arguments.target, arguments.backend, seed)
    print(f"Processed {len(listed)} files.")
    for name, _ in listed if arguments.remove else ():
        try:
            Path(under(arguments.root, name)).unlink(missing_ok=True)
        except OSError as error:
            raise DataError(
                f"{error.filename}: cannot be removed: {error.strerror}. The database is complete."
            ) from None
