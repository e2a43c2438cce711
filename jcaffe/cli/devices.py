"""Declares the `-gpu` flag, and logs which devices are used."""

import argparse
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import jax

from jcaffe.cli import flags
from jcaffe.cli.flags import flag, listing
from jcaffe.training.devices import Device, choose

log = logging.getLogger(__name__)


def declare(parser: argparse.ArgumentParser, help: str) -> None:
    """Adds `-gpu`, which takes device numbers or "all"."""
    flag(parser, "gpu", help, type=_numbers_or_all, metavar="IDS")


@contextmanager
def single_device(arguments: argparse.Namespace) -> Iterator[Device]:
    """Yields the first device that `-gpu` chooses, and makes it JAX's default while the context lasts."""
    device = choose(arguments.gpu)[0]
    announce([device], asked=arguments.gpu is not None)
    with jax.default_device(device):
        yield device


def net_options(arguments: argparse.Namespace, device: Device) -> dict[str, Any]:
    """Returns the options of `compile` for this device, for a command that has the net's flags and `-precision`."""
    return flags.net_options(arguments) | {"precision": arguments.precision, "platform": device.platform}


def announce(devices: Sequence[Device], asked: bool) -> None:
    """Logs the devices as Caffe does. `asked` means that `-gpu` was given, so that finding no GPU is a warning."""
    if (platform := devices[0].platform.upper()) != "CPU":
        log.info("Using %ss %s", platform, ", ".join(str(device.id) for device in devices))
        for device in devices:
            log.info("%s %d: %s", platform, device.id, device.device_kind)
        return
    if asked and jax.default_backend() == "cpu":
        log.warning("-gpu is given, but JAX finds no GPU or TPU. Running on the CPU.")
    log.info("Use CPU." if len(devices) == 1 else f"Use CPU, as {len(devices)} devices.")


def _numbers_or_all(text: str) -> list[int] | str | None:
    try:
        return text if text == "all" else listing(int)(text) or None
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not 'all', or numbers with commas between them") from None
