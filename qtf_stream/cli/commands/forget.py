"""`qtf forget`."""

from contextlib import closing
from pathlib import Path

import click

from qtf_stream.claims.errors import plural
from qtf_stream.cli import flags
from qtf_stream.cli.flags import flag


@click.command()
@click.argument("worker")
@flag("--state FOLDER", "The saved state.", required=True)
@flags.config
def forget(worker: str, state: str) -> None:
    """Erase a worker from saved state, and recompute what is still open.

    Stop the run that is using the state first.
    """
    from qtf_stream.cli.console import progress_bar, say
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
