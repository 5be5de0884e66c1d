"""Whether a task has claims enough. It follows from the published row, and so is never saved."""

import pyarrow as pa
import pyarrow.compute as pc

from qtf_stream.claims.batch import TEXT, Tables
from qtf_stream.engine.options import Options


def decide(tables: Tables, options: Options) -> Tables:
    """With a target width, give the truths a column `done`. They may be a reader of batches."""
    if options.target_width is None or (truths := tables.get("truths")) is None:
        return tables
    if isinstance(truths, pa.Table):
        return tables | {"truths": _with_done(truths, options)}
    schema = _with_done(truths.schema.empty_table(), options).schema
    batches = (_with_done(batch, options) for batch in truths)
    return tables | {"truths": pa.RecordBatchReader.from_batches(schema, batches)}


def _with_done(rows: pa.Table, options: Options) -> pa.Table:
    done = pc.less_equal(pc.subtract(rows["upper"], rows["lower"]), options.target_width)
    if not options.robust:  # the paper gives a lone claim an interval of no width
        answered = [key if isinstance(key, str) else key[0] for key in options.known]
        pinned = pc.is_in(rows["task"], pa.array(answered, TEXT))
        done = pc.and_(done, pc.or_(pc.greater(rows["claims"], 1), pinned))
    return rows.add_column(rows.num_columns - ("deleted" in rows.column_names), "done", done)
