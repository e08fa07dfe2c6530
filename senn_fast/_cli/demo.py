"""``senn-fast demo``: sets, a dialogue and selection on scikit-learn's digits, offline."""

import itertools
import time
from typing import NamedTuple

import numpy as np
import torch
from sklearn.datasets import load_digits
from torch import Tensor, nn

from senn_fast.conformal.interactive.predictor import InteractivePredictor
from senn_fast.conformal.predictor import ConformalPredictor
from senn_fast.conformal.sets import PredictionSets
from senn_fast.datasets._mnist import DIGITS, RANGES
from senn_fast.knockoffs._selector import KnockoffSelector
from senn_fast.models import ConceptBottleneck, train

_N_TRAINING, _N_CALIBRATION = 100, 700
"""So few training rows leave the model unsure, which gives the sets something to show."""
_ALPHA = 0.05


class _Split(NamedTuple):
    images: Tensor
    concepts: Tensor
    labels: Tensor


def run() -> None:
    torch.manual_seed(0)
    training, calibration, test = _splits()
    print(
        "A concept bottleneck model on handwritten digits: each digit is a concept, and the label\n"
        f"is its range ({', '.join(RANGES)}). {len(training.images)} images train it, "
        f"{len(calibration.images)} calibrate and {len(test.images)} test.\n"
    )
    encoder, head = _train(training)
    with torch.no_grad():
        held_out, new = encoder(calibration.images), encoder(test.images)
        accuracy = (head(new).argmax(1) == test.labels).float().mean()
    print(f"Its accuracy is {accuracy:.3f}. The sets guarantee a coverage of {1 - _ALPHA}:\n")

    def calibrated(backend: str) -> ConformalPredictor:
        predictor = ConformalPredictor(
            head,
            _ALPHA,
            label_rule="radius",
            concept_names=DIGITS,
            label_names=RANGES,
            backend=backend,
        )
        return predictor.calibrate(
            held_out, concepts=calibration.concepts, labels=calibration.labels
        )

    predictor = calibrated("auto")
    print(predictor.evaluate(new, concepts=test.concepts, labels=test.labels))
    sets, seconds = _timed_predict(predictor, new)
    _show_rows(sets, test)
    _, reference_seconds = _timed_predict(calibrated("reference"), new)
    speed_up = reference_seconds / seconds
    print(
        f"\nPredicting {len(new)} rows took {1e3 * seconds:.1f} ms on the {sets.backend} backend, "
        f"and {1e3 * reference_seconds:.0f} ms on the reference ({speed_up:.0f}x)."
    )
    asker = InteractivePredictor(
        head, _ALPHA, max_questions=3, concept_names=DIGITS, label_names=RANGES
    )
    asker.calibrate(held_out, concepts=calibration.concepts, labels=calibration.labels)
    _ask(asker, new, test)
    _select(torch.cat([held_out, new]), torch.cat([calibration.labels, test.labels]))


def _splits() -> list[_Split]:
    pixels, digits = map(torch.as_tensor, load_digits(return_X_y=True))
    ends = _N_TRAINING, _N_TRAINING + _N_CALIBRATION
    parts = torch.randperm(len(digits)).tensor_split(ends)
    return [_Split(pixels[rows].float() / 16, digits[rows], digits[rows] // 2) for rows in parts]


def _train(data: _Split) -> tuple[nn.Module, nn.Module]:
    """Train the encoder and the head jointly, on the sum of the concept and label losses."""
    encoder = nn.Sequential(nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, len(DIGITS)))
    head = nn.Sequential(
        nn.Sigmoid(), nn.Linear(len(DIGITS), 16), nn.ReLU(), nn.Linear(16, len(RANGES))
    )
    model = ConceptBottleneck(encoder, head)
    train(
        model,
        data.images,
        concepts=data.concepts,
        labels=data.labels,
        epochs=400,
        learning_rate=0.01,
        random_state=0,
    )
    return encoder, head


def _timed_predict(predictor: ConformalPredictor, new: Tensor) -> tuple[PredictionSets, float]:
    predictor.predict(new[:10])  # loads whatever the backend loads on first use
    start = time.perf_counter()
    sets = predictor.predict(new)
    return sets, time.perf_counter() - start


def _show_rows(sets: PredictionSets, test: _Split) -> None:
    print("\nRows with more than one plausible label, and the changes behind each:\n")
    for row in (sets.labels.sum(1) > 1).nonzero()[:3, 0].tolist():
        plausible = [
            name for name, inside in zip(DIGITS, sets.concepts[row], strict=True) if inside
        ]
        digit = DIGITS[test.concepts[row]]
        print(f"  row {row} shows {digit}; concept set: {{{', '.join(plausible)}}}")
        print(f"    {sets.explain(row)}")


def _ask(asker: InteractivePredictor, new: Tensor, test: _Split) -> None:
    print("\nA simulated expert, who knows the digit, answers up to three questions a row:\n")
    print(asker.simulate(new, concepts=test.concepts, labels=test.labels))
    is_second_guess = new.topk(2).indices[:, 1] == test.concepts
    row = int((asker.start(new).labels.sum(1) * is_second_guess).argmax())
    dialogue, digit = asker.start(new[row, None]), int(test.concepts[row])

    def label_set() -> str:
        return f"{{{', '.join(itertools.compress(RANGES, dialogue.labels[0]))}}}"

    print(f"\n  row {row} shows {DIGITS[digit]}; label set: {label_set()}")
    while (concept := int(dialogue.questions[0])) >= 0:
        dialogue.answer([concept == digit])
        print(f"    {DIGITS[concept]}? {'yes' if concept == digit else 'no'}: {label_set()}")


def _select(activations: Tensor, labels: Tensor) -> None:
    print(
        "\nWhich concepts matter for the label? Concepts 0 to 9 are the digits. Concepts 10 to 19\n"
        "are the same ones for another image, and so cannot matter.\n"
    )
    candidates = torch.cat([activations, activations[torch.randperm(len(labels))]], dim=1)
    selector = KnockoffSelector(fdr=0.1, n_copies=2, n_draws=5, random_state=0)
    print(selector.fit(candidates, np.take(RANGES, labels)).summary())
