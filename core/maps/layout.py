"""The radial layout of both maps: operating modes in the centre, faults to the left, and unknown rows to the right.

Fault sites lie on two arcs. Those of the outer arc are behind the gaps of the inner one, so the straight line from
normal to any site crosses no other envelope.
"""

from dataclasses import dataclass
from functools import cached_property
from math import ceil, pi
from typing import Annotated, Self

import numpy as np

from plantmap.core.common.arrays import Floats, Ints
from plantmap.core.common.serialization import Index, Serializable, Shape

MODE_RADIUS = 2.0  # of a mode's envelope, in map units; the index is 1 on its boundary
FAN_HALF_ANGLE = pi / 3  # of the faults' and of the unknown sector; lines within it pass the other modes
_FULL_HALF_ANGLE = 11 / 12 * pi  # of the unknown sector where there is one mode and no fault
_MODE_SPACING = 5.5
_SLOT_SPACING = 5.0  # between the sites of the inner arc: an envelope's width and a gap
_MIN_INNER_RADIUS = 12.0
_ARC_SPACING = 6.5
_MIN_INNER_SLOT_COUNT = 5
_SPARE_SLOT_COUNT = 4  # so many faults can be added before any site moves


@dataclass(frozen=True, eq=False)
class RadialLayout(Serializable, kind="RadialLayout"):
    """The site of each class, and the direction of each tag in the unknown sector."""

    slot_count: int  # odd; even slots are on the inner arc, anticlockwise from the top
    inner_radius: float
    mode_slots: Annotated[Ints, Shape("modes")]  # 0 is the centre; odd slots are above it and even ones below
    fault_slots: Annotated[Ints, Shape("faults")]
    tag_order: Annotated[Ints, Shape("monitored"), Index("monitored")]  # the tags, anticlockwise

    @classmethod
    def fit(
        cls,
        mode_names: tuple[str, ...],
        fault_names: tuple[str, ...],
        fault_directions: Floats,
        tag_order: Ints,
        previous: Self | None = None,
        previous_names: tuple[str, ...] = (),
    ) -> Self:
        """Assign slots so that faults with similar `fault_directions` (faults, dimensions) are adjacent.

        A class in `previous_names`, the class names of `previous`, keeps its slot while the arcs have room.
        """
        old_modes, old_faults = {}, {}
        if previous is not None:
            old_modes = dict(zip(previous_names, previous.mode_slots, strict=False))
            old_faults = dict(zip(previous_names[len(old_modes) :], previous.fault_slots, strict=True))
        used = {old_modes[name] for name in mode_names if name in old_modes}
        free = (slot for slot in range(len(mode_names) + len(old_modes)) if slot not in used)
        mode_slots = np.array([old_modes[name] if name in old_modes else next(free) for name in mode_names])

        fault_slots = np.array([old_faults.get(name, -1) for name in fault_names], dtype=np.int64)
        directions = fault_directions / (np.linalg.norm(fault_directions, axis=1, keepdims=True) + 1e-12)
        if previous is not None and len(fault_names) <= previous.slot_count and (fault_slots >= 0).any():
            slot_count = previous.slot_count
            _fill_free_slots(fault_slots, directions, slot_count)
        else:
            slot_count = 2 * max(_MIN_INNER_SLOT_COUNT, ceil((len(fault_names) + _SPARE_SLOT_COUNT + 1) / 2)) - 1
            fault_slots[order_by_similarity(directions)] = _spread_slots(len(fault_names), slot_count)
        inner_radius = max(
            _MIN_INNER_RADIUS,
            _SLOT_SPACING * (slot_count // 2) / (2 * FAN_HALF_ANGLE),
            2 * _MODE_SPACING * ceil(mode_slots.max() / 2),
        )
        return cls(slot_count, float(inner_radius), mode_slots, fault_slots, tag_order)

    @cached_property
    def sites(self) -> Floats:
        """The centre of each class's envelope, modes first: shape (classes, 2)."""
        heights = _MODE_SPACING * ((self.mode_slots + 1) // 2) * np.where(self.mode_slots % 2, 1, -1)
        angles = pi + FAN_HALF_ANGLE * (2 * self.fault_slots / (self.slot_count - 1) - 1)
        radii = self.inner_radius + _ARC_SPACING * (self.fault_slots % 2)
        return np.column_stack(
            [np.append(np.zeros(len(heights)), radii * np.cos(angles)), np.append(heights, radii * np.sin(angles))]
        )

    @property
    def unknown_half_angle(self) -> float:
        """Half the opening angle of the unknown sector, which is centred on the positive x axis, in radians."""
        return _FULL_HALF_ANGLE if len(self.sites) == 1 else FAN_HALF_ANGLE

    @cached_property
    def tag_angles(self) -> Floats:
        """The angle of the centre of each monitored tag's part of the unknown sector, in radians."""
        ranks = np.argsort(self.tag_order)
        return self.unknown_half_angle * ((2 * ranks + 1) / len(ranks) - 1)


def order_by_similarity(vectors: Floats) -> Ints:
    """Return an order of the rows of `vectors` in which near rows are adjacent: the leaves of a dendrogram."""
    from scipy.cluster.hierarchy import leaves_list, linkage

    if len(vectors) < 3:
        return np.arange(len(vectors))
    return leaves_list(linkage(vectors, "average", optimal_ordering=len(vectors) <= 100)).astype(np.int64)


def _spread_slots(count: int, slot_count: int) -> Ints:
    """Return `count` ascending slots that are spread evenly, all on the inner arc if they fit there."""
    stride = 2 if count <= slot_count // 2 + 1 else 1
    available = (slot_count + stride - 1) // stride
    return stride * ((np.arange(count) + 0.5) * available / max(count, 1)).astype(np.int64)


def _fill_free_slots(slots: Ints, directions: Floats, slot_count: int) -> None:
    """Replace each -1 in `slots` with the free slot nearest to that of the most similar fault."""
    for fault in np.flatnonzero(slots < 0):
        assigned, free = np.flatnonzero(slots >= 0), np.setdiff1d(np.arange(slot_count), slots)
        most_similar = assigned[(directions[assigned] @ directions[fault]).argmax()]
        slots[fault] = free[(np.abs(free - slots[most_similar]) + 2 * (free % 2)).argmin()]  # prefers the inner arc
