import numpy as np
import pytest
from torch import nn

import senn_fast as sf
from tests.support import C, M, logits_of, make_rows, randomise


def test_a_deep_stack_runs_in_the_kernel():
    layers = *[nn.Linear(C, C), nn.ReLU()] * 2, nn.Linear(C, M)
    module, rows = randomise(nn.Sequential(*layers)), make_rows(2)
    result = sf.label_search(sf.Head.from_module(module), rows, 3)
    assert result.backend == "native"
    for row, label in np.argwhere(result.found):
        assert logits_of(module, result.witness(row, label)).argmax() == label


def test_a_head_holds_read_only_copies():
    weight = np.eye(2)
    head = sf.Head([weight], [None], link="sigmoid")
    weight[0, 0] = 5
    assert head.weights[0][0, 0] == 1
    assert not head.weights[0].flags.writeable
    assert repr(head) == "Head(sigmoid, 2 -> 2)"


@pytest.mark.parametrize(
    ("weights", "biases", "message"),
    [
        (np.eye(2), np.zeros(2), "must be lists"),
        ([], [], "one of each per layer"),
        ([np.ones((3, 2))], [np.ones(2)], r"\(out, in\)"),
        ([np.ones((3, 2)), np.ones((2, 4))], [None, None], r"weights\[1\] has shape"),
        ([[[1, 1], [1, np.nan], [np.inf, 1]]], [None], r"weights\[0\] has nan in row 1"),
        ([np.eye(2)], [[0, -np.inf]], r"biases\[0\] has -inf in row 1"),
    ],
)
def test_bad_layers(weights, biases, message):
    with pytest.raises((ValueError, TypeError), match=message):
        sf.Head(weights, biases)
