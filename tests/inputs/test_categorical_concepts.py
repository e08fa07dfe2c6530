"""A table of words gives what its columns of 0 and 1 would, in memory and in jobs."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import senn_fast as sf

NAMES = [
    "streaks=regular",
    "wing color::blue",
    "streaks=linear irregular",
    "wing color::red",
    "wing color::buff",
    "veil",
]
GROUPS = ["streaks", "wing color", "streaks", "wing color", "wing color", "veil"]
N_ROWS = 300


class Case:
    def __init__(self):
        rng = np.random.default_rng(0)
        streaks = rng.choice(["regular", "linear irregular", "absent", None], N_ROWS)
        wings = rng.choice(["blue", "red", "buff", None], N_ROWS, p=[0.3, 0.3, 0.3, 0.1])
        veil = rng.integers(2, size=N_ROWS)
        self.words = pd.DataFrame({"veil": veil, "wing color": wings, "streaks": streaks})
        truth = [streaks == "regular", wings == "blue", streaks == "linear irregular"]
        self.truth = np.stack([*truth, wings == "red", wings == "buff", veil == 1], 1)
        self.known = self.words[GROUPS].notna().to_numpy()
        self.answers = np.where(self.known, self.truth, np.nan)
        values = 3 * self.truth - 1.5 + 1.5 * rng.normal(size=self.truth.shape)
        self.activations = pd.DataFrame(values.astype(np.float32), columns=NAMES)
        weights = rng.normal(size=(3, len(NAMES))).astype(np.float32)
        self.head = sf.Head([4 * weights], [np.zeros(3, np.float32)], link="sigmoid")
        self.labels = (self.truth @ weights.T).argmax(1)

    def thresholds(self, concepts, rule="exclusive", **others):
        predictor = sf.ConformalPredictor(concept_rule=rule)
        predictor.calibrate(self.activations, concepts=concepts, **others)
        return predictor.thresholds()["concepts"].tolist()

    def expected(self, rule=None):
        rule = rule or sf.rules.Exclusive(GROUPS)
        return self.thresholds(self.truth, rule, concept_mask=self.known)


@pytest.fixture(scope="module")
def case():
    return Case()


def as_typed(words):
    typed = words.assign(streaks=words["streaks"].str.upper().str.replace(" ", "  ").fillna(" "))
    typed["veil"] = typed["veil"].map({0: "No", 1: "yes"})
    typed["wing color"] = typed["wing color"].fillna("unknown")
    return typed.rename(columns=str.title).assign(remarks="seen")


FORMS = {
    "objects": lambda words: words.astype(object),
    "strings": lambda words: words.astype("string"),
    "categories": lambda words: words.astype("category"),
    "polars": pl.from_pandas,
    "polars categories": lambda words: pl.from_pandas(words).cast({"streaks": pl.Categorical}),
    "Arrow dictionaries": lambda words: pa.table(words.astype("category")),
    "as typed": as_typed,
}


@pytest.mark.parametrize("form", FORMS)
def test_columns_are_the_groups_of_alternatives(case, form):
    assert case.thresholds(FORMS[form](case.words)) == case.expected()


@pytest.mark.parametrize("rule", ["recall", "three_way", sf.rules.Exclusive([0, 0, 0, 1, 1, 1])])
def test_an_empty_cell_is_masked_in_every_call(case, rule):
    assert case.thresholds(case.words, rule) == case.expected(rule)
    predictor = sf.ConformalPredictor(concept_rule=rule)
    predictor.calibrate(case.activations[:100], concepts=case.words[:100])
    predictor.update(case.activations[100:], concepts=case.words[100:])
    assert predictor.thresholds()["concepts"].tolist() == case.expected(rule)
    masked = predictor.evaluate(case.activations, concepts=case.truth, concept_mask=case.known)
    assert str(predictor.evaluate(case.activations, concepts=case.words)) == str(masked)
    sets = predictor.predict(case.activations)
    assert sets.contains(case.words).equals(sets.contains(case.truth))


def test_online_updates(case):
    def after(**truth):
        predictor = sf.ConformalPredictor().calibrate(case.activations, concepts=case.truth)
        online = sf.OnlinePredictor(predictor)
        online.predict(case.activations)
        return online.update(case.activations, **truth).predict(case.activations).concepts

    assert after(concepts=case.words).equals(after(concepts=case.truth, concept_mask=case.known))


def test_groups_survive_saving(case, tmp_path):
    predictor = sf.ConformalPredictor(concept_rule="exclusive")
    predictor.calibrate(case.activations, concepts=case.words).save(tmp_path / "saved")
    loaded = sf.ConformalPredictor.load(tmp_path / "saved")
    assert loaded.concept_rule == sf.rules.Exclusive(GROUPS)
    assert loaded._calibrated().schema.concept_groups == tuple(GROUPS)
    assert loaded.thresholds()["concepts"].tolist() == case.expected()


def test_a_question_settles_a_column(case):
    rows, labels = case.activations, case.labels
    by_words = sf.InteractivePredictor(case.head).calibrate(
        rows, concepts=case.words, labels=labels
    )
    by_numbers = sf.InteractivePredictor(case.head, concept_groups=GROUPS)
    by_numbers.calibrate(rows, concepts=case.answers, labels=labels)
    expected = by_numbers.simulate(rows, concepts=case.answers, labels=labels)
    assert str(by_words.simulate(rows, concepts=case.words, labels=labels)) == str(expected)

    ours, theirs = by_words.start(rows), by_numbers.start(rows)
    ours.answer(case.words)
    theirs.answer(case.answers)
    assert ours.n_questions.sum() > 0
    assert ours.answers.equals(theirs.answers)
    assert by_words.interview(rows).asking.sum(axis=1).max() == 3


@pytest.mark.parametrize(
    ("column", "cell"),
    [("streaks", "regullar"), ("streaks", "absnet"), ("streaks", 0), ("veil", 2)],
)
def test_a_word_that_may_be_a_typo_is_refused(case, tmp_path, column, cell):
    words = case.words.astype(object)
    words.loc[280, column] = cell
    with pytest.raises(ValueError, match=f"has {cell!r} in row 280 of its column '{column}'"):
        case.thresholds(words)
    case.activations.to_csv(tmp_path / "held.csv", index=False)
    words.to_csv(tmp_path / "words.csv", index=False)
    with pytest.raises(ValueError, match=f"words.csv: concepts has '{cell}' in row 280 of"):
        sf.jobs.calibrate(
            tmp_path / "held.csv", concepts=tmp_path / "words.csv", out=tmp_path / "c"
        )


def test_tables_that_do_not_fit_are_refused(case):
    with pytest.raises(ValueError, match=r"has not just one for \['veil'\]"):
        case.thresholds(case.words.drop(columns="veil"))
    with pytest.raises(ValueError, match="in another order"):
        case.thresholds(case.words[::-1])
    with pytest.raises(ValueError, match="concepts has 299 rows"):
        case.thresholds(case.words[:-1])
    with pytest.raises(ValueError, match="an empty cell is unknown"):
        case.thresholds(case.words, concept_mask=case.known)


def test_grades_are_words_even_as_floats():
    names = ["margin=1", "margin=2", "margin=3", "lobes=unknown", "lobes=None"]
    activations = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 5)), columns=names)
    words = pd.DataFrame({"margin": [1, 3, np.nan, 2], "lobes": ["Unknown", "none", None, "NA"]})
    asker = sf.ConformalPredictor().calibrate(activations, concepts=np.arange(40) % 5)
    expected = [[1, 0, 0, 1, 0], [0, 0, 1, 0, 1], [np.nan] * 5, [0, 1, 0, np.nan, np.nan]]
    found = asker._calibrated().schema.as_words(words).expanded("concepts")
    np.testing.assert_array_equal(found, expected)


def test_other_tables_are_read_as_before(case):
    as_columns = pd.DataFrame(case.truth, columns=NAMES)
    assert case.thresholds(as_columns) == case.thresholds(case.truth) != case.expected()
    names, indices = np.array(["color=red", "color=blue"]), np.arange(40) % 2
    activations = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 2)), columns=names)
    for column in indices, names[indices]:
        predictor = sf.ConformalPredictor()
        predictor.calibrate(activations, concepts=pd.DataFrame({"color": column}))
        assert predictor._calibrated().summary.one_per_row


def write(table, path):
    if path.suffix == ".csv":
        table.to_csv(path)
    else:
        table.to_parquet(path)
    return path


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("layout", ["joined", "as typed", "one table"])
def test_jobs(case, tmp_path, suffix, layout):
    ids = pd.Index([f"{row}.jpg" for row in range(N_ROWS)], name="image")
    activations, words = case.activations.set_index(ids), case.words.set_index(ids)
    if layout == "one table":
        words = words.assign(veil=words["veil"].map({0: "absent", 1: "present"}))
        activations = activations.rename(columns={"veil": "veil=present"})
        held = truth = write(activations.join(words), tmp_path / f"all.{suffix}")
    else:
        held = write(activations, tmp_path / f"held.{suffix}")
        words = as_typed(words) if layout == "as typed" else words.astype({"streaks": "category"})
        truth = write(words.sample(frac=1, random_state=0), tmp_path / f"words.{suffix}")
    out = tmp_path / "calibration"
    sf.jobs.calibrate(held, concepts=truth, concept_rule="exclusive", out=out)
    loaded = sf.ConformalPredictor.load(out)
    assert loaded.thresholds()["concepts"].tolist() == case.expected()
    expected = loaded.evaluate(activations, concepts=case.truth, concept_mask=case.known)
    assert str(sf.jobs.evaluate(held, calibration=out, concepts=truth)) == str(expected)


def test_a_counterfactual_takes_one_word_for_another(case):
    predictor = sf.ConformalPredictor(case.head)
    predictor.calibrate(case.activations, concepts=case.words, labels=case.labels)
    assert predictor.predict(case.activations[:5])._states().groups.tolist() == [0, 1, 0, 1, 1, 2]


def test_the_monitor_replays_answers_in_words(case, tmp_path):
    asker = sf.InteractivePredictor(case.head)
    asker.calibrate(case.activations, concepts=case.words, labels=case.labels)
    asker.save(tmp_path / "asker")
    held = write(case.activations, tmp_path / "held.parquet")
    truth = write(case.words.assign(label=case.labels), tmp_path / "truth.csv")
    report = sf.jobs.monitor(
        held, reference=held, calibration=tmp_path / "asker", concepts=truth, labels=truth
    )
    watcher = sf.DriftMonitor(predictor=asker, random_state=0).fit(case.activations)
    watcher.update(case.activations)
    watcher.update_labels(case.activations, case.labels, concepts=case.answers)
    assert report["summary"] == watcher.summary()
