"""One mount for a whole test module, and a new repo in it for each test. Name this in `pytest_plugins`."""

import os

import pytest

from tests.support.mounts import Mounts


@pytest.fixture(scope="module")
def shared_mounts(tmp_path_factory):
    with Mounts(tmp_path_factory.mktemp("shared")) as made:
        yield made


@pytest.fixture(scope="module")
def shared_mount(shared_mounts):
    return shared_mounts()


@pytest.fixture
def hr(shared_mount):
    return shared_mount.repo(f"hr-{os.urandom(4).hex()}")
