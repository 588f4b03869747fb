"""Variable reasoning of the partitioning PCA paper: alarming blocks implicate their tags, and others clear theirs.

The blocks are those of `plantmap.core.detectors.partitioned`.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import numpy as np

from plantmap.core.common.arrays import Bools, Floats, Ints
from plantmap.core.common.concurrency import limit_blas_threads
from plantmap.core.common.formatting import format_list
from plantmap.core.detectors.components import SPE, T2
from plantmap.core.detectors.partitioned import PartitionedDetector, gather_blocks

if TYPE_CHECKING:
    from plantmap.core.model.model import Model

# A non-alarming block clears a tag only if the suspected bias would have added this much to its combined index.
MIN_CLEARING_INDEX = 2.0
MAX_SENTENCES_PER_KIND = 3

_detector_cache: WeakKeyDictionary[Model, PartitionedDetector] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class Block:
    """The control charts of one block of tags."""

    number: int  # from 1
    tags: tuple[str, ...]
    t2: Floats  # T² divided by its limit, for each row of the window
    spe: Floats  # likewise

    @property
    def ratio(self) -> float:
        """The larger of `t2` and `spe` on the last row."""
        return float(max(self.t2[-1], self.spe[-1]))

    @property
    def alarms(self) -> bool:
        return self.ratio > 1


@dataclass(frozen=True, eq=False)
class Reasoning:
    """Every monitored tag is in exactly one of the four groups. `faulty` and `uncertain` are sorted by contribution."""

    faulty: tuple[str, ...]
    uncertain: tuple[str, ...]
    normal: tuple[str, ...]
    missing: tuple[str, ...]
    blocks: tuple[Block, ...]
    chain: tuple[str, ...]  # explanatory sentences; their number is bounded


@limit_blas_threads()
def reason(model: Model, z: Floats, *, missing: Collection[str] = (), abnormal: bool | None = None) -> Reasoning:
    """Classify the monitored tags of `model` as faulty, uncertain, normal or missing.

    `z` is one standardised row (tags,), or a window (rows, tags) whose last row is evaluated. Tags named in `missing`
    and NaN values are neither implicated nor cleared. Some block is often slightly over its limit in normal operation,
    so no tag is faulty unless the row is `abnormal`. If that is None, the blocks' plant-wide alarm decides.
    """
    z = np.atleast_2d(z).copy()
    z[-1, [tag in missing for tag in model.monitored]] = np.nan
    guarded = model.settings.preset != "paper"
    return reason_from_blocks(_get_partitioned_detector(model), model.monitored, z, guarded=guarded, abnormal=abnormal)


def _get_partitioned_detector(model: Model) -> PartitionedDetector:
    if isinstance(model.detector, PartitionedDetector):
        return model.detector
    if model not in _detector_cache:
        _detector_cache[model] = PartitionedDetector.fit(model.reference, model.settings)
    return _detector_cache[model]


def reason_from_blocks(
    detector: PartitionedDetector, tags: Sequence[str], z: Floats, *, guarded: bool, abnormal: bool | None = None
) -> Reasoning:
    """Apply `reason` to the window `z` (rows, tags) with a fitted `detector` and the tag names `tags`.

    With `guarded`, a block clears only tags to whose bias it is sensitive; otherwise the paper's rules apply.
    `abnormal` is as in `reason`.
    """
    members, missing = detector.members, np.isnan(z)
    z = np.where(missing, 0.0, z)
    statistics = detector.compute_statistics(z, missing)
    ratios = statistics / detector.block_limits[:, None, :]
    blocks = tuple(
        Block(number, tuple(tags[tag] for tag in tag_indices), ratio[:, T2], ratio[:, SPE])
        for number, (tag_indices, ratio) in enumerate(zip(members, ratios, strict=True), start=1)
    )
    alarming, has_value = np.array([block.alarms for block in blocks]), ~missing[-1]
    row = detector.charts.impute_missing(gather_blocks(z[-1:], members), gather_blocks(missing[-1:], members))
    contributions, clears = (
        _apply_guarded_rules(detector, row, alarming)
        if guarded
        else _apply_paper_rules(detector, row, alarming, ratios[:, -1])
    )
    clears &= has_value[members]

    implicated = _reduce_any_by_tag(members, alarming[:, None] & has_value[members])
    is_candidate = implicated & ~_reduce_any_by_tag(members, clears)
    candidates = has_value[members] if guarded else is_candidate[members]
    top_tags = members[np.arange(len(members)), np.where(candidates, contributions, -np.inf).argmax(axis=1)]
    if abnormal is None:
        abnormal = bool((statistics[:, -1] > detector.charts.limits).any())
    identifies_tag = alarming & is_candidate[top_tags] & (abnormal or not guarded)
    faulty = np.isin(np.arange(len(tags)), top_tags[identifies_tag])

    max_contributions = np.full(len(tags), -np.inf)
    np.maximum.at(max_contributions, members[alarming], contributions[alarming])
    order = np.argsort(-max_contributions, kind="stable")
    names = np.array(tags, dtype=object)
    faulty_tags, uncertain, cleared = (
        tuple(names[order[group[order]]]) for group in (faulty, is_candidate & ~faulty, implicated & ~is_candidate)
    )
    chain = [
        *_describe_alarming_blocks(
            blocks,
            [tags[tag] if selected else None for tag, selected in zip(top_tags, identifies_tag, strict=True)],
            abnormal,
        ),
        *_describe_clearing_blocks(
            [set(names[tag_indices[selected]]) for tag_indices, selected in zip(members, clears, strict=True)], cleared
        ),
        *([f"No quiet block can clear {format_list(uncertain)}."] if uncertain else []),
        *([] if has_value.all() else [f"Without a reading, {format_list(list(names[~has_value]))} cannot be judged."]),
    ]
    normal = tuple(names[has_value & ~is_candidate])
    return Reasoning(faulty_tags, uncertain, normal, tuple(names[~has_value]), blocks, tuple(chain))


def _reduce_any_by_tag(members: Ints, flags: Bools) -> Bools:
    return np.bincount(members[flags], minlength=members.max() + 1) > 0


def _apply_guarded_rules(detector: PartitionedDetector, row: Floats, alarming: Bools) -> tuple[Floats, Bools]:
    """Return each member's contribution and whether its block clears it, both (blocks, members)."""
    charts, members = detector.block_charts, detector.members
    contributions, biases = charts.compute_contributions(row)[:, 0], charts.estimate_biases(row)[:, 0]
    # Take each tag's suspected bias from the alarming block in which its contribution is largest.
    contribution_order = np.argsort(-contributions[alarming], axis=None)
    implicated, first_indices = np.unique(members[alarming].ravel()[contribution_order], return_index=True)
    suspected_biases = np.full(members.max() + 1, np.inf)
    suspected_biases[implicated] = biases[alarming].ravel()[contribution_order[first_indices]]
    return contributions, ~alarming[:, None] & (
        suspected_biases[members] ** 2 * charts.bias_sensitivity >= MIN_CLEARING_INDEX
    )


