import gc
import os
import tempfile

import jax
import pytest

from checks.cheap_code import CHEAP_FLAGS
from tests import strict_nan

os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"  # commands that tests start leave the user's cache alone
# The tests, and the commands that they start, leave a GPU alone. `make gpu` is for that.
os.environ["JAX_PLATFORMS"] = "cpu"
# Most of the suite's time is XLA's compiling, so it is told to optimise its machine code less. With XLA_FLAGS set, even
# to nothing as in CI's run on the newest JAX, it compiles as it does for users. So it does for the manual's tests.
os.environ.setdefault("XLA_FLAGS", CHEAP_FLAGS)
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 4)
jax.config.update("jax_numpy_rank_promotion", "raise")
strict_nan.install()
gc.set_threshold(50_000)  # tracing makes objects by the million, and the default of 700 has them scanned too often


def pytest_report_header():
    from tests.recorded import census  # here, as it imports jcaffe, which must find JAX configured

    return census()


def pytest_collection_finish():
    gc.freeze()  # the modules and the test items live to the end, so the collector need not scan them


@pytest.fixture(autouse=True, scope="session")
def _temporary_files_under_pytests_folder(tmp_path_factory):
    """Training that fails with no snapshot_prefix leaves a temporary folder behind."""
    tempfile.tempdir = str(tmp_path_factory.mktemp("temporary"))


@pytest.fixture
def fresh_programs():
    """An empty program cache, so that a test neither finds the programs of others nor leaves them its own."""
    from jcaffe.runtime.program_cache import programs

    programs.clear()
    yield programs
    programs.clear()


@pytest.fixture
def compilations(fresh_programs):
    """The names of the functions that XLA compiles during a test."""
    names = []

    def note(event, seconds, fun_name="", **_):
        if event.endswith("backend_compile_duration"):
            names.append(fun_name)

    jax.monitoring.register_event_duration_secs_listener(note)
    yield names
    jax.monitoring.unregister_event_duration_listener(note)
