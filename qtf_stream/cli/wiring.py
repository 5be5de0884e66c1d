"""Choosing connectors from the flags, and running the pipeline between them."""

import sys
from contextlib import ExitStack, closing
from pathlib import Path

from qtf_connectors.files import FileSource
from qtf_connectors.folder import FolderSink
from qtf_connectors.stdio import ClaimsCsvSink, StdoutSink
from qtf_stream.claims.errors import InputError
from qtf_stream.claims.reader import Reader
from qtf_stream.cli.console import plural, progress_bar, say, summarise
from qtf_stream.cli.flags import Flags, to_mapping
from qtf_stream.pipeline.protocols import Processor, Sink
from qtf_stream.pipeline.runner import Pipeline

STDOUT = "-"


def run_pipeline(processor: Processor, flags: Flags, name_folders: bool = True) -> None:
    """With no `--out`, which only `qtf claims` allows, the claims go to stdout as CSV."""
    reader, out = Reader(to_mapping(flags)), list(dict.fromkeys(flags["out"]))
    for place in (*flags["source"], *out):
        if "://" in place:
            raise InputError(f"{place} is not a local path; give a file, a folder or -")
    folders = [Path(place).expanduser() for place in out if place != STDOUT]
    source = FileSource(flags["source"], folders)
    if skipped := source.passed_over:
        say(f"Passing over {plural(len(skipped), 'file')} of other formats, such as {skipped[0]}.")

    with ExitStack() as stack:
        sinks: list[Sink] = [] if out else [ClaimsCsvSink()]
        sinks += [StdoutSink()] * (STDOUT in out)
        beside_stdout = bool(sinks) and sys.stdout.isatty()
        for folder in {folder.resolve(): folder for folder in folders}.values():
            sinks.append(stack.enter_context(closing(FolderSink(folder, flags["format"]))))
        progress = stack.enter_context(progress_bar(beside_stdout))
        summary = Pipeline(reader, processor, sinks).run(source, flags["batch_size"], progress)

    summarise(summary, reader.explain_rejects())
    for folder in folders if name_folders else ():
        say(f"Results are in {folder}")
