"""The long layout: each row belongs to the series that its name columns give."""

from dataclasses import replace

import numpy as np
import pandas as pd

from plantmap.core.common.errors import InputError
from plantmap.core.history import History
from plantmap.core.history.limits import check_shape
from plantmap.core.io.layouts.roles import assign_role, varies_within_series
from plantmap.core.io.layouts.series import pivot_values, select_tag_texts
from plantmap.core.io.layouts.series_names import holds_units
from plantmap.core.io.options import ReadContext, Role
from plantmap.core.io.parsing.table import Categories, Column, Table
from plantmap.core.io.parsing.timestamps import TimeAxis
from plantmap.core.io.parsing.vocabulary import DESCRIPTIONS, TYPED_VALUES, UNIT_HEADINGS, VALUES, split_unit


def read_long(table: Table, axis: TimeAxis, series: Categories, context: ReadContext) -> History:
    """Return the history in `table`. With several value columns, each of `series` has a tag per column."""
    undecided = table.select(None)
    assign_role((each for each in undecided if each.key in UNIT_HEADINGS or each.key[:5] == "units"), Role.UNIT)
    assign_role(filter(holds_units, undecided), Role.UNIT)
    assign_role((column for column in table.select(None) if column.key in DESCRIPTIONS), Role.DESCRIPTION)
    if not (columns := table.select(Role.VALUE) or _find_value_columns(table, series)):
        raise InputError("No column holds numbers. Give one column the role 'value'.")
    assign_role(columns, Role.VALUE)
    reason = "a long table is read from its tag, time, value and quality"
    assign_role((column for column in table.select(None) if column.name), Role.IGNORE, context, reason)
    assign_role(table.select(None), Role.IGNORE)

    parts = [split_unit(name) for name in series.names]
    merged_codes, prefixes = pd.factorize(np.array([name for name, _ in parts], object))
    check_shape(0, int((prefixes != "").sum()) * len(columns))
    suffixes = [f".{column.name or column.index + 1}" if len(columns) > 1 else "" for column in columns]
    if len(set(suffixes)) < len(suffixes):
        raise InputError(f"The name {max(suffixes, key=suffixes.count)[1:]!r} heads more than one column: rename one.")
    names = np.array([prefix and prefix + suffix for suffix in suffixes for prefix in prefixes], object)
    tag_codes = (merged_codes + len(prefixes) * np.arange(len(columns))[:, None]).astype(np.min_scalar_type(len(names)))
    codes = tag_codes.take(series.codes, axis=1).ravel()
    timestamps = np.broadcast_to(axis.timestamps, (len(columns), len(table))).ravel()
    history = pivot_values(table, Categories(codes, names), TimeAxis(timestamps, axis.kind), context)

    texts = {Role.UNIT: {}, Role.DESCRIPTION: dict[str, str]()}
    for column, suffix in zip(columns, suffixes, strict=True):
        texts[Role.UNIT] |= {name + suffix: unit or column.unit for name, unit in parts}
    for role, target in texts.items():
        for column in table.select(role):
            rows = np.flatnonzero(column.categories.codes)
            rows = rows[np.unique(codes[rows], return_index=True)[1]]  # The first of each series.
            target.update(
                zip(prefixes[codes[rows]], column.categories.names[column.categories.codes[rows]], strict=True)
            )
    units, descriptions = (select_tag_texts(history, each) for each in texts.values())
    return replace(history, units=units, descriptions=descriptions, long=True)


def _find_value_columns(table: Table, series: Categories) -> list[Column]:
    if generic := [column for column in table.select(None) if column.key in VALUES]:
        for column in generic[1:]:
            if column.key in TYPED_VALUES:  # A database keeps integers and fractions in separate columns.
                np.copyto(generic[0].numbers, column.numbers, where=np.isnan(generic[0].numbers))
                column.role = Role.IGNORE
        return generic[:1]
    numeric = [column for column in table.select(None) if column.has_numbers and not column.is_categorical]
    varying = [
        column
        for column in numeric
        if len(numeric) > 1 and varies_within_series(column.numbers, series) and not _is_row_key(column)
    ]
    return varying if len(varying) == 1 else numeric


def _is_row_key(column: Column) -> bool:
    """Distinct integers are no measurement if they lead each row, or are consecutive across all series."""
    is_likely = column.is_integral and (column.index == 0 or np.ptp(column.numbers) + 1 == len(column.numbers))
    return bool(is_likely) and len(pd.unique(column.numbers)) == len(column.numbers)
