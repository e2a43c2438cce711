"""The `jcaffe` command. Each verb is a module with a `declare(parser)` and a `main(arguments)`."""

import argparse
import os
import sys
from collections.abc import Sequence

from jcaffe.cli import run, summary
from jcaffe.errors import Error

VERBS = {"run": run, "summary": summary}


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="jcaffe", description="Caffe, reborn in JAX.")
    verbs = parser.add_subparsers(dest="verb", required=True, metavar="VERB")
    for name, module in VERBS.items():
        module.declare(verbs.add_parser(name, help=module.__doc__, description=module.__doc__, allow_abbrev=False))
    words = list(sys.argv[1:] if argv is None else argv)
    if verb := next((word for word in words if word in VERBS), None):  # Caffe takes flags before the verb too
        words.insert(0, words.pop(words.index(verb)))
    arguments = parser.parse_args(words)
    try:
        VERBS[arguments.verb].main(arguments)
        sys.stdout.flush()
    except Error as error:
        print(f"jcaffe {arguments.verb}: {error}", file=sys.stderr)
        return 1
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 0
