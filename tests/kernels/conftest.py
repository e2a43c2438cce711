import pytest

from jcaffe.kernels.cpu.processor import host


@pytest.fixture(autouse=True)
def _needs_a_vector_unit():
    if host() is None:
        pytest.skip("this processor gets XLA's own operations")
