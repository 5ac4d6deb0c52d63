import pytest

from tests.support.mounts import Mounts
from tests.support.users import public, public_mounts, public_programs, users  # noqa: F401


@pytest.fixture(scope="module")
def shared_mount(tmp_path_factory):
    with Mounts(tmp_path_factory.mktemp("family")) as mounts:
        # Or what one test read would count as an input of what the next one writes.
        yield mounts("--provenance", "off")


@pytest.fixture
def hr(shared_mount, tmp_path):
    """A repo of this test's own, in a mount that it shares."""
    return shared_mount.repo(tmp_path.name)
