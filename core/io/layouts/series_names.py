"""Decides from a table's structure whether its rows belong to several series, and names each row's series."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from plantmap.core.common.arrays import Bools, Ints
from plantmap.core.common.errors import InputError
from plantmap.core.history import Question
from plantmap.core.io.layouts.quality import CodeGroup, is_unprefixed_quality
from plantmap.core.io.layouts.roles import varies_within_series
from plantmap.core.io.layouts.runs import is_identifier_heading, unify_variants
from plantmap.core.io.options import Layout, ReadContext, Role
from plantmap.core.io.parsing import vocabulary
from plantmap.core.io.parsing.table import Categories, Codes, Column, Table
from plantmap.core.io.parsing.timestamps import TimeAxis, TimeKind
from plantmap.core.io.parsing.vocabulary import ASSETS, TAG_NAMES, VALUES, is_unit, normalize_name

_PROBE_COLUMN_COUNT = 3  # The numeric columns whose levels are compared between candidate series.
_EVIDENCE_ROWS = 30_000


class _Interleaving(NamedTuple):
    """How a candidate column changes between consecutive rows in time order, within the series found so far."""

    switch_count: int = 0
    switch_rate: float = 0.0
    is_simultaneous: bool = False  # Its values share timestamps.
    is_complete: bool = False  # Most of its values occur at each timestamp, and none twice.
    is_blockwise: bool = False  # The file has its values in blocks whose time ranges overlap.
    jump_fraction: float = 0.0  # Of the probed measurements, those that jump when it changes.


@lru_cache(maxsize=50_000)
def is_name_heading(name: str) -> bool:
    """Return whether a numeric column with the heading `name` may identify series."""
    return normalize_name(name) in TAG_NAMES or normalize_name(name) in ASSETS or is_identifier_heading(name)


def holds_units(column: Column) -> bool:
    """Return whether `column` holds mostly engineering units. Among numbers, `N/A` is a status."""
    texts = column.get_distinct_texts(100)
    return 2 * sum(map(is_unit, texts)) > len(texts) and not column.has_numbers


def find_series_names(table: Table, axis: TimeAxis | None, context: ReadContext) -> Categories | None:
    """Assign the name role and return each row's series, or None for a wide table. Raise `Question` if unsure."""
    if (layout := context.options.layout) == Layout.WIDE:
        return None
    measurements = [column for column in table.select(None, Role.VALUE) if not is_unprefixed_quality(column)]
    finder = _NameFinder(table, axis, measurements)
    columns = table.select(Role.NAME) or finder.search_columns(layout == Layout.LONG, context.notes)
    if not columns and (others := _find_misleading_headings(table, axis, measurements)):
        finder = _NameFinder(table, axis, sorted(measurements + others, key=lambda column: column.index))
        columns = finder.search_columns(layout == Layout.LONG, context.notes)
    for column in columns:
        # `t` and `T` may be two tags, so only a rare variant is a typing error.
        finder.add_names(unify_variants(column.identifiers, max_ratio=0.25))
    finder.search_sections(context.notes)
    if finder.series is None and layout == Layout.LONG:
        raise InputError("The long layout needs a column of tag names. Give one column the role 'name'.")
    if finder.series is not None and axis is None:
        raise InputError(
            "A column seems to name the tag of each row, but there is no time column. Export the timestamps too, "
            "or use --layout wide."
        )
    return finder.series


def _find_misleading_headings(table: Table, axis: TimeAxis | None, measurements: list[Column]) -> list[Column]:
    """Return the columns that only their headings keep from naming the tags of the single one of `measurements`.

    Unlike names, quality codes have one prevailing value, and runs follow one another in calendar time.
    """
    if axis is None or sum(not column.is_textual for column in measurements) != 1:
        return []
    codes = (column for column in table.select(None) if column not in measurements)
    runs = table.select(Role.RUN) if axis.kind != TimeKind.ELAPSED else []
    return [column for column in codes if CodeGroup(column.name, {column: None}).usual is None] + runs


