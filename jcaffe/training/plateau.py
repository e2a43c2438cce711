"""Keeps the state of the SSD fork's "plateau" policy, which lowers the rate once the loss has stopped falling."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jcaffe.formats.schema import SolverParameter, SolverState
from jcaffe.training import rates


class Plateau(NamedTuple):
    """What the policy remembers of the losses so far."""

    minimum_loss: Any  # the lowest mean of `losses`
    last_event: Any  # the iteration at which that fell, or the rate did
    losses: Any  # the last `average_loss` losses, after zeros while there are fewer
    filled: Any  # how many of them are losses


def restored(settings: SolverParameter, stored: SolverState) -> Plateau | None:
    """Returns the state that a snapshot holds, or None under any other policy. An empty snapshot gives a new state."""
    if rates.policy(settings) != "plateau":
        return None
    recent = stored.run_state.recent_losses[-settings.average_loss :]
    losses = np.array([0.0] * (settings.average_loss - len(recent)) + recent, np.float32)
    return Plateau(np.float32(stored.minimum_loss), np.int32(stored.iter_last_event), losses, np.int32(len(recent)))


def save(plateau: Plateau, stored: SolverState) -> None:
    """Writes the state into a snapshot."""
    stored.minimum_loss, stored.iter_last_event = float(plateau.minimum_loss), int(plateau.last_event)
    stored.run_state.recent_losses[:] = np.asarray(plateau.losses)[len(plateau.losses) - int(plateau.filled) :].tolist()


def observe(
    settings: SolverParameter, plateau: Plateau, iteration: Array, current_step: Array, loss: Array
) -> tuple[Plateau, Array]:
    """Takes in an iteration's loss, and returns the new state and `current_step`.

    Step k ends after `plateau_winsize[k]` iterations without a new minimum. A warm-up only fills the mean.
    """
    losses, filled = jnp.append(plateau.losses[1:], loss), jnp.minimum(plateau.filled + 1, len(plateau.losses))
    mean, is_active = losses.sum() / filled, ~rates.is_warming_up(settings, iteration)
    improves = is_active & (mean < plateau.minimum_loss)
    last_event = jnp.where(improves, iteration, plateau.last_event)
    lowers = is_active & (iteration - last_event >= rates.entry_or_never(settings.plateau_winsize, current_step))
    minimum_loss = jnp.where(improves, mean, plateau.minimum_loss)
    return Plateau(minimum_loss, jnp.where(lowers, iteration, last_event), losses, filled), current_step + lowers
