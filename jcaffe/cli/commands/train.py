"""Train or fine-tune a model."""

import argparse
import logging
import signal
import threading
from contextlib import ExitStack

import jax

from jcaffe.cli import cluster, devices, flags, solver_flags
from jcaffe.cli.flags import flag, listing
from jcaffe.errors import Error
from jcaffe.formats.schema import NetState
from jcaffe.formats.solver import read_solver
from jcaffe.training.devices import choose
from jcaffe.training.run import train
from jcaffe.training.signals import EFFECTS

log = logging.getLogger(__name__)


def declare(parser: argparse.ArgumentParser) -> None:
    flag(parser, "solver", "the solver's prototxt", required=True)
    flag(parser, "weights", "caffemodels to fine-tune from, with commas between them", type=listing(str))
    flag(parser, "fresh", "layers that start from their fillers despite -weights", type=listing(str), default=[])
    solver_flags.declare(parser)
    flag(parser, "keep", "keep only this many snapshots", type=flags.positive)
    flag(
        parser, "overwrite", "delete an earlier run's snapshots once the first new one is written", action="store_true"
    )
    flag(parser, "level", "the training net's level, for include and exclude rules", type=int)
    flag(parser, "stage", "more stages of the training net, with commas between them", type=listing(str), default=[])
    devices.declare(parser, "the devices, as in 0,1 or 'all'; each takes a whole batch")
    flag(parser, "gpus", argparse.SUPPRESS, dest="gpu", type=int, nargs="+")  # as Caffe's train.py spells it
    flags.refused(parser, "timing", "jcaffe time gives the time of each layer.")
    flag(
        parser,
        "cluster",
        "HOST:PORT,HOSTS,INDEX: host 0's address, how many hosts, and which this is; or 'auto', under Slurm",
        type=_cluster_spec,
    )
    flags.declare_precision(parser)
    flags.declare_remat(parser)
    flags.switch(parser, "sync_batch_norm", "take BatchNorm's statistics over the batches of all devices")
    flags.declare_layer_types(parser)
    for name, default in (("sigint", "stop"), ("sighup", "snapshot")):
        flag(parser, f"{name}_effect", f"{default} unless given", choices=list(EFFECTS), default=default)
    flag(parser, "tensorboard", "a folder for TensorBoard's events", metavar="FOLDER")


def main(arguments: argparse.Namespace) -> None:
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            # A second SIGINT ends the process, where a KeyboardInterrupt would wait for the threads that read data.
            stack.callback(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.SIG_DFL))
        if (place := arguments.cluster) == "auto":
            place = cluster.place_under_slurm(chooses_gpus=arguments.gpu is not None)
        if place:
            stack.enter_context(cluster.joined(place))
        _train(arguments)


def _train(arguments: argparse.Namespace) -> None:
    definition = read_solver(arguments.solver, solver_flags.fields(arguments))
    state = NetState()
    for each in (definition.settings.train_state, NetState(level=arguments.level, stage=arguments.stage)):
        state.MergeFrom(each)
    if jax.process_index():  # host 0 keeps the log
        (logger := logging.getLogger("jcaffe")).setLevel(max(logger.level, logging.WARNING))
    chosen = choose(arguments.gpu, definition.settings)
    devices.announce(chosen, asked=arguments.gpu is not None)
    names = ["fresh", "keep", "overwrite", "sigint_effect", "sighup_effect", "tensorboard"]
    names += ["precision", "dialect", "remat", "sync_batch_norm"]
    options = {name: getattr(arguments, name) for name in names}
    options |= {"weights": arguments.weights or None, "snapshot": solver_flags.resumed(arguments)}
    try:
        train(definition, devices=chosen, train_state=state, hdf5_outputs=True, **options)
    except jax.errors.JaxRuntimeError as error:  # such as a host that has gone
        raise Error(f"The devices failed: {error}") from None
    log.info("Optimization Done.")


def _cluster_spec(text: str) -> cluster.Place | str:
    match text.split(","):
        case ["auto"]:
            return text
        case address, hosts, index if cluster.has_port(address):
            if hosts.isdecimal() and index.isdecimal() and int(index) < int(hosts):
                return cluster.Place(address, int(hosts), int(index))
    raise argparse.ArgumentTypeError(f"{text!r} is not auto, nor HOST:PORT,HOSTS,INDEX, with INDEX from 0 to HOSTS - 1")
