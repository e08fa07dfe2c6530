import pytest
import torch

import senn_fast as sf
from benchmarks.baseline import topk_and_gather
from benchmarks.timing import side_by_side


@pytest.fixture(scope="module")
def activations():
    return 3 * torch.randn(1_000_000, 100, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("truth", ["indices", "matrix"])
def test_score_against_torch(benchmark, report, activations, instruction_set, truth):
    concepts = torch.arange(len(activations)) % 100
    concepts = concepts if truth == "indices" else torch.eye(100, dtype=torch.bool)[concepts]

    def ours():
        return sf.topk_score(activations, concepts, k=5)

    def theirs():
        return topk_and_gather(activations, concepts, 5)

    # torch breaks the rare tie at the fifth place in an order of its own.
    assert torch.isclose(ours(), theirs()).float().mean() > 0.9999
    seconds, baseline = side_by_side(benchmark, ours, theirs, rounds=5)
    report("milliseconds", 1e3 * seconds)
    report("times torch", baseline / seconds, at_least=10)
