"""Implements the `jcaffe` command line. Each of its commands is a module in `commands`."""

import argparse
import importlib
import os
import pkgutil
import sys
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from types import ModuleType

from jcaffe.cli import commands, gflags, glog, process, user_layers
from jcaffe.errors import Error

_RETIRED = {"finetune_net": "train", "net_speed_benchmark": "time", "test_net": "test", "train_net": "train"}
"""The tools that Caffe 1.0 keeps only to name the command that replaced them."""


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command that `argv` names, and returns the exit status: 0, or 1 after printing an error.

    `argv` defaults to the process's own arguments, and only then is the process tuned for a fast start. As usual with
    argparse, `-help` and wrong flags raise `SystemExit`.
    """
    names = [module.name for module in pkgutil.iter_modules(commands.__path__)]
    words = list(sys.argv[1:] if argv is None else argv)
    command_name = next((word for word in words if word in names), None)
    try:
        if words and words[0] in _RETIRED:
            raise Error(f"{words[0]} is retired, as it is in Caffe. Use jcaffe {_RETIRED[words[0]]}.")
        if command_name:  # Caffe takes flags before the command too
            words = [words.pop(words.index(command_name)), *glog.from_environment(), *gflags.expand(words)]
        with process.fast_startup(words) if argv is None else nullcontext():
            modules = {
                name: importlib.import_module(f"{commands.__name__}.{name}")
                for name in ([command_name] if command_name else names)
            }
        arguments = gflags.parse(_parser(modules), words)
        with glog.configure_logging(arguments):
            gflags.report_unused(arguments)
            user_layers.import_all(getattr(arguments, "layers", ()))
            modules[arguments.command].main(arguments)
        sys.stdout.flush()
    except Error as error:
        print(f"jcaffe {command_name}: {error}" if command_name else f"jcaffe: {error}", file=sys.stderr)
        return 1
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 0


def _parser(modules: Mapping[str, ModuleType]) -> argparse.ArgumentParser:
    parser = gflags.Parser(prog="jcaffe", description="Caffe, reborn in JAX.")
    gflags.declare_help(parser)
    choices = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, module in modules.items():
        command = choices.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.declare(command)
        glog.declare(command)
        gflags.declare(command, name)
    return parser
