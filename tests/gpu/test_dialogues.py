"""A dialogue's replay stays on the GPU, where its host syncs do not grow with the rows."""

import warnings

import numpy as np
import pytest
import torch

from tests.dialogues import HEAD, Task, calibrated, make_task
from tests.support import make_deep_module

POLICIES = "auto", "uncertain", "margin", "random"


def up(task):
    return Task(*(torch.tensor(values, device="cuda") for values in task))


def make_head(kind):
    return HEAD if kind == "fused" else make_deep_module(kind).to("cuda")


def replay(head, task, policy):
    return calibrated(task, head, policy=policy, max_questions=2).simulate(task.rows, **task.truth)


def count_syncs(gpu, work):
    if gpu:
        with gpu.recording() as record:
            work()
        return len(record.syncs)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            work()
        finally:
            torch.cuda.set_sync_debug_mode("default")
    return sum("called a synchronizing" in str(warning.message) for warning in caught)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["fused", "deep"])
@pytest.mark.parametrize("policy", POLICIES)
def test_syncs_do_not_grow_with_the_rows(gpu, kind, policy):
    """Either number of rows is one batch."""
    head, few, many = make_head(kind), *(up(make_task(n, fallible=True)) for n in (500, 20_000))
    replay(head, few, policy)  # what is done once syncs too
    counts = [count_syncs(gpu, lambda x=x: replay(head, x, policy)) for x in (few, many)]
    assert counts[0] > 0
    assert counts[1] <= 1.25 * counts[0]  # "auto" may choose another policy


@pytest.mark.slow
@pytest.mark.parametrize("policy", POLICIES[1:])
def test_many_dialogues_give_the_hosts_figures(gpu, policy):
    task = make_task(20_000, fallible=True)
    ours, hosts = replay(HEAD, up(task), policy), replay(HEAD, task, policy)
    for name in "coverage", "mean_questions", "mean_size":
        assert getattr(ours, name) == pytest.approx(getattr(hosts, name), abs=0.005)


@pytest.mark.parametrize(("kind", "policy"), [("fused", "auto"), ("deep", "margin")])
def test_no_table_of_rows_comes_to_the_host(gpu, kind, policy):
    """There are more rows than the logits of a tile, on which a head is tried."""
    task = make_task(1000, fallible=True)
    hosts = replay(HEAD if kind == "fused" else make_deep_module(kind), task, policy)
    head = make_head(kind)
    if gpu:
        gpu.downloads.clear()
    ours = replay(head, up(task), policy)
    assert gpu is None or max(gpu.downloads) < len(task.rows)
    assert ours.mean_questions == pytest.approx(hosts.mean_questions, abs=0.02)
    assert ours.coverage == pytest.approx(hosts.coverage, abs=0.02)


def test_a_dialogue_gives_its_results_on_the_gpu(gpu, tmp_path):
    task, results = make_task(60, fallible=True), []
    for own in up(task), task:
        asker = calibrated(own, policy="random", stop="any", concept_groups=list("xxyzyxzzwww"))
        (dialogue := asker.start(own.rows)).answer(own.concepts)
        dialogue.save(tmp_path / "file")
        (dialogue := asker.resume(tmp_path / "file", own.rows)).answer(task.concepts)
        frame = dialogue.sets.to_frame()
        results.append([dialogue.labels, dialogue.asking, dialogue.answers, dialogue.questions])
        assert frame["label"].count() == dialogue.labels.sum()
    for ours, hosts in zip(*results, strict=True):
        assert ours.is_cuda
        np.testing.assert_array_equal(ours.numpy(force=True), hosts)
