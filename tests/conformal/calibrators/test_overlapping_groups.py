"""``groups=`` as a matrix: coverage within each column, however they overlap."""

import pickle
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from scipy.special import softmax

import senn_fast as sf
from senn_fast import _kernels
from senn_fast._kernels.table import Backend
from senn_fast.conformal.calibrators.quantile_program import QuantileProgram, as_patterns
from tests.support import make_task

HEAD, ROWS, CONCEPTS, LABELS = make_task(900)
NAMES = ["streaks", "veil", "dots", "net"]
GROUPS = pd.DataFrame(ROWS[:, :4] > 0, columns=NAMES)
HELD, NEW = slice(600), slice(600, None)


def calibrated(rows=HELD, groups=GROUPS, truth=None, **options):
    predictor = sf.ConformalPredictor(HEAD, random_state=0, **options)
    truth = truth or {"labels": LABELS[rows]}
    return predictor.calibrate(ROWS[rows], groups=groups[rows], **truth)


def new_sets(predictor, groups=GROUPS[NEW]):
    return predictor.predict(ROWS[NEW], groups=groups).labels


def thresholds_of(members, scores, new, alpha):
    program = QuantileProgram.of(as_patterns(members), members.shape[1], scores, alpha)
    return program.thresholds(as_patterns(new), Backend("native"))


@pytest.mark.parametrize("kind", ["continuous", "tied", "infinite"])
def test_each_group_is_covered_and_by_neither_shortcut(kind):
    """One threshold fails a hard group, and the fit without the new row fails them all."""
    from sklearn.linear_model import QuantileRegressor

    rng, n_held, covered = np.random.default_rng(0), 60, np.zeros((3, 6))
    sizes = np.zeros((3, 6))
    for trial in range(400):
        members = rng.random((n_held + 100, 6)) < 0.4
        scores = rng.exponential(size=len(members)) * (1 + 3 * members[:, 0] + members[:, 1])
        if kind == "tied":
            scores = np.floor(scores / 2)
        if kind == "infinite":
            scores[scores > 8] = np.inf
        held, new = members[:n_held], members[n_held:]
        recipes = [thresholds_of(held, scores[:n_held], new, 0.2)]
        recipes.append(sf.conformal_quantile(scores[:n_held], 0.2))
        if kind == "continuous" and trial < 60:
            plain = QuantileRegressor(quantile=0.8, alpha=0).fit(held * 1.0, scores[:n_held])
            recipes.append(plain.predict(new * 1.0))
        for place, thresholds in enumerate(recipes):
            covered[place] += new[scores[n_held:] <= thresholds].sum(axis=0)
            sizes[place] += new.sum(axis=0)
    ours, marginal = covered[:2] / sizes[:2]
    assert ours.min() >= 0.8
    assert marginal[0] < 0.75
    if kind == "continuous":
        assert ours.max() < 0.9
        assert covered[2].sum() / sizes[2].sum() < 0.78


@pytest.mark.parametrize("kind", ["continuous", "tied"])
def test_of_any_rows_each_left_out_in_turn_at_most_alpha_of_a_group_are_missed(kind):
    rng = np.random.default_rng(0)
    members = rng.random((150, 5)) < 0.4
    scores = rng.exponential(size=150) * (1 + members[:, 0])
    scores = scores.round() if kind == "tied" else scores
    missed = np.zeros(150, bool)
    for row, others in enumerate(~np.eye(150, dtype=bool)):
        (threshold,) = thresholds_of(members[others], scores[others], members[[row]], 0.2)
        missed[row] = scores[row] > threshold
    for group in *members.T, *~members.T:
        assert 0 < missed[group].mean() <= 0.2


