"""Each taught fault as a polyline in feature space, from normal through copies of the fault at several severities."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Annotated, NamedTuple, Self

import numpy as np

from plantmap.core.common.arrays import Floats, Ints
from plantmap.core.common.kernels import compile_kernel
from plantmap.core.common.serialization import Serializable, Shape
from plantmap.core.preprocessing.feature_block import FeatureBlock

SEVERITIES = (1 / 16, 1 / 4, 1.0, 4.0, 16.0)  # of a polyline's vertices, as multiples of the taught size
VERTEX_COUNT = len(SEVERITIES)  # per fault; the polyline starts at normal, which is not counted
TAUGHT_VERTEX = SEVERITIES.index(1.0)
_SEVERITY_ROOTS = np.sqrt([0, *SEVERITIES])
_SIGNALS = ("z", "residual", "step", "innovation")


def compute_normal_variances(normal: FeatureBlock) -> dict[str, Floats]:
    """Return the mean square (monitored,) of each signal of the `normal` rows, for `scale_fault`."""
    return {name: np.nanmean(getattr(normal, name) ** 2, axis=0) + 1e-9 for name in _SIGNALS}


def scale_fault(rows: FeatureBlock, normal_variances: dict[str, Floats]) -> Iterator[FeatureBlock]:
    """Yield the `rows` of one fault as they would be at each of `SEVERITIES`.

    Each signal's mean is multiplied by the severity, and so is the part of its variation that exceeds
    `normal_variances`. Noise therefore keeps its normal level at every severity.
    """
    moments = {}
    for name in _SIGNALS:
        signal = getattr(rows, name)
        mean = (filled := np.nan_to_num(signal)).mean(axis=0)
        moments[name] = mean, signal - mean, np.maximum(filled.var(axis=0) / normal_variances[name], 1)
    for severity in SEVERITIES:
        signals = {
            name: severity * mean + variation * np.sqrt((1 + severity**2 * (ratio - 1)) / ratio)
            for name, (mean, variation, ratio) in moments.items()
        }
        yield replace(rows, **signals)


class PolylineMatch(NamedTuple):
    """The nearest point of each fault's polyline to each row."""

    log_odds: Floats  # (rows, faults): of that point against normal; never negative
    severities: Floats  # (rows, faults): of that point
    taught_log_odds: Floats  # (rows, faults): of the fault at its taught size against normal
    best_faults: Ints  # (rows,): the fault with the largest `log_odds`
    positions: Floats  # (rows,): along the best fault's polyline, from 0 (normal) to `VERTEX_COUNT`
    explained_shares: Floats  # (rows,): of the squared distance from normal that the best fault explains


@dataclass(frozen=True, eq=False)
class FaultPolylines(Serializable, kind="FaultPolylines"):
    """The vertices in discriminant coordinates, where normal is the origin and each class has unit covariance."""

    vertices: Annotated[Floats, Shape("discriminants", f"{VERTEX_COUNT}*faults")]
    squared_norms: Annotated[Floats, Shape("faults", VERTEX_COUNT)]
    squared_lengths: Annotated[Floats, Shape("faults", VERTEX_COUNT)]  # of the segment that ends at each vertex

    @classmethod
    def fit(cls, means: Floats, covariance: Floats) -> tuple[Self, Floats]:
        """Return the polylines and the projection (features, discriminants) into their coordinates.

        `means` (faults, VERTEX_COUNT, features) are relative to normal, and `covariance` is the pooled one.
        """
        from scipy.linalg import cholesky, solve_triangular

        factor = cholesky(covariance, check_finite=False)
        whitened = solve_triangular(factor, means.reshape(-1, len(factor)).T, trans="T", check_finite=False)
        basis, vertices = np.linalg.qr(whitened)
        by_fault = vertices.reshape(-1, *means.shape[:2])
        squared_lengths = (np.diff(by_fault, axis=2, prepend=0) ** 2).sum(axis=0) + 1e-9
        polylines = cls(vertices, (by_fault**2).sum(axis=0) + 1e-9, squared_lengths)
        return polylines, solve_triangular(factor, basis, check_finite=False)

    def match_rows(self, discriminants: Floats) -> PolylineMatch:
        """Match rows in discriminant coordinates, shape (rows, discriminants), to every polyline."""
        products, squared_distances = discriminants @ self.vertices, np.square(discriminants).sum(axis=1)
        shape, row_count = (len(products), len(self.squared_norms)), len(products)
        match = PolylineMatch(
            np.zeros(shape),
            np.zeros(shape),
            np.empty(shape),
            np.zeros(row_count, np.int64),
            np.zeros(row_count),
            np.empty(row_count),
        )
        _match_rows(products, squared_distances, self.squared_norms, self.squared_lengths, *match)
        return match


@compile_kernel(allocates=False)
def _match_rows(
    products: Floats,
    squared_distances: Floats,
    squared_norms: Floats,
    squared_lengths: Floats,
    log_odds: Floats,
    severities: Floats,
    taught_log_odds: Floats,
    best_faults: Ints,
    positions: Floats,
    explained_shares: Floats,
) -> None:
    row_count, fault_count = log_odds.shape
    for row in range(row_count):
        for fault in range(fault_count):
            start_log_odds = position = 0.0
            for vertex in range(VERTEX_COUNT):
                end_log_odds = products[row, fault * VERTEX_COUNT + vertex] - squared_norms[fault, vertex] / 2
                if vertex == TAUGHT_VERTEX:
                    taught_log_odds[row, fault] = end_log_odds
                # The log odds are a parabola along the segment.
                squared_length = squared_lengths[fault, vertex]
                slope = end_log_odds - start_log_odds + squared_length / 2
                fraction = min(max(slope / squared_length, 0.0), 1.0)
                peak = start_log_odds + fraction * (slope - fraction * squared_length / 2)
                if peak > log_odds[row, fault]:
                    low, high = _SEVERITY_ROOTS[vertex], _SEVERITY_ROOTS[vertex + 1]
                    log_odds[row, fault], position = peak, vertex + fraction
                    severities[row, fault] = (low + fraction * (high - low)) ** 2
                start_log_odds = end_log_odds
            if fault == 0 or log_odds[row, fault] > log_odds[row, best_faults[row]]:
                best_faults[row], positions[row] = fault, position
        explained_shares[row] = 2 * log_odds[row, best_faults[row]] / (squared_distances[row] + 1e-12)
