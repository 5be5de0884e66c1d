"""The one path by which records reach an engine.

`fit`, `Engine`, `run`, `replay` and the cluster all `receive` records and then `process` them.
They differ only in the order of the rows, in their watermark, and in how they commit.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np

from qtf_stream.claims.batch import ClaimBatch, Refusals, Tables
from qtf_stream.claims.parsed import Parsed
from qtf_stream.claims.reader import Reader
from qtf_stream.claims.records.base import Records
from qtf_stream.engine import screening
from qtf_stream.engine.options import Options
from qtf_stream.engine.results.tables import merge
from qtf_stream.engine.windows.decay import split
from qtf_stream.pipeline.protocols import Processor
from qtf_stream.state.spill import SpillStore

# Given the claims that passed screening, it says how far event time has got.
WatermarkOf: TypeAlias = Callable[[ClaimBatch], int | None]


class Outcome(NamedTuple):
    parsed: Parsed  # whose claims are those that were applied
    changes: Tables
    watermark: int | None


def receive(reader: Reader, options: Options, records: Records, retracting: bool = False) -> Parsed:
    """Parse records, and screen them against the options."""
    parsed = reader.retractions(records) if retracting else reader.claims(records)
    claims, refusals, outside, ignored = screening.against_options(options, parsed.claims)
    reader.out_of_bounds += int(np.count_nonzero(outside))
    reader.filtered += int(np.count_nonzero(ignored))
    parsed = replace(parsed, claims=claims).filtered(~ignored)
    return parsed.without({reason: rows[~ignored] for reason, rows in refusals.items()})


def process(
    processor: Processor,
    parsed: Parsed,
    watermark_of: WatermarkOf | None = None,
    behind: bool = False,
) -> Outcome:
    """Screen claims against the engine's state, and update the engine with those that pass."""
    parsed, store = parsed.without(screen(processor, parsed.claims)), processor.store
    batch = parsed.claims
    watermark = store.trust(watermark_of and watermark_of(batch), batch)
    if not (batch or processor.busy or store.is_moved_by(watermark)):
        return Outcome(parsed, {}, watermark)
    if len(pieces := split(store, batch, watermark)) == 1:
        return Outcome(parsed, processor.update(batch, pieces[0][1], behind), watermark)
    changes, refusals = store.atomically(partial(_in_pieces, processor, batch, pieces, behind))
    return Outcome(parsed.without(refusals), changes, watermark)


def without_closed(parsed: Parsed, spill: SpillStore, options: Options) -> Parsed:
    """Reject the claims on final tasks, whose names the engine no longer holds."""
    if not (options.close_after and parsed.claims):
        return parsed
    return parsed.without({screening.LATE_TASK: spill.are_closed(parsed.claims.task)})


def screen(processor: Processor, batch: ClaimBatch, in_turn: bool = True) -> Refusals:
    return screening.against_state(processor.store, processor.accepts_negative, batch, in_turn)


def _in_pieces(
    processor: Processor, batch: ClaimBatch, pieces: list[tuple[slice, int | None]], behind: bool
) -> tuple[Tables, Refusals]:
    """Screen each piece again, as the one before may close windows or freeze the model's scale."""
    changes = []
    refusals: Refusals = defaultdict(lambda: np.zeros(len(batch), bool))
    for rows, watermark in pieces:
        piece = batch[rows]
        passed = np.ones(len(piece), bool)
        for reason, refused in screen(processor, piece).items():
            refusals[reason][rows], passed = refused, passed & ~refused
        changes.append(processor.update(piece.filter(passed), watermark, behind))
    return merge(changes), refusals
