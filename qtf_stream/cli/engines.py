"""Making the engine that the flags ask for: new or restored, here or on a cluster."""

from contextlib import ExitStack, closing
from pathlib import Path

from qtf_stream.claims.errors import plural
from qtf_stream.cli.console import progress_bar, say
from qtf_stream.cli.flags import Flags, to_mapping
from qtf_stream.engine.estimator import Estimator
from qtf_stream.engine.options import Options
from qtf_stream.engine.warmup import warm_up
from qtf_stream.pipeline.protocols import Explainer
from qtf_stream.state.journal import Journal


def open_engine(
    stack: ExitStack, options: Options, flags: Flags, kind: type[Estimator] = Estimator
) -> tuple[Explainer, Journal | None]:
    """The engine, and its journal if any. A cluster always has one, to roll back to."""
    state, address = flags.get("state"), flags["cluster"]
    if not state and address is None:
        return kind(options), None
    journal = stack.enter_context(closing(Journal(Path(state).expanduser() if state else None)))
    width = journal.header.settings.get("target_width", options.target_width)
    journal.header.check_settings(options.settings | to_mapping(flags).meaning(), journal.folder)
    if flags["known"] is not None:
        journal.save_known(options.known)
    engine = journal.engine() if address is None else _cluster(stack, journal, flags, kind)
    if width != options.target_width:  # so that every destination gets each row's new `done`
        journal.republish_all(deleting=False)
    if flags.get("new_epoch"):
        journal.start_epoch()
    return engine, journal


def _cluster(stack: ExitStack, journal: Journal, flags: Flags, kind: type[Estimator]) -> Explainer:
    from qtf_stream.cluster.hosts import connected
    from qtf_stream.cluster.processor import Cluster
    from qtf_stream.cluster.shards import Shards

    hosts = stack.enter_context(connected(flags["cluster"], flags["timeout"]))
    with progress_bar(beside_stdout=False):
        warm_up(journal.options())  # once, and not in every local worker
    cluster = Cluster(Shards(hosts, journal, kind))
    say(f"Running on {plural(len(hosts.addresses), 'shard')}.")
    return cluster
