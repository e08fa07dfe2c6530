"""A ``state_dict`` has no trace of the steps without weights, so a job must be told of them."""

import numpy as np
import pytest
from safetensors.numpy import save_file

import senn_fast as sf
from senn_fast._cli import main
from senn_fast.jobs._head_file import read_head
from tests.support import make_rows

ROWS, FIRST, LAST = make_rows(60, 4), make_rows(6, 4), make_rows(3, 6)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "head.safetensors"


@pytest.mark.filterwarnings("ignore:.*near chance")
def test_the_flags_name_the_steps(path, tmp_path, capsys):
    save_file({"1.weight": FIRST, "10.weight": LAST}, path)
    np.save(tmp_path / "rows.npy", ROWS)
    expected = np.maximum(1 / (1 + np.exp(-ROWS)) @ FIRST.T, 0) @ LAST.T
    np.save(tmp_path / "labels.npy", expected.argmax(1))
    command = ["calibrate", f"--head={path}", f"--out={tmp_path}/out.safetensors"]
    command += [f"--activations={tmp_path}/rows.npy", f"--labels={tmp_path}/labels.npy"]
    command += ["--label-rule=lac"]
    for given, missing in ("--sigmoid", "--relu"), ("--relu", "--sigmoid"):
        assert main([*command, given]) != 0
        assert f"Pass {missing}" in capsys.readouterr().err
    assert main([*command, "--sigmoid", "--relu"]) == 0
    head = sf.ConformalPredictor.load(tmp_path / "out.safetensors").head
    np.testing.assert_allclose(head(ROWS), expected, atol=1e-4)


@pytest.mark.parametrize(
    "state", [{"weight": FIRST}, {"0.weight": FIRST}, {"W0": FIRST, "W1": LAST}]
)
def test_a_file_that_leaves_no_doubt_needs_no_flag(path, state):
    save_file(state, path)
    head = read_head(path).head
    assert (head.link, len(head.weights)) == (None, len(state))


@pytest.mark.parametrize(
    ("state", "cause"),
    [
        ({"classifier.weight": FIRST}, "Pass --sigmoid"),
        ({"0.weight": FIRST, "2.weight": LAST}, "Pass --relu"),
        ({"fc1.weight": FIRST, "fc2.weight": LAST}, "--no-sigmoid .* Pass --relu"),
        ({"0.weight": FIRST, "1.running_mean": LAST[0]}, "linear layers alone, not '1.running"),
        ({"hidden.weight": FIRST, "out.weight": LAST}, "which layer comes first"),
        ({"0.weight": FIRST, "1.weight": LAST}, "no ReLU between"),
    ],
)
def test_any_other_is_refused(path, state, cause):
    save_file(state, path)
    with pytest.raises(ValueError, match=cause):
        read_head(path)


def test_a_file_that_names_its_activation_is_believed(path, tmp_path):
    save_file({"0.weight": FIRST, "2.weight": LAST}, path, {"activation": "ReLU"})
    assert len(read_head(path).head.weights) == 2
    np.savez(tmp_path / "head.npz", W0=FIRST, W1=LAST, activation="tanh")
    with pytest.raises(ValueError, match="its activation is 'tanh'"):
        read_head(tmp_path / "head.npz")
