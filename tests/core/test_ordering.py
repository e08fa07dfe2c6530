import numpy as np
import pytest

from senn_fast._core.ordering import ascending


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("count", [None, 1, 7, 60])
def test_the_order_is_the_stable_one(dtype, count):
    rng = np.random.default_rng(0)
    values = rng.choice([-np.inf, -2.5, -1e-40, -0.0, 0.0, 1e-40, 1.0, 3e38, np.inf], (50, 100))
    values = np.vstack([values, rng.standard_normal((50, 100))]).astype(dtype)
    expected = values.argsort(axis=1, stable=True)[:, :count]
    assert np.array_equal(ascending(values, count), expected)
