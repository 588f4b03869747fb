"""Assigns the roles that the options state, and those of counters and labels."""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from plantmap.core.history import Question
from plantmap.core.io.options import ReadContext, Role, build_unknown_column_error
from plantmap.core.io.parsing import vocabulary
from plantmap.core.io.parsing.table import SAMPLE_ROWS, Categories, Column, Table
from plantmap.core.io.parsing.timestamps import TimeAxis

_MAX_CLASS_COUNT = 50


def find_columns(requested: str, names: Sequence[str]) -> list[int]:
    """Return the indices in `names` that `requested` refers to: by name, else ignoring case, else as `#3`."""
    full_name, name = vocabulary.clean_text(str(requested)), vocabulary.split_unit(str(requested))[0]
    return (
        [index for index, each in enumerate(names) if each in (full_name, name)]
        or [index for index, each in enumerate(names) if each.casefold() == name.casefold()]
        or [index for index in range(len(names)) if name == f"#{index + 1}"]
    )


def get_column_references(table: Table) -> list[str]:
    """Return how an option refers to each column of `table`: by name if that is unique, else as `#3`."""
    counts = Counter(column.name for column in table.columns)
    return [each.name if each.name and counts[each.name] == 1 else f"#{each.index + 1}" for each in table.columns]


def assign_role(columns: Iterable[Column], role: Role, context: ReadContext | None = None, reason: str = "") -> None:
    """Give `role` to `columns`. With a `context`, note there that they are left out for `reason`."""
    for column in list(columns):
        column.role = role
        if context:
            context.notes.append(f"Left out column {column!r}: {reason}.")


def confirm_role(table: Table, column: Column, meaning: str, roles: tuple[Role, Role], context: ReadContext) -> None:
    """Raise the `Question` whether `column` has the first of `roles`, which `meaning` describes, or the second."""
    if context.asks_about_roles:
        reference, examples = get_column_references(table)[column.index], ", ".join(column.categories.names[1:4])
        raise Question(
            f"Column {column!r} holds {examples[:60]}. Is it {meaning}, or is it "
            f"{'a tag' if roles[1] == Role.VALUE else 'to be ignored'}?",
            "roles",
            [role.value for role in roles],
            column=reference,
            cli_hint=f'Specify --role "{reference}={roles[0]}" or --role "{reference}={roles[1]}".',
        )


def assign_explicit_roles(table: Table, context: ReadContext) -> None:
    """Assign the roles that the options of `context` give to columns of `table`."""
    options, names = context.options, [column.name for column in table.columns]
    requested: list[tuple[str, str]] = [(name, Role.IGNORE) for name in options.ignore]
    if options.label is not None:
        if not find_columns(options.label, names):
            raise build_unknown_column_error(options.label, names)
        requested.append((options.label, Role.LABEL))
    for name, role in [*requested, *(options.roles or {}).items()]:
        for column in (table.columns[index] for index in find_columns(name, names)):
            if not column.is_explicit:
                assign_role([column], Role(role), context if role == Role.IGNORE else None, "it was to be ignored")
                column.is_explicit = True
    metadata = vocabulary.EXPORT_METADATA | ({"result", "table", "start", "stop"} if "_time" in names else set())
    described = (column for column in table.select(None) if column.key in metadata)
    assign_role(described, Role.IGNORE, context, "it describes the export")


def assign_counters(table: Table, axis: TimeAxis | None, context: ReadContext) -> None:
    """Assign the counter role to the columns of `table` that number its rows, whose times are `axis`."""
    counters = (column for column in table.select(None) if _is_counter(table, column, axis))
    assign_role(counters, Role.COUNTER, context, "it counts rows or time")


def assign_label(table: Table, context: ReadContext) -> None:
    """Assign the label role to one column of `table`, and leave out any other column of ground truth."""
    answers = [
        column
        for column in table.select(None)
        if column.key in vocabulary.GROUND_TRUTH and (column.key == "label" or column.is_integral)
        if not (_may_be_measurement(column) and len(np.unique(column.sample)) > _MAX_CLASS_COUNT)
    ]
    labels = [column for key in vocabulary.LABELS for column in answers if column.key == key] or [
        column
        for column in table.select(None)
        if column.key in vocabulary.POSSIBLE_LABELS
        and not vocabulary.NORMAL.isdisjoint(map(vocabulary.normalize_name, column.get_distinct_texts()))
    ]
    assign_role([] if table.select(Role.LABEL) else labels[:1], Role.LABEL)
    others = (column for column in answers if column.role is None)
    assign_role(others, Role.IGNORE, context, "it holds ground truth, not measurements")


