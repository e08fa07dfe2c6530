"""The manual's recipe for patients who each have several rows."""

import numpy as np

import senn_fast as sf


def patients(n_patients, rng):
    """Return logits of which the first is the true label's, and each row's patient.

    A fifth of the patients are hard and come once. The others are easy, and come eight times.
    """
    is_hard = rng.random(n_patients) < 0.2
    margins = np.where(is_hard, -2, 2) + rng.standard_normal(n_patients)
    patient = np.arange(n_patients).repeat(np.where(is_hard, 1, 8))
    own = margins[patient] + 0.3 * rng.standard_normal(len(patient))
    return np.column_stack([own, 0 * own]), patient


def test_weights_of_one_over_a_patients_rows_cover_a_new_patient():
    rng, coverages = np.random.default_rng(0), []
    predictor = sf.ConformalPredictor(sf.Head([np.eye(2)], [np.zeros(2)]), label_rule="lac")
    for _ in range(150):
        (held, patient), (new, whose) = patients(50, rng), patients(200, rng)
        new, labels = new[np.unique(whose, return_index=True)[1]], np.zeros(len(held), int)
        predictor.calibrate(held, labels=labels, weights=1 / np.bincount(patient)[patient])
        weighted = predictor.predict(new, weights=np.ones(len(new))).labels
        plain = predictor.calibrate(held, labels=labels).predict(new).labels
        coverages.append([weighted[:, 0].mean(), plain[:, 0].mean()])
    weighted, plain = np.mean(coverages, axis=0)
    assert 0.895 <= weighted <= 0.93
    assert plain < 0.8
