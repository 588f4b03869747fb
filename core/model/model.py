"""A trained monitor for one unit."""

from dataclasses import dataclass, field
from functools import cached_property
from os import PathLike
from typing import Annotated

import numpy as np
import pandas as pd

from plantmap.core.classifiers.base import Classifier
from plantmap.core.common.arrays import Floats, Ints, Texts
from plantmap.core.common.atomic_write import write_atomically
from plantmap.core.common.serialization import Index, Serializable, Shape, validate_object
from plantmap.core.detectors.base import Detector
from plantmap.core.history import History, align_for_scoring
from plantmap.core.history.columns import join_tag_names, require_tags, select_columns
from plantmap.core.io.reader import read_histories
from plantmap.core.maps.base import Map
from plantmap.core.maps.paths import PathModel
from plantmap.core.model.clock import StreamClock
from plantmap.core.model.contributions import MAX_SUSPECTS, ContributionModel
from plantmap.core.model.limit_rules import LimitChecker, parse_limit_rule
from plantmap.core.model.persistence import write_archive
from plantmap.core.model.report import Report
from plantmap.core.model.stream import Stream
from plantmap.core.model.stream_state import StreamState
from plantmap.core.monitoring.fit import MonitorHistory, fit_monitor
from plantmap.core.monitoring.monitor import Monitor
from plantmap.core.monitoring.options import build_monitor_options
from plantmap.core.preprocessing.baseline import Baseline
from plantmap.core.preprocessing.calculated_tags import TagCalculator, select_encoded_columns
from plantmap.core.preprocessing.feature_block import ReferenceData
from plantmap.core.preprocessing.recovery import RecoveryState
from plantmap.core.settings import Settings
from plantmap.core.states import UNKNOWN


@dataclass(frozen=True, eq=False)
class TrainingExamples(Serializable, kind="TrainingExamples"):
    """The training rows that the maps show, in time order."""

    class_indices: Annotated[Ints, Shape("examples"), Index("classes")]
    values: Annotated[Floats, Shape("examples", "tags")]  # of every tag, in engineering units
    suspects: Annotated[
        Ints, Shape("examples", MAX_SUSPECTS), Index("monitored", minimum=-1)
    ]  # indexes into the monitored tags; -1 for none


