"""The extension's passes over activations, against NumPy's."""

import numpy as np
import pytest

from senn_fast._kernels import native, reading


@pytest.fixture(autouse=True, params=[*native.INSTRUCTION_SETS, "numpy"])
def implementation(request, monkeypatch):
    if request.param == "numpy":
        monkeypatch.setattr(reading, "_native", lambda: None)
    with native.forced("portable" if request.param == "numpy" else request.param):
        yield


def test_every_half_is_widened_exactly():
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16).reshape(256, 256)[:, ::-1]
    widened, expected = reading.converted(halves, np.dtype(np.float32)), halves.astype(np.float32)
    np.testing.assert_array_equal(widened, expected, strict=True)
    assert (np.signbit(widened) == np.signbit(expected)).all()


@pytest.mark.parametrize("value", [-7, 7, np.inf, -np.inf, np.nan, -np.nan])
def test_the_largest_size_is_found_in_any_place(value):
    for place in range(137):
        values = np.linspace(-3, 3, 137, dtype=np.float32)
        values[place] = value
        np.testing.assert_equal(reading.largest_size(values), abs(value))
    assert reading.largest_size(values[:0]) == 0


def test_keyed_sums_wrap_around():
    rng = np.random.default_rng(0)
    bits, keys = (
        rng.integers(2**32, size=(5, 37), dtype="u4"),
        rng.integers(2**64, size=37, dtype="u8"),
    )
    expected = bits.astype(object) @ keys.astype(object) % 2**64
    assert reading.keyed_sums(bits, keys).tolist() == expected.tolist()


def test_rounded_sums_round_halves_to_even_and_keep_large_values():
    values = np.random.default_rng(0).integers(-99, 99, (9, 37)).astype(np.float32) / 16
    values[:, 0] = 1e15
    expected = [sum(round(4 * value) for value in column) for column in values.T.tolist()]
    assert reading.rounded_sums(values, 4.0).tolist() == expected
