"""Classify a deviation as an operating-point shift or a broken correlation, and reconstruct suspect tags."""

import numpy as np

from plantmap.core.common.arrays import Floats
from plantmap.core.preprocessing.feature_block import ReferenceData
from plantmap.core.preprocessing.residuals import StaticGaussianModel

OUTSIDE = "The unit is outside the range of its normal history, but its tags still move together much as before."
DISAGREE = "The tags disagree with each other: they no longer move together as they did in normal running."

_MIN_COMMON_VARIANCE = 1.2  # a principal direction with more variance than this represents correlated tags
_MIN_COMMON_FRACTION = 0.7  # of the excess variance, that must lie along those directions for `OUTSIDE`
_MIN_TAGS_FOR_PAIR, _MAX_TAGS_FOR_PAIR = 5, 200
_PAIR_RIDGE = 1e-4  # smaller than the model's, to resolve the precise relations that tell pairs apart
_MIN_SINGLE_RATIO = 3.0  # the best single tag must leave this multiple of the limit


def classify_cause(reference: ReferenceData, z: Floats) -> str:
    """Return `OUTSIDE` or `DISAGREE` for the standardised rows `z` (rows, tags).

    The result is `OUTSIDE` if the deviation from `reference` lies mainly along its correlated principal directions.
    """
    reference_z = reference.rows.z
    centre = reference_z.mean(axis=0)
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(reference_z.T)))
    is_common = variances > _MIN_COMMON_VARIANCE
    if not is_common.any():
        return OUTSIDE  # uncorrelated tags have no correlation to break
    reference_squares, current_squares = ((reference_z - centre) @ axes) ** 2, (((z - centre) @ axes) ** 2).mean(axis=0)
    weights = is_common / (variances + 0.01)
    exceeds_limit = current_squares @ weights > np.quantile(reference_squares @ weights, 0.99)
    excess = np.maximum(current_squares - variances, 0)
    return OUTSIDE if exceeds_limit and excess[is_common].sum() > _MIN_COMMON_FRACTION * excess.sum() else DISAGREE


def find_biased_pair(reference: ReferenceData, offsets: Floats) -> list[int]:
    """Return the two tags whose joint reconstruction explains `offsets` (tags,) if no single tag does, or else [].

    `offsets` is a standardised row relative to its origin. The largest contribution can belong to a third tag, and
    so can the best second tag after the best first, so all pairs are tried.
    """
    if not _MIN_TAGS_FOR_PAIR <= len(offsets) <= _MAX_TAGS_FOR_PAIR or len(reference.mode_names) > 1:
        return []
    centre = reference.rows.z.mean(axis=0)
    precision = np.linalg.inv(np.cov(reference.rows.z.T) + _PAIR_RIDGE * np.eye(len(centre)))
    centred = reference.rows.z - centre
    limit = np.quantile(np.vecdot(centred @ precision, centred), 0.99)
    gradient, diagonal = precision @ (offsets - centre), precision.diagonal()
    distance = gradient @ (offsets - centre)
    # The fall in Mahalanobis distance when tags i and j are both reconstructed.
    numerators = np.outer(gradient**2, diagonal) - precision * np.outer(gradient, gradient)
    determinants = np.outer(diagonal, diagonal) - precision**2
    np.fill_diagonal(determinants, np.inf)
    reductions = (numerators + numerators.T) / determinants
    after_single, after_pair = distance - (gradient**2 / diagonal).max(), distance - reductions.max()
    if after_single < _MIN_SINGLE_RATIO * limit or after_pair > limit:
        return []
    pair = np.array(np.unravel_index(reductions.argmax(), reductions.shape))
    biases = np.linalg.solve(precision[np.ix_(pair, pair)], gradient[pair])
    return pair[np.argsort(-np.abs(biases))].tolist()


def compute_expected_z(
    static_model: StaticGaussianModel, z: Floats, suspects: list[int], evaluated_row_count: int, known_count: int = 0
) -> tuple[Floats, list[int]]:
    """Reconstruct the tag indices `suspects` in `z` (rows, tags) from the trusted tags, using `static_model`.

    Returns the expected values (rows, suspects) in standard deviations, and the indices into `suspects` of the tags
    that explain the deviation. A suspect is among them only if it still deviates in the last `evaluated_row_count` rows
    after the earlier ones are reconstructed, so that one faulty sensor does not implicate correlated tags. The
    first `known_count` suspects are known to be faulty.
    """
    expected = np.empty((len(z), len(suspects)))
    faulty_indices = list(range(known_count))
    for suspect_index, tag in list(enumerate(suspects))[known_count:]:
        expected[:, suspect_index] = _reconstruct_tags(
            static_model, z, [suspects[index] for index in faulty_indices] + [tag]
        )[:, tag]
        error = (z[-evaluated_row_count:, tag] - expected[-evaluated_row_count:, suspect_index]) / static_model.spread[
            tag
        ]
        if not faulty_indices or ((error**2).mean() > 12 and 2 * (len(faulty_indices) + 1) <= z.shape[1]):
            faulty_indices.append(suspect_index)
    expected[:, faulty_indices] = _reconstruct_tags(
        static_model, z, tags := [suspects[index] for index in faulty_indices]
    )[:, tags]
    return expected, faulty_indices


def _reconstruct_tags(static_model: StaticGaussianModel, z: Floats, tags: list[int]) -> Floats:
    missing = np.zeros(z.shape, dtype=bool)
    missing[:, tags] = True
    return static_model.impute_missing(z, missing)