class _NameFinder:
    def __init__(self, table: Table, axis: TimeAxis | None, values: list[Column]) -> None:
        self._table, self._axis = table, axis
        self.series: Categories | None = None
        self._question: Question | None = None
        self._has_value_heading = any(column.key in VALUES for column in values)
        self._texts = [column for column in values if column.key not in VALUES and column.is_categorical]
        self._numeric = [column for column in values if column not in self._texts]

    def search_columns(self, is_long: bool, notes: list[str]) -> list[Column]:
        """Assign the name role to the columns that split the rows into series, and return them from the outermost."""
        if self._axis is None and not (self._has_value_heading or is_long or (self._texts and len(self._numeric) <= 2)):
            return []
        numeric = self._numeric if len(self._numeric) > 1 else []
        identifiers = [
            column
            for column in numeric
            if is_name_heading(column.name) or len(numeric) == 2 or (column is numeric[0] and len(numeric) <= 4)
            if column.key not in VALUES and (column.is_integral or 10 * len(set(column.sample)) < len(column.sample))
        ]
        labels = self._table.select(Role.LABEL) if len(self._numeric) == 1 else []
        candidates = [column for column in (*self._texts, *identifiers, *labels) if not column.is_explicit]
        candidates.sort(
            key=lambda each: (
                each.key not in TAG_NAMES,
                holds_units(each) or (each.texts is not None and len(each.texts.dictionary) == len(self._table)),
                each not in self._texts,
                each.key in ("name", "field"),
                all(" " in text for text in each.get_distinct_texts(20)),  # Descriptions.
            )
        )
        found: list[Column] = []
        for is_last_pass in (False, True):  # An outer level, such as a site, shows only within the inner series.
            for column in (each for each in candidates if each not in found):
                candidate = column.identifiers
                is_plausible = column.texts is not None or len(candidate.names) <= len(self._table) / 2
                if (is_long and is_last_pass and is_plausible and not found) or self._splits_series(column, candidate):
                    found.append(column)
                    column.role = Role.NAME
                    notes.append(f"Column {column!r} names the series of each row.")
                    self.add_names(candidate)
            if not (found or is_long):
                break
        if self._question and not found:
            raise self._question
        self.series = None
        return sorted(found, key=lambda each: (each is candidates[0] and each.key in TAG_NAMES, each.index))

    def search_sections(self, notes: list[str]) -> None:
        """Name the series after their sheets or titles, if the table's sections overlap in time with other values."""
        table, axis, sections = self._table, self._axis, self._table.sections
        if len(sections) < 2 or axis is None or (axis.kind == TimeKind.ELAPSED and not self._has_value_heading):
            return
        codes = np.repeat(np.arange(len(sections)), np.diff([*(section.start for section in sections), len(table)]))
        probes = pd.DataFrame({column.index: column.numbers for column in self._numeric[:_PROBE_COLUMN_COUNT]})
        evidence = self._measure_interleaving(codes, ~probes.assign(time=axis.timestamps).duplicated().to_numpy(), [])
        if evidence.switch_rate <= 0.2 or evidence.switch_count < len(sections):
            return
        titles = zip(*(section.titles for section in sections), strict=False)
        sources = [section.source for section in sections]
        are_numbered = all(source.endswith(str(number)) for number, source in enumerate(sources, 1))
        have_default_names = are_numbered and sources[0][:-1].isalpha()  # As `Sheet1`, so a title says more.
        options = [*reversed(list(titles))]
        options.insert(len(options) if have_default_names else 0, sources)
        if (names := next((names for names in options if all(names) and len(set(names)) > 1), None)) is None:
            raise InputError(
                "The header occurs again above rows for the same time range with different values. "
                "Give each block's columns their own names, or export each block to its own file."
            )
        name_codes, distinct = pd.factorize(np.array(["", *names], object))
        inner, self.series = self.series, Categories(name_codes[codes + 1], distinct)
        if inner is not None:
            self.add_names(inner)
        notes.append("Sheets or blocks overlap in time, so their tags are named after them.")

    def add_names(self, added: Categories) -> None:
        """Subdivide the series by `added`, whose names come last, as in `R1.Level`."""
        if self.series is not None:
            codes, pairs = pd.factorize(self.series.codes * np.int64(len(added.names)) + added.codes)
            parts = zip(
                self.series.names[pairs // len(added.names)], added.names[pairs % len(added.names)], strict=True
            )
            added = Categories(
                codes, np.array([".".join(filter(None, each)).removesuffix(".value") for each in parts], object)
            )
        self.series = added

    def _splits_series(self, column: Column, candidate: Categories) -> bool:
        names = candidate.names[1:]
        values = [each for each in self._numeric if each is not column and each.role != Role.NAME]
        is_first, is_text, is_single = self.series is None, column.texts is not None, len(values) == 1
        is_generic = self._has_value_heading and is_single
        is_known = is_first and column.key in TAG_NAMES and self._has_value_heading
        if not len(names) or not values:
            return is_known and is_single
        if column.key in vocabulary.UNIT_HEADINGS and any(map(is_unit, names)):
            return False
        if column.key in vocabulary.DESCRIPTIONS and not is_first:
            return False
        is_state = all(normalize_name(name) in vocabulary.BINARY_STATES for name in names) or all(map(is_unit, names))
        if len(names) == 1 and not is_known:  # The export of one tag, under an unfamiliar heading.
            is_tag_name = is_text and not is_state and any(char.isdigit() or char in "/\\._" for char in names[0])
            return is_first and is_generic and is_tag_name and len(self._texts) == 1 and column.role != Role.RUN
        evidence = self._measure_interleaving(candidate.codes, candidate.codes != 0, values)
        if is_known:
            return evidence.is_simultaneous or not _has_other_measurements(candidate, values, evidence)
        if not is_first and is_text and (column.key in ASSETS or column.key in TAG_NAMES):
            return evidence.switch_count > 0
        series_count = (
            len(names) if self.series is None else len(pd.unique(self.series.codes << np.int64(32) | candidate.codes))
        )
        if series_count > len(candidate.codes) / (2 if is_text else 3):  # Remarks or sample numbers rarely recur.
            return is_text and evidence.is_simultaneous and is_single
        if evidence.is_blockwise and self._axis and self._axis.kind == TimeKind.ELAPSED and not is_generic:
            return is_text and is_single and evidence.jump_fraction > 0  # Otherwise runs that each start at zero.
        is_named = is_name_heading(column.name)
        if not (is_text or is_named):  # An integer measurement can look simultaneous by chance.
            is_rotating = evidence.jump_fraction > 0 and evidence.switch_rate > 0.9
            is_shared = evidence.is_simultaneous or evidence.is_blockwise
            is_certain = (evidence.is_complete and is_single) or (is_rotating and (is_generic or is_shared))
            is_cyclic = (1 - evidence.switch_rate) * len(names) < 0.3 and evidence.switch_count > 10 * len(names)
            is_suspect = is_rotating or evidence.is_complete or (is_single and (is_cyclic or evidence.is_blockwise))
            is_suspect &= len(pd.unique(values[0].numbers)) > 2 * len(names)
        elif column.role == Role.RUN:  # Runs on parallel units overlap too, but at similar levels.
            is_suspect = evidence.is_simultaneous or evidence.is_blockwise or evidence.switch_rate > 0.5
            is_certain = is_suspect and is_text and evidence.jump_fraction > 0
        elif evidence.is_simultaneous or evidence.is_blockwise:
            return True
        elif (is_state and not is_named) or column.role == Role.LABEL:
            is_certain, is_suspect = False, is_single and evidence.switch_rate > 0.5 and evidence.jump_fraction > 0
            is_suspect &= evidence.switch_count >= 4
        elif evidence.switch_rate > 0.5 and evidence.switch_count >= 4:  # It alternates, as a phase or a shift may.
            is_certain = evidence.jump_fraction == 1 or is_generic or not is_first or (is_text and is_named)
            is_suspect = evidence.jump_fraction > 0 or (is_single and evidence.switch_count >= 2 * len(names))
        else:  # Tags that follow one another in time resemble the grades or phases of one tag.
            recurs = evidence.switch_count >= 2 * len(names)
            jumps = evidence.jump_fraction > 0 and column.key not in vocabulary.POSSIBLE_LABELS
            is_certain, is_suspect = False, is_single and (jumps or (is_generic and recurs))
        if is_suspect and is_first and not self._question:
            self._question = Question(
                f"Does column {column!r}, with values such as {names[0]!r}, name the tag of each row (long layout), "
                "or is it one more column beside the tags (wide layout)?",
                "layout",
                (Layout.LONG.value, Layout.WIDE.value),
                cli_hint="Specify --layout long or --layout wide.",
            )
        return is_certain

    def _measure_interleaving(self, codes: Codes, row_mask: Bools, values: list[Column]) -> _Interleaving:
        axis = self._axis or TimeAxis(np.arange(len(codes)), TimeKind.ELAPSED)
        timestamps = axis.timestamps
        groups = np.zeros(len(codes), np.int64) if self.series is None else self.series.codes
        rows = np.flatnonzero(row_mask & axis.is_timed)
        if (stride := len(rows) // max(_EVIDENCE_ROWS, 20 * int(codes.max()))) > 1:  # Twenty spans of time suffice.
            edges = np.quantile(timestamps[rows[:: stride + 1]], np.linspace(0, 1, 20 * stride + 1), method="lower")
            starts, stops = edges[:-1:stride], edges[1::stride]
            rows = rows[timestamps[rows] <= stops[np.searchsorted(starts[1:], timestamps[rows], "right")]]
        # Only the series within which `codes` vary are evidence.
        reference_codes = np.zeros(groups.max() + 1, np.int64)
        reference_codes[groups[rows]] = codes[rows]
        if not len(rows := rows[np.isin(groups[rows], groups[rows][codes[rows] != reference_codes[groups[rows]]])]):
            return _Interleaving()

        def find_switches(order: Ints) -> Bools:
            return (np.diff(codes[order]) != 0) & (np.diff(groups[order]) == 0)

        by_time = rows[np.lexsort((timestamps[rows], groups[rows]))]
        switches, pair_count = find_switches(by_time), np.count_nonzero(np.diff(groups[by_time]) == 0)
        count, file_count = int(switches.sum()), find_switches(rows[np.argsort(groups[rows], kind="stable")]).sum()
        jump_fraction = 0.0
        if values and (count > 0.2 * pair_count or len(values) == 1):
            by_series = by_time[np.lexsort((codes[by_time], groups[by_time]))]
            is_within = (np.diff(codes[by_series]) == 0) & (np.diff(groups[by_series]) == 0)
            probes = [column.index for column in values[:_PROBE_COLUMN_COUNT]]
            jumps, steps = (
                pd.DataFrame(np.abs(np.diff(self._table.numbers[np.ix_(order, probes)], axis=0))[mask]).mean()
                for order, mask in ((by_time, switches), (by_series, is_within))
            )
            # Few switches need larger jumps as evidence. A constant measurement is no evidence.
            is_jump = jumps > (3 if count > 0.2 * pair_count else 10) * steps
            jump_fraction = is_jump.sum() / max(1, (jumps + steps > 0).sum())
        cells = pd.DataFrame({"group": groups[rows], "time": timestamps[rows], "code": codes[rows]})
        sample_count = len(cells.drop_duplicates(["group", "time"]))
        return _Interleaving(
            count,
            count / pair_count,
            is_simultaneous=bool((switches & (np.diff(timestamps[by_time]) == 0)).sum() > 0.2 * pair_count),
            is_complete=len(cells) > 0.7 * sample_count * cells["code"].nunique() and not cells.duplicated().any(),
            is_blockwise=bool(count > 2 * file_count + 2 and count > 0.05 * pair_count),
            jump_fraction=float(jump_fraction),
        )


def _has_other_measurements(candidate: Categories, values: list[Column], evidence: _Interleaving) -> bool:
    """Return whether `Name` and `Value` are just two columns of a wide table."""
    annotations = vocabulary.AGGREGATES | TAG_NAMES | VALUES
    others = [column for column in values if "value" not in column.key and column.key not in annotations]
    if not others or evidence.is_blockwise:
        return False
    varying_count = sum(varies_within_series(column.numbers, candidate) for column in others)
    return len(candidate.names) > len(candidate.codes) / 2 + 1 or varying_count >= (
        2 if evidence.switch_rate > 0.2 else 1
    )
