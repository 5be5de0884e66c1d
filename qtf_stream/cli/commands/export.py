"""`qtf export`."""

from contextlib import ExitStack, closing
from itertools import chain
from pathlib import Path
from typing import Any

import click

from qtf_stream.claims.errors import plural
from qtf_stream.cli import flags
from qtf_stream.cli.flags import flag


@click.command()
@flag("--state FOLDER", "The saved state.", required=True)
@flags.writing(required=True)
@flag("--claims", "Give the claims that count, not the results.")
@flags.config
def export(**given: Any) -> None:
    """Write the results last published, from saved state.

    Stop the run that is using the state first.
    """
    from qtf_stream.claims.batch import Tables
    from qtf_stream.cli.connectors import open_sinks
    from qtf_stream.cli.console import say
    from qtf_stream.cli.wiring import to_context
    from qtf_stream.engine.results.targets import Targets
    from qtf_stream.pipeline.runner import stamp
    from qtf_stream.state.changes import as_changes
    from qtf_stream.state.journal import Journal

    with ExitStack() as stack:
        journal = Journal(Path(given["state"]).expanduser(), create=False)
        header = stack.enter_context(closing(journal)).header
        targets = Targets(journal.options())
        results = (
            {"claims": journal.engine().store.claims()} if given["claims"] else journal.results()
        )
        sizes = {name: len(table) for name, table in results.items()}

        def whole() -> Tables:
            return targets.apply({n: journal.spill.with_finals(t) for n, t in results.items()})

        sinks = open_sinks(stack, given, to_context(given), list(results), None)
        finals = () if given["claims"] else journal.spill.finals()
        last = results if given["claims"] else as_changes(results)
        for changes in chain(({"truths": rows} for rows in finals), [last]):
            if changes is not last:
                sizes["truths"] += len(changes["truths"])
            for sink in sinks.values():
                sink.publish(stamp(targets.apply(changes), header.epoch, header.revision))
        for name, sink in sinks.items():
            for rejects in journal.rejects() if name != "-" else ():
                sink.publish({"rejects": rejects})
            sink.flush(whole, header.counts | {"reasons": header.reasons}, True)
    counts = ", ".join(f"{name}: {plural(size, 'row')}" for name, size in sizes.items())
    say(f"Exported revision {header.revision:,}; {counts}.")
