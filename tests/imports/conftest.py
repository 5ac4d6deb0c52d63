import pytest

from tests.support.samples.import_sources import FILES, write


@pytest.fixture
def source(tmp_path):
    write(tmp_path / "source", FILES)
    return tmp_path / "source"
