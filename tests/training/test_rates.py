"""The forks' warm-ups and rate policies. The SSD fork's recorded runs of "plateau" are among the solvers' cases."""

import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jcaffe
from jcaffe import pycaffe as caffe
from jcaffe.formats.schema import RunState, SolverParameter, SolverState
from jcaffe.training import fingerprints, plateau
from jcaffe.training.rates import rate
from tests.training.nets import SGD, assert_same, small, write_run

PLATEAU = 'lr_policy: "plateau" gamma: 0.5 plateau_winsize: [1, 1, 1] average_loss: 3'


def rates_of(losses, **fields):
    settings = SolverParameter(base_lr=1, **fields)

    def iterate(carry, given):
        (state, steps), (iteration, loss) = carry, given
        if state is not None:
            state, steps = plateau.observe(settings, state, iteration, steps, loss)
        found, steps = rate(settings, iteration, steps)
        return (state, steps), found

    start = plateau.restored(settings, SolverState()), jnp.int32(0)
    return jax.lax.scan(iterate, start, (jnp.arange(len(losses)), jnp.float32(losses)))[1]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"warmup_iter": 4, "warmup_start_lr": 0.2}, [0.2, 0.4, 0.6, 0.8, 1, 1]),
        ({"rampup_interval": 4, "rampup_lr": 0.2}, [0.2, 0.25, 0.4, 0.65, 1, 1]),
        ({"rampup_interval": 2, "min_lr": 0.2, "lr_policy": "exp", "gamma": 0.5}, [0.2, 0.25, 0.25, 0.2]),
        ({"min_lr": 0.2, "lr_policy": "poly", "power": 1, "max_iter": 4}, [1, 0.8, 0.6, 0.4, 0.2]),
        (
            {"rampup_interval": 2, "lr_policy": "multistep", "gamma": 0.5, "stepvalue": [0, 1]},
            [0, 0.25, 0.5, 0.25, 0.25],
        ),
        ({"lr_policy": "multifixed", "stagelr": [3, 5, 2], "stageiter": [1, 2, 3]}, [3, 3, 5, 2, 2]),
    ],
    ids=["intel", "nvcaffe", "floor", "poly_to_floor", "steps_wait_for_the_warm_up", "stages"],
)
def test_warm_ups_and_stages_follow_their_forks_formulas(fields, expected):
    np.testing.assert_allclose(rates_of([0] * len(expected), **fields), expected, rtol=1e-6)


def test_a_plateau_is_counted_from_the_end_of_the_warm_up():
    found = rates_of([1, 2, 3, 3, 3, 3, 3], lr_policy="plateau", gamma=0.5, plateau_winsize=[2], warmup_iter=2)

    np.testing.assert_allclose(found, [0, 0.5, 1, 1, 0.5, 0.5, 0.5])


@pytest.mark.parametrize("form", ["BINARYPROTO", "HDF5"])
def test_a_run_resumes_exactly_on_a_plateau(form, caplog):
    solver = write_run(f"{PLATEAU} max_iter: 16 snapshot: 2 snapshot_format: {form}")
    unbroken = jcaffe.train(solver)

    for start in (2, 6):
        resumed = jcaffe.train(solver, snapshot=next(Path().glob(f"*_{start}.solverstate*")), overwrite=True)

        assert_same((resumed.train_state, resumed.rates), (unbroken.train_state, unbroken.rates[start:]))
    assert len(set(unbroken.rates[6:])) > 1
    assert any(line.startswith("Plateau Status: Iteration") for line in caplog.messages)


def test_a_script_may_switch_to_a_plateau_and_update_by_itself():
    solver = caffe.get_solver(write_run(""))
    solver.step(1)
    solver.param.MergeFrom(SolverParameter(lr_policy="plateau", gamma=0.5, plateau_winsize=[2]))

    found = []
    for _ in range(3):
        solver.apply_update()  # with no new pass, and so the same loss
        found.append(solver.lr)

    np.testing.assert_allclose(found, [0.1, 0.1, 0.05])


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ({}, {"warmup_iter": 3}, ["warmup_iter"]),
        ({}, {"average_loss": 3}, []),
        ({"lr_policy": "plateau", "gamma": 0.5, "plateau_winsize": 2}, {"average_loss": 3}, ["average_loss"]),
    ],
)
def test_the_fingerprint_tells_runs_apart_by_these_fields(before, after, expected):
    theirs, own = (
        fingerprints.fingerprint(jcaffe.Solver(net=small(), **SGD, **fields), None, [], [])
        for fields in (before, before | after)
    )
    del theirs["warmup_iter"]  # as in a snapshot from before there were warm-ups

    assert fingerprints.differences(RunState(fingerprint=json.dumps(theirs)), own) == expected


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"warmup_iter": 2, "rampup_interval": 2}, "two warm-ups"),
        ({"rampup_lr": -1}, "rampup_lr is -1"),
        ({"lr_policy": "poly", "power": 1, "max_iter": 9, "min_lr": 1}, "min_lr is 1"),
        ({"lr_policy": "multifixed", "stagelr": 1}, "has 1 and 0"),
        ({"lr_policy": "plateau", "gamma": 0.1}, "no plateau_winsize"),
        ({"lr_policy": "plateau", "plateau_winsize": 9}, "gamma"),
    ],
)
def test_a_schedule_that_cannot_work_is_refused(fields, message):
    with pytest.raises(jcaffe.DefinitionError, match=message):
        jcaffe.Solver(net=small(), **SGD, **fields)
