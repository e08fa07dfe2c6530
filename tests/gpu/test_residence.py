"""Arrays that come on a GPU stay there, and give what they give on the host."""

import numpy as np
import pytest
import torch

import senn_fast as sf
from senn_fast._kernels.fingerprint import fingerprints
from tests.regressions import make_classes, make_columns, make_numbers
from tests.support import (
    BALLS,
    C,
    HiddenSigmoid,
    M,
    assert_valid_witness,
    make_deep_module,
    make_rows,
    make_task,
    make_theta,
)

HEAD, ROWS, CONCEPTS, LABELS = make_task(60)


def up(values):
    return torch.tensor(values, device="cuda")


def down(values):
    assert values.is_cuda
    return values.numpy(force=True)


def assert_stayed(gpu, size):
    assert gpu is None or max(gpu.downloads, default=0) < size


@pytest.mark.parametrize(
    ("concept_rule", "label_rule"),
    [
        ("recall", "radius"),
        ("joint", "lac"),
        ("joint", "auto"),
        ("per_concept", "aps"),
        (sf.rules.WeightedL1(3, 0.1), sf.rules.Transfer(steps=3, step_size=0.01)),
        ("weighted_l1", "naive"),
        ("recall", sf.rules.Prototype(steps=3)),
    ],
    ids=str,
)
def test_every_rule_gives_the_hosts_sets(gpu, concept_rule, label_rule):
    def calibrated(move):
        rules = {"concept_rule": concept_rule, "label_rule": label_rule}
        predictor = sf.ConformalPredictor(HEAD, 0.3, **rules, random_state=0)
        return predictor.calibrate(move(ROWS), concepts=move(CONCEPTS), labels=move(LABELS))

    _, new, concepts, labels = make_task(40, seed=1)
    ours, hosts = calibrated(up), calibrated(np.asarray)
    sets, expected = ours.predict(up(new)), hosts.predict(new)
    report = ours.evaluate(up(new), concepts=up(concepts).half(), labels=up(labels).int())
    contains = sets.contains(concepts)
    assert_stayed(gpu, new.size)
    assert sets.backend == "cuda"
    assert (down(sets.concepts) == expected.concepts).all()
    assert (down(sets.labels) == expected.labels).mean() > 0.99
    assert (down(contains) == expected.contains(concepts)).all()
    assert report.concepts == hosts.evaluate(new, concepts=concepts).concepts
    assert report.labels.mean_size == down(sets.labels).sum(1).mean()
    assert sets.explain(0).split(":")[0] == expected.explain(0).split(":")[0]
    assert repr(sets).startswith("PredictionSets(40 rows, ")
    if label_rule in ("lac", "aps"):
        np.testing.assert_array_equal(down(ours.p_values(up(new))), hosts.p_values(new))


@pytest.mark.parametrize("copied", [True, False])
def test_witnesses_come_back_on_the_gpu(gpu, monkeypatch, copied):
    monkeypatch.setattr("senn_fast._search.witnesses._MOST_VALUES_COPIED", 10**6 * copied)
    ball, options = BALLS["all"], {"steps": 4, "step_size": 0.05}
    result = sf.pgd_search(HEAD, up(ROWS[:9]).requires_grad_(), 0.5, ball=ball, **options)
    assert down(result.found).sum() > 9
    assert not (result.found & result.ruled_out).any()
    for row, label in np.argwhere(down(result.found)):
        assert_valid_witness(HEAD, ball, ROWS[row], label, down(result.witness(row, label)), 0.5)


def test_twins_and_the_exact_method(gpu):
    head, rows = sf.Head([np.eye(C)[[0, 1, 0]]], [None]), ROWS[:4]
    expected = sf.label_radius(head, rows)
    np.testing.assert_array_equal(down(sf.label_radius(head, up(rows), method="exact")), expected)
    given = sf.label_radius(head, up(rows), up([2, 1, 0, 2]), method="exact")
    np.testing.assert_array_equal(down(given), expected[range(4), [2, 1, 0, 2]])
    witness = sf.label_search(head, up(rows), 99, method="exact").witness(0, expected[0].argmax())
    assert head(down(witness)).argmax() == expected[0].argmax()


def test_the_exact_method_on_each_rows_own_weights(gpu):
    head, rows, theta = sf.PerRowHead(), ROWS[:2], make_theta(2)[0]
    radii = sf.label_radius(head, up(rows), context=up(theta), method="exact")
    np.testing.assert_array_equal(down(radii), sf.label_radius(head, rows, context=theta))


@pytest.mark.parametrize("backend_name", ["native", "reference"])
def test_other_backends_take_gpu_arrays_too(gpu, backend_name):
    options = {"steps": 2, "step_size": 0.5, "backend": backend_name}
    found = sf.pgd_search(HEAD, up(ROWS), 1, **options).found
    np.testing.assert_array_equal(down(found), sf.pgd_search(HEAD, ROWS, 1, **options).found)
    scores = sf.topk_score(up(ROWS), up(LABELS), k=2, backend=backend_name)
    np.testing.assert_allclose(down(scores), sf.topk_score(ROWS, LABELS, k=2), rtol=1e-5)


