"""Trends over HTTP: every scored row of a span, with its expected values, as CSV."""

import io
from collections.abc import Iterator
from urllib.parse import quote, urlencode

import flask
import numpy as np
import pandas as pd
from flask import request

from plantmap.app.plant.common.clock import parse_time
from plantmap.app.plant.common.rollups import TrendRows, select_tag_columns
from plantmap.app.plant.storage.database import EARLIEST, LATEST
from plantmap.app.plant.trends.rows import iterate_rows
from plantmap.app.web.api.samples import get_unit_or_404
from plantmap.app.web.framework.callback_registry import get_workspace, route
from plantmap.core.common.errors import InputError
from plantmap.core.io.export import write_csv

_COLUMN_SUFFIXES = ("", " expected", " lower", " upper")


def build_export_url(unit_name: str, tags: list[str], start_text: str, end_text: str) -> str:
    query = urlencode({"tag": tags, "from": start_text, "to": end_text}, doseq=True)
    return f"/api/units/{quote(unit_name, safe='')}/trends.csv?{query}"


@route("viewer", "/api/units/<name>/trends.csv")
def export_trends(name: str) -> flask.Response:
    """Stream the rows of the unit `name` from `from` to `to`, both inclusive, for each `tag` or all current tags."""
    workspace, unit = get_workspace(), get_unit_or_404(name)
    tags = list(dict.fromkeys(request.args.getlist("tag") or workspace.versions.load_model(unit).tags))
    if unknown_tags := sorted(set(tags) - workspace.units.get_known_tags(unit)):
        raise InputError(f"{name} has no tag called {unknown_tags[0][:80]!r}.")
    start, end = (
        parse_time(request.args[key]) if key in request.args else default
        for key, default in (("from", EARLIEST), ("to", LATEST))
    )
    if end < start:
        raise InputError(f"`to` must not be before `from`, got {request.args['to']!r} and {request.args['from']!r}.")
    chunks = _generate_csv_chunks(iterate_rows(workspace, unit, start, end + 1), tags)
    return flask.Response(
        chunks, mimetype="text/csv", headers={"Content-Disposition": "attachment; filename=trends.csv"}
    )


def _generate_csv_chunks(batches: Iterator[TrendRows], tags: list[str]) -> Iterator[str]:
    names = ["time", "version", *(tag + suffix for tag in tags for suffix in _COLUMN_SUFFIXES)]
    write_csv(pd.DataFrame(columns=names), header := io.StringIO())
    yield f"\ufeff{header.getvalue()}"  # without a byte order mark, Excel misreads non-ASCII names
    for rows in batches:
        expected = rows.expected
        series = np.array([rows.values, expected, expected - rows.half_widths, expected + rows.half_widths])
        frame = pd.DataFrame(
            select_tag_columns(series, rows.tags, tags).transpose(1, 2, 0).reshape(len(rows.times), -1)
        )
        frame.insert(0, "version", rows.version)
        frame.insert(0, "time", pd.to_datetime(rows.times, unit="us", utc=True))
        write_csv(frame, chunk := io.StringIO(), header=False)
        yield chunk.getvalue()
