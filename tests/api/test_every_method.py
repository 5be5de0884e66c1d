"""What holds of every method, streaming or baseline."""

import numpy as np
import pandas as pd
import pytest

import qtf_stream as qtf
from qtf_stream.engine.options import BASELINES, METHODS
from tests.engine.test_degenerate import CASES, grid, huge_task
from tests.support import assert_same, frame, one_task, simulated

pytestmark = pytest.mark.parametrize("method", METHODS + BASELINES)

WITH_ABILITIES = (*METHODS, "sureal")  # and with intervals
CROWDS = {
    "counts": simulated(tasks=300, workers=20, gross_errors=0.02)[0],
    # Many candidates tie here, and many tasks have the same spread.
    "ratings": simulated("percent", tasks=200, workers=12)[0].eval("value = value // 20 / 10"),
}
AWKWARD = CASES | {
    "negatives": grid(9, 4, lambda j, i: j - 3 * i),
    "both ends of the range": grid(6, 2, lambda j, i: (-1e100, 1e100)[i] if j else i),
    "all near 1e-300": grid(9, 4, lambda j, i: 1e-300 * (1 + j + i * i)),
    "squares that barely exist": grid(9, 4, lambda j, i: 1e-161 * (1 + j + i * i)),
    "a worker twice on a task": frame([("a", "w", 1), ("a", "w", 1), ("a", "w", 4), ("b", "v", 2)]),
    "two claims": one_task([3, 5]),
}


@pytest.mark.parametrize("crowd", CROWDS)
def test_row_order_and_names_do_not_matter(method, crowd):
    def backwards(table):
        return table.assign(**{k: table[k].str[::-1] for k in ("task", "worker") if k in table})

    claims = CROWDS[crowd]
    result = qtf.fit(claims, method)
    other = qtf.fit(backwards(claims.sample(frac=1, random_state=1)), method)
    assert_same(result.truths, backwards(other.truths), rtol=1e-5)
    assert_same(result.abilities, backwards(other.abilities), rtol=1e-4)


def test_the_claims_are_left_alone(method):
    claims = CROWDS["counts"][:200].copy()
    qtf.fit(claims, method)
    pd.testing.assert_frame_equal(claims, CROWDS["counts"][:200])


def test_awkward_claims_give_finite_results(method):
    for case, claims in AWKWARD.items():
        if method.endswith("-m"):
            claims = claims[claims.value >= 0]
        result = qtf.fit(claims, method, repeats="all")
        truths, abilities = result.truths, result.abilities
        assert truths.claims.sum() == len(claims), case
        assert abilities.claims.sum() == claims.worker.count(), case
        assert np.isfinite(truths.truth).all(), case
        if method in WITH_ABILITIES:
            assert np.isfinite(truths[["lower", "upper"]]).all(axis=None), case
            assert np.isfinite(abilities[["bias", "precision"]]).all(axis=None), case


def test_unanimous_claims_are_the_truth(method):
    truths = qtf.fit(grid(20, 5, lambda j, i: 0.1 + j), method).truths
    np.testing.assert_allclose(truths.truth, 0.1 + np.arange(20), rtol=1e-12)


def test_one_task_may_be_huge(method):
    claims = huge_task(100_000 if method in BASELINES else 1000).assign(worker=None)
    (truth,) = qtf.fit(claims, method).truths.truth
    assert claims.value.min() <= truth <= claims.value.max()


def test_the_columns(method):
    result = qtf.fit(pd.concat([CROWDS["counts"][:200], frame([("t", None, 5.0)])]), method)
    truths, abilities = result.truths, result.abilities
    assert list(truths) == ["task", "truth", "lower", "upper", "claims"]
    assert list(abilities) == [
        "worker",
        "bias",
        "precision",
        "scale",
        "claims",
        "flag",
        "flagged_since",
        "copy_of",
    ]
    assert result.method == ("robust-m" if method == "auto" else method)
    assert (truths.claims.sum(), abilities.claims.sum()) == (201, 200)
    assert set(abilities.scale) == {"multiplicative" if "-m" in result.method else "additive"}
    for optional in (truths[["lower", "upper"]], abilities[["bias", "precision"]]):
        assert (optional.notna() == (method in WITH_ABILITIES)).all(axis=None)

    nothing, usual = qtf.fit(frame([]), method), qtf.fit(one_task([1, 2]))
    assert nothing.truths.empty and nothing.abilities.empty and nothing.converged
    for one in (result, nothing):
        assert one.truths.dtypes.equals(usual.truths.dtypes)
        assert one.abilities.dtypes.equals(usual.abilities.dtypes)
