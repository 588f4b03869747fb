"""Fitting of the residual model on healthy history."""

from dataclasses import replace
from functools import reduce

import numpy as np

from plantmap.core.common.arrays import Bools, Floats, Ints
from plantmap.core.common.concurrency import map_in_threads
from plantmap.core.history.segments import find_segments
from plantmap.core.preprocessing.feature_block import FeatureBlock
from plantmap.core.preprocessing.precision import compute_precision
from plantmap.core.preprocessing.residuals import ResidualModel, StaticGaussianModel, build_lagged_features

RIDGE = 0.01
FOLDS = 10
MIN_INDEPENDENT_SAMPLES = 50
MAX_WIDENING = 5.0


def fit_residual_model(z: Floats, starts: Bools, folds: Ints) -> tuple[ResidualModel, FeatureBlock, Floats]:
    """Fit on `z` (rows, monitored), and return the model, the features held out by `folds`, and each tag's widening."""
    missing = np.isnan(z)
    filled, fill_variance = _impute_missing(z, missing)
    widening, drift_variance = _fit_widening(filled, fill_variance)

    residual_model, fold_models = _solve_folds(
        _compute_fold_grams(filled, starts, folds), drift_variance + fill_variance
    )
    held_out = _compute_held_out_features(fold_models, filled, starts, folds)
    spreads = (
        _compute_spread(held_out.residual, missing, residual_model.static_model.precision, widening),
        _compute_spread(held_out.innovation, missing, residual_model.step_precision, widening),
    )
    if missing.any():  # marginalising a missing tag depends on the spreads
        held_out = _compute_held_out_features(
            {fold: _apply_spreads(each, *spreads) for fold, each in fold_models.items()}, z, starts, folds
        )
    else:
        held_out.residual[:] /= spreads[0]
        held_out.innovation[:] /= spreads[1]
    return _apply_spreads(residual_model, *spreads), held_out, widening


def compute_widening(z: Floats) -> Floats:
    """Return the factor by which slow drift widens the residual spread of each column of `z`."""
    return _fit_widening(*_impute_missing(z, np.isnan(z)))[0]


def compute_autocorrelation(series: Floats, lags: int) -> Floats:
    """Return the autocorrelation (lags, columns) of `series` at lags 1 to `lags`."""
    from scipy.fft import irfft, next_fast_len, rfft

    size = next_fast_len(len(series) + lags + 1, real=True)
    spectrum = rfft((series - series.mean(axis=0)).astype(np.float32), size, axis=0)
    covariance = irfft(spectrum.real**2 + spectrum.imag**2, size, axis=0)[: lags + 1].astype(float)
    return covariance[1:] / np.maximum(covariance[0], 1e-30)


def _compute_held_out_features(
    fold_models: dict[int, ResidualModel], z: Floats, starts: Bools, folds: Ints
) -> FeatureBlock:
    rows = FeatureBlock.zeros(*z.shape)

    def compute_fold_features(span: slice) -> None:
        lead = min(span.start, 2)
        with_lead = slice(span.start - lead, span.stop)
        model = fold_models[folds[span.start]]
        rows[span] = model.compute_features(z[with_lead], starts[with_lead], model.create_state())[lead:]

    map_in_threads(compute_fold_features, find_segments(folds))
    return rows


def _apply_spreads(residual_model: ResidualModel, residual_spread: Floats, innovation_spread: Floats) -> ResidualModel:
    levels = replace(residual_model.static_model, spread=residual_spread)
    return replace(residual_model, static_model=levels, innovation_spread=innovation_spread)


def _compute_spread(residuals: Floats, missing: Bools, precision: Floats, widening: Floats) -> Floats:
    mean_square = np.mean(residuals**2, axis=0, where=~missing)
    # Duplicate tags agree exactly in training; without a floor their rounding would alarm.
    return widening * np.sqrt(np.maximum(mean_square, 0.01 / precision.diagonal()))


