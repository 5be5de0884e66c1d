"""Between results, which are current rows, and changes, which may be deletions."""

import numpy as np
import pyarrow as pa

from qtf_stream.claims.batch import KEYS, TEXT, TIME, Tables, key_of, schema_of


def as_changes(results: Tables) -> Tables:
    changes = {}
    for name, table in results.items():
        at = schema_of(name, table.column_names).get_field_index("deleted")
        changes[name] = table.add_column(at, "deleted", pa.array(np.zeros(len(table), bool)))
    return changes


def as_results(changes: Tables) -> Tables:
    return {
        name: table.filter(~np.asarray(table["deleted"])).drop_columns("deleted")
        for name, table in changes.items()
    }


def deletions(before: Tables, after: Tables) -> Tables:
    """A deleted row for each key that was there before and is not now."""
    deleted = {}
    for name in KEYS:
        if key_of(name, before[name].column_names) != key_of(name, after[name].column_names):
            continue  # one has windows and the other has none, so no key is the same
        key = key_of(name, after[name].column_names)
        gone = before[name].join(after[name].select(key), key, join_type="left anti")
        schema, columns = schema_of(name, after[name].column_names), []
        for column in schema:
            blank = {"claims": 0, "final": False, "deleted": True}.get(column.name)
            kept = column.type in (TEXT, TIME) and column.name not in ("flagged_since", "copy_of")
            cells = pa.repeat(pa.scalar(blank, column.type), len(gone))
            columns.append(gone[column.name] if kept else cells)
        deleted[name] = pa.table(columns, schema=schema)
    return deleted
