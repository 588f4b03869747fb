"""The score columns and the normal bands of a scored block."""

from typing import TYPE_CHECKING

import numpy as np

from plantmap.core.common.arrays import Bools, Floats, Ints
from plantmap.core.common.kernels import compile_kernel
from plantmap.core.model.contributions import rank_suspects
from plantmap.core.model.name_cells import create_blank_cells, format_rankings, format_tags
from plantmap.core.model.scoring import Columns, ScoringBlock
from plantmap.core.states import NO_DATA, SHIFTED, SHUT_DOWN

if TYPE_CHECKING:
    from plantmap.core.model.model import Model

_STATUS_COLUMNS = ("bad_tags", "drift_tags", "alarm_slots")  # these keep their value on unscored rows


def find_suspects(model: Model, block: ScoringBlock, rows: Ints) -> Ints:
    """Return the ranked indices into the monitored tags, padded with -1, for `rows` of `block`."""
    detector_contributions = block.detection.contributions
    contributions = (
        model.contribution_model.compute_contributions(block.deviations, rows)
        if detector_contributions is None
        else detector_contributions[rows]
    )
    monitoring, is_input = block.monitoring, model.monitor.is_input
    _merge_contributions(
        contributions, rows, monitoring.has_contributions, monitoring.contributions, block.rows.missing, is_input
    )
    return rank_suspects(contributions)


@compile_kernel(allocates=False)
def _merge_contributions(
    contributions: Floats, rows: Ints, is_replaced: Bools, replacements: Floats, missing: Bools, is_input: Bools
) -> None:
    """Replace the `contributions` of the block's `rows` where the monitor has its own. Clear those of no suspect."""
    assert contributions.shape == (len(rows), len(is_input))
    for position, row in enumerate(rows):
        for tag in range(len(is_input)):
            contribution = replacements[row, tag] if is_replaced[row] else contributions[position, tag]
            contributions[position, tag] = 0.0 if missing[row, tag] or is_input[tag] else contribution


def build_score_columns(model: Model, block: ScoringBlock) -> Columns:
    """Return the score columns of `block`, except `time`. `abnormal` is NaN for `no data`."""
    detection, classification, count = block.detection, block.classification, len(block.rows)
    monitoring, positions, blank_cells = block.monitoring, block.positions, create_blank_cells(count)
    abnormal, position, numbers = monitoring.is_abnormal, positions[model.settings.map], np.empty((3, count))
    numbers[0], numbers[1], numbers[2] = abnormal, detection.t2_limit, detection.spe_limit
    columns = {
        "abnormal": numbers[0],
        "index": monitoring.index,
        "state": model.state_cells.take(classification.class_indices),
        "confidence": classification.confidence,
        "x": position[:, 0],
        "y": position[:, 1],
        "t2": detection.t2,
        "t2_limit": numbers[1],
        "spe": detection.spe,
        "spe_limit": numbers[2],
        "suspects": blank_cells,
        "bad_tags": blank_cells,
        "mode": model.mode_cells.take(classification.mode_indices),
        "severity": block.severities,
        "drift_tags": blank_cells,
        "alarm_slots": monitoring.open_slots,
        **detection.columns,
    }
    for name, position in positions.items() if block.all_maps else ():
        columns[f"{name}_x"], columns[f"{name}_y"] = position[:, 0], position[:, 1]

    if np.count_nonzero(abnormal):
        rows, columns["suspects"] = abnormal.nonzero()[0], blank_cells.copy()
        columns["suspects"][rows] = format_rankings(model.suspect_cells, find_suspects(model, block, rows))
    if np.count_nonzero(block.bad):
        columns["bad_tags"] = format_tags(model.tag_cells, block.bad)
    if np.count_nonzero(monitoring.is_drifted):
        columns["drift_tags"] = format_tags(model.suspect_cells, monitoring.is_drifted)
        columns["state"][monitoring.is_shifted & ~abnormal] = SHIFTED
    if np.count_nonzero(is_unscored := block.is_unscored):
        for name, column in columns.items():
            if name not in _STATUS_COLUMNS:
                columns[name] = np.where(is_unscored, "" if column.dtype.kind in "OU" else np.nan, column)
        columns["state"][block.no_data] = NO_DATA
        columns["state"][block.shut_down] = SHUT_DOWN
        columns["abnormal"][block.shut_down] = 0
    return columns | block.limit_columns


def compute_bands(model: Model, block: ScoringBlock) -> Floats | None:
    """Return each tag's expected value and half its normal band (2, rows, monitored), if `block` has them.

    They are in engineering units, and NaN for a missing tag, an input or an unscored row.
    """
    if block.monitoring.bands is None:
        return None
    signals, rows, monitor, baseline = block.monitoring.bands, block.rows, model.monitor, model.baseline
    bands, is_unscored = np.empty(signals.shape), block.is_unscored
    _convert_bands(
        signals,
        rows.z,
        rows.missing,
        is_unscored,
        monitor.is_input,
        monitor.gains,
        baseline.mean,
        baseline.scale,
        bands,
    )
    return bands


@compile_kernel(allocates=False)
def _convert_bands(
    signals: Floats,
    z: Floats,
    missing: Bools,
    is_unscored: Bools,
    is_input: Bools,
    gains: Floats,
    mean: Floats,
    scale: Floats,
    bands: Floats,
) -> None:
    """Fill `bands` with the result of `compute_bands`, from the monitor's distances and limits in `signals`."""
    for row in range(len(z)):
        for tag in range(len(scale)):
            factor = np.nan if missing[row, tag] or is_input[tag] or is_unscored[row] else scale[tag]
            bands[0, row, tag] = (z[row, tag] - signals[0, row, tag] / gains[tag]) * factor + mean[tag]
            bands[1, row, tag] = signals[1, row, tag] / gains[tag] * factor
