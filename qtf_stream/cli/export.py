"""`qtf export`."""

from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import click

from qtf_stream.cli import flags


@click.command()
@click.option("--state", required=True, metavar="FOLDER", help="The saved state.")
@flags.writing(required=True)
@click.option("--claims", is_flag=True, help="Give the claims that count, not the results.")
@flags.config
def export(**given: Any) -> None:
    """Write the results last published, from saved state.

    Stop the run that is using the state first.
    """
    from qtf_stream.cli.console import plural, say
    from qtf_stream.cli.wiring import open_sinks, to_manner
    from qtf_stream.pipeline.runner import stamp
    from qtf_stream.state.journal import Journal, as_changes

    with ExitStack() as stack:
        journal = Journal(Path(given["state"]).expanduser(), create=False)
        header = stack.enter_context(closing(journal)).header
        if given["claims"]:
            results = changes = {"claims": journal.engine().book.claims()}
        else:
            results = journal.results()
            changes = stamp(as_changes(results), header.epoch, header.revision)
        for name, sink in open_sinks(stack, given, to_manner(given), list(results), None).items():
            sink.publish(changes)
            for rejects in journal.rejects() if name != "-" else ():
                sink.publish({"rejects": rejects})
            sink.flush(lambda: results, header.counts | {"reasons": header.reasons}, True)
    sizes = ", ".join(f"{name}: {plural(len(table), 'row')}" for name, table in results.items())
    say(f"Exported revision {header.revision:,}; {sizes}.")
