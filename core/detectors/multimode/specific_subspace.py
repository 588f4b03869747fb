"""One operating mode: its Gaussian, and the variation that the common score does not explain."""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np
import scipy

from plantmap.core.common.arrays import Bools, Floats
from plantmap.core.common.serialization import Bind, Serializable, Shape
from plantmap.core.detectors.components import (
    PcaControlCharts,
    PrincipalComponents,
    compute_moments,
    impute_by_minimum_distance,
)
from plantmap.core.detectors.limits import compute_box_limit, compute_chart_limits, compute_out_of_fold
from plantmap.core.detectors.multimode.common_subspace import CommonSubspace

COMMON = 2  # the third chart, after the specific T² and SPE
DEGREE = 3
MAX_CURVE_ERROR_RATIO = 0.8  # of a line's held-out error, on some tag
MIN_CURVE_ROWS = 50
MIN_SCALE = 0.02  # for a tag that is constant in this mode only
RIDGE = 1e-3


@dataclass(frozen=True, eq=False)
class ModeGaussian(Serializable, kind="ModeGaussian"):
    """A Gaussian of a mode's rows."""

    mean: Annotated[Floats, Shape("monitored")]
    scale: Annotated[Floats, Shape("monitored")]
    precision: Annotated[Floats, Shape("monitored", "monitored")]  # of rows standardised within the mode
    log_volume: float

    @classmethod
    def fit(cls, z: Floats) -> Self:
        mean, covariance = compute_moments(z)
        scale = np.maximum(np.sqrt(covariance.diagonal()), MIN_SCALE)
        # With few rows for its tags, the correlation is mostly noise.
        correlation = covariance / np.outer(scale, scale) + np.eye(len(mean)) * (RIDGE + (len(mean) / len(z)) ** 2)
        log_volume = np.linalg.slogdet(correlation)[1] + 2 * np.log(scale).sum()
        return cls(mean, scale, np.linalg.inv(correlation), float(log_volume))

    def standardise(self, z: Floats) -> Floats:
        return (z - self.mean) / self.scale

    def impute_missing(self, z: Floats, missing: Bools) -> Floats:
        """Standardised rows, with missing tags at what this mode implies and not what the whole history does."""
        return impute_by_minimum_distance(self.standardise(z), missing, np.zeros_like(self.mean), self.precision)

    def compute_deviance(self, mode_z: Floats) -> Floats:
        """Twice the negative log likelihood of standardised rows, but for a constant."""
        return np.einsum("ij,ij->i", mode_z @ self.precision, mode_z) + self.log_volume


def compute_density_limit(statistic: Floats, rate: float) -> float:
    """The upper `rate` point of a kernel density estimate."""
    from scipy.optimize import brentq

    spread = min(statistic.std(), np.ptp(np.quantile(statistic, [0.25, 0.75])) / 1.34)
    bandwidth = max(0.9 * spread * len(statistic) ** -0.2, 1e-6 * statistic.max(), 1e-9)
    bracket = statistic.min() - 10 * bandwidth, statistic.max() + 10 * bandwidth
    return brentq(lambda limit: scipy.special.ndtr((statistic - limit) / bandwidth).mean() - rate, *bracket)