@dataclass(frozen=True, eq=False, repr=False)
class Model(Serializable, kind="Model"):
    """What `train` returns and `load` reads.

    >>> scores = model.score(frame)
    >>> result = model.stream().step({"TI-101": 181.9, "PI-102": 1841.3})
    """

    tags: tuple[str, ...]
    units: dict[str, str]
    descriptions: dict[str, str]
    period: float | None  # seconds between rows
    settings: Settings
    class_names: tuple[str, ...]  # the modes of normal running, then the taught faults
    class_states: Annotated[tuple[str, ...], Shape("classes")]
    baseline: Baseline
    detector: Detector
    classifier: Classifier
    contribution_model: ContributionModel
    maps: dict[str, Map]
    examples: TrainingExamples
    # A sample of healthy rows, for diagnosis that is fitted on demand. Only format version 1 has derived features.
    reference: ReferenceData
    report: Report
    paths: PathModel | None = None  # None: rows are positioned in their predicted class
    trained_monitor: Monitor | None = None  # None in format version 1
    state_tags: tuple[str, ...] = ()  # text-valued tags that expressions read; their values are codes
    constants: dict[str, float] = field(default_factory=dict)  # the value of each tag that never changed in training

    def __repr__(self) -> str:
        return f"<Plantmap model of {len(self.tags)} tags; states: {', '.join(self.states)}>"

    @property
    def normal(self) -> str:
        return self.class_states[0]

    @cached_property
    def states(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.class_states))

    @property
    def monitored(self) -> tuple[str, ...]:
        return self.reference.tags

    @cached_property
    def monitor(self) -> Monitor:
        """The trained monitor. A model of format version 1 gets a fixed one, fitted on its reference rows."""
        if self.trained_monitor is not None:
            return self.trained_monitor
        rows = self.reference.rows
        index = self.detector.detect(rows, self.detector.create_state()).index
        options = build_monitor_options(self.settings, self.period, self.baseline, self.reference)
        return fit_monitor(MonitorHistory(rows, rows.z, index, np.ones(len(rows), dtype=bool)), options)

    @cached_property
    def source_tags(self) -> tuple[str, ...]:
        """The tags that a file or a source supplies. The calculated tags follow them in `tags`."""
        return self.tags[: len(self.tags) - len(self.settings.calculated_tags)]

    @cached_property
    def state_columns(self) -> list[int]:
        return [self.tags.index(tag) for tag in self.state_tags]

    @property
    def monitored_source_tags(self) -> list[str]:
        return [tag for tag in self.monitored if tag not in self.settings.calculated_tags]

    @cached_property
    def calculator(self) -> TagCalculator:
        return TagCalculator(self.tags, self.settings.calculated_tags, self.state_tags, self.baseline.sensor_health)

    @cached_property
    def limit_checker(self) -> LimitChecker | None:
        """None unless the model has limit rules or constant tags."""
        rules = {
            name: parse_limit_rule(text, self.tags, self.period) for name, text in self.settings.limit_rules.items()
        }
        return (
            LimitChecker(rules, self.constants, self.calculator, self.period or 0.0)
            if rules or self.constants
            else None
        )

    @cached_property
    def state_cells(self) -> Texts:
        """The state of each class, and `unknown` at index -1."""
        return np.array((*self.class_states, UNKNOWN), dtype=object)

    @cached_property
    def mode_cells(self) -> Texts:
        return np.array(self.reference.mode_names, dtype=object)

    @cached_property
    def tag_cells(self) -> Texts:
        """Each tag name, escaped and prefixed with the separator."""
        return np.array([join_tag_names(["", tag]) for tag in self.tags], dtype=object)

    @cached_property
    def suspect_cells(self) -> Texts:
        """`tag_cells` of the monitored tags, and an empty string at index -1."""
        return np.append(self.tag_cells[self.baseline.monitored], "")

    def select_values(self, history: History) -> Floats:
        """Return the values (rows, tags) of `history`, with the calculated tags and the codes of text states."""
        if not (self.settings.calculated_tags or self.state_tags):
            return select_columns(history, self.tags)
        return self.calculator.fill_columns(select_encoded_columns(history, self.tags, self.state_tags))

    def get_dimensions(self) -> dict[str, int]:
        """Return the sizes of the dimensions that the schemas of the components and of their state share."""
        class_count, mode_count = len(self.class_names), len(self.reference.mode_names)
        return self.classifier.get_dimensions() | {
            "tags": len(self.tags),
            "monitored": len(self.monitored),
            "slow_tags": len(self.baseline.level_shift_detector.tags),
            "limit_rules": len(self.settings.limit_rules),
            "constant_tags": len(self.constants),
            "classes": class_count,
            "modes": mode_count,
            "faults": class_count - mode_count,
            "maps": len(self.maps),
            "examples": len(self.examples.values),
            "reference_rows": len(self.reference.rows),
        }

    def validate(self) -> None:
        """Raise `SchemaError` if any field's type, shape or index range is inconsistent with the others."""
        validate_object(self, self.get_dimensions(), "model")

    def create_state(self) -> StreamState:
        """Return the state of a new stream."""
        return StreamState(
            StreamClock(),
            self.baseline.create_state(),
            self.detector.create_state(),
            RecoveryState(),
            self.contribution_model.create_state(),
            self.classifier.create_state(),
            self.monitor.create_state(),
            self.paths.create_state(len(self.maps)) if self.paths else None,
            self.limit_checker.create_state() if self.limit_checker else None,
        )

    def score(self, data: object) -> pd.DataFrame:
        """One row of results per row of `data`: a History, DataFrame or path, or a list of separate runs."""
        scores = []
        for history in read_histories(data):
            require_tags(history, self.monitored_source_tags)
            scores.append(self.stream().score(align_for_scoring(history, self.period)))
        return scores[0] if len(scores) == 1 else pd.concat(scores, ignore_index=True)

    def stream(self, saved: bytes | None = None, *, learn: bool = False, all_maps: bool = False) -> Stream:
        """Return a new stream, or continue the one in `saved`.

        `learn` enables the detector's online learning, and `all_maps` adds position columns for every map.
        """
        return Stream(self, saved, learn=learn, all_maps=all_maps)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the model file to `path`, atomically."""
        self.validate()
        with write_atomically(path) as file:
            write_archive(self, file)
