import pytest

from tests.support.mounts import Mounts
from tests.support.provenance import JobRepo


@pytest.fixture(scope="module")
def shared_mount(tmp_path_factory):
    with Mounts(tmp_path_factory.mktemp("provenance")) as mounts:
        yield mounts()


@pytest.fixture
def job_repo(shared_mount):
    return JobRepo(shared_mount)
