"""Reading and comparing tables, in local files or in stored trees. DuckDB is imported on first use."""

from lakefuse.tables.comparison import compare
from lakefuse.tables.errors import MalformedTable, NotATable, TableError, TableTooLarge, UnknownColumn
from lakefuse.tables.options import ReadOptions, TableSettings
from lakefuse.tables.results import (
    CellChange,
    Column,
    ColumnChange,
    Comparison,
    Findings,
    FoundRow,
    RowChange,
    RowPage,
    Shape,
    Summary,
)
from lakefuse.tables.rows import duplicate_keys, null_cells, preview
from lakefuse.tables.schema import incompatibilities, shape
from lakefuse.tables.source import (
    Blocks,
    Table,
    TablePart,
    belongs_in_table,
    is_piece_name,
    is_table,
    is_table_name,
)
from lakefuse.tables.tracing import Edit, TableHistory, trace

__all__ = [
    "Blocks",
    "CellChange",
    "Column",
    "ColumnChange",
    "Comparison",
    "Edit",
    "Findings",
    "FoundRow",
    "MalformedTable",
    "NotATable",
    "ReadOptions",
    "RowChange",
    "RowPage",
    "Shape",
    "Summary",
    "Table",
    "TableError",
    "TableHistory",
    "TablePart",
    "TableSettings",
    "TableTooLarge",
    "UnknownColumn",
    "belongs_in_table",
    "compare",
    "duplicate_keys",
    "incompatibilities",
    "is_piece_name",
    "is_table",
    "is_table_name",
    "null_cells",
    "preview",
    "shape",
    "trace",
]  # fmt: skip
