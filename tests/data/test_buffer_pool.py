import jax
import numpy as np
import pytest

from jcaffe.data.buffer_pool import BufferPool


@pytest.mark.parametrize("keep", [lambda x: x[1].T, memoryview, jax.device_put], ids=["view", "buffer", "jax"])
def test_memory_is_not_used_again_while_anything_refers_to_it(keep):
    pool = BufferPool()
    first = pool.empty((2, 1000))
    first[...] = 1
    kept = keep(first)
    del first

    pool.empty((2, 1000))[...] = 2

    assert (np.asarray(kept) == 1).all()


def test_dropped_memory_is_used_again():
    pool = BufferPool()
    pool.empty((2, 1000))[...] = 7
    np.zeros(2016, np.float32)  # this would take it, had it been freed

    assert (pool.empty((1000, 2)) == 7).all()
