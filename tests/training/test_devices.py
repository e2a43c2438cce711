import signal
import socket
from contextlib import ExitStack, contextmanager
from pathlib import Path

import jax
import numpy as np
import pytest

import jcaffe
from tests.recorded import OWN
from tests.training.nets import (
    BATCH_NORM,
    DROPOUT,
    SGD,
    assert_close,
    assert_same,
    command,
    read_until,
    samples,
    small,
    write_run,
)

FOUR = jax.devices("cpu")[:4]
KEY = jax.random.key(0)


@pytest.mark.parametrize("settings", ["", 'type: "Adam" iter_size: 2 clip_gradients: 0.5'], ids=["sgd", "adam"])
def test_four_devices_follow_one_with_the_same_total_batch(settings):
    settings += " max_iter: 6 snapshot_after_train: false test_iter: 1 test_interval: 3"

    one = jcaffe.train(write_run(settings, batch=8), devices=FOUR[:1])
    four = jcaffe.train(write_run(settings, batch=2), devices=FOUR)

    assert_close((four.losses, four.train_state), (one.losses, one.train_state))
    assert four.train_state.params["fc1"]["weight"].devices() == set(FOUR)
    assert four.model().params["fc1"]["weight"].devices() == {FOUR[0]}


def test_a_run_resumed_on_other_devices_keeps_its_place_in_the_data_or_says_not(caplog):
    four = jcaffe.train(write_run("max_iter: 3 snapshot: 1", batch=2), devices=FOUR)
    options = {"snapshot": "solver_iter_1.solverstate", "snapshot_after_train": False, "devices": FOUR[:1]}

    one = jcaffe.train(write_run("max_iter: 3", batch=8), **options)

    assert_close(one.losses, four.losses[1:])
    assert "has changed" not in caplog.text
    jcaffe.train(write_run("max_iter: 1", batch=5), **options)
    assert "goes on after 10 records, not after 8" in caplog.text


def test_batch_norm_takes_each_devices_own_statistics():
    def loss(**options):
        solver = jcaffe.Solver(net=small(middle=BATCH_NORM), **SGD, **options)
        return solver.step(solver.init(KEY), samples(16))[1]["loss"]

    spread = loss(devices=FOUR)

    assert spread == pytest.approx(float(loss(iter_size=4)), rel=1e-5)
    assert spread != pytest.approx(float(loss()), rel=1e-3)


def test_each_device_draws_its_own_dropout_mask():
    one, four = (jcaffe.Solver(net=small(middle=DROPOUT), devices=devices, **SGD) for devices in (FOUR[:1], FOUR))
    repeated = {name: np.concatenate([x] * 4) for name, x in samples(4).items()}

    assert four.step(four.init(KEY), repeated)[1]["loss"] != pytest.approx(
        float(one.step(one.init(KEY), samples(4))[1]["loss"])
    )


def test_each_device_carries_its_own_sequences_through_a_snapshot():
    folder = OWN / "solvers/lstm_carries_state"
    options = {"source": folder / "solver.prototxt", "snapshot_prefix": "lstm", "max_iter": 3, "devices": FOUR[:2]}
    unbroken = jcaffe.train(weights=folder / "weights.caffemodel", snapshot=1, **options)

    resumed = jcaffe.train(snapshot="lstm_iter_1.solverstate", **options)

    first, second = jax.tree.leaves(unbroken.train_state.state)[0]
    assert not np.allclose(first, second)
    assert_same(resumed.train_state, unbroken.train_state)


def test_a_batch_that_does_not_divide_among_the_devices_is_refused():
    solver = jcaffe.Solver(net=small(), devices=FOUR, **SGD)

    with pytest.raises(jcaffe.DataError, match="divide among 4 devices"):
        solver.step(solver.init(KEY), samples(6))


@contextmanager
def two_hosts(*solvers):
    # JAX's collectives on the CPU listen at the address of the host's name.
    if not socket.gethostbyname(socket.gethostname()).startswith("127."):
        pytest.skip("this host's name is not on loopback")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    with ExitStack() as stack:
        hosts = []
        for index, solver in enumerate(solvers):
            hosts.append(stack.enter_context(command("-solver", solver, "-cluster", f"{address},2,{index}")))
            stack.callback(hosts[-1].kill)
        yield hosts


def test_a_host_that_fails_ends_the_other_with_its_cause():
    with two_hosts(write_run("max_iter: 1000000"), "absent.prototxt") as hosts:
        logs = [host.communicate(timeout=60)[1] for host in hosts]

    assert [host.returncode for host in hosts] == [1, 1], logs
    assert all("jcaffe train: Host 1 failed: absent.prototxt: cannot be read" in log for log in logs)


def test_two_hosts_follow_one_device_and_stop_together_when_one_is_terminated():
    solver = write_run("max_iter: 1000000 display: 10 weight_decay: 0.1", batch=2)

    with two_hosts(solver, solver) as hosts:
        read_until(hosts[0], "Iteration 10,")
        hosts[1].terminate()
        logs = [host.communicate(timeout=60)[1] for host in hosts]

    assert [host.returncode for host in hosts] == [-signal.SIGTERM] * 2, logs
    assert "Snapshotting" not in logs[1]
    (weights,) = Path().glob("*.caffemodel")
    end = int(weights.stem.rpartition("_")[2])
    one = jcaffe.train(write_run(f"max_iter: {end} weight_decay: 0.1", name="one", batch=4), devices=FOUR[:1])
    assert_close(one.solver.net.load_weights(weights)[0], one.train_state.params)
