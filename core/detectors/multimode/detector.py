"""Common and specific subspaces, for a unit with several operating modes."""

from dataclasses import dataclass
from typing import Annotated, ClassVar, Self

import numpy as np

from plantmap.core.common.arrays import Bools, Floats, Ints
from plantmap.core.common.serialization import Serializable, Shape
from plantmap.core.detectors.base import Detection, Detector
from plantmap.core.detectors.components import SPE, T2
from plantmap.core.detectors.multimode.common_subspace import CommonSubspace
from plantmap.core.detectors.multimode.mixture_modes import MIN_STAY, NOISE, find_mixture_modes
from plantmap.core.detectors.multimode.specific_subspace import COMMON, ModeGaussian, SpecificSubspace
from plantmap.core.detectors.pca import VARIANCE_SHARE
from plantmap.core.detectors.quality import get_quality_mask
from plantmap.core.history.segments import find_segments, subsample_evenly
from plantmap.core.preprocessing.feature_block import FeatureBlock, ReferenceData
from plantmap.core.preprocessing.modes import name_modes
from plantmap.core.settings import Settings

PAPER_VARIANCE_SHARE = 0.95
MAX_ROWS_PER_MODE = 10_000
MIN_ROWS_PER_MODE = 5
IN_CONTROL_TO_SWITCH = 0.8
MATCHING_SHARE = 0.9


def _select_modes(normal: ReferenceData, seed: int) -> tuple[Ints, tuple[str, ...]]:
    """Return the labelled modes of `normal`, or else a mixture's, which keep the model's names if the two agree."""
    known = len(normal.mode_names)
    found = normal.modes if normal.modes_are_labelled else find_mixture_modes(normal.rows.z, seed)
    if normal.modes_are_labelled or found.max() + 1 < known:
        return normal.modes, normal.mode_names
    lasting = found != NOISE
    if (found == normal.modes)[lasting].mean() >= MATCHING_SHARE and found.max() + 1 == known:
        return found, normal.mode_names
    return found, name_modes(normal.rows.z[lasting], found[lasting], normal.tags)


@dataclass(eq=False)
class MultimodeState(Serializable, kind="MultimodeState"):
    evidence: Annotated[Bools, Shape("evidence")]  # whether each recent row was in control under `last_candidate`
    mode: int | None = None  # the confirmed mode
    last_candidate: int | None = None  # the likeliest mode of the latest row


