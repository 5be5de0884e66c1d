"""Standard output as a sink."""

import sys
from collections.abc import Callable, Mapping

from qtf_connectors.writers import json_lines, write_csv
from qtf_stream.claims.batch import Tables


class StdoutSink:
    """Every changed row and reject, at once, as a line of JSON that names its `table`."""

    def publish(self, changes: Tables) -> None:
        for name, table in changes.items():
            sys.stdout.buffer.writelines(json_lines(table, table=name))
        sys.stdout.buffer.flush()

    def finish(self, results: Callable[[], Tables], summary: Mapping[str, object]) -> None:
        """Everything has been published already."""

    def close(self) -> None:
        """The stream is not ours to close."""


class ClaimsCsvSink(StdoutSink):
    """The claims alone, as CSV."""

    def publish(self, changes: Tables) -> None:
        """Claims are written whole, at the end."""

    def finish(self, results: Callable[[], Tables], summary: Mapping[str, object]) -> None:
        for table in results().values():
            write_csv(table, sys.stdout.buffer)
        sys.stdout.buffer.flush()
