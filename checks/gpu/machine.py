"""Describes the machine, and refuses one on which JAX finds no GPU."""

import platform
import sys
from importlib import metadata

from benchmarks.engines import THREADS
from checks.gpu.commands import Commands

_ASK_JAX = """
import jax
first, *others = jax.devices()
jax.numpy.arange(3).sum().block_until_ready()
print(f"{first.device_kind}, the first of {1 + len(others)}; {' '.join(first.client.platform_version.split())}")
"""
_PACKAGES = ("jaxlib", "jax-cuda", "jax_cuda", "nvidia-cudnn", "nvidia-cublas")  # the starts of their names


class NoGpu(Exception):
    """JAX cannot compute on a GPU here."""


def describe(commands: Commands) -> str:
    """Returns a list of the device, the host and the versions. Raises `NoGpu` if JAX cannot use the device."""
    found = commands.run("device", sys.executable, "-c", _ASK_JAX, seconds=60)
    if found.status != 0:
        raise NoGpu(
            "JAX finds no GPU that it can use. It needs an NVIDIA card, its driver and `pip install '.[cuda]'`. "
            f"To try this check on the CPU, pass --rehearse. JAX said:\n\n{found.last_lines}"
        )
    query = ("--query-gpu=name,memory.total,driver_version", "--format=csv,noheader")
    cards = commands.run("cards", "nvidia-smi", *query, seconds=10)
    commit = commands.run("commit", "git", "describe", "--always", "--dirty", seconds=10)
    versions = {f"{each.name} {each.version}" for each in metadata.distributions() if each.name.startswith(_PACKAGES)}
    facts = {
        "Device": found.output,
        "Cards, memory and driver": "; ".join(cards.output.splitlines()) if cards.status == 0 else "unknown",
        "Host": f"{platform.platform()}, {THREADS} cores, Python {platform.python_version()}",
        "Commit": commit.output if commit.status == 0 else "unknown",
        "Packages": ", ".join(sorted(versions)),
    }
    return "\n".join(f"- {name}: {value.strip()}" for name, value in facts.items())
