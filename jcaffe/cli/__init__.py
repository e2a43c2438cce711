"""The `jcaffe` command."""

import argparse
import importlib
import os
import pkgutil
import sys
from collections.abc import Sequence
from contextlib import nullcontext

from jcaffe.cli import process, verbs
from jcaffe.errors import Error


def main(argv: Sequence[str] | None = None) -> int:
    names = [module.name for module in pkgutil.iter_modules(verbs.__path__)]
    words = list(sys.argv[1:] if argv is None else argv)
    if verb := next((word for word in words if word in names), None):  # Caffe takes flags before the verb too
        words.insert(0, words.pop(words.index(verb)))
    with process.starting(words) if argv is None else nullcontext():
        modules = {name: importlib.import_module(f"{verbs.__name__}.{name}") for name in ([verb] if verb else names)}

    parser = argparse.ArgumentParser(prog="jcaffe", description="Caffe, reborn in JAX.")
    choices = parser.add_subparsers(dest="verb", required=True, metavar="VERB")
    for name, module in modules.items():
        module.declare(choices.add_parser(name, help=module.__doc__, description=module.__doc__, allow_abbrev=False))
    arguments = parser.parse_args(words)
    try:
        modules[arguments.verb].main(arguments)
        sys.stdout.flush()
    except Error as error:
        print(f"jcaffe {arguments.verb}: {error}", file=sys.stderr)
        return 1
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 0