@dataclass(frozen=True, eq=False)
class MultimodeDetector(Detector[MultimodeState], kind="MultimodeDetector"):
    usage_hint: ClassVar[str] = "For a unit that runs in several modes or grades: a change of mode is not a fault."

    mode_names: Annotated[tuple[str, ...], Shape("detector_modes")]
    mode_gaussians: Annotated[tuple[ModeGaussian, ...], Shape("detector_modes")]
    common_subspace: CommonSubspace
    specific_subspaces: Annotated[tuple[SpecificSubspace, ...], Shape("detector_modes")]

    @classmethod
    def fit(cls, normal: ReferenceData, settings: Settings) -> Self:
        modes, names = _select_modes(normal, settings.seed)
        rows = {
            name: normal.rows.z[subsample_evenly(np.flatnonzero(modes == mode), MAX_ROWS_PER_MODE, block=5)]
            for mode, name in enumerate(names)
            if np.count_nonzero(modes == mode) >= MIN_ROWS_PER_MODE
        }
        share = PAPER_VARIANCE_SHARE if settings.preset == "paper" else VARIANCE_SHARE
        return cls.from_modes(rows, get_quality_mask(normal, settings), settings.false_alarm_rate, share)

    @classmethod
    def from_modes(cls, modes: dict[str, Floats], quality: Bools, rate: float, share: float) -> Self:
        """Fit on the rows of each of `modes` at the false-alarm rate `rate`, retaining `share` of the variance."""
        gaussians = tuple(ModeGaussian.fit(z) for z in modes.values())
        standardised = [gaussian.standardise(z) for gaussian, z in zip(gaussians, modes.values(), strict=True)]
        common = CommonSubspace.fit(standardised, quality)
        specifics = tuple(SpecificSubspace.fit(mode_z, common.score(mode_z), rate, share) for mode_z in standardised)
        return cls(tuple(modes), gaussians, common, specifics)

    def create_state(self) -> MultimodeState:
        return MultimodeState(np.zeros(0, dtype=bool))

    def detect(self, rows: FeatureBlock, state: MultimodeState) -> Detection:
        mode_z = [gaussian.impute_missing(rows.z, rows.missing) for gaussian in self.mode_gaussians]
        candidate = np.argmin(
            [gaussian.compute_deviance(z) for gaussian, z in zip(self.mode_gaussians, mode_z, strict=True)], axis=0
        )
        statistics, limits, contributions = self._score_in_modes(candidate, mode_z, rows.missing)
        index = (statistics / limits).max(axis=1)
        confirmed, in_transition = _track_modes(candidate, index <= 1, rows.starts, state)

        if len(pending := np.flatnonzero(candidate != confirmed)):
            confirmed_scores = self._score_in_modes(
                confirmed[pending], [z[pending] for z in mode_z], rows.missing[pending]
            )
            confirmed_index = (confirmed_scores[0] / confirmed_scores[1]).max(axis=1)
            stays = ~in_transition[pending] | (confirmed_index <= index[pending])
            for result, confirmed_result in zip(
                (statistics, limits, contributions, index), (*confirmed_scores, confirmed_index), strict=True
            ):
                result[pending[stays]] = confirmed_result[stays]

        names = np.array([*self.mode_names, ""], dtype=object)
        columns = {
            "mode": names[confirmed],
            "transition": names[np.where(in_transition, candidate, -1)],
            "t2_common": statistics[:, COMMON],
            "t2_common_limit": limits[:, COMMON],
        }
        return Detection(
            index, statistics[:, T2], limits[:, T2], statistics[:, SPE], limits[:, SPE], contributions, columns
        )

    def _score_in_modes(self, modes: Ints, mode_z: list[Floats], missing: Bools) -> tuple[Floats, Floats, Floats]:
        """Return the statistics, limits and contributions of each row under its entry of `modes`."""
        statistics, limits = np.empty((2, len(modes), 3))
        contributions = np.empty(missing.shape)
        for mode in np.flatnonzero(np.bincount(modes)):
            rows, specific = modes == mode, self.specific_subspaces[mode]
            statistics[rows], contributions[rows] = specific.compute_statistics(
                mode_z[mode][rows], missing[rows], self.common_subspace
            )
            limits[rows] = specific.limits
        return statistics, limits, contributions


def _track_modes(candidate: Ints, in_control: Bools, starts: Bools, state: MultimodeState) -> tuple[Ints, Bools]:
    """Each row's confirmed mode, and whether the unit may be moving to its candidate.

    A fault can make another mode the likeliest without fitting it. That is no transition, and never a switch.
    """
    confirmed, in_transition = candidate.copy(), np.zeros(len(candidate), dtype=bool)
    mode, last_candidate = int(candidate[0]) if state.mode is None else state.mode, state.last_candidate
    evidence = state.evidence
    for segment in find_segments(candidate, starts):
        likeliest = int(candidate[segment.start])
        mode = likeliest if starts[segment.start] else mode
        if likeliest == mode or likeliest != last_candidate:
            evidence = in_control[:0]
        last_candidate = likeliest
        if likeliest == mode:
            continue
        earlier, evidence = len(evidence), np.concatenate([evidence, in_control[segment]])
        support = np.convolve(evidence, np.ones(MIN_STAY))[earlier : len(evidence)]
        long_enough = np.arange(earlier, len(evidence)) + 1 >= MIN_STAY
        switches = long_enough & (support >= IN_CONTROL_TO_SWITCH * MIN_STAY)
        pending_rows = int(switches.argmax()) if switches.any() else len(switches)
        confirmed[segment][:pending_rows], in_transition[segment][:pending_rows] = mode, support[:pending_rows] > 0
        mode, evidence = (likeliest, in_control[:0]) if switches.any() else (mode, evidence[-MIN_STAY:])
    state.mode, state.last_candidate, state.evidence = mode, last_candidate, evidence
    return confirmed, in_transition
