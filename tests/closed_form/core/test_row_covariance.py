"""AR1 and Exchangeable as ``obs_cov``, against their matrices."""

import numpy as np
import pandas as pd
import pytest

import pm_copula as pmc
from pm_copula.closed_form.core.row_covariance import RowCovariance

GROUPS = np.array(list("bacbbacbdbbb"))
TIMES = np.array([3, 1, 0, 0, 7, 4, 2, 1, 5, 4, 9, 8.0])
IN_TURN = pd.Series(GROUPS).groupby(GROUPS).cumcount().to_numpy()
SAME = GROUPS[:, None] == GROUPS


def fading(rho, times):
    return rho ** abs(times[:, None] - times)


every_structure = pytest.mark.parametrize(
    ("structure", "matrix"),
    [
        (pmc.AR1(-0.6), fading(-0.6, np.arange(12))),
        (pmc.AR1(-0.6, GROUPS), fading(-0.6, IN_TURN) * SAME),
        (pmc.AR1(0.7, GROUPS, TIMES / 3), fading(0.7, TIMES / 3) * SAME),
        (pmc.Exchangeable(0.4), 0.4 + 0.6 * np.eye(12)),
        (pmc.Exchangeable(-0.1, GROUPS), -0.1 * SAME + 1.1 * np.eye(12)),
    ],
)


@every_structure
@pytest.mark.parametrize("rows", [slice(None), np.array([11, 0, 4, 2, 7, 1])])
def test_any_rows_have_their_part_of_the_matrix(structure, matrix, rows):
    part, matrix = RowCovariance.checked(structure, 12).take(rows), matrix[rows][:, rows]
    white, coloured = part.whiten(np.eye(len(matrix))), part.colour(np.eye(len(matrix)))
    np.testing.assert_allclose(white.T @ white, np.linalg.inv(matrix), atol=1e-12)
    np.testing.assert_allclose(coloured @ coloured.T, matrix, atol=1e-12)
    assert part.log_det == pytest.approx(np.linalg.slogdet(matrix)[1])


@every_structure
def test_mbi_has_the_evidence_of_the_matrix(structure, matrix):
    features = np.random.default_rng(1).normal(size=(12, 2))
    prior = pmc.ConjugatePrior(M=np.zeros((2, 2)), Lambda=np.eye(2), Omega=np.eye(2), nu=4)
    found, expected = (
        pmc.MBIRegressor(prior).fit(features, TIMES, obs_cov=each).log_evidence()
        for each in (structure, matrix)
    )
    assert found == pytest.approx(expected)


@pytest.mark.parametrize(
    ("structure", "error", "message"),
    [
        (pmc.AR1(0.5, GROUPS[1:]), ValueError, "11 groups, but the table has 12"),
        (pmc.AR1(0.5, times=TIMES), ValueError, "is repeated"),
        (pmc.AR1(-0.5, GROUPS, TIMES / 3), ValueError, "whole steps"),
        (pmc.Exchangeable(-0.2, GROUPS), ValueError, "7 rows needs rho above -1 / 6"),
        (pmc.ARMA([0.5]), TypeError, "not ARMA"),
    ],
)
def test_bad_structures(structure, error, message):
    with pytest.raises(error, match=message):
        RowCovariance.checked(structure, 12)
