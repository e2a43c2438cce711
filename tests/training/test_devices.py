import itertools
import signal
import socket
from contextlib import ExitStack, contextmanager
from pathlib import Path

import jax
import numpy as np
import pytest
from jax._src.interpreters import pxla

import benchmarks.nets
import jcaffe
from jcaffe.cli import cluster, main
from jcaffe.training.loop import Loop
from jcaffe.training.step import Step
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


@pytest.mark.parametrize("remat", [False, True])
def test_with_sync_batch_norm_four_devices_follow_one_with_the_whole_batch(remat):
    def trained(**options):
        solver = jcaffe.Solver(net=small(middle=BATCH_NORM), **SGD, **options)
        train_state, _ = solver.step(solver.init(KEY), samples(16))
        return solver.model(solver.step(train_state, samples(16))[0])

    spread, whole = trained(devices=FOUR, sync_batch_norm=True, remat=remat), trained()

    assert_close((spread.params, spread.state), (whole.params, whole.state))
    assert_close(spread(samples(4)), whole(samples(4)))


def test_a_net_that_pools_statistics_says_so_when_it_runs_alone():
    net = jcaffe.compile(small(middle=BATCH_NORM), phase="train", batch_axis="cards")

    with pytest.raises(jcaffe.DefinitionError, match=r'"norm".* over the axis "cards"'):
        net.apply(*net.init(KEY), samples(4))


def test_a_solver_on_one_device_touches_no_other(monkeypatch):
    used, execute, put = set(), pxla.ExecuteReplicated.__call__, pxla.batched_device_put
    with jax.default_device(FOUR[1]):
        key = jax.random.key(0)
    monkeypatch.setattr(
        pxla.ExecuteReplicated, "__call__", lambda f, *x: used.update(f._local_devices) or execute(f, *x)
    )
    monkeypatch.setattr(pxla, "batched_device_put", lambda *a, **k: used.update(a[3]) or put(*a, **k))

    solver = jcaffe.Solver(net=small(middle=BATCH_NORM + DROPOUT, batch=7), devices=[1], **SGD)
    train_state, metrics = solver.step(solver.init(key), samples(7))
    scores = solver.model(train_state)(samples(7))
    run = jcaffe.train(write_run("max_iter: 2 test_iter: 1 test_interval: 1", batch=7), devices=[1])

    assert used == {FOUR[1]}
    assert set().union(*(x.devices() for x in jax.tree.leaves((metrics, scores, run.model())))) == {FOUR[1]}


@pytest.mark.parametrize("kind", [jax.errors.JaxRuntimeError, ValueError])
def test_memory_that_runs_out_at_a_later_step_gives_our_error(kind, monkeypatch):
    steps, step = itertools.count(), Step.__call__

    def failing(*arguments):
        if next(steps) >= 2:
            raise kind("RESOURCE_EXHAUSTED: Failed to allocate 9 GiB")
        return step(*arguments)

    monkeypatch.setattr(Step, "__call__", failing)

    with pytest.raises(jcaffe.DataError, match=r"memory ran out\. Lower batch_size.*allocate 9 GiB"):
        jcaffe.train(write_run("max_iter: 5"))

    assert Path("solver_iter_2.solverstate").exists()


def test_an_array_that_no_device_could_hold_gives_our_error():
    with pytest.raises(jcaffe.DataError, match="memory ran out"), jcaffe.Solver(net=small(), **SGD).on_devices():
        jax.numpy.ones((2**24, 2**24)).block_until_ready()


@pytest.mark.parametrize("ahead", [1, 4])
def test_steps_that_are_queued_behind_a_failed_one_change_nothing(ahead, monkeypatch):
    start = Loop.__post_init__
    monkeypatch.setattr(Loop, "__post_init__", lambda loop: start(loop) or setattr(loop, "_ahead", ahead))
    rows = samples(40)
    good = jcaffe.train(write_run("max_iter: 2", rows, name="good"))
    rows["label"][9] = 7

    with pytest.raises(jcaffe.DataError, match="row 9"):
        jcaffe.train(write_run("max_iter: 10", rows))

    assert_same(good.solver.net.load_weights("solver_iter_2.caffemodel")[0], good.train_state.params)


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
def two_hosts(*solvers, gpus=(None, None), under_slurm=False, **variables):
    # JAX's collectives on the CPU listen at the address of the host's name.
    if not socket.gethostbyname(socket.gethostname()).startswith("127."):
        pytest.skip("this host's name is not on loopback")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with ExitStack() as stack:
        hosts = []
        for index, solver in enumerate(solvers):
            words = ["-solver", solver, "-cluster", "auto" if under_slurm else f"127.0.0.1:{port},2,{index}"]
            if under_slurm:
                slurm = {"JOB_ID": 1, "STEP_NODELIST": "127.0.0.1", "NTASKS": 2, "PROCID": index, "LOCALID": index}
                variables |= {f"SLURM_{name}": str(x) for name, x in slurm.items()} | {
                    "JAX_COORDINATOR_PORT": str(port)
                }
            words += ["-gpu", gpus[index]] if gpus[index] else []
            hosts.append(stack.enter_context(command(*words, **variables)))
            stack.callback(hosts[-1].kill)
        yield hosts


