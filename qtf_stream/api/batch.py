"""`fit`: one method, in batch."""

import warnings
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import pandas as pd
import pyarrow as pa

from qtf_stream.api import display
from qtf_stream.api.columns import Columns
from qtf_stream.api.frames import to_frame
from qtf_stream.api.keywords import to_options, with_options
from qtf_stream.api.loading import fit_all, progress_bar
from qtf_stream.baselines.batch import batch_fit
from qtf_stream.claims.batch import KEYS
from qtf_stream.claims.errors import plural
from qtf_stream.engine.batch import ClaimList
from qtf_stream.engine.options import Options
from qtf_stream.engine.results.targets import Targets

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False)
class Result:
    """What `fit` found.

    Attributes:
        truths: task, truth, lower, upper, claims. The bounds are NaN if the method has none.
        abilities: worker, bias, precision, scale, claims, flag, flagged_since, copy_of. Likewise
            bias and precision.
        rejects: origin, reason, record; a row for each row that could not be used.
        method: The method that ran: under `auto`, the one that it picked.
        why: Why `auto` picked it. None under other methods.
        converged: Whether the iteration met its tolerance before its limit.
        iterations: Sweeps over the claims.
    """

    truths: pd.DataFrame = field(repr=False)
    abilities: pd.DataFrame = field(repr=False)
    rejects: pd.DataFrame = field(repr=False)
    method: str
    why: str | None
    converged: bool
    iterations: int
    # What was fitted. Only a plot needs the claims again, so they are not copied out.
    _given: tuple[Any, Options, Columns] | None = field(default=None, repr=False)

    def plot(self, task: object, ax: "Axes | None" = None) -> "Axes":
        """Draw a task's claims, its estimate and its interval, on these axes or on new ones."""
        given = self._given or (pd.DataFrame(), Options(), Columns())
        return display.plot(task, self.truths, partial(_counted, *given), given[1].calendar, ax)

    def _repr_html_(self) -> str:
        ending = "converged in" if self.converged else "did not converge in"
        facts = [self.method + f", because {self.why}" * bool(self.why)]
        facts += [
            f"{ending} {plural(self.iterations, 'sweep')}",
            plural(len(self.rejects), "reject"),
        ]
        return display.to_html("Result", facts, {name: getattr(self, name) for name in KEYS})


@with_options()
def fit(
    claims: pd.DataFrame | pa.Table,
    method: str = "auto",
    *,
    progress: bool | None = None,
    **options: Any,
) -> Result:
    """Estimate each task's truth, and each worker's bias and precision.

    Args:
        claims: The columns task, worker and value (or label), and optionally time and id.
        progress: Whether to show a bar. By default a long fit does, in a notebook or a terminal.

    Raises:
        InputError: An option is wrong, a column is missing, or every row is rejected.
    """
    settings, columns = to_options(method=method, **options)
    with progress_bar(progress) as on_fit:
        changes = fit_all(
            processor := batch_fit(settings), claims, columns, "; see result.rejects", on_fit
        )
    tables = Targets(settings).apply(changes)
    summary: dict[str, Any] = processor.describe()
    if "known" in summary and not summary["known"]["with_claims"]:
        warnings.warn("no known answer's task has claims; are they spelt alike?", stacklevel=2)
    # Nothing was published before, so the changes are the results.
    truths, abilities = (to_frame(tables[name].drop_columns("deleted")) for name in KEYS)
    about = {name: summary[name] for name in ("method", "why", "converged", "iterations")}
    # The caller may edit the frame later. From version 3, pandas then copies it by itself.
    deep = pd.__version__.startswith("2.")
    kept = claims.copy(deep) if isinstance(claims, pd.DataFrame) else claims
    rejects = to_frame(tables["rejects"])
    return Result(truths, abilities, rejects, **about, _given=(kept, settings, columns))


def _counted(claims: Any, options: Options, columns: Columns) -> pa.Table:
    with warnings.catch_warnings(action="ignore"):  # the fit has given them
        return fit_all(ClaimList(options), claims, replace(columns), "")["claims"]
