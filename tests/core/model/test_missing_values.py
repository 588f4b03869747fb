import numpy as np
import pytest

from plantmap.core.preprocessing.missing_values import SLOW_ERROR
from plantmap.core.preprocessing.residuals import StaticGaussianModel
from tests.support.simulated_plants import simulate_plant


@pytest.mark.parametrize(("tag_count", "tolerance"), [(9, 1e-9), (150, 1e-4)])
def test_missing_tags_are_marginalised_as_by_a_model_without_them(tag_count, tolerance):
    values = simulate_plant(2000, 0, tags=tag_count).to_numpy()
    z = (values - values.mean(axis=0)) / values.std(axis=0)
    model = StaticGaussianModel.from_rows(z, 0.01)
    z, missing = z[:300], np.random.default_rng(0).random((300, tag_count)) < 0.3
    missing[10:20], missing[20] = missing[9], False
    imputed, residuals = model.compute_residuals(z, missing)

    covariance = np.linalg.inv(model.precision)
    for row in (0, 9, 15, 20, 21, 150, 299):
        known = ~missing[row]
        precision = np.linalg.inv(covariance[np.ix_(known, known)])
        weighted_errors, variances = precision @ (z[row] - model.centre)[known], 1 / precision.diagonal()
        spread = np.sqrt(1 + SLOW_ERROR * (variances - 1 / model.precision.diagonal()[known]))
        np.testing.assert_allclose(residuals[row, known], weighted_errors * variances / spread, atol=tolerance)
        expected = (model.centre + covariance[:, known] @ weighted_errors)[~known]
        np.testing.assert_allclose(imputed[row, ~known], expected, atol=1e-9)
        assert not residuals[row, ~known].any()
