"""Tables fit the terminal, and lose nothing that tells two things apart."""

import pytest
from rich.cells import cell_len

from tests.support.commands import lakefuse

OLD, NEW = "x" * 70 + "old", "日本" * 30 + "new"


@pytest.mark.slow
def test_tables_fit_the_width_that_is_given(repo):
    path = repo / "@main/t.csv"
    repo.commit_files("main", {"t.csv": f"id,a,b\n1,{OLD},2\n"}, "A message that is long enough to be cut")
    repo.commit_files("other", {"t.csv": "id,a\n2,y\n"})
    repo.commit_files("main", {"t.csv": f"id,a,{'b' * 50}\n1,{NEW},2\n"}, author="someone@example.org")
    shown = {}
    for words in (["lineage", path], ["compare", path, "--versions", "A.1", "B.1"]):
        assert max(map(cell_len, lakefuse(*words).stdout.splitlines())) > 100
        lines = lakefuse(*words, env={"COLUMNS": "76"}).stdout.splitlines()
        assert max(map(cell_len, lines)) <= 76
        shown[words[0]] = "\n".join(lines)
    assert all(word in shown["lineage"] for word in ("A.2", "B.1", "other", "b" * 50, "1 value changed"))
    values = shown["compare"].partition("new")[2]
    assert (values.count("x"), values.count("日")) == (70, 30)
