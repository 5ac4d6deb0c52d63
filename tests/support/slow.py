"""Marks as slow each test that needs an outside server or a browser, whichever folder it is in."""

import pytest

from tests.support.stores import BACKENDS

SERVED = {*BACKENDS, "garage"} - {"local"}
FIXTURES = {"browser", "chain", *(f"{backend}_server" for backend in SERVED)}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        chosen = item.callspec.params if hasattr(item, "callspec") else {}
        # These ask for their server only when they run.
        is_served = (
            chosen.get("any_store", chosen.get("shared_store")) in SERVED
            or chosen.get("either") == "contract"
        )
        if is_served or not FIXTURES.isdisjoint(item.fixturenames):
            item.add_marker(pytest.mark.slow)
