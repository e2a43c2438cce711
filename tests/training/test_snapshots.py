import os
import resource
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pytest

import jcaffe
from jcaffe.formats.solver_state import read_solver_state, write_solver_state
from jcaffe.training import signals
from tests.recorded import OWN
from tests.training.nets import BATCH_NORM, DROPOUT, SGD, assert_same, command, read_until, samples, small, write_run

FILE_SIZE = resource.RLIMIT_FSIZE


def saved():
    """Lists the snapshot files, without the hidden partial file that a killed process may leave."""
    return sorted(int(path.name.split("_iter_")[1].split(".")[0]) for path in Path().glob("[!.]*.solverstate*"))


@pytest.mark.parametrize("form", ["BINARYPROTO", "HDF5"])
def test_a_resumed_run_is_the_unbroken_one(form, caplog):
    settings = f"""type: "Adam" max_iter: 8 snapshot: 3 snapshot_format: {form} iter_size: 2 average_loss: 8 display: 8
        lr_policy: "multistep" gamma: 0.5 stepvalue: [2, 5] test_iter: 2 test_interval: 2"""
    solver = write_run(settings, middle=DROPOUT + BATCH_NORM, shuffle=True)
    unbroken = jcaffe.train(solver, random_seed=None)

    resumed = jcaffe.train(solver, random_seed=None, snapshot=next(Path().glob("*_3.solverstate*")))

    assert_same(resumed.train_state, unbroken.train_state)
    assert_same((resumed.losses, resumed.scores), (unbroken.losses[3:], unbroken.scores[2:]))
    first, second = (line for line in caplog.messages if line.startswith("Iteration 8, loss"))
    assert first == second


def test_a_resumed_recurrent_net_goes_on_with_its_sequences():
    options = {"source": OWN / "solvers/lstm_carries_state/solver.prototxt", "snapshot_prefix": "lstm", "max_iter": 4}
    unbroken = jcaffe.train(weights=OWN / "solvers/lstm_carries_state/weights.caffemodel", snapshot=1, **options)

    assert_same(jcaffe.train(snapshot="lstm_iter_1.solverstate", **options).train_state, unbroken.train_state)


@pytest.mark.parametrize(
    "name", ["resume_binaryproto/snap_iter_7.solverstate", "resume_hdf5/snap_iter_6.solverstate.h5"]
)
def test_caffes_solver_state_survives_being_written_again(name):
    state, history = read_solver_state(OWN / "solvers" / name)

    write_solver_state(Path(name).name, state, [blob.array() for blob in history])

    again, blobs = read_solver_state(Path(name).name)
    assert (again.iter, again.learned_net, again.current_step) == (state.iter, state.learned_net, 1)
    assert_same([blob.array() for blob in blobs], [blob.array() for blob in history])


def test_auto_starts_afresh_then_resumes_the_newest_complete_snapshot():
    solver = write_run("max_iter: 12 snapshot: 3")
    unbroken = jcaffe.train(solver, snapshot="auto")
    os.truncate("solver_iter_12.solverstate", 50)
    os.remove("solver_iter_9.caffemodel")

    resumed = jcaffe.train(solver, snapshot="auto")

    assert_same(resumed.losses, unbroken.losses[6:])
    assert len(jcaffe.train(solver, snapshot="auto").losses) == 0


def test_auto_starts_afresh_after_a_kill_within_the_first_snapshot():
    for name in ("solver_iter_3.caffemodel", ".solver_iter_3.solverstate.0a1b2c3d.part"):
        Path(name).write_bytes(b"\n")

    jcaffe.train(write_run("max_iter: 3"), snapshot="auto")

    assert (saved(), list(Path().glob(".*"))) == ([3], [])
    assert Path("solver.old/solver_iter_3.caffemodel").read_bytes() == b"\n"


