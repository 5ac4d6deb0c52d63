from contextlib import closing

import pytest

from lakefuse.lineage import changes
from lakefuse.policy.settings import Settings
from lakefuse.tables.child_process import TableProcess
from tests.support.samples.stored_trees import open_writer, stored_entry


@pytest.mark.slow
def test_only_files_that_differ_count_towards_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(changes, "MAX_TABLE_BYTES", 100)
    table = tmp_path / "t"
    table.mkdir()
    (table / "part-0.csv").write_text("id,v\n0," + "x" * 100)
    with open_writer(tmp_path) as writer, closing(TableProcess(lambda: None)) as process:
        versions = []
        for value in (1, 2):
            (table / "part-1.csv").write_text(f"id,v\n1,{value}\n")
            versions.append(stored_entry(writer, table))
        writer.flush()

        def described(old, new):
            reader = changes.TableReader(writer.objects, process, Settings().table_at)
            return [one.text for one in changes.describe_content(reader, b"t", old, new)]

        assert described(*versions) == ["1 value changed"]
        assert "too large" in described(None, versions[1])[1]
