"""Giving a whole table of claims to a batch processor."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
from tqdm import tqdm

from qtf_stream.api.columns import Columns
from qtf_stream.api.frames import WholeRecords, open_claims
from qtf_stream.claims.batch import Tables
from qtf_stream.claims.cells.arrays import is_numeric
from qtf_stream.claims.errors import InputError
from qtf_stream.claims.parsed import NO_REJECTS
from qtf_stream.claims.records.base import Records
from qtf_stream.claims.records.mapping import Mapping
from qtf_stream.engine.store.claim_store import ClaimStore
from qtf_stream.evaluation.ranking import OnFit
from qtf_stream.pipeline.protocols import Processor
from qtf_stream.pipeline.step import process, receive

PIECE = 1 << 18  # rows
PATIENCE = 2.0  # seconds before a bar is shown unasked


@contextmanager
def progress_bar(wanted: bool | None) -> Iterator[OnFit]:
    """On stderr. Unless it is asked for, it is shown only where someone is likely to watch."""
    is_watched = "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())
    if not (is_watched if wanted is None else wanted):
        yield lambda *_: None
        return
    form, delay = "{desc} {bar:20} {elapsed}", 0 if wanted else PATIENCE
    with tqdm(None, "Fitting", 1, bar_format=form, delay=delay, leave=False, miniters=0) as bar:

        def show(what: str, share: float) -> None:
            bar.set_description_str(f"Fitting {what}", refresh=False)
            bar.update(share - bar.n)

        yield show


def fit_all(
    processor: Processor, claims: Any, columns: Columns, hint: str, on_fit: OnFit = lambda *_: None
) -> Tables:
    """Load the claims, and settle. Warns of any `rejects`."""
    reader, records = open_claims(claims, columns)
    store, pieces, refused = processor.store, _pieces(records, reader.mapping), []
    assert isinstance(store, ClaimStore)
    for number, piece in enumerate(pieces):
        if number == 1:  # room that is never used costs nothing, and growing by steps is slow
            store.expect(len(records), growth=len(pieces))
        parsed = receive(reader, store.options, piece)
        columns.watch(store, parsed.claims)
        refused.append(reader.finish(process(processor, parsed).parsed))
        on_fit(f"{len(records):,} claims", (number + 1) / len(pieces) / 2)
    # The sweeps to come are unknown, so each takes the bar a share of the rest of the way.
    changes = processor.settle(lambda sweeps: on_fit(f"sweep {sweeps:,}", 1 - 0.9**sweeps / 2))
    reader.count(late := changes.get("rejects", NO_REJECTS))
    if rejects := pa.concat_tables([*refused, late]):
        reasons = "; ".join(reader.explain_rejects())
        if len(rejects) == reader.read:
            raise InputError(f"every row was rejected. {reasons}")
        warnings.warn(f"some rows were left out{hint}. {reasons}", stacklevel=3)
    return changes | {"rejects": rejects}


def _pieces(records: WholeRecords, mapping: Mapping) -> list[Records]:
    """Cut a table up to spare memory, unless it has text whose spelling needs the whole column."""
    if len(records) <= PIECE:
        return [records]
    head = records[:0]
    value, time = (head.lookup(mapping.names(role)) for role in ("value", "time"))
    typed = value is not None and is_numeric(value.type)
    if not (typed and (time is None or pa.types.is_temporal(time.type))):
        return [records]
    return [records[start : start + PIECE] for start in range(0, len(records), PIECE)]
