"""A pytest plugin that holds each recorded case to the device, and appends its outcome to a file at once."""

import itertools
import json
from collections import defaultdict
from collections.abc import Generator
from typing import Any

import jax
import pytest

from benchmarks.rehearsal import take_gpu_path
from jcaffe.compiler.options import Options
from jcaffe.runtime.program_cache import programs
from tests import recorded, strict_nan


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--results", required=True, help="the file to which a line of JSON is added for each test")
    parser.addoption("--device", required=True, choices=("gpu", "rehearsal"))
    parser.addoption("--shards", type=int, default=1, help="the number of processes that share the tests")
    parser.addoption("--shard", type=int, default=0, help="this one's index among them")


def pytest_configure(config: pytest.Config) -> None:
    strict_nan.install()
    if config.option.device == "rehearsal":
        take_gpu_path()


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    """Keeps this shard of `tests/cases`, and takes their kinds in turn, so that a deadline spares some of each."""
    kinds = defaultdict(list)
    for item in items:
        if (recorded.OWN / _case(item)).exists():
            kinds[_case(item).partition("/")[0]].append(item)
    shard = (tests[config.option.shard :: config.option.shards] for tests in kinds.values())
    items[:] = [item for turn in itertools.zip_longest(*shard) for item in turn if item]
    for item in items:
        _record(item, outcome="not reached")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    """Fails a test that could have computed anywhere but on the device, or on any code path but the GPU's."""
    paths, choose_target = set(), Options.target

    def noting(*arguments: Any, **options: Any) -> Any:
        target = choose_target(*arguments, **options)
        paths.add(target.platform)
        return target

    programs.clear()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Options, "target", noting)
        yield
    if paths != {"gpu"} or _back_ends() != ["gpu" if item.config.option.device == "gpu" else "cpu"]:
        pytest.fail(
            f"It did not run on the GPU alone: JAX has {_back_ends()}, and the code paths were {sorted(paths)}."
        )


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item, call: pytest.CallInfo) -> Generator[None, Any, Any]:
    report = yield
    if call.excinfo:
        _record(item, outcome="failed", reason=" ".join(call.excinfo.exconly().split())[:400])
    elif call.when == "call":
        _record(item, outcome="passed", back_ends=_back_ends())
    return report


def _back_ends() -> list[str]:
    """Returns the platforms on which JAX can compute in this process."""
    found = []
    for name in ("cpu", "gpu"):
        try:
            found.append(jax.devices(name)[0].platform)
        except RuntimeError:
            continue
    return found


def _case(item: Any) -> str:
    return item.callspec.id


def _record(item: pytest.Item, **facts: Any) -> None:
    with open(item.config.option.results, "a") as file:
        file.write(json.dumps({"test": item.name, "case": _case(item), **facts}) + "\n")
