import pytest

from tests.support.mounts import Mount, require_fuse


@pytest.fixture
def mounted(sample):
    """A mount of the store and the state directory in the module's `sample`."""
    require_fuse()
    mount = Mount(sample, sample / "store", (), {})
    try:
        yield mount.start()
    finally:
        mount.destroy()
    assert "Traceback" not in mount.log