@pytest.mark.parametrize(
    ("changes", "name"),
    [
        ({"base_lr": 0.2}, "base_lr"),
        ({"random_seed": 2}, "random_seed"),
        ({"net": small(middle=DROPOUT)}, "net"),
        ({"data": samples(30)}, "data"),
        ({"batch_size": 2}, "batch size"),
        ({"weights": "copy.caffemodel"}, "weights"),
    ],
)
def test_auto_refuses_the_snapshot_of_another_command(changes, name):
    options = {"net": small(), "data": samples(), "max_iter": 0, "snapshot_prefix": "run", "snapshot": "auto", **SGD}
    jcaffe.train(**options)
    shutil.copy("run_iter_0.caffemodel", "copy.caffemodel")

    with pytest.raises(jcaffe.WeightsError, match=f'in its {name}. .* snapshot="run_iter_0.solverstate"'):
        jcaffe.train(**options | changes)


@pytest.mark.parametrize("has_fingerprints", [True, False], ids=["new", "old"])
def test_auto_follows_a_run_to_the_prefix_that_it_moved_to(has_fingerprints):
    options = {"net": small(), "snapshot_prefix": "run", "snapshot": "auto", "keep": 1, **SGD}

    def batches():
        yield samples(4)
        jcaffe.train(data=[samples(4)], max_iter=0, **options | {"random_seed": 2})
        yield samples(4)

    jcaffe.train(data=batches(), max_iter=3, **options)
    for path in () if has_fingerprints else Path().glob("*.solverstate"):
        state, history = read_solver_state(path)
        state.run_state.ClearField("fingerprint")
        write_solver_state(path, state, [blob.array() for blob in history])

    assert len(jcaffe.train(data=[samples(4)], max_iter=3, **options).losses) == 1
    assert {path.stem for path in Path().glob("*_iter_*")} == {"run_iter_0", "run-2_iter_3"}


def test_keep_spares_the_run_that_another_branches_from():
    jcaffe.train(write_run("max_iter: 1"))

    jcaffe.train("solver.prototxt", snapshot="solver_iter_1.solverstate", base_lr=0.5, max_iter=2, keep=1)

    assert saved() == [1, 2]


class Loader:
    """A loader like PyTorch's, which can be iterated many times and has another order each time."""

    epoch = 0

    def __iter__(self):
        self.epoch += 1
        rows = np.random.default_rng(self.epoch).permutation(12).reshape(3, 4)
        return ({name: x[batch] for name, x in samples(12).items()} for batch in rows)


class SizedLoader(Loader):
    def __len__(self):
        return 3


@pytest.mark.parametrize("loader", [Loader, SizedLoader])
def test_a_resumed_run_goes_on_at_the_right_batch_of_a_loader(loader):
    solver = write_run("max_iter: 10 snapshot: 7")
    unbroken = jcaffe.train(solver, data=loader())

    resumed = jcaffe.train(solver, data=loader(), snapshot="solver_iter_7.solverstate")

    assert_same(resumed.losses, unbroken.losses[7:])


@pytest.mark.parametrize(
    ("mishap", "iter_size"), [("raises", 1), ("label", 1), ("label", 2), ("nan", 1), ("shape", 2), ("test", 1)]
)
def test_an_error_in_the_data_saves_the_last_good_step(mishap, iter_size):
    good, bad = samples(4), samples(4)
    bad |= {"label": {"label": bad["label"] + 3}, "nan": {"data": bad["data"] * np.nan}}.get(mishap, {})
    bad |= {"data": np.ones((4, 7))} if mishap == "shape" else {}

    def batches():
        yield from [good] * (3 * iter_size - 1)
        if mishap == "raises":
            raise OSError("Stale file handle")
        yield from [bad, *[good] * 9]

    options = {"net": small(middle=BATCH_NORM), "iter_size": iter_size, "max_iter": 4, "snapshot_prefix": "run", **SGD}
    spoilt = [good | {"label": good["label"] + 3}]
    tests = {"test_data": spoilt, "test_interval": 2, "test_initialization": False} if mishap == "test" else {}
    with pytest.raises(OSError if mishap == "raises" else jcaffe.DataError):
        jcaffe.train(data=batches(), **options, **tests)

    assert saved() == [2]
    resumed = jcaffe.train(data=[good], snapshot="auto", **options)
    assert_same(resumed.train_state, jcaffe.train(data=[good], **options | {"snapshot_prefix": None}).train_state)


