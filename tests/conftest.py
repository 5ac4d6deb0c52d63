import gc
import os
import signal
import sys

import pytest

from lakefuse.lake.process_lakes import close_process_lakes
from lakefuse.objects.depth import allow_deep_recursion

pytest.register_assert_rewrite("tests.support")
pytest_plugins = [
    "tests.support.stores",
    "tests.support.machines",
    "tests.support.mounts",
    "tests.support.slow",
    "tests.support.lakes",
    "tests.support.urls",
    "tests.support.users",
]

# A shell makes its background commands ignore Ctrl-C, and so would every command that a test interrupts.
signal.signal(signal.SIGINT, signal.default_int_handler)
# readline sets it in pytest's own process, and the workers inherit it.
os.environ.pop("COLUMNS", None)
# Containers often turn this cache off, and then each worker rewrites every test's assertions on every run.
sys.dont_write_bytecode = False


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What the imports make lives to the end, so the garbage collector need never look at it."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_teardown():
    """The lake behind a URL would outlive its test's store, and keep retrying it during later tests."""
    close_process_lakes()


@pytest.fixture(autouse=True)
def own_home(tmp_path, monkeypatch):
    """Keep every test away from the default store, state and anchor of whoever runs it."""
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "xdg-data"))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "xdg-state"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "xdg-cache"))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for name in [name for name in os.environ if name.startswith("LAKEFUSE_")]:
        monkeypatch.delenv(name)


@pytest.fixture(autouse=True)
def usual_recursion_limit():
    """Tests that import web3 themselves raise it beyond what the stack holds."""
    sys.setrecursionlimit(1000)
    allow_deep_recursion()
