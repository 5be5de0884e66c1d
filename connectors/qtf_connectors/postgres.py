"""Keeps tables in PostgreSQL current, by bulk upsert."""

import io
import re
from collections.abc import Iterator
from functools import partial
from hashlib import blake2b
from typing import Any

import psycopg
import pyarrow as pa
import pyarrow.compute as pc
from psycopg import errors
from psycopg.conninfo import conninfo_to_dict
from psycopg.sql import SQL, Composable, Identifier
from pyarrow import csv

from qtf_connectors.outage import Outage, OutageProbe
from qtf_stream.claims.batch import KEYS, REJECTS, TEXT, TIME, Tables, key_of, last_rows
from qtf_stream.claims.errors import InputError, say_once
from qtf_stream.pipeline.protocols import GetResults, RunContext, Summary
from qtf_stream.pipeline.stopping import StoppedError

MOST_ROWS = 100_000  # of a table, in one transaction
LONGEST_KEY = 2000  # bytes; an index takes about 2,700
TYPES = {
    TEXT: "text",
    TIME: "timestamptz",
    pa.float64(): "double precision",
    pa.int64(): "bigint",
    pa.bool_(): "boolean",
}
# Waiting may cure these. A server is read-only for a moment when a standby takes over.
TRANSIENT_ERRORS = (psycopg.OperationalError, errors.ReadOnlySqlTransaction, errors.UndefinedTable)
REFUSED_LOGIN = re.compile("authentication failed|does not exist|no password|pg_hba")

IS_NOT_NEWER = "(old.epoch, old.revision) <= ({new}.epoch, {new}.revision)"
DELETE = (
    "DELETE FROM {table} old USING {staged} new WHERE new.deleted AND ({old_key}) = ({new_key}) "
    f"AND {IS_NOT_NEWER.format(new='new')}"
)
INSERT = "INSERT INTO {table} AS old ({columns}) SELECT {columns} FROM {staged} "
UPSERT = (
    f"{INSERT} WHERE NOT deleted ON CONFLICT ({{key}}) DO UPDATE "
    f"SET ({{columns}}) = ({{excluded}}) WHERE {IS_NOT_NEWER.format(new='excluded')}"
)
ADD_NEW = f"{INSERT} ON CONFLICT ({{key}}) DO NOTHING"


def name_of(url: str) -> str:
    """Name a destination by where its tables are, and never by a password."""
    parts = _settings(url)
    where = f"{parts.get('host', '')}:{parts.get('port', 5432)}/{parts.get('dbname', '')}"
    return f"postgresql://{where} {parts.get('options', '')}".strip()


def _settings(url: str) -> dict[str, Any]:
    try:
        return conninfo_to_dict(url)
    except psycopg.Error:  # whose text would repeat the password
        raise InputError(
            "--out is not of the form postgresql://USER@HOST:PORT/DATABASE; check it, and "
            "percent-encode any special character"
        ) from None


class PostgresSink:
    def __init__(self, url: str, context: RunContext) -> None:
        patience = max(round(context.timeout / 3), 2)
        defaults: dict[str, Any] = {"application_name": "qtf-stream", "connect_timeout": patience}
        defaults |= {"keepalives_idle": patience, "tcp_user_timeout": 3000 * patience}
        self._settings: dict[str, Any] = defaults | _settings(url) | {"client_encoding": "UTF8"}
        server = f"PostgreSQL at {name_of(url).removeprefix('postgresql://')}"
        self._outage = Outage(server, context, "check the address, and that the server is up")
        self._connection: psycopg.Connection[Any] | None = None
        self._prepared: dict[str, pa.Schema] = {}  # for this connection, by table
        context.probes.append(OutageProbe(self._outage))
        # Now, so that a wrong address shows before anything is read.
        self._deliver({"rejects": _as_stored("rejects", REJECTS.empty_table())})

    def publish(self, changes: Tables) -> None:
        tables = {name: changes[name] for name in (*KEYS, "rejects") if name in changes}
        for start in range(0, max(map(len, tables.values()), default=0), MOST_ROWS):
            parts = {name: table.slice(start, MOST_ROWS) for name, table in tables.items()}
            self._deliver({name: _as_stored(name, rows) for name, rows in parts.items() if rows})

    def flush(self, results: GetResults, summary: Summary, last: bool) -> None:
        """Everything has been committed already."""

    def close(self) -> None:
        if self._connection:
            self._connection.close()

    def _deliver(self, tables: Tables) -> None:
        outage = self._outage
        try:
            while True:
                try:
                    outage.call(partial(self._write, tables))
                    return outage.end()
                except TimeoutError:
                    self._connection = None  # which the hung thread still holds
                    outage.note("it does not answer")
                except psycopg.Error as error:
                    self.close()
                    self._connection = None
                    self._record_failure(error)
                outage.pause()
        except StoppedError:
            self._connection = None
            raise ConnectionError(
                "stopped while PostgreSQL was unreachable; with --state, the next run sends what "
                "is owed"
            ) from None

    def _record_failure(self, error: psycopg.Error) -> None:
        outage, cause = self._outage, " ".join(str(error).partition("\n")[0].split())
        if isinstance(error, errors.InvalidColumnReference):
            cause = "a table there has another key, as from a run with another --window"
        is_refusal = REFUSED_LOGIN.search(cause) and not outage.has_worked
        if is_refusal or not isinstance(error, TRANSIENT_ERRORS):
            raise InputError(
                f"{outage.server} cannot be written to ({cause}); check the login, and give it "
                "a UTF-8 database or a schema of its own"
            )
        if isinstance(error, errors.UndefinedTable):
            say_once("A table was dropped, and is made anew. To refill it, run with --new-epoch.")
        outage.note(cause)

    def _write(self, tables: Tables) -> None:
        if (connection := self._connection) is None:
            connection = psycopg.connect(autocommit=True, **self._settings)
            self._connection, self._prepared = connection, {}
        with connection.transaction(), connection.cursor() as cursor:
            for name, rows in tables.items():
                parts = _identifiers(name, rows.column_names)
                if self._prepared.get(name) != rows.schema:
                    for statement in _preparation(cursor, name, rows.schema, parts):
                        cursor.execute(statement)
                    self._prepared[name] = rows.schema
                with cursor.copy(
                    SQL("COPY {staged} FROM STDIN (FORMAT csv)").format(**parts)
                ) as copy:
                    csv.write_csv(
                        rows, text := io.BytesIO(), csv.WriteOptions(include_header=False)
                    )
                    copy.write(text.getvalue())
                if name in KEYS and pc.any(rows["deleted"]).as_py():
                    cursor.execute(SQL(DELETE).format(**parts))
                cursor.execute(SQL(UPSERT if name in KEYS else ADD_NEW).format(**parts))


