"""What the lookup tables say of tasks and workers, as the store holds it."""

import numpy as np
import pyarrow as pa

from qtf_stream.claims import lookups
from qtf_stream.engine.options import Options
from qtf_stream.model.beliefs import MOST_CLAIMS
from qtf_stream.model.crowds.voices import REFERENCE
from qtf_stream.model.numeric.arrays import Floats, Table


def capacities(options: Options, tasks: pa.LargeStringArray) -> Floats:
    """0 where there is none."""
    if (table := options.task_table) is None:
        return np.zeros(len(tasks))
    return np.asarray(np.nan_to_num(table.column("capacity"))[table.find(tasks)])


def introduce(options: Options, names: pa.LargeStringArray, workers: Table, beliefs: Table) -> None:
    """Fill in the rows of the new workers who have these names."""
    if (table := options.worker_table) is None:
        return
    at = table.find(names)
    bias, precision, claims = (table.column(name)[at] for name in ("bias", "precision", "claims"))
    workers["roles"] = REFERENCE * (table.column("role", "")[at] == lookups.REFERENCE)
    weight = np.minimum(np.nan_to_num(claims), MOST_CLAIMS)
    beliefs["bias"], beliefs["bias_claims"] = np.nan_to_num(bias), weight * ~np.isnan(bias)
    beliefs["variance"] = np.nan_to_num(1 / precision)
    beliefs["noise_claims"] = weight * ~np.isnan(precision)
    beliefs["multiplicative"] = table.column("scale", "")[at] == "multiplicative"


def believes_in_ratios(options: Options) -> bool:
    """Whether any starting belief is on the multiplicative scale."""
    table = options.worker_table
    return table is not None and "multiplicative" in table.column("scale", "")


def has_references(options: Options) -> bool:
    table = options.worker_table
    return table is not None and lookups.REFERENCE in table.column("role", "")
