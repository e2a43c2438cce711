"""Makes NumPy's assertions fail on NaN, which they otherwise hold equal to NaN.

`conftest.py` installs this before any test is imported. A test that expects NaN passes `equal_nan=True`.
"""

import functools
from collections.abc import Mapping

import numpy as np

COMPARISONS = (
    "assert_allclose",
    "assert_almost_equal",
    "assert_approx_equal",
    "assert_array_almost_equal",
    "assert_array_equal",
    "assert_array_less",
    "assert_array_max_ulp",
    "assert_equal",
)


def install():
    for name in COMPARISONS:
        setattr(np.testing, name, _refusing_nan(getattr(np.testing, name)))


def _refusing_nan(compare):
    @functools.wraps(compare)
    def strict(actual, *others, equal_nan=False, **options):
        __tracebackhide__ = True
        result = compare(actual, *others, **options)
        assert equal_nan or not _holds_nan(actual), (
            f"Both sides hold NaN. If that is expected, pass equal_nan=True. {options.get('err_msg', '')}"
        )
        return result

    return strict


def _holds_nan(value):
    if isinstance(value, Mapping | list | tuple):
        return any(map(_holds_nan, value.values() if isinstance(value, Mapping) else value))
    array = np.asanyarray(value)
    return bool(np.any(array != array))
