import math
from itertools import combinations

import numpy as np
import pytest
from scipy.linalg import eigh, subspace_angles
from scipy.spatial.distance import cdist, pdist
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.neighbors import KNeighborsClassifier

from plantmap.core.projections import PROJECTIONS

every_projection = pytest.mark.parametrize("projection", PROJECTIONS.values(), ids=PROJECTIONS)


def make_classes(class_count, column_count, size=60, separation=3.0, seed=0):
    """Correlated classes of unequal size and spread."""
    generator = np.random.default_rng(seed)
    labels = np.repeat(np.arange(class_count), size + 4 * np.arange(class_count))
    shared = generator.normal(size=(len(labels), 3)) @ generator.normal(size=(3, column_count))
    noise = (generator.normal(size=shared.shape) + shared / 2) * (1 + labels[:, None] / class_count)
    return separation * generator.normal(size=(class_count, column_count))[labels] + noise, labels


def compute_class_means(rows, labels):
    return np.array([rows[labels == label].mean(axis=0) for label in np.unique(labels)])


def assert_parallel(actual, expected):
    for actual_column, expected_column in zip(actual.T, expected.T, strict=True):
        assert subspace_angles(actual_column[:, None], expected_column[:, None])[0] < 1e-3


def test_lda_equals_scikit_learn():
    rows, labels = make_classes(5, 8)
    expected = LinearDiscriminantAnalysis(solver="eigen").fit(rows, labels).scalings_[:, :4]
    np.testing.assert_allclose(np.abs(PROJECTIONS["lda"].compute_directions(rows, labels)), np.abs(expected), atol=1e-4)


@pytest.mark.parametrize("name", ["apac", "mmda"])
def test_full_rank_projection_is_rotation_of_lda(name):
    rows, labels = make_classes(5, 8)
    expected = LinearDiscriminantAnalysis(solver="eigen").fit_transform(rows, labels)
    np.testing.assert_allclose(
        pdist(rows @ PROJECTIONS[name].compute_directions(rows, labels)), pdist(expected), rtol=1e-4
    )


@pytest.mark.parametrize("name", ["bmwlda", "mmda"])
def test_two_dimensions_separate_close_pair_that_lda_merges(name):
    means = np.array([[0, 0, 0], [0, 0, 5], [40, 0, 2], [0, 40, 2]])
    labels = np.repeat(np.arange(4), 200)
    rows = means[labels] + np.random.default_rng(0).normal(size=(800, 3))

    def compute_min_distance(name):
        return pdist(compute_class_means(rows, labels) @ PROJECTIONS[name].compute_directions(rows, labels, 2)).min()

    assert compute_min_distance("lda") < 1 < 2 < compute_min_distance(name)


def test_bmwlda_solves_its_eigenproblem_and_separates_distant_class():
    rows, labels = make_classes(5, 8)
    rows[labels == 4] += 60
    means, priors = compute_class_means(rows, labels), np.bincount(labels) / len(labels)
    between, within = np.zeros((8, 8)), np.zeros((8, 8))
    for i in range(4):
        scatter = np.cov(rows[labels == i].T, bias=True)
        within += priors[i] * np.trace(scatter) * scatter
        for j in range(i):
            difference = means[i] - means[j]
            between += priors[i] * priors[j] * np.outer(difference, difference) / (difference @ difference)
    directions = PROJECTIONS["bmwlda"].compute_directions(rows, labels)
    assert_parallel(directions[:, :3], eigh(between, within)[1][:, :-4:-1])
    along_last = means @ directions[:, 3]
    assert np.ptp(along_last[:4]) < 1e-6 < 10 < abs(along_last[4] - along_last[0])


def test_lfda_equals_its_pairwise_definition():
    rows, labels = make_classes(3, 5, size=20)
    same, counts = labels[:, None] == labels, np.bincount(labels)[labels]
    scales = np.sort(np.where(same, cdist(rows, rows), np.inf), axis=1)[:, 7]
    affinity = np.exp(-(cdist(rows, rows) ** 2) / np.outer(scales, scales))
    differences = rows[:, None] - rows
    between, within = (
        np.einsum("ab,abi,abj->ij", weights, differences, differences)
        for weights in (
            np.where(same, affinity * (1 / len(rows) - 1 / counts), 1 / len(rows)),
            same * affinity / counts,
        )
    )
    assert_parallel(PROJECTIONS["lfda"].compute_directions(rows, labels), eigh(between, within)[1][:, :-3:-1])


def test_apac_equals_its_definition():
    rows, labels = make_classes(5, 6, separation=1.0)
    lda = LinearDiscriminantAnalysis(solver="eigen").fit(rows, labels)
    between = np.zeros((6, 6))
    for i, j in combinations(range(5), 2):
        difference = lda.means_[i] - lda.means_[j]
        square = difference @ np.linalg.solve(lda.covariance_, difference)
        between += (
            lda.priors_[i]
            * lda.priors_[j]
            * math.erf(math.sqrt(square / 8))
            / square
            * np.outer(difference, difference)
        )
    assert_parallel(
        PROJECTIONS["apac"].compute_directions(rows, labels, 2), eigh(between, lda.covariance_)[1][:, :-3:-1]
    )


def test_mmc_equals_its_definition():
    rows, labels = make_classes(4, 6)
    within = LinearDiscriminantAnalysis(solver="eigen").fit(rows, labels).covariance_
    margin = np.cov(rows.T, bias=True) - 2 * within
    assert_parallel(PROJECTIONS["mmc"].compute_directions(rows, labels), eigh(margin)[1][:, :-4:-1])


@every_projection
def test_projection_separates_new_rows_with_more_columns_than_rows(projection):
    rows, labels = make_classes(4, 1000, separation=1.0)
    features = rows @ projection.compute_directions(rows[::2], labels[::2], ridge=0.05)
    assert KNeighborsClassifier(3).fit(features[::2], labels[::2]).score(features[1::2], labels[1::2]) > 0.95


@every_projection
@pytest.mark.parametrize("classes", [1, 2])
def test_one_or_two_classes_give_two_dimensions(projection, classes):
    rows, labels = make_classes(classes, 10)
    features = rows @ projection.compute_directions(rows, labels)
    deviations = features - compute_class_means(features, labels)[labels]
    assert features.shape[1] == 2
    assert abs(np.corrcoef(deviations.T)[0, 1]) < 0.01
    assert 0.3 < deviations[:, 1].std() / deviations[:, 0].std() < 1.01


@every_projection
@pytest.mark.parametrize(
    "rows",
    [np.zeros((6, 3)), np.ones((6, 9)), np.arange(6.0)[:, None], np.eye(3)[[0, 0, 0, 1, 1, 2]], np.eye(6, 20)],
    ids=["zeros", "constant", "one column", "no scatter", "wide"],
)
def test_degenerate_rows_give_finite_directions(projection, rows):
    directions = projection.compute_directions(rows, np.array([0, 0, 0, 1, 1, 2]))
    assert directions.shape == (rows.shape[1], 2)
    assert np.isfinite(directions).all()
