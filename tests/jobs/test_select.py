import json

import numpy as np
import pytest

import senn_fast as sf
from tests.jobs.files import cut

N_CONCEPTS, N_SIGNALS = 30, 12


def make_selection(folder, seed, n_rows=3000, strength=0.25, kind="binary"):
    """Write correlated concepts, of which the first matter; return them, and the job's paths."""
    rng = np.random.default_rng(seed)
    x = (rng.standard_normal((n_rows, N_CONCEPTS)) + 0.5 * rng.standard_normal((n_rows, 1))).astype(
        np.float32
    )
    score = strength * x[:, :N_SIGNALS] @ (-1.0) ** np.arange(N_SIGNALS)
    y = score + rng.logistic(size=n_rows)
    y = {"binary": y > 0, "numbers": y, "names": np.take(["a", "b", "c"], np.digitize(y, [-1, 1]))}
    cuts = [0, 0, 1, n_rows // 3, n_rows]
    paths = {
        name: cut(folder / name, values, cuts)
        for name, values in (("activations", x), ("labels", y[kind]))
    }
    return x, y[kind], paths | {"out": folder / "selection.json"}


def test_rows_that_fit_give_the_in_memory_selection(tmp_path):
    x, y, paths = make_selection(tmp_path, 0, 800, 0.8, "names")
    report = sf.jobs.select(**paths, statistic="linear", random_state=3)
    selector = sf.KnockoffSelector(statistic="linear", random_state=3).fit(x, y)
    assert report["selected"] == selector.get_support(indices=True).tolist() != []
    np.testing.assert_allclose(report["statistics"], selector.statistics_, rtol=1e-3, atol=1e-6)
    assert report["classes"] == ["a", "b", "c"]
    assert json.loads(paths["out"].read_text()) == report
    assert not list(tmp_path.glob("*.partial"))


@pytest.mark.parametrize(("kind", "statistic"), [("names", "linear"), ("numbers", "additive")])
def test_the_result_is_fixed_by_the_shards_and_the_seed(tmp_path, client, kind, statistic):
    *_, paths = make_selection(tmp_path, 0, strength=0.4, kind=kind)
    options = {**paths, "sample_rows": 600, "statistic": statistic}
    report = sf.jobs.select(**options)
    assert report["n_rows_fitted"] == 3000
    assert set(range(N_SIGNALS)) <= set(report["selected"])
    assert sf.jobs.select(**options, client=client) == report
    assert sf.jobs.select(**options, random_state=1)["statistics"] != report["statistics"]


def test_the_fdr_is_controlled_and_the_other_rows_add_power(tmp_path):
    rates, powers, sample_powers = [], [], []
    options = {"fdr": 0.2, "statistic": "linear", "n_copies": 1}
    for seed in range(25):
        x, y, paths = make_selection(tmp_path, seed, strength=0.15)
        selected = np.array(sf.jobs.select(**paths, **options, sample_rows=600)["selected"])
        rates.append((selected >= N_SIGNALS).sum() / max(len(selected), 1))
        powers.append((selected < N_SIGNALS).sum() / N_SIGNALS)
        alone = sf.KnockoffSelector(**options, random_state=seed).fit(x[:600], y[:600])
        sample_powers.append(alone.get_support()[:N_SIGNALS].mean())
    assert np.mean(rates) <= 0.2 + 2 * np.std(rates) / 5
    assert np.mean(powers) >= np.mean(sample_powers) + 0.3


def test_a_missing_label_is_placed_even_outside_the_sample(tmp_path):
    _, y, paths = make_selection(tmp_path, 0, kind="numbers")
    y[1007] = np.nan
    np.save(paths["labels"] / "part-3.npy", y[1000:])
    with pytest.raises(ValueError, match=r"labels/part-3\.npy: labels has nan in row 7"):
        sf.jobs.select(**paths, sample_rows=100)
    assert not paths["out"].exists()
