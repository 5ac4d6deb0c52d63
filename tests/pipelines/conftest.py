import pytest

from tests.support.pipelines import Lake


@pytest.fixture
def lake(mount, tmp_path):
    with Lake(mount, tmp_path / "pipelines") as made:
        yield made
