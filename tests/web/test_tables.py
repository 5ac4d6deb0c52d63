"""Pages about tables that have a log, or that the settings say how to read."""

import deltalake
import pyarrow
import pytest

from tests.support.web import serving


@pytest.mark.slow
def test_pages_show_live_rows_and_declared_encodings(mount, repo):
    mount.call("config", "hr", settings='[[table]]\npaths = "*.csv"\nencoding = "cp1251"')
    table = repo / "@main/t"
    deltalake.write_deltalake(table, pyarrow.table({"id": [1, 2], "city": ["Oslo", "Lima"]}))
    repo.commit_files("main", {"ru.csv": "id,city\n1,Омск\n".encode("cp1251"), "m.json": '{"acc": 0.91}'})
    deltalake.DeltaTable(table).update({"city": "'Quito'"}, predicate="id = 2")
    repo.commit_files("main", {"m.json": '{"acc": 0.92}'})
    with serving(mount) as site:
        rows = site.get("/files/hr/@main/t?as=table").text
        assert ("Quito" in rows, "Lima" in rows) == (True, False)
        for path, old, new in (("t", "Lima", "Quito"), ("m.json", "0.91", "0.92")):
            changes = site.get(f"/compare/hr/@main/{path}").text
            assert old in changes and new in changes
        for form in ("table", "text"):
            assert "Омск" in site.get(f"/files/hr/@main/ru.csv?as={form}").text
