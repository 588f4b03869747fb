"""Partitioning PCA: a small model for the tags that dominate each principal component.

Wang, Liu, Li and Zhang, "Fault diagnosis of chemical processes based on partitioning PCA and variable reasoning
strategy".
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, ClassVar, Self

import numpy as np
import scipy

from plantmap.core.common.arrays import Bools, Floats, Ints
from plantmap.core.common.serialization import Index, Shape
from plantmap.core.detectors.base import Detection, Detector
from plantmap.core.detectors.components import SPE, T2, PcaControlCharts, PrincipalComponents, compute_moments
from plantmap.core.detectors.limits import (
    MIN_LIMIT,
    compute_box_limit,
    compute_chart_limits,
    compute_out_of_fold,
    sample_training_rows,
)
from plantmap.core.preprocessing.feature_block import FeatureBlock, ReferenceData
from plantmap.core.settings import Settings

PLANT_SHARE = 0.85
BLOCK_SHARE = 0.99
PAPER_BLOCK_SHARE = 0.95
MAX_ROWS = 20_000
MAX_CHUNK_VALUES = 500_000  # blocks overlap, so gathering their tags multiplies a row


def partition_tags(plant: PrincipalComponents) -> Ints:
    """Blocks by tags: the leading tags of each kept component and of the residual, as few as cover every tag."""
    squared = plant.axes.T**2
    weights = squared[plant.is_retained]
    if not plant.is_retained.all():
        weights = np.vstack([weights, squared[~plant.is_retained].mean(axis=0)])
    ranked = np.argsort(-weights, axis=1, kind="stable")
    best_rank = np.argsort(ranked, axis=1).min(axis=0)
    members = np.sort(ranked[:, : max(2, best_rank.max() + 1)], axis=1)
    return members[np.sort(np.unique(members, axis=0, return_index=True)[1])]


def compute_theoretical_limits(components: PrincipalComponents, rows: int, rate: float) -> Floats:
    """Hotelling's limit for T² and Jackson and Mudholkar's for SPE, which assume independent Gaussian rows."""
    kept = components.is_retained.sum(axis=-1)
    degrees_of_freedom = np.maximum(rows - kept, 1)
    t2 = kept * (rows**2 - 1) / (rows * degrees_of_freedom) * scipy.special.fdtri(kept, degrees_of_freedom, 1 - rate)
    residual_variances = np.where(components.is_retained, 1e-12, components.variances)
    first, second, third = ((residual_variances**power).sum(axis=-1) for power in (1, 2, 3))
    skew = 1 - 2 * first * third / (3 * second**2)
    h = np.maximum(skew, 0.001)
    root = scipy.special.ndtri(1 - rate) * h * np.sqrt(2 * second) / first + 1 + second * h * (h - 1) / first**2
    spe = np.where(
        skew > 0.001, first * root ** (1 / h), second / first * scipy.special.chdtri(first**2 / second, rate)
    )
    return np.maximum(np.stack([t2, spe], axis=-1), MIN_LIMIT)


def gather_blocks(values: np.ndarray, members: Ints) -> np.ndarray:
    """Reshape `values` (rows, tags) to (blocks, rows, block tags), by the tag indices `members`."""
    return values.T[members].mT


def _compute_block_moments(z: Floats, members: Ints) -> tuple[Floats, Floats]:
    mean, covariance = compute_moments(z)
    return mean[members], covariance[members[:, :, None], members[:, None, :]]


def _split_chunks(rows: int, members: Ints) -> list[slice]:
    size = max(64, MAX_CHUNK_VALUES // members.size)
    return [slice(start, start + size) for start in range(0, max(rows, 1), size)]


@dataclass(frozen=True, eq=False)
class PartitionedDetector(Detector[None], kind="PartitionedDetector"):
    usage_hint: ClassVar[str] = "Watches small groups of related tags: for faults that upset only a few of many."

    members: Annotated[Ints, Shape("blocks", "variables"), Index("monitored")]  # blocks by tags
    charts: PcaControlCharts  # with the limits of the plant alarm, which all blocks share
    block_limits: Annotated[Floats, Shape("blocks", 2)]  # each chart's own limit, for reasoning

    @classmethod
    def fit(cls, normal: ReferenceData, settings: Settings) -> Self:
        z = sample_training_rows(normal, MAX_ROWS)
        if settings.preset == "paper":
            return cls.from_rows(z, settings.false_alarm_rate, PAPER_BLOCK_SHARE, textbook=True)
        return cls.from_rows(z, settings.false_alarm_rate)

    @classmethod
    def from_rows(cls, z: Floats, rate: float, block_share: float = BLOCK_SHARE, textbook: bool = False) -> Self:
        """Fit on `z` (rows, tags) at the false-alarm rate `rate`. Each block retains `block_share` of its variance.

        `textbook` selects theoretical limits for the blocks' own charts.
        """
        members = partition_tags(PrincipalComponents.from_covariance(*compute_moments(z), PLANT_SHARE))
        blocks = PrincipalComponents.from_covariance(*_compute_block_moments(z, members), block_share)

        def measure(kept: Bools, held: slice) -> Floats:
            fold, held_out_rows = blocks.refit(*_compute_block_moments(z[kept], members)), z[held]
            parts = [
                fold.compute_statistics(gather_blocks(held_out_rows[chunk], members))
                for chunk in _split_chunks(len(held_out_rows), members)
            ]
            return np.concatenate(parts, axis=1).swapaxes(0, 1)

        held_out = compute_out_of_fold(len(z), measure)
        alarm_limits = compute_chart_limits(held_out.reshape(len(z), -1), rate).reshape(-1, 2)
        own_limits = compute_theoretical_limits(blocks, len(z), rate) if textbook else compute_box_limit(held_out, rate)
        return cls(members, PcaControlCharts(blocks, alarm_limits), np.clip(own_limits, MIN_LIMIT, alarm_limits))

    @cached_property
    def block_charts(self) -> PcaControlCharts:
        return PcaControlCharts(self.charts.components, self.block_limits)

    def compute_statistics(self, z: Floats, missing: Bools) -> Floats:
        """Return T² and SPE (blocks, rows, 2) of `z` (rows, tags), imputing the `missing` cells."""
        parts = [
            self.charts.compute_statistics(
                gather_blocks(z[chunk], self.members), gather_blocks(missing[chunk], self.members)
            )
            for chunk in _split_chunks(len(z), self.members)
        ]
        return np.concatenate(parts, axis=1)

    def create_state(self) -> None:
        return None

    def detect(self, rows: FeatureBlock, state: None) -> Detection:
        """Blocks have different limits, so `t2` and `spe` are the worst block's, as multiples of its limit."""
        worst = (self.compute_statistics(rows.z, rows.missing) / self.charts.limits[:, None, :]).max(axis=0)
        return Detection(worst.max(axis=1), worst[:, T2], 1.0, worst[:, SPE], 1.0)
