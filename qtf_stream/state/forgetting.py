"""Erasing a worker from saved state."""

import json
import re
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from qtf_stream.claims.errors import InputError
from qtf_stream.state.format import CLAIMS, REJECTS, UNSORTED
from qtf_stream.state.journal import Journal


class Erased(NamedTuple):
    claims: int
    rejects: int
    truths: int  # open rows that this changed


def forget(journal: Journal, worker: str) -> Erased:
    """One transaction does it all. The next run publishes the changes, and scrubs again."""
    mention, (claims, changes) = _mention(worker), journal.engine().forget(worker)

    def others(rejects: pa.Table) -> pa.Table:
        return rejects.filter([not mention.search(text) for text in rejects["record"].to_pylist()])

    # One whose claims were all retracted is gone from the engine, but not yet from the log.
    logged = (rows["worker"] for _, _, rows in journal.db.parts([CLAIMS, "abilities"], 0))
    named = claims or any(pc.index(workers, worker).as_py() >= 0 for workers in logged)
    with journal.db.transaction():
        rejects = journal.db.rewrite(REJECTS, others)
        waiting = journal.db.rewrite(
            UNSORTED, lambda rows: rows.filter(pc.field("worker") != worker)
        )
        if not (named or rejects or waiting):
            raise InputError(f"the state has no worker called {worker!r}; check the spelling")
        journal.header.unscrubbed = True
        journal.supersede(deleting=True)
    journal.scrub()
    return Erased(claims + waiting, rejects, len(changes["truths"]))


def _mention(worker: str) -> re.Pattern[str]:
    """A reject is raw text, so the name is sought as a whole word, however JSON may spell it."""
    spellings = {worker}
    for _ in range(2):  # JSON may be quoted in JSON
        spellings |= {
            json.dumps(s, ensure_ascii=only)[1:-1] for s in spellings for only in (True, False)
        }
    spellings |= {spelling.replace("/", r"\/") for spelling in spellings}
    return re.compile(rf"(?<![\w-])(?:{'|'.join(map(re.escape, spellings))})(?![\w-])")