@pytest.mark.parametrize("is_fused", [True, False])
def test_context_stays(gpu, is_fused):
    head, (theta, _) = sf.PerRowHead("sigmoid") if is_fused else HiddenSigmoid(), make_theta(60)
    predictor = sf.ConformalPredictor(head, 0.3, label_rule="radius")
    predictor.calibrate(up(ROWS), labels=up(LABELS), context=up(theta))
    if gpu:
        gpu.downloads.clear()  # of the rows by which a head is recognised and timed
    sets = predictor.predict(up(ROWS), context=up(theta))
    assert_stayed(gpu, ROWS.size)
    assert sets.backend == ("cuda" if is_fused else "reference")
    expected = sf.ConformalPredictor(head, 0.3, label_rule="radius").calibrate(
        ROWS, labels=LABELS, context=theta
    )
    assert (down(sets.labels) == expected.predict(ROWS, context=theta).labels).mean() > 0.98
    assert sets.explain(0)
    theta[41, 2, 3] = np.inf
    with pytest.raises(ValueError, match=r"context\[0\] has NaN or infinity in row 41"):
        predictor.predict(up(ROWS), context=up(theta))


def test_a_function_that_reads_tensors_on_the_host_runs_there(gpu):
    weight = torch.tensor(make_rows(C, M))
    ours, expected = (sf.label_search(lambda x: x.tanh() @ weight, x, 1) for x in (up(ROWS), ROWS))
    assert (down(ours.found) == expected.found).mean() > 0.99


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int32], ids=str)
@pytest.mark.parametrize("step", [1, 2])
def test_activations_are_checked_in_any_dtype_and_strides(gpu, dtype, step):
    predictor = sf.ConformalPredictor(HEAD, label_rule="lac").calibrate(ROWS, labels=LABELS)
    rows = up(make_rows(60, seed=1)).to(dtype)
    expected = predictor.predict(down(rows[::step].float())).labels
    np.testing.assert_array_equal(down(predictor.predict(rows[::step]).labels), expected)
    with pytest.raises(ValueError, match="like probabilities"):
        predictor.predict(rows.clamp(0, 1)[::step])
    if dtype.is_floating_point:
        rows[8, 3] = torch.nan
        with pytest.raises(ValueError, match=f"nan in row {8 // step}, concept 3"):
            predictor.predict(rows[::step])


@pytest.mark.parametrize("kind", ["deep", "gelu"])
def test_the_greedy_search_stays_on_the_heads_device(gpu, kind):
    head, expected = make_deep_module(kind).cuda(), sf.label_search(make_deep_module(kind), ROWS, 1)
    sf.label_search(head, many := up(make_rows(600)), 1)
    assert_stayed(gpu, many.numel() // 2)
    for rows in up(ROWS), ROWS:
        result = sf.label_search(head, rows, 1)
        assert (torch.as_tensor(result.found).cpu().numpy() == expected.found).mean() > 0.99
    row, label = np.argwhere(result.found & (sf.label_search(head, ROWS, 0).found == 0))[0]
    assert head(up(result.witness(row, label)[None])).argmax() == label


def test_fingerprints_are_the_hosts(gpu):
    assert (fingerprints(up(ROWS), 5) == fingerprints(ROWS, 5)).all()


def test_no_rows_or_one(gpu):
    assert down(sf.topk_score(up(ROWS[:1]), up([[3, 4]])[:, 0])).shape == (1,)
    assert down(sf.label_search(HEAD, up(ROWS[:0]), 1).found).shape == (0, M)
    assert down(sf.topk_score(up(ROWS[:0]), up(LABELS[:0]))).shape == (0,)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"activations": np.where(ROWS[7, 3] == ROWS, np.nan, ROWS)}, "nan in row 7, concept 3"),
        ({"concepts": np.where(np.arange(60) == 5, C, 0)}, "11 in row 5"),
        ({"concepts": np.where(np.arange(60) == 5, 0.5, 0)}, "0.5 in row 5"),
        ({"concepts": CONCEPTS * 2}, "has 2 in row 0, concept 0"),
        ({"concepts": LABELS[1:]}, "59 rows"),
    ],
)
def test_bad_input_is_named(gpu, change, message):
    arguments = {"activations": ROWS, "concepts": LABELS, **change}
    with pytest.raises(ValueError, match=message):
        sf.topk_score(**{name: up(values) for name, values in arguments.items()})


