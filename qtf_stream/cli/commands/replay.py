"""`qtf replay`."""

from typing import Any

import click

from qtf_stream.claims.errors import InputError
from qtf_stream.cli import flags
from qtf_stream.cli.flags import ABOVE_ZERO, flag
from qtf_stream.cli.serving import serve_flags


@click.command()
@flags.writing(required=True)
@flag("--speed N", "N times as fast as it happened.  [default: as fast as possible]", ABOVE_ZERO)
@flag("--until TIME", "Stop after the claims of this time.")
@flag("--truth FILE", "Score what was published against these truths.")
@flags.keeping
@serve_flags
@flags.cluster
@flags.options()
@flags.reading
@flags.config
def replay(speed: float | None, until: str | None, truth: str | None, **given: Any) -> None:
    """Run history through the engine in order of event time, as if it were live.

    SOURCE is as for `qtf run`, and may be larger than memory.
    """
    from qtf_stream.claims.batch import END_OF_TIME
    from qtf_stream.cli.streaming import stream
    from qtf_stream.cli.wiring import read_answers, to_options
    from qtf_stream.evaluation.replay_score import ReplayScore
    from qtf_stream.pipeline.feed import Plan

    options = to_options(given)
    answers = read_answers(truth, options.windows, given) if truth else None
    score = ReplayScore(options, answers) if answers else None
    last = END_OF_TIME if until is None else _to_time(until, given["timezone"])
    plan = Plan(sort=True, replay=True, speed=speed, until=last)
    stream(options, given | {"truth": truth}, plan, score)


def _to_time(text: str, zone: str | None) -> int:
    import pyarrow as pa

    from qtf_stream.claims.batch import NO_TIME
    from qtf_stream.claims.cells import columns
    from qtf_stream.claims.cells.dates import to_zone

    (time,), _ = columns.times(pa.array([text]), to_zone(zone))
    if time == NO_TIME:
        raise InputError(f"--until is {text!r}; give a time such as 2025-01-31T09:00:00Z")
    return int(time)
