"""The main job on a GPU, in memory and from files: ``calibrate``, and then ``predict``."""

import copy
import math

import numpy as np
import pandas as pd
import pytest
import torch

import senn_fast as sf

ALPHA = 0.1


@pytest.fixture
def model_on_gpu(request, model, monkeypatch):
    """Yield the model, with a GPU or the emulator at hand."""
    if request.config.getoption("--emulator"):
        from tests.gpu import pretend

        with pretend.gpu_here(monkeypatch):
            yield model
    elif torch.cuda.is_available():
        yield model
    else:
        pytest.skip("needs a GPU, or --emulator")


def test_main_job(report, model_on_gpu, tmp_path):
    held_out, new = model_on_gpu.calibration, model_on_gpu.test
    predictor = sf.ConformalPredictor(
        copy.deepcopy(held_out.head).cuda(), ALPHA, label_rule="radius"
    )
    truth = {"concepts": held_out.concepts.cuda(), "labels": held_out.labels.cuda()}
    sets = predictor.calibrate(held_out.activations.cuda(), **truth).predict(new.activations.cuda())
    assert sets.backend == "cuda"
    assert sets.labels.is_cuda
    labels, concepts = sets.labels.cpu(), sets.concepts.cpu()

    n_held_out, n_new = len(held_out.labels), len(new.labels)
    error = math.sqrt(ALPHA * (1 - ALPHA) * (1 / n_held_out + 1 / n_new))
    least, rows = 1 - ALPHA - 3 * error, torch.arange(n_new)
    report("new rows", n_new)
    report("label coverage", labels[rows, new.labels].float().mean().item(), at_least=least)
    report("labels a set", labels.sum().item() / n_new)
    report("concept coverage", concepts[rows, new.concepts].float().mean().item(), at_least=least)
    report("concepts a set", concepts.sum().item() / n_new)

    predictor.save(saved := tmp_path / "in memory")
    with pytest.warns(UserWarning, match="now runs on 'native'"):
        hosts = sf.ConformalPredictor.load(saved, backend="native").predict(new.activations).labels
    report("share of sets as on the CPU", share_alike(labels, hosts), at_least=0.99)
    from_files = labels_from_files(held_out, new, tmp_path, labels.shape[1])
    report("share of sets as from files", share_alike(labels, from_files), at_least=1)


def labels_from_files(held_out, new, folder, n_labels):
    arrays = {"held_out": held_out.activations, "labels": held_out.labels, "new": new.activations}
    paths = {name: folder / f"{name}.npy" for name in arrays}
    for name, values in arrays.items():
        np.save(paths[name], values.numpy())
    saved, options = folder / "from files", {"alpha": ALPHA, "backend": "cuda"}
    sf.jobs.calibrate(
        paths["held_out"],
        labels=paths["labels"],
        head=held_out.head,
        label_rule="radius",
        out=saved,
        **options,
    )
    done = sf.jobs.predict(paths["new"], calibration=saved, out=folder / "sets")
    assert done["backend"] == "cuda"
    members = torch.zeros(len(new.labels), n_labels, dtype=torch.bool)
    for row, own in enumerate(pd.read_parquet(folder / "sets")["labels"]):
        members[row, own.tolist()] = True
    return members


def share_alike(sets, others):
    return (sets == others).all(1).double().mean().item()
