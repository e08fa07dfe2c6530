"""A rating as a grade and as a number, from concepts that are columns of words.

python examples/cebab_ratings.py CEBaB-v1.1.zip  # from github.com/CEBaBing/CEBaB

CEBaB (Abraham et al. 2022, CC BY 4.0) gives each restaurant review 1 to 5 stars, and says of four
aspects whether the review is positive, negative or silent. A bottleneck reads the aspects from the
text, and two heads read the rating from the aspects alone.
"""

import json
import sys
import zipfile
from collections import defaultdict

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, Ridge

import senn_fast as sf

ASPECTS = ["food", "service", "ambiance", "noise"]
WORDS = {"Positive": "good", "Negative": "bad", "unknown": "not mentioned"}
STARS = ["1", "2", "3", "4", "5"]
ALPHA = 0.1


def read(path):
    """Return the reviews that have a rating. An aspect without a majority of votes is empty."""
    with zipfile.ZipFile(path) as archive:
        parts = [f"CEBaB-v1.1/{part}.json" for part in ("train_inclusive", "dev", "test")]
        reviews = pd.concat(pd.DataFrame(json.loads(archive.read(part))) for part in parts)
    reviews = reviews[reviews["review_majority"].isin(STARS)].reset_index(drop=True)
    for aspect in ASPECTS:
        reviews[aspect] = reviews[f"{aspect}_aspect_majority"].map(WORDS)
    return reviews.assign(stars=reviews["review_majority"].astype(int))


def train_encoder(reviews):
    """Return a function from reviews to a frame of logits, with columns such as ``food=good``."""
    vectorizer = TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True)
    features, probes = vectorizer.fit_transform(reviews["description"]), {}
    for aspect in ASPECTS:
        said = reviews[aspect].fillna("not mentioned")
        for word in WORDS.values():
            probe = LogisticRegression(C=10, solver="liblinear", random_state=0)
            probes[f"{aspect}={word}"] = probe.fit(features, said == word)

    def encode(new):
        texts = vectorizer.transform(new["description"])
        logits = {name: probe.decision_function(texts) for name, probe in probes.items()}
        return pd.DataFrame(logits, new.index)

    return encode


def train_heads(activations, reviews):
    """Learn from the concepts both as they are read and corrected, since dialogues mix the two."""
    as_read, corrected = expit(activations), expit(activations)
    for name in activations:
        aspect, word = name.split("=")
        corrected[name] = np.where(reviews[aspect].isna(), as_read[name], reviews[aspect] == word)
    features, stars = np.vstack([as_read, corrected]), np.tile(reviews["stars"], 2)
    grader = LogisticRegression(max_iter=1000).fit(features, stars)
    scorer = Ridge().fit(features, stars)
    return {
        "ordinal": sf.Head([grader.coef_], [grader.intercept_], link="sigmoid"),
        "regression": sf.Head([scorer.coef_[None]], [[scorer.intercept_]], link="sigmoid"),
    }


def settings_of(task):
    return {"alpha": ALPHA, "task": task, "label_names": STARS if task == "ordinal" else ["stars"]}


def truth_of(reviews):
    return {"concepts": reviews[ASPECTS], "labels": reviews["stars"]}


def compare(heads, activations, held, n_splits):
    """Return the mean figures on random halves of the held-out rows, with and without questions."""
    rng, figures = np.random.default_rng(0), defaultdict(list)
    for _ in range(n_splits):
        old, new = np.array_split(rng.permutation(held.index), 2)
        for task, head in heads.items():
            for n_questions in 0, len(ASPECTS):
                asker = sf.InteractivePredictor(
                    head, max_questions=n_questions, **settings_of(task)
                )
                asker.calibrate(activations.loc[old], **truth_of(held.loc[old]))
                result = asker.simulate(activations.loc[new], **truth_of(held.loc[new]))
                own = result.coverage, result.mean_size, result.mean_questions
                figures[f"{task}, up to {n_questions} questions"].append(own)
    means = {name: np.mean(own, axis=0) for name, own in figures.items()}
    return pd.DataFrame(means, ["coverage", "grades, or width", "questions"]).T


def main(path, n_splits=20):
    reviews = read(path)
    # Reviews are edits of one another. So split by the original, and hold out one edit of each:
    # only then are the held-out rows exchangeable.
    originals = np.random.default_rng(0).permutation(reviews["original_id"].unique())
    for_probes, for_heads, *others = np.array_split(originals, 4)
    encode = train_encoder(reviews[reviews["original_id"].isin(for_probes)])
    training = reviews[reviews["original_id"].isin(for_heads)]
    heads = train_heads(encode(training), training)
    held = reviews[reviews["original_id"].isin(np.concatenate(others))]
    held = held.groupby("original_id").sample(random_state=0).sample(frac=1, random_state=0)

    old, new = held[: len(held) // 2], held[len(held) // 2 :]
    for task, head in heads.items():
        predictor = sf.ConformalPredictor(head, concept_rule="exclusive", **settings_of(task))
        predictor.calibrate(encode(old), **truth_of(old))
        print(f"\n{task}:\n{predictor.evaluate(encode(new), **truth_of(new))}")
        if task == "ordinal":
            print(f"\n{new['description'].iloc[0]!r} has {new['stars'].iloc[0]} stars")
            print(predictor.predict(encode(new[:1])).explain(0))

    print(f"\n{len(held)} held-out reviews, alpha={ALPHA}, the mean of {n_splits} splits:")
    print(compare(heads, encode(held), held, n_splits).round(3).to_string())


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
