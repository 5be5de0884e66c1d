"""Following the files of known answers and of tasks, under `--follow`."""

import math
import time

from qtf_connectors.files.listing import Listing
from qtf_stream.claims.batch import Tables
from qtf_stream.claims.errors import InputError, log, plural, printable
from qtf_stream.claims.side_tables import Answers
from qtf_stream.cli.console import say
from qtf_stream.cli.flags import Flags
from qtf_stream.cli.wiring import read_answers, read_lookups
from qtf_stream.pipeline.protocols import Explainer
from qtf_stream.state.journal import Journal

POLL_SECONDS = 0.5


class FollowedFile:
    def __init__(self, path: str | None) -> None:
        self._path, self._due = path, 0.0
        self._seen: object = None  # the file's version at the last poll,
        self._read: object = None  # and when it was last read

    def has_changed(self) -> bool:
        """Whether a new version has looked the same twice running, and so is not half written."""
        if not self._path or time.monotonic() < self._due:
            return False
        self._due, before = time.monotonic() + POLL_SECONDS, self._seen
        try:
            files = Listing([self._path], (), may_be_empty=True).files
            self._seen = [(f, (s := f.stat()).st_mtime_ns, s.st_size, s.st_ino) for f in files]
        except OSError:  # it is being replaced
            self._seen = time.monotonic()
        if not before == self._seen != self._read:
            return False
        self._read = self._seen
        return True


class Follower:
    """A file that cannot be used gets a warning, and the run goes on without its changes."""

    def __init__(self, engine: Explainer, journal: Journal | None, flags: Flags) -> None:
        self._engine, self._journal, self._flags = engine, journal, flags
        self._known, self._tasks = FollowedFile(flags["known"]), FollowedFile(flags["task_table"])

    def poll(self) -> Tables | None:
        """If a file has changed, take it up and return the changed rows."""
        if self._known.has_changed():
            return self._revise_known()
        return self._revise_tasks() if self._tasks.has_changed() else None

    def _revise_known(self) -> Tables | None:
        options = self._engine.store.options
        try:
            answers = read_answers(self._flags["known"], options.windows, self._flags)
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

    def _revise_tasks(self) -> Tables | None:
        options = self._engine.store.options
        try:
            tasks = read_lookups(self._flags | {"worker_table": None})["task_table"]
            options.check_tables(tasks)
        except (InputError, OSError) as error:
            log.warning("The table of tasks stays as it was: %s.", printable(str(error)))
            return None
        if tasks == options.task_table:
            return None
        changes = self._engine.revise_tasks(tasks)
        if self._journal:
            self._journal.set_lookups({"task_table": tasks})
        say(f"The table of tasks has changed, and now lists {len(tasks.rows):,}.")
        return changes


def _difference(old: Answers, new: Answers) -> Answers:
    changed = {key: truth for key, truth in new.items() if old.get(key) != truth}
    return changed | {key: math.nan for key in old if key not in new}
