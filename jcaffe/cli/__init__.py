"""The `jcaffe` command."""

import argparse
import importlib
import os
import pkgutil
import sys
import time
from collections.abc import Sequence

from jcaffe.cli import verbs
from jcaffe.cli.memory import keep_freed_memory
from jcaffe.errors import Error


def main(argv: Sequence[str] | None = None) -> int:
    if argv is None:  # the process is ours
        keep_freed_memory()
        # XLA logs an error for each program that it reloads on some Intel processors. Real ones are raised as well.
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    began = time.time()
    names = [module.name for module in pkgutil.iter_modules(verbs.__path__)]
    words = list(sys.argv[1:] if argv is None else argv)
    if verb := next((word for word in words if word in names), None):  # Caffe takes flags before the verb too
        words.insert(0, words.pop(words.index(verb)))
    modules = {name: importlib.import_module(f"{verbs.__name__}.{name}") for name in ([verb] if verb else names)}

    parser = argparse.ArgumentParser(prog="jcaffe", description="Caffe, reborn in JAX.")
    choices = parser.add_subparsers(dest="verb", required=True, metavar="VERB")
    for name, module in modules.items():
        module.declare(choices.add_parser(name, help=module.__doc__, description=module.__doc__, allow_abbrev=False))
    arguments = parser.parse_args(words)
    if argv is None and (cache := sys.modules.get("jcaffe.compiler.cache")):  # if the verb can run a net
        cache.enable(began)
    try:
        modules[arguments.verb].main(arguments)
        sys.stdout.flush()
    except Error as error:
        print(f"jcaffe {arguments.verb}: {error}", file=sys.stderr)
        return 1
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 0
