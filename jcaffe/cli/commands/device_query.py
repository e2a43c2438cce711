"""Describe the devices that JAX finds."""

import argparse
import logging

from jcaffe.cli import devices
from jcaffe.training.devices import choose

log = logging.getLogger(__name__)


def declare(parser: argparse.ArgumentParser) -> None:
    devices.declare(parser, "the devices, as in 0,1; all unless given")


def main(arguments: argparse.Namespace) -> None:
    chosen = choose(arguments.gpu or "all")
    log.info("Querying %ss %s", chosen[0].platform.upper(), ",".join(str(device.id) for device in chosen))
    for device in chosen:
        major, _, minor = str(getattr(device, "compute_capability", "")).partition(".")
        facts = {
            "Device id": device.id,
            "Major revision number": major,
            "Minor revision number": minor,
            "Name": device.device_kind,
            "Platform": " ".join(device.client.platform_version.split()),
            "Memory that JAX may use": (device.memory_stats() or {}).get("bytes_limit", ""),
            "Number of multiprocessors": getattr(device, "core_count", ""),
        }
        for name, value in facts.items():
            if value != "":
                log.info("%-30s %s", f"{name}:", value)
