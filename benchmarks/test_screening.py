"""What questions buy a screen that must miss few melanomas."""

import numpy as np
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression

import senn_fast as sf

SIGNS = np.array(
    [[0.14, 0.21, 0.21, 0.11, 0.03, 0.30, 0.15], [0.55, 0.44, 0.56, 0.48, 0.18, 0.88, 0.60]]
)
"""How often nevi and melanomas show each of Derm7pt's seven signs (Kawahara et al. 2019)."""

SEPARATION = 1.2
"""In standard deviations. It gives each simulated activation an AUC of 0.8."""


def lesions(rng, n_rows):
    labels = (rng.random(n_rows) < 0.3).astype(int)
    concepts = rng.random((n_rows, 7)) < SIGNS[labels]
    evidence = SEPARATION * (concepts - 0.5) + rng.standard_normal(concepts.shape)
    return SEPARATION * evidence + logit([0.7, 0.3] @ SIGNS), concepts, labels


def test_a_class_wise_dialogue_clears_more_benign_lesions(report):
    rng, figures = np.random.default_rng(0), []
    rows, _, labels = lesions(rng, 400)
    fit = LogisticRegression().fit(expit(rows), labels)
    head = sf.Head([np.r_[0 * fit.coef_, fit.coef_]], [np.r_[0, fit.intercept_]], link="sigmoid")
    new, answers, true = lesions(rng, 5000)
    for _ in range(100):
        rows, concepts, labels = lesions(rng, 400)
        plain = sf.ConformalPredictor(head, alpha_by_label={1: 0.05}).calibrate(rows, labels=labels)
        asker = sf.InteractivePredictor(head, alpha_by_label={1: 0.05}, max_questions=7)
        dialogue = asker.calibrate(rows, concepts=concepts, labels=labels).start(new)
        while not dialogue.done.all():
            dialogue.answer(answers)
        is_suspect = np.stack([plain.predict(new).labels[:, 1], dialogue.labels[:, 1]], 1)
        figures.append([is_suspect[true == 1].mean(0), (~is_suspect[true == 0]).mean(0)])
    sensitivity, cleared = np.mean(figures, 0)
    report("sensitivity of dialogues", sensitivity[1], at_least=0.945)
    report("benign cleared by sets", cleared[0])
    report("benign cleared by dialogues", cleared[1], at_least=cleared[0] + 0.1)