def test_a_host_that_fails_ends_the_other_with_its_cause():
    with two_hosts(write_run("max_iter: 1000000"), "absent.prototxt") as hosts:
        logs = [host.communicate(timeout=60)[1] for host in hosts]

    assert [host.returncode for host in hosts] == [1, 1], logs
    assert all("jcaffe train: Host 1 failed: absent.prototxt: cannot be read" in log for log in logs)


def test_hosts_with_different_settings_are_refused():
    with two_hosts(write_run("max_iter: 4"), write_run("max_iter: 4 clip_gradients: 1", name="other")) as hosts:
        logs = [host.communicate(timeout=60)[1] for host in hosts]

    assert [host.returncode for host in hosts] == [1, 1], logs
    assert all("The hosts differ in clip_gradients. " in log for log in logs), logs


def test_a_solver_keeps_the_platform_that_its_net_was_compiled_for():
    net = jcaffe.compile(small(), phase="train", platform="gpu")

    assert jcaffe.Solver(net=net, **SGD).net.options.platform == "gpu"


def test_a_step_takes_a_batch_from_another_device():
    solver, batch = jcaffe.Solver(net=small(), devices=np.array([1]), **SGD), samples(4)
    start = solver.init(KEY)

    assert_close(solver.step(start, jax.device_put(batch, FOUR[0]))[1], solver.step(start, batch)[1])


def test_a_bind_address_without_a_port_is_refused(monkeypatch, capsys):
    monkeypatch.setenv("JAX_COORDINATOR_BIND_ADDRESS", "127.0.0.1")

    assert main(["train", "-solver", str(write_run("max_iter: 1")), "-cluster", "127.0.0.1:7700,1,0"]) == 1
    assert "an address and a port" in capsys.readouterr().err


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


def test_under_slurm_hosts_train_on_lists_of_their_own_and_a_restart_compiles_no_step(tmp_path):
    variables = {"JAX_NUM_CPU_DEVICES": "3", "JAX_LOG_COMPILES": "1", "JAX_ENABLE_COMPILATION_CACHE": "true"}
    one = jcaffe.train(write_run("max_iter: 4", name="one", batch=6), devices=FOUR[:1])
    solver = write_run("max_iter: 4 snapshot: 2", batch=2)

    compiled = []
    for _ in range(2):
        with two_hosts(
            solver, solver, gpus=("2", "0,1"), under_slurm=True, XDG_CACHE_HOME=str(tmp_path), **variables
        ) as hosts:
            logs = [host.communicate(timeout=120)[1] for host in hosts]
        assert [host.returncode for host in hosts] == [0, 0], logs
        assert_close(one.solver.net.load_weights("solver_iter_4.caffemodel")[0], one.train_state.params)
        compiled.append(["_pass_and_update" in log for log in logs])
        for path in Path().glob("solver_iter_*"):
            path.unlink()

    assert compiled == [[True, True], [False, False]]


def test_cluster_auto_outside_slurm_says_what_to_do(monkeypatch, capsys):
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)

    assert main(["train", "-solver", "solver.prototxt", "-cluster", "auto"]) == 1
    assert "Start the command with srun" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("variables", "chooses", "gpus"),
    [
        ({"SLURM_STEP_NUM_NODES": "2"}, False, [1]),
        ({"SLURM_STEP_NUM_NODES": "2", "CUDA_VISIBLE_DEVICES": "0,1"}, False, [1]),
        ({"SLURM_STEP_NUM_NODES": "2"}, True, None),
        ({"SLURM_STEP_NUM_NODES": "2", "CUDA_VISIBLE_DEVICES": "3"}, False, None),
        ({"SLURM_STEP_NUM_NODES": "4"}, False, None),
    ],
)
def test_only_tasks_that_share_their_gpus_take_one_each(variables, chooses, gpus, monkeypatch):
    slurm = {"JOB_ID": "4096", "STEP_NODELIST": "127.0.0.1", "NTASKS": "4", "PROCID": "3", "LOCALID": "1"}
    monkeypatch.setattr("os.environ", {f"SLURM_{name}": value for name, value in slurm.items()} | variables)

    assert cluster.place_under_slurm(chooses) == ("127.0.0.1:61440", 4, 3, gpus)


def test_a_model_and_a_run_work_inside_a_mesh_with_explicit_axes():
    net, batch = jcaffe.compile(benchmarks.nets.definition("lenet")), np.ones((8, 1, 28, 28))
    options = {"net": small(), "data": samples(), "test_data": samples(), "max_iter": 1, **SGD}
    expected = jcaffe.Model(net, *net.init(KEY))(batch), jcaffe.train(**options).scores

    with jax.set_mesh(jax.make_mesh((4,), ("x",))):
        model = jax.device_put(jcaffe.Model(net, *net.init(KEY)), jax.P())
        found = model(batch), jcaffe.train(**options).scores

    assert_close(found, expected)
