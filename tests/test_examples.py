import json
import re
import runpy
import zipfile
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub.errors import LocalEntryNotFoundError
from matplotlib import pyplot

EXAMPLES = Path(__file__).parent.parent / "examples"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    def output_of(name, **settings):
        runpy.run_path(str(EXAMPLES / f"{name}.py"))["main"](**settings)
        return capsys.readouterr().out

    monkeypatch.chdir(tmp_path)
    yield output_of
    pyplot.close("all")


def assert_covers(output, n_kinds=2):
    coverages = re.search(r"^coverage +(.+)", output, re.MULTILINE)[1].split()
    assert len(coverages) >= n_kinds
    assert min(map(float, coverages[:n_kinds])) >= 0.85
    assert ": predicted" in output


def test_own_model(run):
    assert_covers(run("own_model"))
    assert Path("own_model.png").stat().st_size


def test_senn(run):
    output = run("senn", epochs=1, n_held=150, alpha=0.05)
    assert_covers(output, n_kinds=1)
    assert re.search(r"[:;] if c\d+ \(like \d\) ", output)


def test_concept_embeddings(run):
    output = run("concept_embeddings", epochs=2, n_held=150, alpha=0.1)
    assert_covers(output)
    assert re.search(r"[:;] if (loop=|top=|stem|flat base)", output)


def test_select_concepts(run):
    assert "Found 10 of the 10" in run("select_concepts")
    assert Path("select_concepts.png").stat().st_size


def write_made_up_reviews():
    """Write ``reviews.zip``, in CEBaB's format."""
    rng, reviews = np.random.default_rng(0), []
    aspects, votes = ("food", "service", "ambiance", "noise"), ("Negative", "unknown", "Positive")
    for number, truth in enumerate(rng.integers(3, size=(900, 4))):
        review = {
            "original_id": str(number // 2),
            "review_majority": str(truth.sum().clip(2, 6) - 1),
        }
        review["description"] = " ".join(
            x + votes[v] for x, v in zip(aspects, truth, strict=True) if rng.random() < 0.7
        )
        for aspect, vote in zip(aspects, truth, strict=True):
            workers = {"w1": votes[vote], "w2": votes[vote], "w3": rng.choice(votes)}
            review[f"{aspect}_aspect_majority"] = votes[vote] if number % 9 else ""
            review[f"{aspect}_aspect_validation_workers"] = workers if number % 9 else {}
        reviews.append(review)
    with zipfile.ZipFile("reviews.zip", "w") as archive:
        for place, part in enumerate(("train_inclusive", "dev", "test")):
            archive.writestr(f"CEBaB-v1.1/{part}.json", json.dumps(reviews[place::3]))


def test_cebab_ratings(run):
    write_made_up_reviews()
    output = run("cebab_ratings", path="reviews.zip", n_splits=2)
    for task in "ordinal", "regression":
        figures = re.findall(rf"^{task}, up to \d questions +(\S+) +(\S+)", output, re.M)
        without, with_questions = np.array(figures, float)
        assert min(without[0], with_questions[0]) > 0.85
        assert with_questions[1] < without[1]


def test_cebab(run):
    write_made_up_reviews()
    figures = re.findall(
        r"^one worker +(\S+) +(\S+)", run("cebab", path="reviews.zip", n_splits=2), re.M
    )
    assert [float(x) > 0.85 and float(questions) > 0 for x, questions in figures] == [True, True]
    assert Path("cebab.png").stat().st_size


def test_select_latents_on_made_up_images_in_mnists_format(run):
    rng = np.random.default_rng(0)
    images = rng.random((3000, 6, 6)) < 0.1
    digits = 3 * (5 * images[:, 0, :4].sum(1) + rng.logistic(size=3000) > 3)
    for name, values in ("images-idx3", 255 * images), ("labels-idx1", digits):
        head = np.array([0x800 + values.ndim, *values.shape], ">u4")
        Path(f"train-{name}-ubyte").write_bytes(head.tobytes() + values.astype("u1").tobytes())
    output = run("select_latents", folder=".", n_latents=128, steps=80)
    assert output.count("favours True") >= 2
    assert "factor knockoffs" in output
    assert Path("select_latents.png").stat().st_size


def test_pretrained_backbone(run):
    try:
        assert_covers(run("pretrained_backbone"))
    except LocalEntryNotFoundError:
        pytest.skip("the weights cannot be downloaded from here")


def test_phrases(run):
    pytest.importorskip("transformers")
    try:
        output = run("phrases", n_rows=400)
    except OSError:
        pytest.skip("the weights cannot be downloaded from here")
    assert_covers(output, n_kinds=1)
    assert re.search(r"^logging: .*a log record", output, re.MULTILINE)


def test_life_cycle(run):
    output = run("life_cycle")
    assert set(re.search(r"Concepts that moved: (.+)\.", output)[1].split(", ")) == {
        "fur",
        "scales",
    }
    before, drifted, online = map(float, re.findall(r"^coverage .+: (\S+)", output, re.MULTILINE))
    assert drifted < 0.85
    assert (before, online) == pytest.approx((0.9, 0.9), abs=0.02)
    assert Path("life_cycle.png").stat().st_size