def test_thresholds_are_those_of_mapie():
    conditional = pytest.importorskip("mapie.conditional_conformal_prediction")
    pytest.importorskip("cvxpy")
    from sklearn.linear_model import LogisticRegression

    def features(rows):
        return np.column_stack([np.ones(len(rows)), rows[:, :4] > 0])

    rows = ROWS.astype(np.float64)
    model = LogisticRegression().fit(rows[NEW], LABELS[NEW])
    with warnings.catch_warnings(action="ignore"):
        peer = conditional.ConditionalSplitConformalClassifier(features, model, 0.873)
        peer.conformalize(rows[HELD], LABELS[HELD])
        expected = [peer._predict_conditional_cutoff(0.873, row[None]) for row in rows[600:630]]
    members = GROUPS.to_numpy()
    found = thresholds_of(members[HELD], peer.scores_calib, members[600:630], 0.127)
    np.testing.assert_allclose(found, expected, atol=1e-7)


@pytest.mark.parametrize("rule", ["radius", "lac", "nonempty_lac", "aps", "logit_gap"])
def test_the_columns_of_a_partition_give_each_group_its_own_sets(rule):
    """A group of 199 rows puts the threshold where two duals reach their bounds together."""
    codes = np.append(np.arange(3).repeat([199, 201, 200]), np.arange(300) % 3)
    ours, theirs = (calibrated(groups=x, label_rule=rule) for x in (np.eye(3)[codes], codes))
    assert np.array_equal(new_sets(ours, np.eye(3)[codes[NEW]]), new_sets(theirs, codes[NEW]))


@pytest.mark.parametrize(
    ("rule", "concepts"),
    [
        ("joint", CONCEPTS),
        ("weighted_l1", CONCEPTS),
        ("exclusive", CONCEPTS),
        ("recall", CONCEPTS.argmax(1)),
        (sf.rules.Interval(joint=True), ROWS + CONCEPTS * np.abs(ROWS[::-1])),
    ],
)
def test_concept_rules_with_one_score_a_row(rule, concepts):
    codes, reports = np.arange(900) % 2, []
    for groups in codes, np.eye(2)[codes]:
        predictor = calibrated(HELD, groups, {"concepts": concepts[HELD]}, concept_rule=rule)
        reports.append(predictor.evaluate(ROWS[NEW], concepts=concepts[NEW], groups=groups[NEW]))
    assert reports[0].concepts.coverage == reports[1].concepts.coverage
    assert reports[0].concepts.mean_size == pytest.approx(reports[1].concepts.mean_size)


def test_lac_is_regressed_on_the_log_of_the_probability():
    scores = -np.log(softmax(HEAD(torch.tensor(ROWS)).detach().double().numpy(), axis=1))
    own, members = scores[np.arange(900), LABELS], GROUPS.to_numpy()
    expected = scores[NEW] <= thresholds_of(members[HELD], own[HELD], members[NEW], 0.1)[:, None]
    assert np.array_equal(new_sets(calibrated(label_rule="lac")), expected)


def test_a_sum_of_effects_below_0_leaves_the_predicted_label_in():
    groups = np.eye(3, dtype=bool)[np.arange(900) % 3, :2]
    labels = np.where(groups.any(1), HEAD(torch.tensor(ROWS)).argmax(1), LABELS)
    groups[:40] = True
    for rule in "radius", "nonempty_lac", "logit_gap":
        predictor = calibrated(HELD, groups, {"labels": labels[HELD]}, label_rule=rule)
        assert new_sets(predictor, np.ones((300, 2))).any(axis=1).all()


def test_a_row_gets_one_set_in_any_batch_container_and_order_of_columns():
    expected, members = new_sets(calibrated()), GROUPS[NEW].to_numpy()
    shuffled = GROUPS[NEW].iloc[:, ::-1].rename(columns=str.upper).assign(site="north")
    kinds = members, members.tolist(), torch.tensor(members) * 1.0, shuffled
    for groups in *kinds, pl.DataFrame(members, schema=NAMES):
        assert np.array_equal(new_sets(calibrated(), groups), expected)
    predictor = calibrated()
    for row in range(0, 300, 10):
        alone = predictor.predict(ROWS[NEW][[row]], groups=members[[row]])
        assert np.array_equal(alone.labels[0], expected[row])
    assert predictor.predict(ROWS[:0], groups=members[:0]).labels.shape == (0, 5)


