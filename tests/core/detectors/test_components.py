import numpy as np
import pytest
from sklearn.decomposition import PCA

from plantmap.core.detectors.components import (
    PcaControlCharts,
    PrincipalComponents,
    compute_fold_moments,
    compute_moments,
    impute_by_minimum_distance,
)
from plantmap.core.detectors.limits import compute_chart_limits
from plantmap.core.detectors.partitioned import PartitionedDetector, compute_theoretical_limits
from plantmap.core.simulators.five import FiveVariables
from tests.support.simulated_plants import simulate_plant

Z, NEW = simulate_plant(400, 0).to_numpy(), simulate_plant(50, 1).to_numpy()


def test_statistics_equal_scikit_learn():
    expected = PCA(0.9, svd_solver="full").fit(Z)
    actual, scores = PrincipalComponents.from_covariance(*compute_moments(Z), 0.9), expected.transform(NEW)
    t2, spe = actual.compute_statistics(NEW).T
    assert actual.is_retained.sum() == expected.n_components_
    np.testing.assert_allclose(t2, (scores**2 / expected.explained_variance_).sum(axis=1))
    np.testing.assert_allclose(spe, ((NEW - expected.inverse_transform(scores)) ** 2).sum(axis=1))


def test_a_contribution_is_the_fall_in_the_index_when_the_tag_is_reconstructed():
    charts = PcaControlCharts(PrincipalComponents.from_covariance(*compute_moments(Z), 0.9), np.array([12.0, 0.5]))
    missing = np.zeros(NEW.shape, dtype=bool)
    before = charts.compute_statistics(NEW, missing)
    missing[:, 2] = True
    fall = ((before - charts.compute_statistics(NEW, missing)) / charts.limits).sum(axis=1)
    np.testing.assert_allclose(charts.compute_contributions(NEW)[:, 2], fall, atol=1e-9)


def test_any_pattern_of_missing_tags_gets_its_conditional_mean():
    mean, covariance = compute_moments(Z)
    missing = np.random.default_rng(0).random(NEW.shape) < 0.3
    fills = impute_by_minimum_distance(NEW, missing, mean, np.linalg.inv(covariance))
    for row, is_missing, filled in zip(NEW, missing, fills, strict=True):
        weights = np.linalg.solve(covariance[~is_missing][:, ~is_missing], (row - mean)[~is_missing])
        np.testing.assert_allclose(filled, mean + covariance[:, ~is_missing] @ weights)


def test_textbook_limits_hold_for_independent_gaussian_rows():
    components = PrincipalComponents.from_covariance(*compute_moments(simulate_plant(5000, 0).to_numpy()), 0.99)
    over = components.compute_statistics(simulate_plant(20_000, 1).to_numpy()) > compute_theoretical_limits(
        components, 5000, 0.01
    )
    assert over.mean(axis=0) == pytest.approx([0.01, 0.01], abs=0.004)


def test_a_drifting_statistic_gets_a_higher_limit_than_the_same_values_shuffled():
    random = np.random.default_rng(0)
    drifting = (random.chisquare(3, 500) * np.linspace(0.5, 2, 500))[:, None]
    assert compute_chart_limits(drifting, 0.01) > 1.3 * compute_chart_limits(random.permutation(drifting), 0.01)


def test_the_five_variable_example_gives_the_published_blocks():
    values = FiveVariables(0).advance(500)
    detector = PartitionedDetector.from_rows((values - values.mean(axis=0)) / values.std(axis=0), 0.01)
    assert (detector.members + 1).tolist() == [[1, 4, 5], [2, 3, 5]]


def test_moments_without_each_fold_equal_those_of_the_rows_left():
    folds = [slice(0, 7), slice(7, 100), slice(100, len(Z))]
    left_out = [slice(0), *folds]
    for fold, mean, covariance in zip(left_out, *compute_fold_moments(Z + 1e4, folds), strict=True):
        expected = compute_moments(np.delete(Z + 1e4, fold, axis=0))
        np.testing.assert_allclose(mean, expected[0])
        np.testing.assert_allclose(covariance, expected[1], atol=1e-9)
