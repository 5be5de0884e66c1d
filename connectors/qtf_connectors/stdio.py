"""Standard input as a source, and standard output as a sink."""

import io
import sys
from collections.abc import Callable, Mapping
from typing import cast

from qtf_connectors.delimited import Cut
from qtf_connectors.formats import read_records
from qtf_connectors.writers import json_lines, write_csv
from qtf_stream.claims.batch import Tables
from qtf_stream.pipeline.protocols import Deliveries, Delivery, Positions
from qtf_stream.pipeline.stopping import Stop


class StdinSource:
    """It has no position: what a crash finds read but not committed is lost."""

    def __init__(self, stop: Stop) -> None:
        self._stop = stop

    def deliveries(self, size: int, positions: Positions) -> Deliveries:
        batches = read_records(cast(io.BufferedReader, sys.stdin.buffer), Cut("stdin", size))
        while True:
            with self._stop.at_once():
                records = next(batches, None)
            if records is None:
                return
            yield Delivery(records, {})

    def progress(self) -> None:
        return None


class StdoutSink:
    """Every changed row and reject, at once, as a line of JSON that names its `table`."""

    def publish(self, changes: Tables) -> None:
        for name, table in changes.items():
            sys.stdout.buffer.writelines(json_lines(table, table=name))
        sys.stdout.buffer.flush()

    def flush(
        self, results: Callable[[], Tables], summary: Mapping[str, object], last: bool
    ) -> None:
        """Everything has been published already."""

    def close(self) -> None:
        """The stream is not ours to close."""


class ClaimsCsvSink(StdoutSink):
    """The claims alone, as CSV."""

    def publish(self, changes: Tables) -> None:
        """Claims are written whole, at the end."""

    def flush(
        self, results: Callable[[], Tables], summary: Mapping[str, object], last: bool
    ) -> None:
        for table in results().values() if last else ():
            write_csv(table, sys.stdout.buffer)
        sys.stdout.buffer.flush()