def test_a_run_that_ends_just_after_a_test_resumes_with_the_same_test_batches():
    good = samples(4)
    options = {"net": small(), "test_data": samples(20), "test_iter": 1, "test_interval": 2, "max_iter": 4, **SGD}
    jcaffe.train(data=iter([good] * 2), snapshot_prefix="run", **options)

    resumed = jcaffe.train(data=[good], snapshot="run_iter_2.solverstate", **options)

    assert_same(resumed.scores, jcaffe.train(data=[good], **options).scores[1:])


def test_a_fresh_run_leaves_an_earlier_runs_snapshots_unless_told():
    solver = write_run("max_iter: 4 snapshot: 2")
    jcaffe.train(solver)

    with pytest.raises(jcaffe.WeightsError, match=r"solver_iter_4.*earlier run"):
        jcaffe.train(solver, max_iter=3)
    assert saved() == [2, 4]
    jcaffe.train(solver, max_iter=3, overwrite=True)
    assert saved() == [2, 3]
    assert not list(Path().glob("*.old"))


@pytest.mark.parametrize("form", ["BINARYPROTO", "HDF5"])
def test_a_full_disk_leaves_every_earlier_snapshot_whole_even_under_overwrite(form, capsys):
    """The limit holds for every file, so `capsys` keeps the output in memory and no bar is drawn."""
    solver = write_run(f"max_iter: 1 snapshot_format: {form}")
    jcaffe.train(solver)
    before, limits = {path.name: path.read_bytes() for path in Path().glob("*_iter_*")}, resource.getrlimit(FILE_SIZE)

    def until_the_disk_is_full():
        yield samples(4)
        resource.setrlimit(FILE_SIZE, (100, limits[1]))

    try:
        with pytest.raises(jcaffe.WeightsError, match=r"solver_iter_1\.caffemodel.*cannot be written"):
            jcaffe.train(solver, data=until_the_disk_is_full(), max_iter=2, overwrite=True, progress=False)
    finally:
        resource.setrlimit(FILE_SIZE, limits)

    assert {path.name: path.read_bytes() for path in Path().rglob("*_iter_*")} == before


def test_keep_prunes_this_prefix_alone():
    Path("solver2_iter_1.caffemodel").touch()

    jcaffe.train(write_run("max_iter: 11 snapshot: 3"), keep=2)

    assert saved() == [9, 11]
    assert {path.stem for path in Path().glob("*.caffemodel")} == {"solver2_iter_1", "solver_iter_9", "solver_iter_11"}


def test_keep_leaves_weights_that_have_no_state_and_logs_what_it_removes(caplog):
    jcaffe.train(write_run("max_iter: 3 snapshot: 1"))
    os.remove("solver_iter_1.solverstate")

    jcaffe.train("solver.prototxt", max_iter=4, snapshot="auto", keep=np.int64(2))

    assert saved() == [3, 4]
    assert sorted(path.stem[-1] for path in Path().glob("*.caffemodel")) == ["1", "3", "4"]
    assert "Removing solver_iter_2.solverstate and solver_iter_2.caffemodel" in caplog.text


def test_resuming_an_older_snapshot_sets_the_later_ones_aside(caplog):
    solver = write_run("max_iter: 4 snapshot: 1")
    jcaffe.train(solver)
    later = {path.name: path.read_bytes() for path in Path().glob("*_iter_[234].*")}

    for _ in range(2):
        jcaffe.train(solver, snapshot="solver_iter_1.solverstate", max_iter=2, base_lr=0.5)

    assert saved() == [1, 2]
    assert {path.name: path.read_bytes() for path in Path("solver.old").iterdir()} == later
    assert len(os.listdir("solver.old-2")) == 2
    assert "to solver.old," in caplog.text


@pytest.mark.parametrize(
    "name", ["run_iter_2.caffemodel", "run_iter_1.solverstate", ".run_iter_2.part"], ids=["same", "earlier", "writing"]
)
def test_a_run_makes_way_for_another_that_has_taken_its_prefix(name, caplog):
    def batches():
        yield samples(4)
        Path(name).write_text("theirs")
        yield from [samples(4)] * 3

    jcaffe.train(net=small(), data=batches(), max_iter=4, snapshot=2, snapshot_prefix="run", keep=1, **SGD)

    assert set(os.listdir()) == {name, "run-2_iter_4.caffemodel", "run-2_iter_4.solverstate"}
    assert Path(name).read_text() == "theirs"
    assert caplog.text.count("now go under run-2") == 1


