"""When two cells are equal.

Text is compared as written. Where one side holds true numbers, times or booleans, it has no spelling, so both
sides are first brought to one: the text `1.50` equals the number 1.5, though `007` does not equal 7.
"""

from dataclasses import dataclass

from lakefuse.tables.loading import LoadedColumn

_NUMBER = r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]{1,3})?|(?i:nan|-?inf(inity)?)"
_DOUBLE_DIGITS = 15  # Numbers of up to this many digits stay distinct as doubles.
_TIME = r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[-+]\d\d(:?\d\d)?)?)?"
_TIME_OF_DAY = r"^(\d\d:\d\d:\d\d)(?:\.0+|(\.\d*[1-9])0*)$"


@dataclass(frozen=True)
class Pair:
    """A column of the old table, called `o` in SQL, with its counterpart in the new one, called `n`."""

    old: LoadedColumn
    new: LoadedColumn
    line_ends_differ: bool = False

    @property
    def name(self) -> str:
        return self.new.name

    @property
    def retyped(self) -> bool:
        old, new = self.old.field, self.new.field
        comparable = old.format == new.format and old.declared is not None and new.declared is not None
        return comparable and old.declared != new.declared

    def value(self, table: str) -> str:
        """SQL for a value that is equal on both sides exactly when the cells are."""
        value = self._plain(table)
        if self.old.field.storage == self.new.field.storage != "VARCHAR":
            return value
        kinds = {self.old.field.kind, self.new.field.kind}
        if not (self.old.field.format and self.new.field.format):
            value = f"nullif({value}, '')" if self.old.field.format or self.new.field.format else value
        if kinds & {"number", "float"}:
            return _number(value, binary="float" in kinds)
        if "boolean" in kinds:
            return f"CASE WHEN lower({value}) IN ('true', 'false') THEN lower({value}) ELSE {value} END"
        if "time" in kinds:
            return _instant(value)
        if {self.old.field.storage, self.new.field.storage} & {"TIME", "TIME_NS"}:
            return rf"regexp_replace({value}, '{_TIME_OF_DAY}', '\1\2')"
        # The reader of JSON Lines has sorted the names already.
        if "nested" in kinds and not self.old.field.format == self.new.field.format == "json":
            return f"CASE WHEN json_valid({value}) THEN json_normalize({value})::VARCHAR ELSE {value} END"
        # Converting a file's line ends also converts those inside its cells.
        return f"replace({value}, chr(13) || chr(10), chr(10))" if self.line_ends_differ else value

    def same(self) -> str:
        return f"{self.value('o')} IS NOT DISTINCT FROM {self.value('n')}"

    def differs(self) -> str:
        quick = f"{self._plain('o')} IS DISTINCT FROM {self._plain('n')}"
        if self.value("o") == self._plain("o"):
            return quick
        return f"CASE WHEN {quick} THEN NOT ({self.same()}) ELSE false END"

    def _plain(self, table: str) -> str:
        column = self.old if table == "o" else self.new
        alike = self.old.field.storage == self.new.field.storage
        return f"{table}.{column.id}" if alike else column.text(table)


def _instant(text: str) -> str:
    """One spelling for each instant. The cast keeps microseconds, so finer digits follow it."""
    finer = rf"rtrim(regexp_extract({text}, '\.\d{{6}}(\d+)', 1), '0')"
    spelled = f"try_cast({text} AS TIMESTAMPTZ)::VARCHAR || '/' || {finer}"
    return f"coalesce(CASE WHEN regexp_full_match({text}, '{_TIME}') THEN {spelled} END, {text})"


def _number(text: str, *, binary: bool) -> str:
    """One spelling for each number. It passes through a double only where that loses nothing."""
    safe = f"length(regexp_replace({text}, '^[-0.]+|[.]|[eE].*', '', 'g')) <= {_DOUBLE_DIGITS}"
    if binary:
        safe += f" OR regexp_matches({text}, '[.eE]')"
    spelled = f"coalesce(CASE WHEN {safe} THEN (try_cast({text} AS DOUBLE) + 0)::VARCHAR END, {text})"
    trimmed = rf"regexp_replace({spelled}, '\.0*$|(\.[0-9]*[1-9])0+$', '\1')"
    return f"CASE WHEN regexp_full_match({text}, '{_NUMBER}') THEN {trimmed} ELSE {text} END"
