"""Giving a Parquet column another type. Arrow's own cast rounds, truncates and drops fields in silence."""

from typing import Any, cast

import pyarrow as pa
import pyarrow.compute as pc


def texts(column: Any) -> list[str | None]:
    try:
        return cast(list[str | None], column.cast(pa.large_string()).to_pylist())
    except pa.ArrowException:  # It is nested or binary.
        return [None if value is None else str(value) for value in column.to_pylist()]


def _losses(column: Any, result: Any) -> dict[int, str | None]:
    """The values that a cast changed, by place. Text that it parsed has lost only its spelling."""
    is_text = column.type in (pa.string(), pa.large_string())
    if column.type == result.type or is_text or column.null_count == len(column):
        return {}
    try:
        back = result.cast(column.type, safe=False)
    except pa.ArrowException:
        back = result
    if back.equals(column):
        return {}
    # As a float, 0.1 is not the double 0.1, but it reads the same.
    ways = zip(texts(column), texts(result), texts(back), strict=True)
    return {place: old for place, (old, *new) in enumerate(ways) if old not in new}


def comparable(column: Any, kind: Any) -> list[str | None]:
    """Each value as that type spells it, or as its own does if it does not fit."""
    try:
        result = column.cast(kind)
    except pa.ArrowException:
        return texts(column)
    losses = _losses(column, result)
    return [losses.get(place, text) for place, text in enumerate(texts(result))]


def converted(column: Any, kind: Any, categories: Any) -> Any:
    """Raises `ArrowInvalid` if a value does not fit. `categories` are all that an ordered type allows."""
    if categories is not None:
        column = column.cast(kind.value_type).combine_chunks()
        codes = pc.index_in(column, categories).cast(kind.index_type)
        if strangers := texts(column.filter(codes.is_null()).drop_null()[:1]):
            raise pa.ArrowInvalid(f"{strangers[0]!r} is not one of its categories")
        return pa.chunked_array([pa.DictionaryArray.from_arrays(codes, categories, ordered=True)])
    result = column.cast(kind)
    for text in _losses(column, result).values():
        raise pa.ArrowInvalid(f"{text} would change")
    return result
