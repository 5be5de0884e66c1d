"""`qtf forget`."""

from contextlib import closing
from pathlib import Path

import click

from qtf_stream.cli import flags


@click.command()
@click.argument("worker")
@click.option("--state", required=True, metavar="FOLDER", help="The saved state.")
@flags.config
def forget(worker: str, state: str) -> None:
    """Erase a worker from saved state, and recompute what is still open.

    Stop the run that is using the state first.
    """
    from qtf_stream.cli.console import plural, progress_bar, say
    from qtf_stream.state import forgetting
    from qtf_stream.state.journal import Journal

    with closing(Journal(Path(state).expanduser(), create=False)) as journal, progress_bar(False):
        erased = forgetting.forget(journal, worker)
    say(
        f"Erased {plural(erased.claims, 'claim')} and {plural(erased.rejects, 'reject')}, and "
        f"recomputed {plural(erased.truths, 'truth')}.",
        "The next run publishes the changes. Until then, the pending deletion names the worker.",
        "Final rows remain, and so do outputs already delivered, backups and the sources.",
    )
