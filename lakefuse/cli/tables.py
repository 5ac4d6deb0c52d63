"""Comparing tables, and the blame and log of a row."""

from dataclasses import replace

import click

from lakefuse.cli.declare import PATH, command, key_option
from lakefuse.session import locate

_LISTED = 50


@command(
    "compare",
    "lakefuse compare /mnt/hr/@main~1/Salaries.csv /mnt/hr/@main/Salaries.csv --key id\n"
    "lakefuse compare /mnt/hr/@main/Salaries.csv --versions A.1 A.2",
)
@click.argument("old_path", type=PATH)
@click.argument("new_path", type=PATH, required=False)
@key_option("The columns that identify a row. By default, those declared, or else a guess.")
@click.option(
    "--limit",
    type=click.IntRange(0),
    metavar="N",
    help=f"List at most N rows and N cells. By default {_LISTED}, or all with --json.",
)
@click.option("--versions", nargs=2, metavar="OLD NEW", help="Compare two versions of one path, by label.")
@click.option("--encoding", metavar="NAME", help="Of a file that is not UTF-8 or UTF-16, such as cp1251.")
@click.option("--delimiter", metavar="CHAR", help="What separates cells. Write a tab as '\\t'.")
@click.option("--quote", metavar="CHAR", help="What encloses a cell, or '' if nothing does.")
@click.option("--escape", metavar="CHAR", help="What precedes a quote inside a cell, or '' if it is doubled.")
def compare(
    old_path: str,
    new_path: str | None,
    key: list[str],
    limit: int | None,
    versions: tuple[str, str] | None,
    as_json: bool,
    **reading: str | None,
) -> None:
    """Show how two tables differ, down to the cell."""
    from lakefuse import tables
    from lakefuse.cli.table_text import comparison_lines, print_tables
    from lakefuse.session.tables import table_at, tables_of_versions

    if "" in (old_path, new_path):
        raise click.UsageError("a path is empty")
    options = tables.ReadOptions.parse(**reading)
    if versions and new_path is None:
        old, new = tables_of_versions(locate(old_path), *versions)
    elif new_path is not None and not versions:
        old, new = table_at(old_path), table_at(new_path)
    else:
        raise click.UsageError("give two paths, or one path and --versions OLD NEW")
    old, new = (replace(table, options=options.over(table.options)) for table in (old, new))
    found = tables.compare(old, new, key=key, limit=_LISTED if limit is None and not as_json else limit)
    print_tables(found, comparison_lines(found), as_json)
