"""The one reader and the one writer of tables: CSV files, workbooks and DataFrames."""

from segtransfer.io.tables.header import column_key, find_column
from segtransfer.io.tables.reading import is_table, read_table, title_of
from segtransfer.io.tables.table import Table
from segtransfer.io.tables.writing import csv_line, write_columns, write_lines, write_table

__all__ = [
    "Table",
    "column_key",
    "csv_line",
    "find_column",
    "is_table",
    "read_table",
    "title_of",
    "write_columns",
    "write_lines",
    "write_table",
]
