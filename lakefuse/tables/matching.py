"""Pairs the columns of two loaded tables, and their rows."""

from collections.abc import Sequence

from lakefuse.tables.engine import Engine
from lakefuse.tables.equality import Pair
from lakefuse.tables.loading import LoadedColumn, LoadedTable

_FIRST_ROWS = 2048  # Rows in which most columns already show a repeat.


def _values(pairs: Sequence[Pair], table: str) -> str:
    return ", ".join(f"{pair.value(table)} AS k{index}" for index, pair in enumerate(pairs))


def _joined(count: int, left: str, right: str) -> str:
    return " AND ".join(f"{left}.k{index} IS NOT DISTINCT FROM {right}.k{index}" for index in range(count))


def _numbered(count: int) -> str:
    return ", ".join(f"k{index}" for index in range(count))


class Matcher:
    def __init__(self, engine: Engine, old: LoadedTable, new: LoadedTable, *, are_files: bool) -> None:
        """`are_files` is false for directories, of which only a part may have been loaded."""
        self._engine = engine
        self.old, self.new = old, new
        self._from = {"o": f"{old.sql} AS o", "n": f"{new.sql} AS n"}
        self._repeats: dict[tuple[Pair, ...], str | None] = {}
        self._differences: dict[object, str] = {}
        # Two such rows match with no key, as do two versions of a file of metrics.
        self.has_one_row = are_files and old.rows == new.rows == 1
        self.ignored: Pair | None = None
        names = set(new.names)
        self._partners = {column.name: column for column in old.columns if column.name in names}
        for column in self.added:
            alike = [other for other in self.removed if other.name.casefold() == column.name.casefold()]
            if alike:
                self._partners[column.name] = alike[0]

    @property
    def pairs(self) -> list[Pair]:
        """The columns that both tables have, in the old one's order, so that moving one keeps the key."""
        now = {self._partners.get(column.name): column for column in self.new.columns}
        line_ends_differ = self.old.crlf != self.new.crlf
        pairs = (Pair(column, now[column], line_ends_differ) for column in self.old.columns if column in now)
        return [pair for pair in pairs if pair != self.ignored]

    @property
    def added(self) -> list[LoadedColumn]:
        return [column for column in self.new.columns if column.name not in self._partners]

    @property
    def removed(self) -> list[LoadedColumn]:
        paired = set(self._partners.values())
        return [column for column in self.old.columns if column not in paired]

    def named(self, names: Sequence[str]) -> list[Pair] | None:
        """The pairs with these names in either table, if all of them are paired."""
        known = {pair.old.name: pair for pair in self.pairs} | {pair.name: pair for pair in self.pairs}
        return [known[name] for name in names] if all(name in known for name in names) else None

    def find_renames(self, key: Sequence[Pair]) -> bool:
        """Pairs each added column with a removed one of the same values, row for row if there is a key."""
        added, removed = self.added, self.removed
        if not (added and removed):
            return False

        def fingerprints(columns: Sequence[LoadedColumn], table: str) -> list[int | None]:
            source, row = self._from[table], ""
            if key:
                source = f"{self._from['o']} JOIN {self._from['n']} ON {self._on(key)}"
                row = ", o.rowid"
            sums = ", ".join(
                f"sum(CASE WHEN {column.text(table)} <> '' THEN hash({column.text(table)}{row}) END)"
                for column in columns
            )
            return list(self._engine.rows(f"SELECT {sums} FROM {source}")[0])

        waiting = fingerprints(removed, "o")
        for column, fingerprint in zip(added, fingerprints(added, "n"), strict=True):
            if fingerprint is not None and fingerprint in waiting:
                index = waiting.index(fingerprint)
                self._partners[column.name], waiting[index] = removed[index], None
        return len(self.added) < len(added)

    def repeats_in(self, key: Sequence[Pair]) -> str | None:
        """The table, "o" or "n", in which two rows share a value of this key."""
        columns = tuple(key)
        if columns not in self._repeats:
            is_long = max(self.old.rows, self.new.rows) > _FIRST_ROWS
            limits = [f"LIMIT {_FIRST_ROWS}", ""] if is_long else [""]
            self._repeats[columns] = next(
                (table for limit in limits for table in "on" if self._has_repeat(key, table, limit)), None
            )
        return self._repeats[columns]

    def _has_repeat(self, key: Sequence[Pair], table: str, limit: str) -> bool:
        rows = f"SELECT {_values(key, table)} FROM {self._from[table]} {limit}"
        return self._engine.exists(f"FROM ({rows}) GROUP BY {_numbered(len(key))} HAVING count(*) > 1")

    def repeated_value(self, key: Sequence[Pair], table: str) -> tuple[str | None, ...]:
        shown = ", ".join(f"min({(pair.old if table == 'o' else pair.new).shown(table)})" for pair in key)
        groups = ", ".join(pair.value(table) for pair in key)
        return self._engine.rows(
            f"SELECT {shown} FROM {self._from[table]} GROUP BY {groups}"
            " HAVING count(*) > 1 ORDER BY ALL LIMIT 1"
        )[0]

    def counts(self, key: Sequence[Pair]) -> tuple[int, int, int]:
        """The rows that were added and removed, and the values that changed."""
        added, removed, changed = self._engine.rows(
            "SELECT count(*) - count(old), count(*) - count(new), coalesce(sum(len(cells)), 0)"
            f" FROM {self.differences(key)}"
        )[0]
        return added, removed, changed

    def differences(self, key: Sequence[Pair]) -> str:
        """A table with a row for each row that differs.

        `old` and `new` are its rowids, null on the side that lacks it. `cells` indexes the pairs that differ.
        """
        asked = tuple(key), tuple(self.pairs)
        if asked not in self._differences:
            self._differences[asked] = self._join(key)
        return self._differences[asked]

    def _join(self, key: Sequence[Pair]) -> str:
        compared = [(index, pair.differs()) for index, pair in enumerate(self.pairs) if pair not in key]
        marks = ", ".join(f"CASE WHEN {differs} THEN {index} END" for index, differs in compared)
        cells = f"CASE WHEN o.rowid IS NOT NULL AND n.rowid IS NOT NULL THEN list_distinct([{marks}]) END"
        select = f"SELECT o.rowid AS old, n.rowid AS new, ({cells})::INTEGER[] AS cells"
        if (key and not self.repeats_in(key)) or (not key and self.has_one_row and compared):
            both = f"{self._from['o']} FULL JOIN {self._from['n']} ON {self._on(key) or 'true'}"
            wanted = " OR ".join(
                ["o.rowid IS NULL", "n.rowid IS NULL", *(differs for _, differs in compared)]
            )
            return self._engine.store(f"{select} FROM {both} WHERE {wanted}")
        return self._engine.store(
            f"{select} FROM {self._leftovers(key)} AS m LEFT JOIN {self._from['o']} ON o.rowid = m.old"
            f" LEFT JOIN {self._from['n']} ON n.rowid = m.new"
        )

    def _leftovers(self, key: Sequence[Pair]) -> str:
        """Pairs the rows that have no equal, wherever that leaves a key once on each side."""
        rows = self._without_equals()
        if not key:
            return self._engine.store(
                f"SELECT id AS old, NULL::BIGINT AS new FROM ({rows['o']})"
                f" UNION ALL SELECT NULL, id FROM ({rows['n']})"
            )
        keyed = {
            table: f"SELECT *, count(*) OVER (PARTITION BY {_numbered(len(key))}) AS uses"
            f" FROM ({self._identified(key, table)} WHERE rowid IN ({rows[table]}))"
            for table in "on"
        }
        # Both counts are 1 exactly when they add up to 2, and an equality keeps this a hash join.
        return self._engine.store(
            f"SELECT a.id AS old, b.id AS new FROM ({keyed['o']}) AS a FULL JOIN ({keyed['n']}) AS b"
            f" ON {_joined(len(key), 'a', 'b')} AND a.uses = 2 - b.uses"
        )

    def _without_equals(self) -> dict[str, str]:
        """For each table, a query for the rowids that remain when equal rows cancel one for one."""
        pairs = self.pairs
        if not pairs:
            return {table: f"SELECT rowid AS id FROM {source}" for table, source in self._from.items()}
        columns = _numbered(len(pairs))
        surplus = self._engine.store(
            f"SELECT {columns}, sum(side)::BIGINT AS surplus FROM ("
            f"SELECT {_values(pairs, 'o')}, -1 AS side FROM {self._from['o']} UNION ALL "
            f"SELECT {_values(pairs, 'n')}, 1 FROM {self._from['n']}"
            f") GROUP BY {columns} HAVING sum(side) <> 0"
        )
        return {
            table: f"SELECT r.id FROM ({self._identified(pairs, table)}) AS r"
            f" JOIN {surplus} AS s ON {_joined(len(pairs), 'r', 's')} WHERE {extra} > 0"
            f" QUALIFY row_number() OVER (PARTITION BY s.rowid) <= {extra}"
            for table, extra in (("o", "-s.surplus"), ("n", "s.surplus"))
        }

    def _identified(self, pairs: Sequence[Pair], table: str) -> str:
        return f"SELECT rowid AS id, {_values(pairs, table)} FROM {self._from[table]}"

    @staticmethod
    def _on(key: Sequence[Pair]) -> str:
        return " AND ".join(pair.same() for pair in key)
