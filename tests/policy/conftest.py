import pytest


@pytest.fixture
def configure():
    def configure(mount, settings, repo="hr"):
        return mount.call("config", repo, settings=settings)

    return configure