def test_without_the_extension_the_linear_program_gives_the_same_sets(monkeypatch):
    expected = new_sets(calibrated(label_rule="lac", backend="reference"))
    monkeypatch.setattr(_kernels, "native_is_built", lambda: False)
    monkeypatch.delattr(QuantileProgram, "_start")
    assert np.array_equal(new_sets(calibrated(label_rule="lac", backend="reference")), expected)


def test_update_merge_and_files_give_the_sets_of_one_calibration(tmp_path):
    whole, later = calibrated(), slice(250, 600)
    updated = calibrated(later).update(ROWS[:250], labels=LABELS[:250], groups=GROUPS[:250])
    merged = calibrated(slice(250)).merge(calibrated(later))
    whole.save(tmp_path / "file")
    for other in updated, merged, sf.load(tmp_path / "file"), pickle.loads(pickle.dumps(whole)):
        assert np.array_equal(new_sets(other), new_sets(whole))
    with pytest.raises(ValueError, match="differ in the columns of groups"):
        whole.merge(calibrated(NEW, GROUPS.iloc[:, ::-1]))


def test_a_saved_file_keeps_its_sets():
    predictor = sf.load(Path(__file__).parents[1] / "saved" / "v4-overlapping.safetensors")
    expected = calibrated(slice(200), label_rule="lac")
    assert np.array_equal(new_sets(predictor), new_sets(expected))


@pytest.mark.parametrize("has_groups", [True, False])
def test_evaluate_gives_the_figures_of_each_column(has_groups):
    plain = sf.ConformalPredictor(HEAD).calibrate(ROWS[HELD], labels=LABELS[HELD])
    predictor = calibrated() if has_groups else plain
    sets = new_sets(predictor, GROUPS[NEW] if has_groups else None)
    hits = sets[np.arange(300), LABELS[NEW]]
    report = predictor.evaluate(ROWS[NEW], labels=LABELS[NEW], groups=GROUPS[NEW])
    assert (report.n_rows, report.labels.coverage) == (300, pytest.approx(hits.mean()))
    assert set(report.groups) == set(NAMES)
    for name, own in GROUPS[NEW].items():
        part = report.groups[name]
        assert (part.n_rows, part.labels.coverage) == (own.sum(), pytest.approx(hits[own].mean()))
        assert part.labels.mean_size == pytest.approx(sets[own].sum(1).mean())


def test_a_gate_and_a_dialogue_report_each_column():
    gate = sf.SelectivePredictor(HEAD, 0.6).calibrate(ROWS, labels=LABELS)
    asker = sf.InteractivePredictor(HEAD).calibrate(ROWS, concepts=CONCEPTS, labels=LABELS)
    for report in (
        gate.evaluate(ROWS, labels=LABELS, groups=GROUPS),
        asker.simulate(ROWS, concepts=CONCEPTS, labels=LABELS, groups=GROUPS),
    ):
        assert report.n_rows == 900
        assert {name: part.n_rows for name, part in report.groups.items()} == GROUPS.sum().to_dict()


def test_each_row_has_its_own_radius_and_witnesses():
    sets = calibrated(label_rule="radius").predict(ROWS[NEW], groups=GROUPS[NEW])
    assert len(np.unique(sets.radius)) > 4
    row = int(sets.labels.sum(1).argmax())
    for label in np.flatnonzero(sets.labels[row]):
        assert HEAD(torch.tensor(sets.witness(row, label))[None]).argmax() == label


