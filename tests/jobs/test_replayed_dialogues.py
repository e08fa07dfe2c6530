"""``evaluate`` on saved dialogues gives what ``simulate`` does."""

import json

import numpy as np
import pytest

import senn_fast as sf
from senn_fast._cli import main
from tests.jobs import files


def saved(job, head=None, **options):
    asker = sf.InteractivePredictor(head or job.head, **{"max_questions": 3, **options})
    asker.calibrate(job.activations, concepts=job.concepts, labels=job.labels, **job.side)
    asker.save(job.folder / "cal.safetensors")
    return asker


def simulated(job, asker, **options):
    given = {"concepts": job.concepts, "labels": job.labels, **job.side, **options}
    return asker.simulate(job.activations, **given)


@pytest.mark.usefixtures("small_pieces")
@pytest.mark.parametrize(
    "options", [{}, {"stop": "any"}, {"label_rule": "radius"}, {"class_conditional": True}], ids=str
)
def test_in_groups_and_at_another_level(job, options):
    files.add(job, "groups", np.array(["x", "y"])[np.arange(600) % 2])
    asker = saved(job, **options)
    assert files.evaluate(job, alpha=0.2) == simulated(job, asker, alpha=0.2)


def test_an_empty_cell_is_cannot_tell(job, capsys):
    asker, answers = saved(job), job.concepts.astype(float)
    answers[::2, 1:] = np.nan
    files.save(path := job.folder / "answers.csv", answers, "concepts")
    flags = job.paths | {"concepts": path, "calibration": job.folder / "cal.safetensors"}
    assert main(["evaluate", "--json", *(f"--{name}={x}" for name, x in flags.items())]) == 0
    found = json.loads(capsys.readouterr().out)["mean_questions"]
    assert found == simulated(job, asker, concepts=answers).mean_questions
    assert found != simulated(job, asker).mean_questions


def test_workers_take_a_policy_and_a_head_that_are_not_stored(job, client):
    def policy(batch):
        return batch.activations

    head = sf.Head.from_module(files.make_task(1, "sigmoid_mlp")[0])

    def function(rows):
        return head(np.asarray(rows))

    asker = saved(job, function, policy=policy)
    with pytest.raises(ValueError, match="policy=policy, in Python"):
        files.evaluate(job, head=function)
    assert files.evaluate(job, head=function, policy=policy, client=client) == simulated(job, asker)


@pytest.mark.usefixtures("small_pieces")
def test_other_questions_do_not_resume_a_job(job):
    saved(job, alpha=0.9)  # whose threshold is 0 for any questions
    with files.stopped_after(2):
        files.evaluate(job, work=job.folder / "work")
    saved(job, alpha=0.9, max_questions=2)
    with pytest.raises(FileExistsError, match="dialogues"):
        files.evaluate(job, work=job.folder / "work")


@pytest.mark.usefixtures("small_pieces")
def test_what_cannot_be_replayed_is_refused(job):
    saved(job)
    mixed = np.where(job.concepts, 1, np.where(np.arange(600) < 300, 0, -1)[:, None])
    for options, cause in (
        ({"concepts": None}, "both concepts= and labels="),
        ({"concept_mask": job.paths["concepts"]}, "in place of a concept_mask"),
        ({"concepts": files.cut(job.folder / "mixed", mixed, (0, 300, 600))}, "-1"),
    ):
        with pytest.raises(ValueError, match=cause):
            files.evaluate(job, **options)
    with pytest.raises(ValueError, match="use ask"):
        files.predict(job)
