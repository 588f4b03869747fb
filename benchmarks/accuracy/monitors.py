"""The monitors that are compared. Each takes training runs and returns a function that scores one run.

A score has `abnormal`, and `state` and `suspects` where the monitor gives them.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from plantmap.core import History, train
from plantmap.core.history.segments import assign_folds

Scorer = Callable[[History], pd.DataFrame]
Monitor = Callable[[list[History]], Scorer]


def fit_plantmap(runs: list[History], **settings: Any) -> Scorer:
    return train(runs, **settings).score


def _fit_standardiser(runs: list[History]) -> tuple[Callable[[History], np.ndarray], np.ndarray]:
    """Return typical preprocessing (drop constant tags, impute the mean, scale) and the retained tags."""
    frame = pd.DataFrame(np.vstack([run.values for run in runs]))
    mean, std = frame.mean().to_numpy(), frame.std().to_numpy()
    is_varying = std > 1e-12
    tags = np.array(runs[0].tags)[is_varying]
    return lambda run: np.nan_to_num((run.values[:, is_varying] - mean[is_varying]) / std[is_varying]), tags


def fit_textbook_pca(runs: list[History]) -> Scorer:
    """Fit PCA with 90% of the variance, which alarms if T² or SPE exceeds its theoretical 99% limit."""
    from scipy.stats import chi2, f

    standardise, tags = _fit_standardiser(runs)
    z = np.vstack([standardise(run) for run in runs])
    variances, axes = (part[..., ::-1] for part in np.linalg.eigh(np.cov(z.T)))
    component_count, row_count = (
        min(int(np.searchsorted(np.cumsum(variances) / variances.sum(), 0.9)) + 1, len(tags) - 1),
        len(z),
    )
    t2_limit = (
        component_count
        * (row_count**2 - 1)
        / (row_count * (row_count - component_count))
        * f.ppf(0.99, component_count, row_count - component_count)
    )
    theta1, theta2 = variances[component_count:].sum(), (variances[component_count:] ** 2).sum()
    spe_limit = theta2 / theta1 * chi2.ppf(0.99, theta1**2 / theta2)

    def score(run: History) -> pd.DataFrame:
        z = standardise(run)
        scores = z @ axes[:, :component_count]
        errors = (z - scores @ axes[:, :component_count].T) ** 2
        abnormal = ((scores**2 / variances[:component_count]).sum(axis=1) > t2_limit) | (errors.sum(axis=1) > spe_limit)
        return pd.DataFrame({"abnormal": abnormal, "suspects": tags[errors.argmax(axis=1)]})

    return score


def fit_bibmon_pca(runs: list[History]) -> Scorer:
    """Fit bibmon's default PCA, which alarms if SPE exceeds the 99th percentile of its training values."""
    import bibmon

    def to_frame(values: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame(values, pd.date_range("2020", periods=len(values), freq="min"), list(runs[0].tags))

    model = bibmon.PCA()
    model.fit(to_frame(np.vstack([run.values for run in runs])))

    def score(run: History) -> pd.DataFrame:
        model.predict(to_frame(run.values))
        errors = (np.asarray(model.X_test) - np.asarray(model.X_test_pred)) ** 2
        abnormal = np.asarray(model.SPE_test) > model.limSPE
        return pd.DataFrame({"abnormal": abnormal, "suspects": model.X_test.columns[errors.argmax(axis=1)]})

    return score


def fit_tuned_classifier(runs: list[History]) -> Scorer:
    """Select among shrinkage LDA, shrinkage QDA and extra trees by cross-validation on blocks of time."""
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
    from sklearn.ensemble import ExtraTreesClassifier
    from sklearn.model_selection import GridSearchCV, PredefinedSplit
    from sklearn.pipeline import Pipeline

    candidates = [
        *(LinearDiscriminantAnalysis(solver="lsqr", shrinkage=shrinkage) for shrinkage in (1e-4, 0.01, 0.1)),
        *(QuadraticDiscriminantAnalysis(solver="eigen", shrinkage=shrinkage, tol=0) for shrinkage in (1e-5, 1e-3, 0.1)),
        ExtraTreesClassifier(100, random_state=0),
    ]
    folds = assign_folds(pd.factorize(np.concatenate([run.labels for run in runs]))[0], 3)
    search = GridSearchCV(Pipeline([("model", candidates[0])]), {"model": candidates}, cv=PredefinedSplit(folds))
    return _fit_classifier(runs, search)


def fit_shrinkage_lda(runs: list[History]) -> Scorer:
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

    return _fit_classifier(runs, LinearDiscriminantAnalysis(solver="lsqr", shrinkage="auto"))


def _fit_classifier(runs: list[History], estimator: Any) -> Scorer:
    standardise, _ = _fit_standardiser(runs)
    estimator.fit(np.vstack([standardise(run) for run in runs]), np.concatenate([run.labels for run in runs]))

    def score(run: History) -> pd.DataFrame:
        states = estimator.predict(standardise(run))
        return pd.DataFrame({"abnormal": states != "normal", "state": states})

    return score


def get_abnormal_flags(scores: pd.DataFrame) -> np.ndarray:
    """Return the `abnormal` column of `scores`, counting `no data` and `shifted` as flagged."""
    flags = scores["abnormal"].fillna(1).to_numpy(dtype=bool)
    return flags | (scores["state"] == "shifted").to_numpy(dtype=bool) if "state" in scores else flags


def get_top_suspects(scores: pd.DataFrame) -> np.ndarray:
    return np.array([suspects.split("|")[0] for suspects in scores["suspects"]])
