"""A large table is taken in pieces, which changes no result."""

import warnings

import pandas as pd
import pyarrow as pa
import pytest

import qtf_stream as qtf
from qtf_stream.api import loading
from qtf_stream.evaluation.simulation.city import city
from qtf_stream.evaluation.simulation.simulator import Crowd


def untidy():
    """Its corrections, repeats and bad rows are far from the rows that they concern."""
    claims = city(Crowd(6, 20, 3), 30).claims.to_pandas().astype({"value": float})
    claims.loc[100:199, "value"] = None  # a whole piece
    claims.loc[::41, "worker"] = ""
    claims.loc[450, "value"] = -5.0
    return pd.concat([claims, claims[:50].assign(value=1.0), claims[50:90].assign(id=None)])


@pytest.mark.parametrize("kind", [pd.DataFrame, pa.table])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"method": "robust-m", "repeats": "first"},
        {"method": "median", "bounds": (0, 80)},
        {"window": "5min"},
        {"window": "5min", "half_life": "1h"},
    ],
    ids=str,
)
def test_a_table_taken_in_pieces_gives_the_same(monkeypatch, options, kind):
    claims = kind(untidy().reset_index(drop=True))
    with warnings.catch_warnings(record=True, action="always") as said:
        whole = qtf.fit(claims, **options)
        monkeypatch.setattr(loading, "PIECE", 100)
        pieced = qtf.fit(claims, **options)
    assert len(said) == 2 and str(said[0].message) == str(said[1].message)
    for name in ("truths", "abilities", "rejects"):
        pd.testing.assert_frame_equal(getattr(pieced, name), getattr(whole, name))


def test_a_spelling_is_still_judged_by_its_whole_column(monkeypatch):
    monkeypatch.setattr(loading, "PIECE", 2)
    claims = pd.DataFrame({"task": list("abc"), "worker": "w", "value": ["1,250", "7", "2,5"]})
    assert qtf.fit(claims, "median").truths.truth.tolist() == [1.25, 7, 2.5]
