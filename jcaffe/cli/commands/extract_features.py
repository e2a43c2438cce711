"""Run a net on its data layers, and store blobs in databases, with one record for each sample."""

import argparse
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import jax
import numpy as np

from jcaffe.cli import flags
from jcaffe.cli.converting import with_progress
from jcaffe.errors import Error
from jcaffe.formats.database import BACKENDS, new_database
from jcaffe.formats.datum import float_record
from jcaffe.formats.schema import SolverParameter
from jcaffe.runtime import load
from jcaffe.training.devices import choose


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("weights", metavar="WEIGHTS", help="a caffemodel or HDF5 file")
    parser.add_argument("model", metavar="PROTOTXT", help="a net with a data layer in its TEST phase")
    parser.add_argument("blobs", metavar="BLOB[,BLOB...]", type=flags.listing(str))
    parser.add_argument("databases", metavar="DB_NAME[,DB_NAME...]", type=flags.listing(str), help="one for each blob")
    parser.add_argument("batches", metavar="NUM_MINI_BATCHES", type=flags.positive)
    parser.add_argument("backend", metavar="DB_TYPE", type=str.lower, choices=list(BACKENDS), help="lmdb or leveldb")
    parser.add_argument("mode", nargs="?", type=str.upper, choices=["CPU", "GPU"], help="by default, JAX's choice")
    parser.add_argument("device", nargs="?", metavar="DEVICE_ID", type=int, default=0)
    flags.declare_precision(parser)
    flags.declare_layer_types(parser)


def main(arguments: argparse.Namespace) -> None:
    names, paths = arguments.blobs, arguments.databases
    if not names or not len(names) == len(paths) == len({Path(path).resolve() for path in paths}):
        raise Error(f"Each blob needs a database of its own, but the blobs are {names} and the databases {paths}.")
    device = choose(None, SolverParameter(solver_mode=arguments.mode, device_id=arguments.device))[0]
    counts: Counter[str] = Counter()
    with jax.default_device(device), ExitStack() as stack:
        drafts = [stack.enter_context(new_database(path, arguments.backend)) for path in paths]
        options = {"outputs": dict.fromkeys(names), "precision": arguments.precision, "platform": device.platform}
        model = load(arguments.model, arguments.weights, dialect=arguments.dialect, **options)
        batches = stack.enter_context(model.net.batches())
        for number in with_progress(range(arguments.batches), arguments.batches, "batch"):
            blobs, model = model.step(next(batches), names, jax.random.key(number))
            for name, path, draft in zip(names, paths, drafts, strict=True):
                samples = np.atleast_1d(blobs[name])
                draft.put([(b"%010d" % key, float_record(sample)) for key, sample in enumerate(samples, counts[path])])
                counts[path] += len(samples)
    for name, path in zip(names, paths, strict=True):
        print(f"Extracted features of {counts[path]} query images for feature blob {name}")
