"""Having compared nothing is never a pass."""

import pytest

import exporter
from exporter.errors import UsageError
from tests.readers.pytorch.models import nn, torch


def test_an_empty_batch():
    with pytest.raises(UsageError, match="nothing to compare"):
        exporter.compare(nn.Linear(2, 2), nn.Linear(2, 2), torch.ones(0, 2))
