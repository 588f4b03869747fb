"""The per-row features that detectors and classifiers read."""

from dataclasses import dataclass, fields, replace
from typing import Annotated, Self

import numpy as np

from plantmap.core.common.arrays import Bools, Floats, Ints
from plantmap.core.common.serialization import Bind, Index, Serializable, Shape


@dataclass(eq=False)
class FeatureBlock(Serializable, kind="FeatureBlock"):
    """Consecutive rows of the monitored tags."""

    z: Annotated[Floats, Shape("rows", "monitored")]  # standardised; a missing tag holds what the other tags imply
    missing: Annotated[Bools, Shape("rows", "monitored")]
    starts: Annotated[Bools, Shape("rows")]  # no lag or average uses rows before a start
    # "derived" equals "monitored", or is 0 after `drop_derived_features`.
    step: Annotated[Floats, Shape("rows", "derived")]  # z minus the previous row; NaN after a gap within a run
    residual: Annotated[Floats, Shape("rows", "derived")]  # z minus its conditional mean, in units of its normal spread
    innovation: Annotated[Floats, Shape("rows", "derived")]  # the same, given the two rows before as well
    prediction_distance: Annotated[
        Floats, Shape("rows")
    ]  # per row: the squared Mahalanobis length of the error in predicting it

    @classmethod
    def zeros(cls, rows: int, tags: int) -> Self:
        z, step, residual, innovation = np.zeros((4, rows, tags))
        return cls(z, np.zeros(z.shape, bool), np.zeros(rows, bool), step, residual, innovation, np.zeros(rows))

    def drop_derived_features(self) -> Self:
        """Return the rows without the columns of `step`, `residual` and `innovation`, in a quarter of the memory."""
        empty = np.empty((len(self), 0))
        return replace(self, step=empty, residual=empty, innovation=empty)

    def __len__(self) -> int:
        return len(self.z)

    def __getitem__(self, rows: slice | Bools | Ints) -> Self:
        return replace(self, **{column.name: getattr(self, column.name)[rows] for column in fields(self)})

    def __setitem__(self, rows: slice | Ints, block: Self) -> None:
        for column in fields(self):
            getattr(self, column.name)[rows] = getattr(block, column.name)


@dataclass(frozen=True, eq=False)
class ReferenceData(Serializable, kind="ReferenceData"):
    """Cleaned healthy history in time order, with out-of-fold residuals."""

    rows: Annotated[FeatureBlock, Bind(rows="reference_rows")]
    tags: tuple[str, ...]
    modes: Annotated[Ints, Shape("reference_rows"), Index("modes")]  # per row, an index into `mode_names`
    mode_names: tuple[str, ...]
    modes_are_labelled: bool
    widening: Annotated[Floats, Shape("monitored")] | float = (
        1.0  # the factor by which each tag's residual spread is widened
    )