@pytest.mark.parametrize("options", [{"snapshot": "auto"}, {"overwrite": True}], ids=["auto", "overwrite"])
def test_the_weights_to_start_from_are_never_cleared_away(options):
    jcaffe.train(write_run("max_iter: 0"))
    os.remove("solver_iter_0.solverstate")

    with pytest.raises(jcaffe.WeightsError, match="named like a snapshot"):
        jcaffe.train("solver.prototxt", max_iter=1, weights="solver_iter_0.caffemodel", **options)

    assert Path("solver_iter_0.caffemodel").exists()


def test_a_mistyped_snapshot_is_named_and_no_deletion_is_advised():
    jcaffe.train(write_run("max_iter: 0"))

    with pytest.raises(jcaffe.WeightsError, match=r"solver_iter_6\.solverstate: cannot be read"):
        jcaffe.train("solver.prototxt", snapshot="solver_iter_6.solverstate")


def test_numpy_integers_serve_as_numbers():
    numbers = {"snapshot": np.int64(1), "batch_size": np.int64(3), "devices": np.int64(1)}

    run = jcaffe.train(net=small(), data=samples(), max_iter=2, snapshot_prefix="run", **numbers, **SGD)

    assert (saved(), run.solver.batch_sizes, run.solver.replicas.devices[0].id) == ([1, 2], [3, 3], 0)


@pytest.mark.parametrize("form", ["BINARYPROTO", "HDF5"])
def test_a_solver_state_given_as_weights_is_recognised(form):
    run = jcaffe.train(write_run(f"max_iter: 0 snapshot_format: {form}"))

    with pytest.raises(jcaffe.WeightsError, match=r"is a solver state.*solver_iter_0\.caffemodel.*snapshot="):
        run.solver.net.load_weights(next(Path().glob("*.solverstate*")))


@pytest.mark.parametrize("at_the_end", [True, False], ids=["due", "on-a-signal"])
def test_a_missing_folder_is_found_before_the_first_step(at_the_end, caplog):
    with pytest.raises(jcaffe.WeightsError, match='folder "absent"'):
        jcaffe.train(write_run('max_iter: 3 snapshot_prefix: "absent/net"'), snapshot_after_train=at_the_end)

    assert "Solving" not in caplog.text


def test_a_snapshot_that_was_moved_finds_its_weights():
    os.mkdir("first")
    jcaffe.train(write_run('max_iter: 2 snapshot_prefix: "first"'))
    shutil.move("first", "second place")

    run = jcaffe.train(write_run("max_iter: 3"), snapshot="second place/solver_iter_2.solverstate")

    assert len(run.losses) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"snapshot": "solver_iter_1.caffemodel"}, "not a solver state"),
        ({"snapshot": "net.prototxt"}, "not a solver state"),
        ({"snapshot": "rows.h5"}, "not a solver state"),
        ({"snapshot": "absent"}, "cannot be read"),
        ({"type": "Adam"}, "history of SGD, but the solver's type is Adam"),
        ({"type": "Nesterov"}, "history of SGD, but the solver's type is Nesterov"),
        ({"net": small(middle=BATCH_NORM)}, "4 histories, but SGD on this net needs 7"),
        ({"shapes": {"data": (4, 7)}}, r'shape \(6, 5\), but the "weight" of layer "fc1"'),
    ],
    ids=["weights", "text", "arrays", "absent", "other-type", "like-type", "other-layers", "other-shape"],
)
def test_a_snapshot_that_does_not_fit_is_refused(options, message):
    jcaffe.train(write_run("max_iter: 1"))

    with pytest.raises(jcaffe.WeightsError, match=message):
        jcaffe.train("solver.prototxt", snapshot_after_train=False, **({"snapshot": "auto"} | options))


