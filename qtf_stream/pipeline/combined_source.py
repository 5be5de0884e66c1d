"""Several sources as one."""

from collections.abc import Sequence
from contextlib import ExitStack, closing

from qtf_stream.pipeline.protocols import Deliveries, Positions, Source
from qtf_stream.pipeline.watermark import key_of


class Sources:
    """Reads each source to its end in order or, when following, reads them in turns."""

    def __init__(self, sources: Sequence[Source], follow: bool) -> None:
        self._sources, self._follow = sources, follow

    def deliveries(self, size: int, positions: Positions) -> Deliveries:
        with ExitStack() as stack:
            waiting = [
                (number, stack.enter_context(closing(source.deliveries(size, positions))))
                for number, source in enumerate(self._sources)
            ]
            backlogs = {number: [key_of(number, 0)] for number, _ in waiting}
            while waiting:
                number, deliveries = waiting.pop(0)
                backlogs[number] = []
                if (delivery := next(deliveries, None)) is not None:
                    waiting.insert(len(waiting) if self._follow else 0, (number, deliveries))
                    backlogs[number] = [key_of(number, partition) for partition in delivery.backlog]
                    yield delivery._replace(backlog=set().union(*backlogs.values()), source=number)

    def progress(self) -> float | None:
        shares = [source.progress() for source in self._sources]
        return None if None in shares else sum(share or 0 for share in shares) / len(shares)
