import pytest

from tests.support.users import public, public_mounts, public_programs, users  # noqa: F401


@pytest.fixture
def configure():
    def configure(mount, settings, repo="hr"):
        return mount.call("config", repo, settings=settings)

    return configure
