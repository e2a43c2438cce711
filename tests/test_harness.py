"""No test passes because it compares NaN with NaN, or because it found no cases."""

import jax.numpy as jnp
import numpy as np
import pytest

from tests import recorded
from tests.nets import assert_close
from tests.strict_nan import COMPARISONS


@pytest.mark.parametrize("name", COMPARISONS)
def test_nan_equals_nan_only_where_a_test_says_so(name):
    compare = getattr(np.testing, name)

    with pytest.raises(AssertionError, match="equal_nan=True"):
        compare(np.float32("nan"), np.float32("nan"))
    compare(np.float32("nan"), np.float32("nan"), equal_nan=True)


def test_one_nan_is_found_in_any_container():
    with pytest.raises(AssertionError, match="equal_nan=True"):
        np.testing.assert_equal({"a": [jnp.array([1, np.nan])]}, {"a": [np.array([1, np.nan])]})
    with pytest.raises(AssertionError):
        assert_close({"a": np.full(2, np.nan)}, {"a": np.full(2, np.nan)})


def test_each_pattern_must_match_a_case():
    with pytest.raises(LookupError, match="layrs"):
        recorded.cases("layers/*", "layrs/*")


def test_the_header_counts_the_shared_cases(tmp_path, monkeypatch):
    monkeypatch.setattr(recorded, "SHARED", shared := tmp_path / "shared")
    assert " 0 shared cases and 0 pretrained models (there is no " in recorded.census()

    (shared / "conformance/layers/a").mkdir(parents=True)
    (shared / "conformance/layers/a/case.json").touch()
    assert " 1 shared cases and 0 pretrained models in " in recorded.census()
    (shared / "zoo").mkdir()
    with pytest.raises(LookupError, match="zoo"):
        recorded.shared_files("zoo/pretrained/*/case.npz")
