"""The command group, and what each kind of failure exits with."""

import os
import sys

import click

from qtf_stream import InputError, __version__
from qtf_stream.cli.claims import claims
from qtf_stream.cli.demo import demo
from qtf_stream.cli.fit import fit
from qtf_stream.cli.run import run
from qtf_stream.cli.simulate import simulate


@click.group(
    commands=[demo, run, fit, claims, simulate],
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
)
@click.version_option(__version__, prog_name="qtf-stream")
def qtf() -> None:
    """Find the true numbers behind biased, noisy claims, and how able each worker is.

    Start with `qtf demo`.
    """


def main() -> None:
    try:
        qtf(prog_name="qtf")
    except InputError as error:
        _fail(str(error), 2)
    except (OSError, MemoryError) as error:
        # Whatever is still buffered for stdout may be the cause, and would fail again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        _fail(str(error) or "out of memory", 1)


def _fail(message: str, code: int) -> None:
    click.echo(f"Error: {message}", err=True)
    sys.exit(code)
