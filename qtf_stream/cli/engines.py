"""Making the engine that the flags ask for: new or restored, here or on a cluster."""

from contextlib import ExitStack, closing
from pathlib import Path

from qtf_stream.claims.errors import InputError, plural
from qtf_stream.cli.console import progress_bar, say
from qtf_stream.cli.flags import Flags, to_mapping
from qtf_stream.engine.estimator import Estimator
from qtf_stream.engine.options import LOOKUPS, Options
from qtf_stream.engine.warmup import warm_up
from qtf_stream.pipeline.protocols import Explainer
from qtf_stream.pipeline.stopping import Stop
from qtf_stream.state.journal import Journal


def open_engine(
    stack: ExitStack, options: Options, flags: Flags, stop: Stop, kind: type[Estimator] = Estimator
) -> tuple[Explainer, Journal | None]:
    """The engine, and its journal if any. A cluster always has one, to roll back to."""
    state, address = flags.get("state"), flags["cluster"]
    if not state and address is None:
        return kind(options), None
    journal = stack.enter_context(closing(Journal(Path(state).expanduser() if state else None)))
    changed = _take_options(journal, options, flags)
    engine = journal.engine() if address is None else _cluster(stack, journal, flags, stop, kind)
    if changed and journal.header.revision:  # every destination gets each open row, as it is now
        engine.republish()
        journal.republish_all(engine.results())
    if flags.get("new_epoch"):
        journal.start_epoch()
    return engine, journal


def _take_options(journal: Journal, options: Options, flags: Flags) -> bool:
    """A table or a file of answers that is not given stays. Returns whether rows may change."""
    header = journal.header
    changed = header.check_settings(options.settings | to_mapping(flags).meaning(), journal.folder)
    if (
        "half_life" in changed
        and options.half_life
        and not options.closes
        and journal.has_undated_claims()
    ):
        raise InputError(
            f"the state in {journal.folder} has claims with no time, which a half-life needs; "
            "drop --half-life, or set those claims aside with `qtf rebuild --half-life`"
        )
    given = {name: getattr(options, name) for name in LOOKUPS if flags[name]}
    new_tables = journal.set_lookups(given)
    if flags["known"] is not None:
        journal.save_known(options.known)
    return new_tables or bool(changed - {"grace", "max_skew"})


def _cluster(
    stack: ExitStack, journal: Journal, flags: Flags, stop: Stop, kind: type[Estimator]
) -> Explainer:
    from qtf_stream.cluster.connecting import connected
    from qtf_stream.cluster.processor import Cluster
    from qtf_stream.cluster.shards import Shards

    hosts = stack.enter_context(connected(flags["cluster"], flags["timeout"], stop))
    with progress_bar(beside_stdout=False):
        warm_up(journal.options())  # once, and not in every local worker
    cluster = Cluster(Shards(hosts, journal, kind))
    say(f"Running on {plural(len(hosts.addresses), 'shard')}.")
    return cluster