def _apply_paper_rules(
    detector: PartitionedDetector, row: Floats, alarming: Bools, ratios: Floats
) -> tuple[Floats, Bools]:
    """As `_apply_guarded_rules`, but with contributions to the larger statistic; every non-alarming block clears."""
    blocks = detector.charts.components
    centred = row[:, 0] - blocks.mean
    scores = np.einsum("bt,btc->bc", centred, blocks.axes)
    t2_contributions = centred * np.einsum("btc,bc->bt", blocks.axes, scores * blocks.is_retained / blocks.variances)
    spe_contributions = np.einsum("btc,bc->bt", blocks.axes, scores * ~blocks.is_retained) ** 2
    limits = detector.block_limits
    contributions = np.where(
        ratios[:, [T2]] > ratios[:, [SPE]], t2_contributions / limits[:, [T2]], spe_contributions / limits[:, [SPE]]
    )
    return contributions, np.repeat(~alarming[:, None], detector.members.shape[1], axis=1)


def _describe_alarming_blocks(
    blocks: Sequence[Block], identified_tags: Sequence[str | None], abnormal: bool
) -> list[str]:
    numbers: dict[str | None, list[int]] = {}
    for block in sorted((block for block in blocks if block.alarms), key=lambda block: -block.ratio):
        numbers.setdefault(identified_tags[block.number - 1], []).append(block.number)
    if not numbers:
        return ["On this row alone every block is quiet, so the blocks accuse no tag."]
    undecided = numbers.pop(None, [])
    implicated = list(numbers)
    sentences = [
        f"{_format_blocks(numbers[tag], 'alarms and points', 'alarm and point')} to {tag}."
        for tag in implicated[:MAX_SENTENCES_PER_KIND]
    ]
    if remaining_tags := implicated[MAX_SENTENCES_PER_KIND:]:
        sentences.append(f"Other blocks point to {format_list(remaining_tags)}.")
    if undecided and (abnormal or implicated):
        sentences.append(f"{_format_blocks(undecided, 'alarms', 'alarm')}, but the likeliest tag is cleared.")
    elif undecided:
        sentences.append(f"{_format_blocks(undecided, 'is', 'are')} over the limit, as can happen in healthy running.")
    return sentences


def _describe_clearing_blocks(cleared_by: Sequence[set[str]], cleared: Sequence[str]) -> list[str]:
    """Describe the non-alarming blocks that clear the highest-ranked of the `cleared` tags."""
    sentences: list[str] = []
    remaining = list(cleared)
    while remaining and len(sentences) < MAX_SENTENCES_PER_KIND:
        block = next(index for index, tags in enumerate(cleared_by) if remaining[0] in tags)
        block_tags = [tag for tag in remaining if tag in cleared_by[block]]
        sentences.append(f"Block {block + 1} is quiet and clears {format_list(block_tags)}.")
        remaining = [tag for tag in remaining if tag not in cleared_by[block]]
    return [*sentences, f"Other quiet blocks clear {format_list(remaining)}."] if remaining else sentences


def _format_blocks(numbers: Sequence[int], singular: str, plural: str) -> str:
    return f"Block {numbers[0]} {singular}" if len(numbers) == 1 else f"Blocks {format_list(numbers)} {plural}"
