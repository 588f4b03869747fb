"""Principal component analysis, with limits set on held-out time."""

from dataclasses import dataclass
from typing import Annotated, ClassVar, Self

import numpy as np

from plantmap.core.common.arrays import Floats
from plantmap.core.common.serialization import Bind
from plantmap.core.detectors.base import Detection, Detector
from plantmap.core.detectors.components import SPE, T2, PcaControlCharts, PrincipalComponents, compute_fold_moments
from plantmap.core.detectors.limits import FOLDS, compute_chart_limits, sample_training_rows, split_time_folds
from plantmap.core.preprocessing.feature_block import FeatureBlock, ReferenceData
from plantmap.core.settings import Settings

VARIANCE_SHARE = 0.999  # leaves SPE to watch the tightest relations, which small faults break first
PAPER_VARIANCE_SHARE = 0.85
MAX_ROWS = 20_000


def fit_charts(z: Floats, rate: float, share: float) -> PcaControlCharts:
    """Fit charts on `z` (rows, tags) that retain `share` of the variance, with the false-alarm rate `rate`."""
    folds = split_time_folds(len(z), FOLDS)
    total_moments, *fold_moments = zip(*compute_fold_moments(z, folds), strict=True)
    # Components beyond half the rows would only describe the noise of those rows.
    components = PrincipalComponents.from_covariance(
        *total_moments, share=share, max_count=min(z.shape[1] - 1, len(z) // 2)
    )
    held_out = [
        components.refit(*others).compute_statistics(z[fold]) for others, fold in zip(fold_moments, folds, strict=True)
    ]
    return PcaControlCharts(components, compute_chart_limits(np.concatenate(held_out), rate))


@dataclass(frozen=True, eq=False)
class PcaDetector(Detector[None], kind="PcaDetector"):
    usage_hint: ClassVar[str] = "The classic T² and SPE charts: for a steady unit, or to compare with other tools."

    charts: Annotated[PcaControlCharts, Bind(variables="monitored")]

    @classmethod
    def fit(cls, normal: ReferenceData, settings: Settings) -> Self:
        share = PAPER_VARIANCE_SHARE if settings.preset == "paper" else VARIANCE_SHARE
        return cls(fit_charts(sample_training_rows(normal, MAX_ROWS), settings.false_alarm_rate, share))

    def create_state(self) -> None:
        return None

    def detect(self, rows: FeatureBlock, state: None) -> Detection:
        z, limits = self.charts.impute_missing(rows.z, rows.missing), self.charts.limits
        statistics = self.charts.components.compute_statistics(z)
        index = (statistics / limits).max(axis=1)
        return Detection(
            index, statistics[:, T2], limits[T2], statistics[:, SPE], limits[SPE], self.charts.compute_contributions(z)
        )