def _key(name: str, columns: list[str]) -> list[str]:
    return key_of(name, columns) if name in KEYS else ["digest"]


def _identifiers(name: str, columns: list[str]) -> dict[str, Composable]:
    def listed(names: list[str], *table: str) -> Composable:
        return SQL(", ").join(Identifier(*table, one) for one in names)

    key, kept = _key(name, columns), [column for column in columns if column != "deleted"]
    return {
        **{"table": Identifier(name), "staged": Identifier("pg_temp", f"staged_{name}")},
        **{"key": listed(key), "old_key": listed(key, "old"), "new_key": listed(key, "new")},
        **{"columns": listed(kept), "excluded": listed(kept, "excluded")},
    }


def _preparation(
    cursor: psycopg.Cursor[Any], name: str, schema: pa.Schema, parts: dict[str, Composable]
) -> Iterator[Any]:
    """Yield what makes a table fit the rows. One that fits needs no right to create or alter."""
    columns = {f.name: SQL("{} {}").format(Identifier(f.name), SQL(TYPES[f.type])) for f in schema}
    yield SQL("DROP TABLE IF EXISTS {staged}").format(**parts)
    staging = SQL("CREATE TABLE {staged} ({}) ON COMMIT DELETE ROWS")
    yield staging.format(SQL(", ").join(columns.values()), **parts)
    columns.pop("deleted", None)
    query = "SELECT attname FROM pg_attribute WHERE attrelid = to_regclass(%s)"
    if not (present := {found for (found,) in cursor.execute(query, [name])}):
        creation = SQL("CREATE TABLE {table} ({}, PRIMARY KEY ({key}))")
        yield creation.format(SQL(", ").join(columns.values()), **parts)
        if "window_start" in columns:  # dashboards ask by time
            yield SQL("CREATE INDEX ON {table} (window_start)").format(**parts)
    for column in (column for column in columns if present and column not in present):
        yield SQL("ALTER TABLE {table} ADD COLUMN {}").format(columns[column], **parts)


def _as_stored(name: str, rows: pa.Table) -> pa.Table:
    """A reject is known by its digest, so that one that is sent again is not added again."""
    if name == "rejects":
        rows = rows.append_column("digest", pa.array(map(_digest, rows.to_pylist()), TEXT))
    for at, field in enumerate(rows.schema):
        if field.type == TEXT and pc.any(pc.match_substring(rows[at], "\0")).as_py():
            say_once("PostgreSQL cannot hold the character NUL, which is written as \u2400.")
            rows = rows.set_column(at, field, pc.replace_substring(rows[at], "\0", "\u2400"))
    key = _key(name, rows.column_names)
    if (pc.max(pc.binary_length(rows[key[0]])).as_py() or 0) > LONGEST_KEY:
        say_once(f"Names of over {LONGEST_KEY:,} bytes are cut short in PostgreSQL.")
        names = pa.array(map(_shortened, rows[key[0]].to_pylist()), TEXT)
        rows = rows.set_column(rows.column_names.index(key[0]), key[0], names)
    return last_rows(rows, key) if name in KEYS else rows


def _shortened(name: str) -> str:
    return name if len(name.encode()) <= LONGEST_KEY else f"{name[:400]}…{_digest(name)}"


def _digest(value: object) -> str:
    return blake2b(ascii(value).encode(), digest_size=16).hexdigest()
