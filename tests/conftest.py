import os
import tempfile

import jax
import pytest

from tests import strict_nan

os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"  # commands that tests start leave the user's cache alone
jax.config.update("jax_num_cpu_devices", 4)
jax.config.update("jax_numpy_rank_promotion", "raise")
strict_nan.install()


def pytest_report_header():
    from tests.recorded import census  # here, as it imports jcaffe, which must find JAX configured

    return census()


@pytest.fixture(autouse=True, scope="session")
def _temporary_files_under_pytests_folder(tmp_path_factory):
    """Training that fails with no snapshot_prefix leaves a temporary folder behind."""
    tempfile.tempdir = str(tmp_path_factory.mktemp("temporary"))
