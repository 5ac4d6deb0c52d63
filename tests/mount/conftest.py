import itertools

import pytest

from tests.support.mounts import Mounts

_numbers = itertools.count()


@pytest.fixture(scope="module")
def shared_mount(tmp_path_factory):
    """One mount for a module's tests, each of which works in a repo of its own."""
    with Mounts(tmp_path_factory.mktemp("shared")) as made:
        yield made()


@pytest.fixture
def own_repo(shared_mount):
    return shared_mount.repo(f"r{next(_numbers)}")


@pytest.fixture
def main(own_repo):
    return own_repo / "@main"
