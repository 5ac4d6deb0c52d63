"""Guesses which columns identify a row."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import islice

from lakefuse.tables.engine import Engine
from lakefuse.tables.equality import Pair
from lakefuse.tables.formats.scan import UNNAMED
from lakefuse.tables.matching import Matcher

_MOST_RIVALS = 6
"""Each takes a join of the two tables."""


def guess_key(engine: Engine, matcher: Matcher) -> list[Pair]:
    """The leftmost unique column, unless it numbers the rows or matches few, and another key does better."""
    pairs = matcher.pairs
    first = next((pair for pair in pairs if not matcher.repeats_in([pair])), None)
    if first is None:
        return _composite(engine, matcher, pairs)
    rows = min(matcher.old.rows, matcher.new.rows)
    if matcher.has_one_row:
        return [] if matcher.counts([first])[0] else [first]
    agreement, _ = _fit(matcher, [first])
    possible = rows * (len(pairs) - 1)
    is_unnamed = first.name == UNNAMED
    if agreement == possible and not is_unnamed:
        return [first]
    if agreement * 2 > possible and not is_unnamed and not all(_counts_rows(engine, matcher, first)):
        return [first]
    rivals = list(_rivals(engine, matcher, first))
    # Of keys that do equally well the earlier wins, but any name is better than none.
    keys = [*rivals, [first]] if is_unnamed and agreement == possible else [[first], *rivals]
    return max(keys, key=lambda key: _fit(matcher, key))


def _rivals(engine: Engine, matcher: Matcher, first: Pair) -> Iterator[list[Pair]]:
    others = [pair for pair in matcher.pairs if pair != first]
    yield from islice(([pair] for pair in others if not matcher.repeats_in([pair])), _MOST_RIVALS)
    if composite := _composite(engine, matcher, [pair for pair in others if matcher.repeats_in([pair])]):
        yield composite


def _fit(matcher: Matcher, key: Sequence[Pair]) -> tuple[int, bool]:
    """How many cells agree in the rows that it matches, less one a row. Then whether it matches them all."""
    added, removed, changed = matcher.counts(key)
    matched = matcher.old.rows - removed
    return matched * (len(matcher.pairs) - 1) - changed, matched > 1 and not added and not removed


def _counts_rows(engine: Engine, matcher: Matcher, pair: Pair) -> Iterator[bool]:
    """For each table, whether the column holds just 0, 1, 2... or 1, 2, 3..., as pandas and R number rows."""
    for table, column in ((matcher.old, pair.old), (matcher.new, pair.new)):
        number = f"try_cast({column.text('t')} AS BIGINT)"
        ((least, most),) = engine.rows(f"SELECT min({number}), max({number}) FROM {table.sql} AS t")
        is_span = least in (0, 1) and most - least + 1 == table.rows
        yield is_span and engine.count(f"SELECT count(DISTINCT {number}) FROM {table.sql} AS t") == table.rows


def row_numbers(engine: Engine, matcher: Matcher) -> Pair | None:
    """A first column with no name that numbers the rows of either table, and is a number in both."""
    pair = next(iter(matcher.pairs), None)
    if pair is None or pair.name != UNNAMED or not any(_counts_rows(engine, matcher, pair)):
        return None
    for table, column in ((matcher.old, pair.old), (matcher.new, pair.new)):
        if engine.exists(f"FROM {table.sql} AS t WHERE NOT regexp_full_match({column.shown('t')}, '[0-9]+')"):
            return None
    return pair


def _composite(engine: Engine, matcher: Matcher, pairs: Sequence[Pair]) -> list[Pair]:
    """A unique combination with no column to spare, or nothing."""
    if len(pairs) < 2 or matcher.repeats_in(pairs):
        return []

    def width(pair: Pair) -> int:
        return engine.count(f"SELECT sum(strlen({pair.new.text('n')})) FROM {matcher.new.sql} AS n")

    # What a table is partitioned by tends to identify its rows, and fractions tend to measure them.
    ranked = sorted(pairs, key=lambda pair: (not pair.new.partition, pair.new.field.kind == "float"))
    length = bisect_left(range(len(ranked)), True, lo=2, key=lambda n: not matcher.repeats_in(ranked[:n]))
    key = ranked[:length]
    # Of a name and its code, the code is the less likely to be edited.
    for pair in sorted(key[:-1], key=width, reverse=True):
        rest = [other for other in key if other != pair]
        if not matcher.repeats_in(rest):
            key = rest
    return [pair for pair in pairs if pair in key]
