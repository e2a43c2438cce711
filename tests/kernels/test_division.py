"""Division without dividing gives NumPy's float32 results to the bit."""

import jax
import numpy as np
import pytest

from jcaffe.kernels.division import divide, quotient_exceeds

EVERY_SIGNIFICAND = np.arange(127 << 23, 128 << 23, dtype=np.int32).view(np.float32)  # all floats in [1, 2)


@pytest.mark.parametrize("divisor", [1, 3, 6, 7, 14, 4099])
def test_every_significand_is_divided_exactly(divisor):
    values = np.concatenate([EVERY_SIGNIFICAND, np.arange(1, 2**14, dtype=np.float32) / 16])

    fused = jax.jit(divide, static_argnums=1)(values, divisor)
    unfused = divide(values[-(2**15) :], divisor)  # one operation at a time

    assert np.array_equal(fused, values / np.float32(divisor))
    assert np.array_equal(unfused, fused[-(2**15) :])


@pytest.mark.parametrize("limit", np.float32([0.3, 0.45, 0.5, np.nextafter(np.float32(0.5), np.float32(0)), 0.7, 1]))
def test_a_quotient_beside_a_limit_falls_on_the_side_that_it_is_rounded_to(limit):
    b = EVERY_SIGNIFICAND[None, ::97] * 1000
    a = ((b * limit).view(np.int32) + np.arange(-2, 3, dtype=np.int32)[:, None]).view(np.float32)

    assert np.array_equal(jax.jit(quotient_exceeds)(a, b, limit), a / b > limit)
    assert np.array_equal(quotient_exceeds(*map(jax.numpy.asarray, (a, b, limit))), a / b > limit)