def test_a_monitor_watches_its_misses():
    predictor = calibrated()
    monitor = sf.DriftMonitor(predictor=predictor, random_state=0).fit(ROWS[HELD])
    monitor.update(ROWS[NEW], labels=LABELS[NEW], groups=GROUPS[NEW])
    missed = 1 - new_sets(predictor)[np.arange(300), LABELS[NEW]].mean()
    assert not monitor.alarm
    assert f"missed {missed:.1%} of 300" in monitor.summary()
    assert monitor.update_labels(ROWS[NEW], (LABELS[NEW] + 1) % 5, groups=GROUPS[NEW]).alarm


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (False, r"\('rare'\) are empty or too small.* needs at least 9 .* there are 0"),
        (np.arange(900) < 8, "there are 8 in the first"),
        (GROUPS["veil"], "column 'rare' repeats 'veil'"),
    ],
)
def test_an_empty_small_or_repeated_column_is_named_and_fills_just_its_rows(column, message):
    groups = GROUPS.assign(rare=column)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        predictor = calibrated(groups=groups)
    with pytest.warns(match=message):
        warnings.warn(caught[0].message, stacklevel=1)
    new = groups[NEW].copy()
    new.iloc[0, [1, 4]] = False, True
    with pytest.warns(match="1 of 300 rows have a threshold of inf"):
        sets = new_sets(predictor, new)
    assert sets[0].all()
    assert not sets[1:].all()


def test_bad_groups_and_what_cannot_go_with_them_say_why():
    predictor, members, truth = calibrated(), GROUPS.to_numpy(), {"concepts": CONCEPTS[HELD]}
    given = {"labels": LABELS, "groups": members}
    for call, message in [
        (lambda: calibrated(groups=np.ones((900, 501))), "501 columns, and at most 500"),
        (lambda: calibrated(groups=GROUPS[["veil", "veil"]]), "2 columns named 'veil'"),
        (lambda: calibrated(groups=ROWS), "in column 0 of row 0. Several columns are groups"),
        (lambda: calibrated(groups=GROUPS.assign(a=np.nan)), "no number in column 'a' of row 0"),
        (lambda: new_sets(predictor, members[:5]), r"\(300, groups\), got \(5, 4\)"),
        (lambda: new_sets(predictor, members[NEW, :3]), "3 columns, but at calibrate it had 4"),
        (lambda: new_sets(predictor, GROUPS[NEW].rename(columns={"net": "age"})), "'age' in pl"),
        (lambda: new_sets(predictor, members[NEW, 0]), "its 4 columns of 0 and 1"),
        (lambda: new_sets(predictor, None), "pass groups= for these too"),
        (lambda: new_sets(calibrated(groups=members[:, 0])), "had one group for each row"),
        (lambda: calibrated(class_conditional=True), "leave out class_conditional"),
        (lambda: calibrated(alpha_by_label={1: 0.05}), "and alpha_by_label"),
        (lambda: calibrated(confidence=0.9), "only on average over calibrations"),
        (lambda: calibrated(label_rule="naive"), "is not conformal"),
        (lambda: calibrated(truth=truth), "'recall' has one for each true concept"),
        (lambda: calibrated(truth=truth, concept_rule="per_concept"), "has several"),
        (lambda: calibrated(truth=truth, concept_rule="three_way"), "has several"),
        (lambda: calibrated(truth=truth, concept_rule="interval"), "has several"),
        (lambda: predictor.calibrate(ROWS, **given, weights=np.ones(900)), "leave out weights="),
        (lambda: predictor.p_values(ROWS, groups=members), "no p-value gives them all"),
        (predictor.thresholds, "none to list or export"),
        (predictor.as_module, "none to list or export"),
        (lambda: sf.OnlinePredictor(predictor), "its groups cannot overlap"),
        (lambda: sf.SelectivePredictor(HEAD).calibrate(ROWS, **given), "groups cannot overlap"),
        (
            lambda: sf.InteractivePredictor(HEAD).calibrate(ROWS, concepts=CONCEPTS, **given),
            "a dialogue cannot be calibrated within groups that overlap",
        ),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