def test_cupy_arrays_come_back_as_cupy_arrays(gpu):
    import cupy

    rows, x = cupy.asarray(ROWS), make_columns(100, 6)
    for result, expected in [
        (sf.topk_score(rows, cupy.asarray(LABELS)), sf.topk_score(ROWS, LABELS)),
        (sf.Head.from_module(HEAD)(rows), sf.Head.from_module(HEAD)(ROWS)),
        (
            sf.lasso_path(cupy.asarray(x), x[:, 0], alphas=3)[1],
            sf.lasso_path(x, x[:, 0], alphas=3)[1],
        ),
    ]:
        assert isinstance(result, cupy.ndarray)
        np.testing.assert_allclose(result.get(), expected, atol=1e-4)
    selector = sf.KnockoffSelector(statistic="lasso", random_state=0)
    assert isinstance(selector.fit_transform(cupy.asarray(x), make_numbers(x)), cupy.ndarray)


X = make_columns(300, 8)


def test_the_paths_stay(gpu):
    y, options = make_numbers(X), {"alphas": 5, "tol": 1e-9, "groups": list("abcabcdd")}
    for path, target in (sf.lasso_path, y), (sf.logistic_path, make_classes(X, 3)):
        coefs = path(up(X), up(target), **options).coefs
        np.testing.assert_allclose(down(coefs), path(X, target, **options).coefs, atol=1e-5)
    given = sf.lasso_path(up(X).float(), y, alphas=3, precompute=up(X.T @ X), Xy=X.T @ y)
    assert down(given.coefs).dtype == np.float32
    assert sf.gaussian_knockoffs(up(X), n_copies=2, groups=options["groups"]).is_cuda
    assert_stayed(gpu, X.size)


@pytest.mark.parametrize(
    ("x", "y", "options"),
    [
        (X.clip(-1), make_classes(X), {"n_copies": 3}),
        (X, make_classes(X, 3), {"statistic": "network"}),
        (X, make_numbers(X), {"statistic": "lasso", "sampler": "deep", "fdr": 0.3}),
        (  # with signs that alternate, a knockoff would often enter the path first
            X,
            X[:, :4].sum(1),
            {"statistic": "path_entry", "s_method": "sdp", "groups": [*range(7), 6]},
        ),
        (X[:38], X[:38, :4].sum(1), {"statistic": "lasso", "s_method": "equi"}),
        (X, make_numbers(X), {"statistic": "linear", "covariance": np.cov(X.T)}),
    ],
)
def test_selection_stays(gpu, x, y, options):
    selector = sf.KnockoffSelector(**{"fdr": 0.2, **options}, random_state=0).fit(up(x), up(y))
    assert selector.get_support()[:4].all()
    assert selector.transform(up(x)).is_cuda
    assert selector.summary().startswith("Selected")
    assert_stayed(gpu, x.size)


def test_folds_and_draws_share_a_launch(gpu, monkeypatch):
    from senn_fast._kernels.cuda import lasso

    sizes, launch = set(), lasso.lasso
    monkeypatch.setattr(lasso, "lasso", lambda *all_: sizes.add(len(all_[2])) or launch(*all_))
    options = {"statistic": "lasso", "n_copies": 3, "n_draws": 3, "random_state": 0}
    ours = sf.KnockoffSelector(0.2, **options).fit(up(X), make_numbers(X))
    assert sizes == {3 * 6}
    monkeypatch.setattr("senn_fast.knockoffs._scoring.Scorer.batch_size", lambda *_: 1)
    alone = sf.KnockoffSelector(0.2, **options).fit(up(X), make_numbers(X))
    assert sizes == {3 * 6, 6}
    assert ours.get_support()[:4].all()
    np.testing.assert_allclose(ours.statistics_, alone.statistics_, atol=1e-6)


def test_no_tensor_is_made_on_the_default_device(gpu):
    """One on the meta device has no values, so any that is made there by mistake fails."""
    rows, wide = up(ROWS[:20]), make_columns(100, 600)

    def results():
        predictor = sf.ConformalPredictor(HEAD, 0.3, label_rule=sf.rules.Radius("greedy"))
        sets = predictor.calibrate(rows, labels=LABELS[:20]).predict(rows)
        selector = sf.KnockoffSelector(sampler="factor", statistic="linear", random_state=0)
        selector.fit(wide, make_numbers(wide))
        return sets.labels.tolist(), sf.topk_score(rows, k=2).tolist(), list(selector.statistics_)

    expected = results()
    with torch.device("meta"):
        assert results() == expected


def test_kept_tables_are_uploaded_before_another_stream_can_read_them(gpu):
    predictor = sf.ConformalPredictor(HEAD, label_rule="lac")
    if gpu:
        with gpu.recording() as record:
            predictor.calibrate(up(ROWS), labels=LABELS)
        assert "Stream.synchronize" in record.syncs
        return
    with torch.cuda.stream(torch.cuda.Stream()):
        expected = down(predictor.calibrate(up(ROWS), labels=LABELS).predict(up(ROWS)).labels)
    np.testing.assert_array_equal(down(predictor.predict(up(ROWS)).labels), expected)
