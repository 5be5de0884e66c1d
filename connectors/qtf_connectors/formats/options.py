"""Every reader of a file format takes these options."""

from collections.abc import Callable
from typing import NamedTuple

from qtf_stream.claims.records.mapping import Mapping

MOST_CELLS = 1_000_000  # in a batch, however wide its rows are


class ReadOptions(NamedTuple):
    name: str  # for origins and messages
    size: int  # the most records in a batch
    after: int = 0  # the row or line up to which records are skipped, as read already
    mapping: Mapping = Mapping()  # whose names show which row is the header
    may_be_utf8: bool = False  # despite --encoding, which was not given for this file alone
    # Only uncompressed CSV and JSON Lines use the rest.
    offset: int = 0  # the byte at which parsing resumes
    rows_before: int = 0  # the rows or lines before that byte, blank ones included
    on_end: Callable[[int], None] = lambda rows: None  # is told how many there are in all
