import pytest

from segtransfer import Cancelled
from segtransfer.predictors.network import training


@pytest.fixture
def taught_blocks(monkeypatch):
    """Stop where the training would start, and give what it would have been taught from."""
    seen = []

    def stop(blocks, *_, **__):
        seen.extend(blocks)
        raise Cancelled

    monkeypatch.setattr(training, "train_network", stop)
    return seen
