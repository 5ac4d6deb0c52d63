"""Fixtures for stores. A server starts once per session, and each test gets its own empty prefix.

`minio_store` and its like give a `Store`, and put its variables in the environment, where a mount
started by the test finds them. `any_store` runs the test on every backend. To choose some:

    @pytest.mark.parametrize("any_store", ["local", "minio"], indirect=True)
"""

import os

import pytest

from tests.support import servers
from tests.support.faults.proxy import FaultyProxy
from tests.support.programs import require

BACKENDS = ["local", "minio", "moto", "azurite", "gcs"]


@pytest.fixture(scope="session")
def minio_server(tmp_path_factory):
    require("minio")
    with servers.minio(tmp_path_factory.mktemp("minio")) as server:
        yield server


@pytest.fixture(scope="session")
def moto_server(tmp_path_factory):
    with servers.moto(tmp_path_factory.mktemp("moto")) as server:
        yield server


@pytest.fixture(scope="session")
def garage_server(tmp_path_factory):
    require("garage")
    with servers.garage(tmp_path_factory.mktemp("garage")) as server:
        yield server


@pytest.fixture(scope="session")
def azurite_server(tmp_path_factory):
    require("azurite-blob")
    with servers.azurite(tmp_path_factory.mktemp("azurite")) as server:
        yield server


@pytest.fixture(scope="session")
def gcs_server():
    with servers.gcs() as server:
        yield server


@pytest.fixture
def use_store(monkeypatch):
    """Make a store's variables the only cloud settings in the environment, for this test."""

    def use(store):
        for name in list(os.environ):
            if name.startswith(("AWS_", "AZURE_", "GOOGLE_")):
                monkeypatch.delenv(name)
        for name, value in store.env.items():
            monkeypatch.setenv(name, value)
        return store

    return use


def _store_on(backend):
    @pytest.fixture(name=f"{backend}_store")
    def store(request, use_store):
        return use_store(request.getfixturevalue(f"{backend}_server").fresh_store())

    return store


minio_store = _store_on("minio")
moto_store = _store_on("moto")
garage_store = _store_on("garage")
azurite_store = _store_on("azurite")
gcs_store = _store_on("gcs")


@pytest.fixture
def local_store(tmp_path):
    return servers.Store(str(tmp_path / "store"))


@pytest.fixture(params=BACKENDS)
def any_store(request):
    return request.getfixturevalue(f"{request.param}_store")


@pytest.fixture
def faulty(minio_store, use_store):
    """A proxy before MinIO, and a store that is reached through it."""
    with FaultyProxy(minio_store.endpoint) as proxy:
        yield proxy, use_store(minio_store.through(proxy.endpoint))
