import random

import pytest

from tests.support.faults.faulty_mounts import faulty_mounts, launcher, small_disk

__all__ = ["faulty_mounts", "launcher"]


@pytest.fixture
def disk(tmp_path):
    with small_disk(tmp_path, 24) as made:
        yield made


@pytest.fixture
def noise():
    """`noise(size)` gives bytes that neither compress nor repeat."""
    return random.Random(3).randbytes
