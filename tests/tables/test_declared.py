"""`[[table]]` in a repo's settings, as each of its users sees it."""

import pytest

from lakefuse import tables
from lakefuse.errors import CheckRefused
from lakefuse.policy.settings import InvalidSettings, parse_settings
from lakefuse.session.tables import blame_row, table_at, tables_of_versions
from lakefuse.tables import CellChange, ReadOptions, TableSettings

SETTINGS = '[[table]]\npaths = "ref/*.csv"\nkey = "город"\nencoding = "cp1251"\ndelimiter = ":"\n'
OLD, NEW = "n:город\n7:Омск\n9:Тула\n", "n:город\n7:Омск\n9:Сочи\n"


@pytest.fixture
def cities(lake_repo):
    lake_repo.commit_files("main", {"ref/a.csv": OLD.encode("cp1251")}, "Add")
    lake_repo.commit_files("main", {"ref/a.csv": NEW}, "Recode")
    return lake_repo


def test_compare_and_blame_use_the_key_and_the_reading(cities):
    cities.configure(SETTINGS)
    place = (cities / "@main/ref/a.csv").place
    for pair in (
        tables_of_versions(place, "A.1", "A.2"),
        [table_at((cities / f"@{ref}/ref").place) for ref in ("main~1", "main")],
    ):
        assert [row.key for row in tables.compare(*pair).rows] == [{"город": "Сочи"}, {"город": "Тула"}]
        assert tables.compare(*pair, key=["n"]).cells == (CellChange({"n": "9"}, "город", "Тула", "Сочи"),)
    assert blame_row(place, {"город": "Омск"}).message == "Add"


@pytest.mark.slow
def test_a_description_is_worked_out_again_when_the_settings_change(cities):
    def described():
        return cities.call("lineage", "@main/ref/a.csv")["versions"][-1]["description"]

    assert "column" in described()
    cities.configure(SETTINGS)
    assert described() == "1 row added, 1 row removed"


@pytest.mark.slow
def test_a_check_reads_as_declared(cities):
    cities.configure(f'{SETTINGS}[[check]]\nunique = "город"\nschema = "compatible"')
    cities.commit_files("main", {"ref/a.csv": OLD.encode("cp1251")})
    with pytest.raises(CheckRefused, match="город='Омск'"):
        cities.commit_files("main", {"ref/a.csv": f"{OLD}1:Омск\n".encode("cp1251")})


def test_a_version_that_lacks_the_declared_key_is_compared_by_a_guess(write):
    table = tables.Table.at(write("a.csv", "n,v\n1,a\n")).declared(TableSettings(("id",)))
    found = tables.compare(table, table)
    assert found.key == ("n",)
    assert "the declared key was not used" in found.notes[0]


def test_the_first_table_that_covers_a_path_holds():
    settings = parse_settings(
        '[[table]]\npaths = "a"\nkey = ["x", "y"]\nmerge = "rows"\ndelimiter = "\\t"\nquote = ""\n'
        "[[table]]\npaths = '**/*.csv'\nescape = '\\'\n"
    )
    assert settings.table_at(b"a/b.csv") == TableSettings(("x", "y"), "rows", ReadOptions(None, "\t", ""))
    assert settings.table_at(b"b.csv") == TableSettings(options=ReadOptions(escape="\\"))
    assert settings.table_at(b"b.tsv") == TableSettings()


@pytest.mark.parametrize(
    ("text", "key"),
    [
        ('key = "id"', "paths"),
        ('paths = "a"\nmerge = "rows"', "key"),
        ('paths = "a"\nkey = "id"\nmerge = true', "merge"),
        ('paths = "a"\nencoding = "russian"', "encoding"),
        ('paths = "a"\nencoding = 1251', "encoding"),
        ('paths = "a"\ndelimiter = "||"', "delimiter"),
        ('paths = "a"\nkeys = "id"', "keys"),
    ],
)
def test_a_mistake_is_named(text, key):
    with pytest.raises(InvalidSettings, match=rf"the key '{key}' in \[\[table\]\] number 1"):
        parse_settings(f"[[table]]\n{text}")
