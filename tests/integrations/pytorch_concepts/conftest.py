import pytest


@pytest.fixture(scope="session")
def pyc():
    """The package, imported only by the tests that need it, since that takes many seconds."""
    import torch_concepts

    return torch_concepts
