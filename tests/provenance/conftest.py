import pytest

from tests.support.mounts import Mounts
from tests.support.provenance import Lab


@pytest.fixture(scope="module")
def shared_mount(tmp_path_factory):
    with Mounts(tmp_path_factory.mktemp("provenance")) as mounts:
        yield mounts()


@pytest.fixture
def lab(shared_mount):
    return Lab(shared_mount)
