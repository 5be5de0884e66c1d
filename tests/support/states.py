"""Editing saved state with SQLite alone."""

import sqlite3
from contextlib import closing

from crc32c import crc32c


def edit_fact(state, key, edit):
    """Put a fact's JSON text through `edit`, and keep its checksum valid."""
    with closing(sqlite3.connect(state / "state.sqlite")) as sql, sql:
        (before,) = sql.execute("SELECT json FROM facts WHERE key = ?", [key]).fetchone()
        text = edit(before)
        assert text != before
        row = text, crc32c(f"{key}{text}".encode()), key
        sql.execute("UPDATE facts SET json = ?, checksum = ? WHERE key = ?", row)