@pytest.mark.parametrize(
    ("name", "options", "iterations", "snapshots"),
    [
        ("SIGINT", {}, 3, [3]),
        ("SIGINT", {"snapshot_after_train": False}, 3, []),
        ("SIGINT", {"sigint_effect": "none"}, 6, [6]),
        ("SIGHUP", {}, 6, [3, 6]),
        ("SIGHUP", {"sighup_effect": "stop"}, 3, [3]),
    ],
)
def test_signals_act_as_in_caffe(name, options, iterations, snapshots):
    def batches():
        for number in range(6):
            if number == 3:  # which is read before the step that takes number 2
                signal.raise_signal(getattr(signal, name))
            yield samples(4)

    before = signal.getsignal(getattr(signal, name))

    run = jcaffe.train(net=small(), data=batches(), max_iter=6, snapshot_prefix="run", **SGD, **options)

    assert (len(run.losses), saved()) == (iterations, snapshots)
    assert signal.getsignal(getattr(signal, name)) is before


class Delivered(BaseException):
    pass


@pytest.fixture
def own_handlers():
    def deliver(*_):
        raise Delivered

    handlers = {signal.SIGTERM: deliver, signal.SIGINT: signal.default_int_handler}  # a background job ignores SIGINT
    before = {number: signal.signal(number, handler) for number, handler in handlers.items()}
    yield
    for number, handler in before.items():
        signal.signal(number, handler)


@pytest.mark.parametrize(
    ("names", "raised", "last"),
    [(["SIGTERM"], Delivered, 3), (["SIGTERM"] * 2, Delivered, 2), (["SIGINT"] * 2, KeyboardInterrupt, 2)],
    ids=["terminated", "terminated-twice", "interrupted-twice"],
)
def test_sigterm_and_any_second_signal_are_passed_on_after_a_snapshot(names, raised, last, own_handlers):
    def batches():
        yield from [samples(4)] * 3
        for name in names:
            signal.raise_signal(getattr(signal, name))
        yield from [samples(4)] * 3

    with pytest.raises(raised):
        jcaffe.train(net=small(), data=batches(), max_iter=6, snapshot_prefix="run", snapshot_after_train=False, **SGD)

    assert saved() == [last]


def test_a_run_that_is_killed_at_random_moments_resumes_to_the_same_end():
    solver = write_run("max_iter: 1000000 snapshot: 1 solver_mode: CPU", middle=DROPOUT, shuffle=True)
    for delay in np.random.default_rng().uniform(0, 0.05, 2):
        with command("-solver", solver, "-snapshot", "auto", "-keep", "1") as process:
            try:
                for _ in range(2):
                    read_until(process, "Snapshotting to")
                time.sleep(delay)
            finally:
                process.kill()
    end = saved()[-1] + 2

    resumed = jcaffe.train(solver, max_iter=end, snapshot="auto")

    assert len(resumed.losses) == 2
    unbroken = jcaffe.train(write_run(f"max_iter: {end} solver_mode: CPU", name="other", middle=DROPOUT, shuffle=True))
    assert_same(resumed.train_state, unbroken.train_state)


def test_a_run_with_no_prefix_is_saved_to_a_temporary_folder_before_an_error(tmp_path, monkeypatch, caplog):
    def failing():
        yield from [samples(4)] * 3
        raise KeyError("mishap")

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with pytest.raises(KeyError, match="mishap"):
        jcaffe.train(net=small(), data=failing(), **SGD, max_iter=9)

    (path,) = tmp_path.glob("jcaffe-*/*.solverstate")
    assert read_solver_state(path)[0].iter == 3
    assert str(path.parent) in caplog.text


@pytest.mark.parametrize("how", ["exits", "blocks after SIGTERM"])
def test_a_run_is_saved_if_its_iterator_never_returns(how, monkeypatch):
    def batches():
        yield from [samples(4)] * 4
        if how == "exits":
            sys.exit(3)
        signal.raise_signal(signal.SIGTERM)
        time.sleep(20)
        pytest.fail("SIGTERM is still waiting for the batch")

    monkeypatch.setattr(signals, "_DATA_TIMEOUT", 0.1)
    before = signal.signal(signal.SIGTERM, lambda *_: sys.exit(3))
    try:
        with pytest.raises(SystemExit):
            jcaffe.train(net=small(), data=batches(), **SGD, max_iter=9, snapshot_prefix="run")
    finally:
        signal.signal(signal.SIGTERM, before)

    assert saved() == [3]
