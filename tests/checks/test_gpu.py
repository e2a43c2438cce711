"""`make gpu` keeps its deadline, and its report says what failed and what was not reached."""

import math
import os
import subprocess
import sys
import time

import pytest

from benchmarks.processes import OUT_OF_TIME, Failure, Worker, environment
from checks.gpu import __main__ as check
from checks.gpu import benchmark, cases
from checks.gpu.commands import Commands, Outcome
from checks.gpu.report import Report


def test_a_command_is_ended_at_the_deadline(tmp_path):
    commands = Commands("rehearsal", tmp_path, deadline=time.monotonic())

    assert commands.run("sleep", "sleep", 1000, seconds=1000).status is None


def test_the_processes_that_a_command_leaves_are_ended(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)

    outcome = Commands("rehearsal", tmp_path, math.inf).run("sh", "sh", "-c", f"exec 3>{pipe}; sleep 99 &", seconds=99)

    os.set_blocking(reader, True)
    assert (outcome.status, os.read(reader, 1)) == (0, b"")  # the read returns when the pipe has no writer
    os.close(reader)


def test_an_engine_that_is_not_ready_in_time_is_ended(tmp_path):
    (python := tmp_path / "python").write_text("#!/bin/sh\nexec sleep 1000")
    python.chmod(0o755)
    worker = Worker("torch", python, "cpu", tmp_path)
    worker.send(seconds=1)

    with pytest.raises(Failure, match=OUT_OF_TIME):
        worker.receive(deadline=time.monotonic())


def test_the_report_names_failures_missing_peers_and_rows_not_reached(tmp_path):
    class Scripted:
        device, seconds_left = "gpu", 400
        outcomes = iter(
            [
                Outcome(1, "", "No module named 'torch'"),
                Outcome(0, "## Training\n\n| a table |", ""),
                Outcome(1, "", "out of memory"),
                Outcome(0, f"## Training\n\nits loss {benchmark.DIFFERS}", ""),
                Outcome(None, "", ""),
            ]
        )

        def run(self, *words, seconds):
            self.seconds_left -= 80
            return next(self.outcomes)

    planned = list(map(str, benchmark.ROWS))
    report = Report(tmp_path / "report.md", "Title", planned)

    benchmark.run(Scripted(), report, "python")

    assert (report.failures, report.pending) == (planned[1:3], planned[3:])
    for words in ("PyTorch, torch.compile, ocnn-pytorch", "| a table |", "out of memory", f"reached\n\n- {planned[3]}"):
        assert words in report.path.read_text()


@pytest.mark.parametrize(
    ("outcomes", "has_passed", "words"),
    [
        (["not reached", "passed"], True, "| layers | 1 | 0 | 0 |"),
        (["not reached", "passed", "failed"], False, "- `test`: wrong"),
        (["not reached"], False, "Not reached: layers/relu."),
        ([], False, ""),
    ],
)
def test_the_cases_pass_only_if_each_ran_and_passed(outcomes, has_passed, words):
    records = [{"test": "test", "case": "layers/relu", "outcome": each, "reason": "wrong"} for each in outcomes]

    text, found = cases.summary(records)

    assert found == has_passed
    assert words in " ".join(text.split())


def test_a_case_that_runs_on_the_cpu_does_not_pass_for_the_gpu(tmp_path):
    plugin = ["--noconftest", "-p", "checks.gpu.plugin", f"--results={tmp_path / 'results'}", "--device=gpu"]
    command = [sys.executable, "-m", "pytest", *plugin, f"{cases.TESTS[2]}[forks/relu6]"]

    subprocess.run(command, cwd=check.ROOT, env=environment("cpu"), capture_output=True)

    assert "did not run on the GPU alone" in (tmp_path / "results").read_text()


def test_a_machine_with_no_gpu_is_refused(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr(sys, "argv", ["gpu", f"--output={tmp_path}"])
    monkeypatch.setattr(check.signal, "signal", lambda *_: None)

    assert check.main() == 2
    assert "JAX finds no GPU" in capsys.readouterr().err
    assert cases.TITLE in (tmp_path / "report.md").read_text().partition("Not reached")[2]
