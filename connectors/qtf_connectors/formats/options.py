"""What every reader of a file is told."""

from typing import NamedTuple

from qtf_stream.claims.records.mapping import Mapping

MOST_CELLS = 1_000_000  # in a batch, however wide its rows are


class ReadOptions(NamedTuple):
    """How to cut a file into batches."""

    name: str  # for origins and messages
    size: int  # the most records in a batch
    after: int = 0  # the row or line up to which it has been read already
    mapping: Mapping = Mapping()  # whose names show which row is the header
    may_be_utf8: bool = False  # despite --encoding, which was not given for this file alone
