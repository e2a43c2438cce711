"""Runs the test suite's own tests of the recorded cases on the device, and reports on them."""

import json
import sys
from collections import Counter
from collections.abc import Iterable
from typing import Any

from benchmarks.engines import THREADS
from benchmarks.table import markdown
from checks.gpu.commands import Commands
from checks.gpu.report import Report

TITLE = "Recorded cases"
TESTS = (
    "tests/test_conformance.py::test_values_and_gradients_are_caffes",
    "tests/test_conformance.py::test_a_models_own_kernels_give_caffes_values",
    "tests/test_fork_models.py::test_values_are_the_recorded_ones",
    "tests/octree/test_recorded.py::test_values_and_gradients_are_ocnns",
    "tests/octree/test_recorded.py::test_a_model_gives_ocnns_values",
    "tests/octree/test_recorded.py::test_training_from_a_database_is_ocnns",
    "tests/training/test_recorded_runs.py::test_losses_and_final_blobs_are_caffes",
)
MOST_SHARDS = 8  # processes, each with a CUDA context of its own
OUTCOMES = ("passed", "failed", "not reached")


def run(commands: Commands, report: Report, seconds: float) -> None:
    """Adds the cases' section to the report. It fails unless every test was reached and passed."""
    (results := commands.logs / "cases.jsonl").write_text("")
    shards = max(min(THREADS // 2, MOST_SHARDS), 1)
    # The suite's conftest.py would keep JAX on the CPU.
    pytest = (sys.executable, "-m", "pytest", "-q", "--tb=short", "--noconftest", "-p", "checks.gpu.plugin", *TESTS)
    options = (f"--results={results}", f"--device={commands.device}", f"--shards={shards}")
    outcomes = commands.run_together(
        {f"cases-{n}": (*pytest, *options, f"--shard={n}") for n in range(shards)}, seconds
    )
    whole_lines = results.read_text().split("\n")[:-1]
    text, has_passed = summary(map(json.loads, whole_lines))
    if any(outcome.status is None for outcome in outcomes.values()):
        text += f"\n\nTheir {seconds:.0f} seconds ran out. `--seconds` gives more."
    for name, outcome in outcomes.items():
        if outcome.status:
            text += f"\n\npytest gave the status {outcome.status}. From `logs/{name}.out`:\n\n{outcome.last_lines}"
    report.add(TITLE, text, failed=not has_passed or any(outcome.status != 0 for outcome in outcomes.values()))


def summary(records: Iterable[dict[str, Any]]) -> tuple[str, bool]:
    """Returns the section's text from the plugin's records, and whether there were tests and all of them passed."""
    tests = {record["test"]: record for record in records}  # a test's first record is "not reached"
    counts = Counter((test["case"].partition("/")[0], test["outcome"]) for test in tests.values())
    rows = [[kind, *(str(counts[kind, each]) for each in OUTCOMES)] for kind in sorted({kind for kind, _ in counts})]
    parts = [markdown([["Tests of", *map(str.capitalize, OUTCOMES)], *rows])]
    if back_ends := sorted({name for test in tests.values() for name in test.get("back_ends", ())}):
        parts.append(
            f"JAX's only back end in these processes was: {', '.join(back_ends)}. A test passes only if that is the "
            "device's, and if every net that it compiled took the GPU's code path."
        )
    if failed := [f"- `{name}`: {test['reason']}" for name, test in tests.items() if test["outcome"] == "failed"]:
        parts += ["Failed:", "\n".join(failed)]
    if missed := sorted({test["case"] for test in tests.values() if test["outcome"] == "not reached"}):
        parts.append(f"Not reached: {', '.join(missed)}.")
    return "\n\n".join(parts), bool(tests) and not failed and not missed
