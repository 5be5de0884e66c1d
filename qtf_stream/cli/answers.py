"""Following the file of known answers, under `--follow`."""

import math
import time

from qtf_connectors.files.listing import Listing
from qtf_stream.claims.batch import Tables
from qtf_stream.claims.errors import InputError, log, plural, printable
from qtf_stream.claims.side_tables import Answers
from qtf_stream.cli.console import say
from qtf_stream.cli.flags import Flags
from qtf_stream.cli.wiring import read_answers
from qtf_stream.pipeline.protocols import Explainer
from qtf_stream.state.journal import Journal

POLL_SECONDS = 0.5


class FollowedAnswers:
    """The file is read once it has looked the same twice running, so is not half written."""

    def __init__(self, engine: Explainer, journal: Journal | None, flags: Flags) -> None:
        self._engine, self._journal, self._flags = engine, journal, flags
        self._due = 0.0
        self._seen: object = None  # the file's version at the last poll,
        self._read: object = None  # and when it was last read

    def poll(self) -> Tables | None:
        """If the answers have changed, take them up and return the changed rows."""
        if time.monotonic() < self._due:
            return None
        self._due, before, self._seen = time.monotonic() + POLL_SECONDS, self._seen, self._version()
        if not before == self._seen != self._read:
            return None
        self._read, options = self._seen, self._engine.store.options
        try:
            answers = read_answers(self._flags["known"], options.micros.window, self._flags)
            options.check_answers(answers)
        except (InputError, OSError) as error:
            log.warning("The known answers stay as they were: %s.", printable(str(error)))
            return None
        if not (revised := _difference(options.known, answers)):
            return None
        changes = self._engine.revise_known(revised)
        if self._journal:
            self._journal.save_known(answers)
        say(f"{plural(len(revised), 'known answer')} added, changed or withdrawn.")
        return changes

    def _version(self) -> object:
        try:
            files = Listing([self._flags["known"]], (), may_be_empty=True).files
            return [(f, (s := f.stat()).st_mtime_ns, s.st_size, s.st_ino) for f in files]
        except OSError:  # it is being replaced
            return time.monotonic()


def _difference(old: Answers, new: Answers) -> Answers:
    changed = {key: truth for key, truth in new.items() if old.get(key) != truth}
    return changed | {key: math.nan for key in old if key not in new}
