"""What a target width says of each truth: whether it is `done`, and how many claims are `needed`.

Both follow from the published row, and so are never saved.
"""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from qtf_stream.claims.batch import LEAST_WIDTH, TEXT, Tables, with_added
from qtf_stream.claims.errors import log
from qtf_stream.engine.options import Options
from qtf_stream.engine.store.schema import Settings
from qtf_stream.model.numeric.jit import inline

MOST_NEEDED = 10**9
FEWEST_CLAIMS = 3  # on a task that shows the target to be out of reach
OUT_OF_REACH = (
    "Some tasks cannot reach the target width with any number of claims, because all the workers "
    "are taken to share an error. Measure that error with a few known answers (--known), widen "
    "the target or, if the workers' errors are independent, pass --shared-error 0."
)


@inline
def target_for(width: float, share: float, truth: Any) -> Any:
    return width + share * np.abs(truth)


@inline
def is_done(settings: Settings, truth: float, width: float) -> bool:
    return bool(width <= target_for(settings.target_width, settings.target_share, truth))


class Targets:
    """Every table of truths passes through one of these on its way to a user."""

    def __init__(self, options: Options) -> None:
        self._options, self._has_warned = options, False

    def apply(self, tables: Tables) -> Tables:
        """The truths may be a reader of batches."""
        if (truths := tables.get("truths")) is None:
            return tables
        if isinstance(truths, pa.Table):
            return tables | {"truths": self.of(truths)}
        schema = self.of(truths.schema.empty_table()).schema
        return tables | {"truths": pa.RecordBatchReader.from_batches(schema, map(self.of, truths))}

    def of(self, truths: pa.Table) -> pa.Table:
        options = self._options
        rows = with_added(truths, options.columns).drop_columns(LEAST_WIDTH)
        if options.target_width is None:
            return rows
        names = "truth", "lower", "upper", LEAST_WIDTH, "claims"
        truth, lower, upper, least, claims = (np.asarray(truths[name]) for name in names)
        width, target = upper - lower, target_for(*options.target, truth)
        done, blank = width <= target, np.isnan(width)
        if not options.robust:  # the paper gives a lone claim an interval of no width
            answered = [key if isinstance(key, str) else key[0] for key in options.known]
            done &= (claims > 1) | np.asarray(pc.is_in(rows["task"], pa.array(answered, TEXT)))

        # The squared width is the least one, plus a part that falls as 1 / claims.
        hopeless = ~(done | (least < target))
        with np.errstate(all="ignore"):
            more = claims * ((width / target) ** 2 - 1) / (1 - (least / target) ** 2)
        needed = np.where(done, 0, np.ceil(np.fmin(np.fmax(more, 1), MOST_NEEDED))).astype(np.int64)
        if (hopeless & (claims >= FEWEST_CLAIMS) & (target > 0)).any():
            self._warn()
        at = truths.column_names.index(LEAST_WIDTH) - ("deleted" in rows.column_names)
        rows = rows.add_column(at, "done", pa.array(done, mask=blank))
        return rows.append_column("needed", pa.array(needed, mask=blank | hopeless))

    def _warn(self) -> None:
        options = self._options
        if options.shared_share and not (options.known or self._has_warned):
            self._has_warned = True
            log.warning(OUT_OF_REACH)
