import os
from contextlib import ExitStack

import pytest

from tests.support.gateway import Gateway, write_keys


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return tmp_path_factory.mktemp("gateway") / "store"


@pytest.fixture(scope="module")
def gateway(store):
    with Gateway(store.parent, store, "--keys", write_keys(store.with_name("keys.toml"))) as started:
        yield started


@pytest.fixture(scope="module")
def s3(gateway):
    return gateway.client()


@pytest.fixture
def bucket(s3):
    """A new repo's name."""
    name = f"hr-{os.urandom(4).hex()}"
    s3.create_bucket(Bucket=name)
    return name


@pytest.fixture
def owned(lakes, store, bucket):
    """The same repo as the store's owner has it, with no gateway."""
    return lakes(store=store).repo(bucket)


@pytest.fixture
def gateways(tmp_path):
    """`gateways(store, *flags)` starts one more."""
    with ExitStack() as running:
        yield lambda store, *flags: running.enter_context(
            Gateway(tmp_path / os.urandom(4).hex(), store, *flags)
        )
