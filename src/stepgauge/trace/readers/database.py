"""A SQLite file whose tables and columns vary by version, and whose end may be missing."""

from __future__ import annotations

import sqlite3
from array import array
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from stepgauge.trace.profile import Integers


class Database:
    """Read-only. `complete` turns False once a query has run into damage."""

    def __init__(self, path: Path) -> None:
        self.complete = True
        self._connection = sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro&immutable=1", uri=True)
        self._connection.text_factory = lambda raw: raw.decode(errors="replace")
        # Nothing is written: this only stops SQLite from refusing a file that is shorter than its header says.
        self._connection.execute("PRAGMA writable_schema = ON")
        self.tables = {name for (name,) in self._query("SELECT name FROM sqlite_master WHERE type = 'table'")}
        with path.open("rb") as stream:
            header = stream.read(32)
        page_size, pages = int.from_bytes(header[16:18], "big"), int.from_bytes(header[28:32], "big")
        self.complete &= path.stat().st_size >= page_size * pages

    def close(self) -> None:
        self._connection.close()

    def rows(self, table: str, **columns: int | str) -> Iterator[tuple[Any, ...]]:
        """Columns by name, each with the value that stands in where it is null or absent. No table, no rows."""
        if table not in self.tables:
            return iter(())
        present = {row[1] for row in self._query(f"PRAGMA table_info({table})")}
        stored = (f'CAST("{name}" AS TEXT)' if isinstance(columns[name], str) else f'"{name}"' for name in columns)
        wanted = ", ".join(
            f"coalesce({column}, ?)" if name in present else "?" for name, column in zip(columns, stored, strict=True)
        )
        return self._query(f"SELECT {wanted} FROM {table}", tuple(columns.values()))

    def integers(self, table: str, **columns: int) -> Integers:
        """Like `rows`, as a matrix."""
        values = array("q", chain.from_iterable(self.rows(table, **columns)))
        return np.asarray(values, dtype=np.int64).reshape(-1, len(columns))

    def _query(self, sql: str, parameters: tuple[Any, ...] = ()) -> Iterator[tuple[Any, ...]]:
        try:
            yield from self._connection.execute(sql, parameters)
        except sqlite3.DatabaseError:
            self.complete = False
