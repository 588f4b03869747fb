import numpy as np
import pandas as pd
import pytest
from sklearn.decomposition import KernelPCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.metrics.pairwise import laplacian_kernel

from plantmap.core import read_history
from plantmap.core.classifiers.calibration import softmax
from plantmap.core.classifiers.label_assignment import ClassGaussians
from plantmap.core.model.scoring import ScoringBlock, evaluate_block
from plantmap.core.projections.fisher import FisherFolds
from plantmap.core.projections.kernel_pca import KernelPca
from tests.support.simulated_plants import train_with_som

CENTRES = {"normal": [0, 0, 0, 0], "hot": [5, 0, 0, 0], "fast": [0, 5, 0, 0]}


def sample_rows(centre, count, seed):
    return np.random.default_rng(seed).normal(size=(count, 4)) + centre


@pytest.fixture(scope="module")
def model():
    runs = [
        read_history(pd.DataFrame(sample_rows(centre, 300, seed), columns=list("abcd")).assign(label=name))
        for seed, (name, centre) in enumerate(CENTRES.items())
    ]
    return train_with_som(runs, preset="paper", kernel_components=30)


def classify_rows(model, values):
    return evaluate_block(model, ScoringBlock(values, np.arange(len(values)) == 0), model.create_state()).classification


def test_kernel_components_equal_scikit_learns():
    z, new = sample_rows(0, 150, 0), sample_rows(0.5, 20, 1)
    actual = KernelPca.fit(z, 6).transform(new)[:, ::-1]
    z, new = ((rows - z.mean(axis=0)) / z.std(axis=0) for rows in (z, new))
    expected = KernelPCA(6, kernel="precomputed").fit(laplacian_kernel(z)).transform(laplacian_kernel(new, z))
    np.testing.assert_allclose(np.abs(actual), np.abs(expected), atol=1e-8)


def test_posteriors_equal_a_quadratic_discriminant_on_fisher_features():
    sizes = [400, 600, 800]
    features = np.vstack(
        [sample_rows(np.divide(at, 3), size, size) for at, size in zip(CENTRES.values(), sizes, strict=True)]
    )
    classes = np.repeat(range(3), sizes)
    gaussians = ClassGaussians.fit(FisherFolds(features, classes, 0 * classes, shrinkage=0), None, features, classes)
    projected = LinearDiscriminantAnalysis().fit_transform(features, classes)
    expected = QuadraticDiscriminantAnalysis().fit(projected, classes).predict_proba(projected)
    np.testing.assert_allclose(
        softmax(2 * gaussians.log_weights - gaussians.compute_distances(features), 2.0), expected, atol=3e-3
    )


@pytest.mark.parametrize("state", CENTRES)
def test_new_rows_get_their_label_and_few_are_rejected(model, state):
    classification = classify_rows(model, sample_rows(CENTRES[state], 1000, 9))
    assert (classification.class_indices == model.class_names.index(state)).mean() > 0.93
    assert (classification.class_indices < 0).mean() < 0.05


def test_labels_are_certain_mixed_or_unknown(model):
    between = sample_rows([2.5, 0, 0, 0], 300, 7)
    classification = classify_rows(
        model, np.vstack([sample_rows(CENTRES["hot"], 300, 8), between, sample_rows([0, 0, -12, 12], 50, 6)])
    )
    known = classification.class_indices >= 0
    np.testing.assert_allclose(classification.memberships.sum(axis=1), known)
    assert (classification.memberships[:300].max(axis=1) == 1).mean() > 0.05
    assert (known & (classification.memberships.max(axis=1) < 0.9))[300:600].any()
    assert not known[600:].any()
    assert (classification.index[classification.class_indices != 0] > 1).all()