@dataclass(frozen=True, eq=False)
class SpecificSubspace(Serializable, kind="SpecificSubspace"):
    centre: float  # of the common score in this mode
    spread: float
    curve: Annotated[Floats, Shape("powers", "monitored")]  # powers of the common score by tags
    charts: Annotated[PcaControlCharts, Bind(variables="monitored")]  # of what the curve leaves
    common_limit: float

    @classmethod
    def fit(cls, mode_z: Floats, score: Floats, rate: float, share: float, degree: int = DEGREE) -> Self:
        """`mode_z` holds the mode's rows, standardised within it, and `score` their common score."""
        centre, spread = float(score.mean()), max(float(score.std()), 1e-6)
        powers = _compute_powers(score, centre, spread, degree)
        is_line = not _is_nonlinear(powers, mode_z)
        powers = powers[:, :2] if is_line else powers

        def fit_curve(rows: Bools | slice, slack: bool = is_line) -> tuple[Floats, tuple[Floats, Floats]]:
            curve = np.linalg.lstsq(powers[rows], mode_z[rows])[0].astype(float)
            mean, covariance = compute_moments(mode_z[rows] - powers[rows] @ curve)
            # A line cannot follow the kernel score as it saturates. Without a component of slack along the line,
            # what is left there would give the specific T² a long tail, and so a needlessly high limit.
            return curve, (mean, covariance + slack * np.outer(curve[1], curve[1]))

        def measure(kept: Bools, held: slice) -> Floats:
            curve, residuals = fit_curve(kept)
            specific = components.refit(*residuals).compute_statistics(mode_z[held] - powers[held] @ curve)
            return np.column_stack([specific, (powers[held, 1] - powers[kept, 1].mean()) ** 2])

        all_rows, max_count = slice(None), min(mode_z.shape[1] - 2, len(mode_z) // 2)
        count = (
            PrincipalComponents.from_covariance(
                *fit_curve(all_rows, slack=False)[1], share, max_count
            ).is_retained.sum()
            + is_line
        )
        curve, residuals = fit_curve(all_rows)
        components = PrincipalComponents.from_covariance(
            *residuals, share=1.0, max_count=min(int(count), mode_z.shape[1] - 1)
        )
        held_out = compute_out_of_fold(len(mode_z), measure)
        t2, spe, common = held_out.T
        chart_rate = rate / 3
        limits = np.array(
            [
                compute_density_limit(t2, chart_rate),
                compute_box_limit(spe, chart_rate),
                compute_density_limit(common, chart_rate),
            ]
        )
        limits = compute_chart_limits(held_out, rate, limits)
        return cls(centre, spread, curve, PcaControlCharts(components, limits[:COMMON]), float(limits[COMMON]))

    @property
    def limits(self) -> Floats:
        return np.append(self.charts.limits, self.common_limit)

    def compute_statistics(self, mode_z: Floats, missing: Bools, common: CommonSubspace) -> tuple[Floats, Floats]:
        """Return the three statistics (rows, 3) of the standardised rows `mode_z`, and each tag's contribution."""
        powers = _compute_powers(common.score(mode_z), self.centre, self.spread, len(self.curve) - 1)
        residuals = self.charts.impute_missing(mode_z - powers @ self.curve, missing)
        statistics = np.column_stack([self.charts.components.compute_statistics(residuals), powers[:, 1] ** 2])
        contributions = self.charts.compute_contributions(residuals)
        # Along the common direction the tags are consistent, so rank them by their own deviation.
        common_dominates = statistics[:, COMMON] / self.common_limit > (
            statistics[:, :COMMON] / self.charts.limits
        ).max(axis=1)
        contributions[common_dominates] = np.square(mode_z[common_dominates]) * ~missing[common_dominates]
        return statistics, contributions


def _is_nonlinear(powers: Floats, mode_z: Floats) -> bool:
    """Return whether a polynomial beats a line on held-out time. An unneeded one causes false alarms at its ends."""

    def compute_error(terms: Floats) -> Floats:
        fitted = compute_out_of_fold(
            len(mode_z), lambda kept, held: terms[held] @ np.linalg.lstsq(terms[kept], mode_z[kept])[0]
        )
        return np.square(mode_z - fitted).mean(axis=0) + RIDGE

    return len(mode_z) >= MIN_CURVE_ROWS and bool(
        (compute_error(powers) < MAX_CURVE_ERROR_RATIO * compute_error(powers[:, :2])).any()
    )


def _compute_powers(score: Floats, centre: float, spread: float, degree: int) -> Floats:
    return ((score - centre) / spread)[:, None] ** np.arange(degree + 1)
