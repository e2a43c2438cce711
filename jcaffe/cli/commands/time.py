"""Time a model's forward and backward passes, layer by layer and whole."""

import argparse
import logging
from typing import Any

import jax
import numpy as np

from jcaffe.cli import devices, flags
from jcaffe.cli.flags import flag, listing
from jcaffe.layers.data import FileSource
from jcaffe.runtime import Net, compile
from jcaffe.training.devices import Device
from jcaffe.training.timing import Timer, Times, milliseconds, reading_milliseconds

log = logging.getLogger(__name__)


def declare(parser: argparse.ArgumentParser) -> None:
    flags.declare_net(parser)
    flag(parser, "phase", "TRAIN unless given", type=str.lower, choices=["train", "test"], default="train")
    flag(parser, "weights", "caffemodels to use in place of the fillers", type=listing(str))
    flag(parser, "iterations", "how many passes; 50 unless given", type=flags.positive, default=50)
    devices.declare(parser, "the device's number")
    flags.declare_precision(parser)
    flags.declare_remat(parser)


def main(arguments: argparse.Namespace) -> None:
    with devices.single_device(arguments) as device:
        _time(arguments, device)


def _time(arguments: argparse.Namespace, device: Device) -> None:
    count, key = arguments.iterations, jax.random.key(0)
    net = compile(
        arguments.model, phase=arguments.phase, remat=arguments.remat, **devices.net_options(arguments, device)
    )
    blobs = net.load_weights(arguments.weights, key=key) if arguments.weights else net.init(key)
    inputs, reading = _inputs(net, device, count)
    timer = Timer(net, *jax.device_put((*blobs, inputs, key), device))

    log.info("Performing Forward")
    result = timer.forward()
    result.raise_failed_checks()
    log.info("Initial loss: %g", float(result.loss))
    log.info("Performing Backward")
    jax.block_until_ready(timer.forward_backward())
    log.info("*** Benchmark begins ***")
    log.info("Testing for %d iterations.", count)
    forward = total = 0.0
    for iteration in range(1, count + 1):
        forward += milliseconds(timer.forward)
        total += (both := milliseconds(timer.forward_backward))
        log.info("Iteration: %d forward-backward time: %g ms.", iteration, both)

    log.info("Average time per layer: ")
    measured = dict(timer.layers(count))
    for node in net.graph:
        times = measured.get(tuple(node.tops), Times(reading * isinstance(node.layer, FileSource), 0.0))
        log.info("%10s\tforward: %g ms.", node.name, times.forward)
        log.info("%10s\tbackward: %g ms.", node.name, times.backward)
    log.info("Average Forward pass: %g ms.", forward / count)
    log.info("Average Backward pass: %g ms.", max(total - forward, 0) / count)
    log.info("Average Forward-Backward: %g ms.", total / count)
    log.info("Total Time: %g ms.", total)
    log.info("*** Benchmark ends ***")
    is_training = arguments.phase == "train"
    _log_limit(
        reading, (total if is_training else forward) / count, "forward and backward" if is_training else "forward"
    )


def _log_limit(reading: float, computing: float, passes: str) -> None:
    """Says whether data or arithmetic limits the speed, from the milliseconds that each takes for a batch."""
    arithmetic = f"{computing:.3f} ms to run {passes}"
    if not reading:
        log.info("Arithmetic is the limit: no data is read, and a batch takes %s.", arithmetic)
    else:
        limit = "Data" if reading > computing else "Arithmetic"
        log.info("%s is the limit: a batch takes %.3f ms to read, and %s.", limit, reading, arithmetic)


def _inputs(net: Net, device: Device, count: int) -> tuple[dict[str, Any], float]:
    """Returns a batch, and the milliseconds that one takes to read.

    Inputs that come from no file are zeros, and so are all inputs if `-shape` is given.
    """
    inputs = {name: np.zeros(net.graph.edge(name, first=True).shape, np.float32) for name in net.inputs}
    if net.options.shapes or not any(isinstance(node.layer, FileSource) for node in net.graph):
        return inputs, 0.0
    with net.batches() as batches:
        inputs |= next(batches)
    return inputs, reading_milliseconds(net, device, count)
