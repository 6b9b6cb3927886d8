import pytest

from segtransfer import Cancelled
from segtransfer.predictors.network import training


@pytest.fixture
def taught_blocks(monkeypatch):
    """Stop where the training would start, and give what it would have been taught from."""
    seen = []

    def stop(_, examples, rounds):
        seen.extend([*examples.blocks, *examples.windows])
        raise Cancelled

    monkeypatch.setattr(training.Trainer, "train", stop)
    return seen
