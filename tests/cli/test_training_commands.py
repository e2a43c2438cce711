import re
from pathlib import Path
from unittest.mock import ANY

import h5py
import jax
import pytest

import jcaffe
from jcaffe.cli import main
from tests.training.nets import assert_close, samples, text, write_run

NUMBER = r"-?\d[\d.e+-]*"


@pytest.fixture
def log_of(tmp_path, monkeypatch, capsys):
    """Runs a command, and gives its messages once each is seen to start as Caffe's do."""
    monkeypatch.chdir(tmp_path)

    def run(*words):
        assert main(words) == 0
        lines = capsys.readouterr().err.splitlines()
        return [re.fullmatch(r"[IW]\d{4} \d\d:\d\d:\d\d\.\d{6} +\d+ \w+\.py:\d+\] (.*)", line)[1] for line in lines]

    return run


def wording(lines, first):
    return [re.sub(rf"(?<![\w#]){NUMBER}", "N", line) for line in lines[lines.index(first) :]]


def test_train_logs_caffes_lines_in_caffes_order(log_of):
    solver = write_run("max_iter: 2 display: 2 test_iter: 1 test_interval: 2 test_compute_loss: true")

    lines = log_of("train", f"--solver={solver}")

    test = [
        "Iteration N, Testing net (#0)",
        "Test loss: N",
        "    Test net output #0: accuracy = N",
        "    Test net output #1: loss = N (* N = N loss)",
    ]
    assert wording(lines, "Starting Optimization") == [
        "Starting Optimization",
        "Solving small",
        "Learning Rate Policy: fixed",
        *test,
        "Iteration N (N iter/s, Ns/N iters), loss = N",
        "    Train net output #0: loss = N (* N = N loss)",
        "Iteration N, lr = N",
        "Snapshotting to binary proto file solver_iter_2.caffemodel",
        "Snapshotting solver state to binary proto file solver_iter_2.solverstate",
        "Iteration N, loss = N",
        *test,
        "Optimization Done.",
        "Optimization Done.",
    ]


def test_gpu_mode_says_once_if_there_is_no_gpu(log_of):
    lines = log_of("train", "-solver", write_run("max_iter: 1 solver_mode: GPU"))

    assert sum("no GPU" in line for line in lines) == (jax.default_backend() == "cpu")


def test_stage_and_level_choose_the_training_nets_layers(log_of):
    extra = """layer { name: "extra" type: "Reduction" bottom: "data" top: "extra"
                       include { stage: ["a", "b"] min_level: 1 } }"""
    solver = write_run('max_iter: 1 display: 1 train_state { stage: "a" }', middle=extra)

    assert any("extra = " in line for line in log_of("train", "-solver", solver, "-stage", "b", "-level", "1"))


def test_test_scores_each_batch_and_writes_hdf5_outputs(log_of):
    writer = """layer { name: "out" type: "HDF5Output" bottom: "data" bottom: "label" include { phase: TEST }
                        hdf5_output_param { file_name: "out.h5" } }"""
    model = jcaffe.train(write_run("max_iter: 1", middle=writer)).model()

    lines = log_of("test", "-model", "net.prototxt", "-weights", "solver_iter_1.caffemodel", "-iterations", "2")

    assert wording(lines, "Running for 2 iterations.")[1:] == [
        *["Batch N, accuracy = N", "Batch N, loss = N"] * 2,
        *["Loss: N", "accuracy = N", "loss = N (* N = N loss)"],
    ]
    assert_close(float(lines[-3].split()[1]), float(model(samples(8))["loss"]))
    with h5py.File("out.h5") as file:
        assert_close(file["data"][:, :, 0, 0], samples(8)["data"])


@pytest.mark.parametrize("model", ["net.prototxt", "deploy.prototxt"])
def test_time_reports_each_layer_and_the_whole(log_of, model):
    write_run("")
    Path("deploy.prototxt").write_text(text().partition('layer { name: "loss"')[0])

    lines = log_of("time", "-model", model, "-iterations", "2")

    layers = ["in", "fc1", "tanh", "fc2", "loss"] if model == "net.prototxt" else ["fc1", "tanh", "fc2"]
    assert wording(lines, "*** Benchmark begins ***")[1:] == [
        "Testing for N iterations.",
        *["Iteration: N forward-backward time: N ms."] * 2,
        "Average time per layer: ",
        *(f"{name:>10}\t{way}: N ms." for name in layers for way in ("forward", "backward")),
        *(f"Average {what}: N ms." for what in ("Forward pass", "Backward pass", "Forward-Backward")),
        "Total Time: N ms.",
        "*** Benchmark ends ***",
        ANY,
    ]
    reading = (
        r"a batch takes ([\d.]+) ms to read, and" if model == "net.prototxt" else "no data is (read), and a batch takes"
    )
    limit, read, computed = re.search(
        rf"(\w+) is the limit: {reading} ([\d.]+) ms to run forward and", lines[-1]
    ).groups()
    assert read == computed or limit == ("Data" if read != "read" and float(read) > float(computed) else "Arithmetic")


def test_device_query_describes_every_device(log_of):
    lines = log_of("device_query", "-gpu", "all")

    assert [line.split()[-1] for line in lines if "Device id:" in line] == [str(each.id) for each in jax.devices()]


@pytest.mark.parametrize("flag", ["-gpu=one", "-cluster=127.0.0.1,2,0", "-cluster=127.0.0.1:1234,2,2", "-keep=0"])
def test_a_bad_flag_is_refused(flag, capsys):
    with pytest.raises(SystemExit):
        main(["train", "-solver", "solver.prototxt", flag])

    assert "is not" in capsys.readouterr().err


def test_flags_override_the_solvers_fields(log_of):
    solver = write_run("max_iter: 100 clip_gradients: 1e-9 display: 50")
    rate = ["-base_lr", "0.5", "-lr_policy=multistep", "-stepvalue", "1,2", "--gamma=0.5", "-clip_gradients="]
    saving = ["-snapshot", "2", "-snapshot", "auto", "-snapshot_format", "hdf5", "-nosnapshot_after_train"]

    lines = log_of("train", "-solver", solver, "-max_iter", "3", "-display=1", *rate, *saving)

    assert [line.rpartition(" ")[2] for line in lines if ", lr = " in line] == ["0.5", "0.25", "0.125"]
    assert not any("clipping" in line for line in lines)
    assert sorted(map(str, Path().glob("*_iter_*"))) == ["solver_iter_2.caffemodel.h5", "solver_iter_2.solverstate.h5"]


def test_flags_choose_another_net_and_its_state(log_of):
    solver = write_run("max_iter: 0")
    staged = 'layer { name: "x" type: "Absent" bottom: "score" top: "x" exclude { stage: "a" stage: "b" } }'
    Path("other.prototxt").write_text(Path("net.prototxt").read_text().replace("small", "other") + staged)

    lines = log_of("train", "-solver", solver, "-net", "other.prototxt", "-train_state", 'stage: "a"', "-stage", "b")

    assert "Solving other" in lines


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("-base_lr=fast", "-base_lr/--base_lr: Couldn't parse float: fast"),
        ("-lr=0.1", "unrecognized arguments: -lr=0.1"),
        ("-base", "unrecognized arguments: -base"),
        ("-solver_mode=tpu", "Its values are CPU, GPU"),
        ("-max_iter=1 display: 1", "more than one value"),
    ],
)
def test_a_value_that_a_solvers_field_cannot_have_is_refused(given, message, capsys):
    with pytest.raises(SystemExit):
        main(["train", "-solver", "solver.prototxt", given])

    assert message in capsys.readouterr().err