def confirm_label(table: Table, axis: TimeAxis | None, context: ReadContext) -> None:
    """Raise `Question` if a column of the wide `table` is ground truth by its heading, but not by its numbers.

    The codes of states are small or include a code for normal, and each lasts for many rows unless they are shuffled.
    """
    for column in filter(_may_be_measurement, table.select(Role.LABEL, Role.IGNORE)):
        changes_often = axis and np.count_nonzero(np.diff(column.sample)) > max(10, len(column.sample) / 10)
        if changes_often or column.unit or column.sample.min() >= 200:
            confirm_role(table, column, "the label of each row's state", (Role.LABEL, Role.VALUE), context)


def _may_be_measurement(column: Column) -> bool:
    """`Class` and `Fault` also name measurements, unlike `Class label` or `Fault number`."""
    is_ambiguous = column.key in ("class", "fault") and not (column.is_explicit or column.is_textual)
    return is_ambiguous and len(np.unique(column.sample)) > 2


def is_monotonic(steps: np.ndarray, min_fraction: float) -> bool:
    """Return whether at least `min_fraction` of the nonzero `steps` have one sign, and there is such a step."""
    rise_count, fall_count = np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)
    return bool(max(rise_count, fall_count) >= min_fraction * (rise_count + fall_count) > 0)


def varies_within_series(values: np.ndarray, series: Categories) -> bool:
    """Return whether a column's `values` vary within any of `series`. If not, they describe it, as a range does."""
    groups = pd.Series(values).groupby(series.codes)
    return bool((groups.max() > groups.min()).any())


def is_count(column: Column) -> bool:
    """Return whether `column` mostly advances, as elapsed time and row numbers do. They may restart."""
    return is_monotonic(np.diff(column.sample), 0.7) or len(column.sample) == 1 == len(column.numbers)


def is_elapsed_time(column: Column) -> bool:
    """Return whether `column`, whose heading suggests elapsed time, holds it.

    Among the tags, `Hours` may also be a machine's meter, which neither starts with the file nor changes every row.
    """
    steps = np.abs(np.diff(column.sample))
    is_meter = column.index > 1 and column.key in vocabulary.SECONDS_PER_UNIT and len(column.key) > 1 and len(steps) > 0
    return is_count(column) and not (is_meter and (column.sample.min() > steps.max() or not np.median(steps)))


def _restates_time(column: Column, axis: TimeAxis) -> bool:
    """Return whether `column` is a field of the times in `axis`, such as their month, or the time since the first."""
    if (
        column.key in (*vocabulary.CALENDAR_FIELDS, "hour", "minute", "second")
        and (times := axis[:SAMPLE_ROWS].times) is not None
    ):
        return np.array_equal(getattr(times, column.key), column.numbers[:SAMPLE_ROWS], equal_nan=True)
    if (unit := vocabulary.SECONDS_PER_UNIT.get(column.unit)) and len(column.numbers) > 2:
        elapsed = (axis.timestamps[:SAMPLE_ROWS] / 1e6 - axis.timestamps[0] / 1e6) / unit
        return np.allclose(column.numbers[:SAMPLE_ROWS], elapsed, atol=0.01 * abs(np.median(elapsed)))
    return False


def _is_counter(table: Table, column: Column, axis: TimeAxis | None) -> bool:
    if vocabulary.get_elapsed_time_unit(column.name, column.unit) is not None:
        return is_elapsed_time(column)
    if axis and _restates_time(column, axis):
        return True
    if column.key in vocabulary.COUNTERS and column.name != "NO":  # NO is also nitric oxide.
        # A counter changes with the time, unlike the number of a recipe's step.
        is_held = np.diff(column.numbers[:SAMPLE_ROWS]) == 0
        is_held = is_held[np.diff(axis.timestamps[:SAMPLE_ROWS]) != 0] if axis else is_held[:0]
        return column.is_integral and is_count(column) and bool(2 * is_held.sum() <= len(is_held))
    if column.index or column.texts is not None:
        return False
    if not column.name:
        return column.is_integral or (len(table) > 1 and is_count(column))
    steps = np.diff(column.sample)
    if table.is_typed or len(steps) < 10 or len(table.columns) < 3 or not table.header.names[0]:
        return False
    # Whatever its heading, a first column is a row key if it rises ahead of the time, or the axis if there is no time.
    if axis:
        return table.select(Role.TIME)[0].index <= 2 and column.is_integral and bool((steps > 0).all())
    return steps[0] > 0 and np.allclose(steps, steps[0], rtol=1e-3)
