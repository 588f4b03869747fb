"""The stored description of a model version's training data, from which the version can be retrained."""

from typing import Annotated, Any, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat

from plantmap.app.plant.common.records import Record
from plantmap.core.exploration.labelling import LabelInterval


class LabelRecord(Record):
    """The stored form of a `LabelInterval`."""

    kind: str
    name: str
    spans: list[list[int]]  # the first row and the row after the last

    @classmethod
    def from_interval(cls, interval: LabelInterval) -> Self:
        return cls(kind=interval.kind, name=interval.name, spans=interval.spans)

    def to_interval(self) -> LabelInterval:
        return LabelInterval(self.kind, self.name, self.spans)


class UploadSetup(Record):
    """The training options of an upload."""

    period: PositiveFloat | None = None  # seconds per aligned row
    ignored_tags: Annotated[list[str], Field(alias="ignore")] = Field(default_factory=list)
    healthy_labels: Annotated[list[str], Field(alias="healthy")] = Field(default_factory=list)
    shutdown: dict[str, Any] | None = None  # the value of the public `shutdown` setting
    units: dict[str, str] = Field(default_factory=dict)
    descriptions: dict[str, str] = Field(default_factory=dict)
    # These two override the active version's settings, so False and 0 differ from an absent tag.
    inputs: dict[str, bool] = Field(default_factory=dict)
    min_deviations: dict[str, NonNegativeFloat] = Field(default_factory=dict)


class TrainingEntry(Record):
    """One source of training data: a simulator or a stored history. An imported model's entry has only a name."""

    name: str
    simulator: str | None = None
    history_key: Annotated[str | None, Field(alias="kept")] = None  # a subdirectory of uploads/
    upload_id: Annotated[int | None, Field(alias="upload")] = None
    annotation_id: Annotated[int | None, Field(alias="lesson")] = None
    sample_span: tuple[int, int] | None = None  # the first and last timestamp, if it copies a unit's stored samples
    # The labels and the setup are snapshots from the time of the training.
    labels: Annotated[list[LabelRecord], Field(alias="marks")] = Field(default_factory=list)
    setup: UploadSetup = UploadSetup()