def _impute_missing(z: Floats, missing: Bools) -> tuple[Floats, Floats]:
    """Return `z` imputed by three rounds of expectation–maximisation, and the variance that imputation omits."""
    filled, share = np.where(missing, 0.0, z), missing.mean(axis=0)
    fill_variance = share
    for _ in range(3 if missing.any() else 0):
        levels = StaticGaussianModel.from_rows(filled, RIDGE + fill_variance)
        filled, fill_variance = levels.impute_missing(z, missing), share / levels.precision.diagonal()
    return filled, fill_variance


def _fit_widening(z: Floats, fill_variance: Floats) -> tuple[Floats, Floats]:
    """Widen the spread of tags whose residuals drift so slowly that the history has few independent samples."""
    covariance = np.atleast_2d(np.cov(z.T, bias=True))
    widening, drift_variance = np.ones(z.shape[1]), np.zeros(z.shape[1])
    for _ in range(4):
        precision = compute_precision(covariance, RIDGE + fill_variance + drift_variance)
        residual = z @ (precision / precision.diagonal())
        correlation = compute_autocorrelation(residual, len(z) // 2)
        samples = len(z) / (1 + 2 * (correlation * np.logical_and.accumulate(correlation > 0)).sum(axis=0))
        wider = np.clip((MIN_INDEPENDENT_SAMPLES / samples) ** 2, widening, MAX_WIDENING)
        if np.array_equal(wider, widening):
            break
        widening, drift_variance = wider, (wider**2 - 1) * residual.var(axis=0)
    return widening, drift_variance


def _compute_fold_grams(z: Floats, starts: Bools, folds: Ints) -> dict[int, Floats]:
    """Return each fold's Gram matrix of the lagged columns, the step columns and a constant."""
    step, past = build_lagged_features(z, starts, np.zeros((2, z.shape[1])))

    def compute_gram(fold: int) -> tuple[int, Floats]:
        rows = folds == fold
        columns = np.hstack([past[rows], step[rows], np.ones((rows.sum(), 1))])
        return fold, columns.T @ columns

    return dict(map_in_threads(compute_gram, np.unique(folds).tolist()))


def _solve_folds(grams: dict[int, Floats], extra_variance: Floats) -> tuple[ResidualModel, dict[int, ResidualModel]]:
    """Return the model of all folds, and the model without each fold. This empties `grams`."""
    total_gram = reduce(np.add, grams.values())
    fold_models = map_in_threads(
        lambda fold: (fold, _solve_model(total_gram - grams.pop(fold), extra_variance)), list(grams)
    )
    return _solve_model(total_gram, extra_variance), dict(fold_models)


def _solve_model(gram: Floats, extra_variance: Floats) -> ResidualModel:
    from scipy.linalg import cho_factor, cho_solve

    tags = len(extra_variance)
    before, past, step = slice(0, tags), slice(0, 2 * tags), slice(2 * tags, 3 * tags)
    mean = gram[-1, :-1] / gram[-1, -1]
    covariance = gram[:-1, :-1] / gram[-1, -1] - np.outer(mean, mean)
    levels = covariance[before, before] + covariance[step, step] + covariance[before, step] + covariance[step, before]

    ridge = RIDGE + np.concatenate([extra_variance, np.zeros(tags)])
    weights = cho_solve(cho_factor(covariance[past, past] + np.diag(ridge)), covariance[past, step])
    errors = covariance[step, step] - covariance[step, past] @ weights - weights.T @ (ridge[:, None] * weights)
    return ResidualModel(
        static_model=StaticGaussianModel(
            mean[before] + mean[step], compute_precision(levels, RIDGE + extra_variance), np.ones(tags)
        ),
        step_weights=np.ascontiguousarray(weights),
        step_offset=mean[step] - mean[past] @ weights,
        step_precision=compute_precision(errors, RIDGE),
        innovation_spread=np.ones(tags),
    )
