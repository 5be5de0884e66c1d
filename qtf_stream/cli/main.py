"""The command group, and what each kind of failure exits with."""

import logging
import os
import sys

import click

from qtf_stream import InputError, __version__
from qtf_stream.claims.errors import log, printable
from qtf_stream.cli.commands.claims import claims
from qtf_stream.cli.commands.demo import demo
from qtf_stream.cli.commands.evaluate import evaluate
from qtf_stream.cli.commands.export import export
from qtf_stream.cli.commands.fit import fit
from qtf_stream.cli.commands.forget import forget
from qtf_stream.cli.commands.rebuild import rebuild
from qtf_stream.cli.commands.replay import replay
from qtf_stream.cli.commands.run import run
from qtf_stream.cli.commands.simulate import simulate


@click.group(
    commands=[demo, run, replay, fit, evaluate, claims, simulate, export, forget, rebuild],
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
)
@click.version_option(__version__, prog_name="qtf-stream")
def qtf() -> None:
    """Find the true numbers behind biased, noisy claims, and how able each worker is.

    Start with `qtf demo`.
    """


class _Stderr(logging.Handler):
    """Looks stderr up each time, as the progress bar replaces it."""

    def emit(self, record: logging.LogRecord) -> None:
        sys.stderr.write(printable(self.format(record)) + "\n")


def _complain(message: str) -> None:
    """A message's own further lines are indented."""
    click.echo("Error: " + "\n  ".join(map(printable, message.split("\n  "))), err=True)


def main() -> None:
    handler = _Stderr()
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        qtf(prog_name="qtf")
    except InputError as error:
        _complain(str(error))
        sys.exit(2)
    except (OSError, MemoryError) as error:
        _complain(str(error) or "out of memory")
        os._exit(1)  # the usual exit would flush a failed stdout again, or wait on a hung client
